/* Reads and writes a view by the positions of its elements in its root.
 *
 * The same views, taken of the root's element numbers, say where each element lies. Each view's
 * positions are made once, so an access adds a few nodes however far the view is from its root. */
#pragma once

#include "daemon/graph/passes/helpers/aliases.h"

/* False, with an error, if a view on the way to the root changes the size of an element. */
bool positions_find(struct aliases *aliases, struct tensor *view);

/* For these two the view's positions have been found, and `whole` is a value of its root with the
 * view's element type. */
struct node *positions_take(struct aliases *aliases, const struct tensor *view, struct node *whole,
                            const struct metadata *meta);
struct node *positions_put(struct aliases *aliases, const struct tensor *view, struct node *whole,
                           struct node *value);
