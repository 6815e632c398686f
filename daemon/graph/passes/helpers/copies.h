/* Copies that eager makes views of at some sizes.
 *
 * Whether `reshape` or `contiguous` copies can depend on a symbolic size: on whether it is 1, say.
 * Here such a result is always a root of its own. That shows only when one side is used after the
 * other has changed, so there the graph gains an assertion that eager would have copied too. */
#pragma once

#include "daemon/graph/passes/helpers/aliases.h"

/* A root, and all that were copied from it in this way, directly or not. */
struct family {
    unsigned writes;
    struct tensor *changed; /* a list of the copies that have changed, and are still in doubt */
};

/* Of a call that has copied its first argument: whether other strides would have given a view. */
bool copies_only_if_needed(const struct node *node, const struct type *base);

/* For the root that a call has just made from its first argument, `base`. */
void copies_track(struct aliases *aliases, struct tensor *root, const struct tensor *base);

void copies_note_write(struct tensor *root);

/* Before a use of the root, or of a view of it. */
void copies_check(struct aliases *aliases, struct tensor *root);
