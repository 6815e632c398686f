/* The ops that undo views: permute for permute, slice_scatter for slice, and so on. */
#pragma once

#include "daemon/graph/passes/helpers/aliases.h"

/* Whether a write to the tensor can go up to its root by these. */
bool inverses_exist(const struct graph *graph, const struct tensor *tensor);

/* The value of the view's base, which is up to date, once the view holds `value`. */
struct node *inverse_call(struct aliases *aliases, const struct tensor *view, struct node *value);
