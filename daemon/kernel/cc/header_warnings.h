/* The warnings that a prelude draws whatever body follows it.
 *
 * A build on a precompiled prelude prints only some of them, and a batch prints them once for all
 * its jobs. So each prelude is tried without a body, plainly and by the short cut. If a real short
 * cut prints just what the trial of it did, then its bodies added nothing, and each job is given
 * what the plain trial printed, with its own name and lines. */
#pragma once

#include "daemon/kernel/cc/unit.h"

struct header_warnings;

/* From the two trials. Null if one failed, or if they cannot be reworded for every job. */
struct header_warnings *header_warnings_new(const Pb__Outcome *plain, const Pb__Outcome *short_cut);
void header_warnings_free(struct header_warnings *warnings);
typedef struct header_warnings HeaderWarnings;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HeaderWarnings, header_warnings_free)

/* In the directory of a precompiled prelude. Loading gives null if they are not there. */
bool header_warnings_save(const struct header_warnings *warnings, const char *directory,
                          struct error *err);
struct header_warnings *header_warnings_load(const char *directory);

/* Whether a short cut succeeded, and printed these warnings and no more. */
bool header_warnings_explain(const struct header_warnings *warnings, const Pb__Outcome *outcome);

/* Replaces the product's diagnostics by those of a plain build of the unit. */
void header_warnings_restore(const struct header_warnings *warnings, const struct unit *unit,
                             Pb__Product *product);
