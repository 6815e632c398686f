/* The warnings that a prelude draws whatever body follows it.
 *
 * A build on a precompiled prelude prints only some of them, and a batch prints them once for all
 * its jobs. So each prelude is tried without a body, plainly and by the short cut. If a real short
 * cut prints only what the trial of it did and its bodies' own warnings, then each job is given
 * what the plain trial printed, with its own name and lines. */
#pragma once

#include "daemon/kernel/cc/own_warnings.h"
#include "daemon/kernel/cc/unit.h"

struct header_warnings;

/* From what the two trials printed. Null if that cannot be reworded for every job. */
struct header_warnings *header_warnings_new(const char *plain, const char *short_cut);
void header_warnings_free(struct header_warnings *warnings);
typedef struct header_warnings HeaderWarnings;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HeaderWarnings, header_warnings_free)

/* In the directory of a precompiled prelude. Loading gives null if they are not there. */
bool header_warnings_save(const struct header_warnings *warnings, const char *directory,
                          struct error *err);
struct header_warnings *header_warnings_load(const char *directory);

/* Null if a short cut printed these warnings and no more, or else the first line that differs. */
const char *header_warnings_surplus(const struct header_warnings *warnings, const char *printed);

/* Gives the product these warnings as a plain build of the unit words them, among its own. */
void header_warnings_restore(const struct header_warnings *warnings, const struct unit *unit,
                             const struct own_warnings *own, Pb__Product *product);
