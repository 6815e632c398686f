/* Lowering: runs each node's row of the op table, which gives both its primitives and its type. */
#pragma once

#include "daemon/graph/prim/prim.h"

/* Fills in the types that are not stated, checks those that are, and sets each node's `aliases`.
 * Ops may write their arguments. */
bool graph_infer_types(struct graph *graph, struct error *err);

/* The graph is functional and has its regions. */
bool graph_lower(const struct graph *graph, struct program *program, struct error *err);
