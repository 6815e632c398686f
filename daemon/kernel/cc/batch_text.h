/* The one translation unit that holds a batch.
 *
 * A job's names are kept apart by a namespace in C++, and by macros in C. Probes around the bodies
 * turn whatever else could let two jobs meet into an error that names the job's mark. */
#pragma once

#include "daemon/kernel/cc/own_warnings.h"
#include "daemon/kernel/cc/unit.h"

#define MARK_PREFIX "compiled_unit_"

/* A function that the text defines if the compiler may reorder or fuse arithmetic. */
#define FREE_ROUNDING_SIGN "compiled_rounds_freely"

struct member {
    const struct unit *unit;
    Pb__Outcome **outcome;
    char *mark; /* its namespace, or the start of its names */
    struct own_warnings warnings;
    bool suspected;
};

#define FOR_EACH_MEMBER(name, members)                              \
    for (struct member * (name) = (struct member *)(members)->data; \
         (name) < (struct member *)(members)->data + (members)->len; (name)++)

/* `members` is an array of struct member, all with one prelude. The text needs a header of its own,
 * which is written to the directory. Null if that fails. */
char *batch_text(const GArray *members, const char *directory, struct error *err);
