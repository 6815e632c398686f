/* The one translation unit that holds a batch, and the text that tries it first.
 *
 * Macros put each job's mark before the names that it declares. Nothing else changes, so every
 * declaration keeps its scope and its linkage. */
#pragma once

#include "daemon/kernel/cc/own_warnings.h"
#include "daemon/kernel/cc/subset.h"
#include "daemon/kernel/cc/unit.h"

#define MARK_PREFIX "compiled_unit_"

/* Separates the trial's sections. */
#define TRIAL_BOUNDARY MARK_PREFIX "boundary"

/* A function that the text defines if the compiler may reorder or fuse arithmetic. */
#define FREE_ROUNDING_SIGN "compiled_rounds_freely"

struct member {
    const struct unit *unit;
    Pb__Outcome **outcome;
    char *mark; /* MARK_PREFIX and a number */
    struct usage usage;
    struct own_warnings warnings;
    bool suspected; /* of spoiling the batch, so that the next attempt leaves it out */
};

#define FOR_EACH_MEMBER(name, members)                              \
    for (struct member * (name) = (struct member *)(members)->data; \
         (name) < (struct member *)(members)->data + (members)->len; (name)++)

/* Both give allocated text for an array of struct member, which follows the `prelude`. */
char *batch_text(const GArray *members, const char *prelude);

/* Only for preprocessing. After the prelude's section, each member has two: its body as it is, and
 * its body with the marks. */
char *batch_trial_text(const GArray *members, const char *prelude);
