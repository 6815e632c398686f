/* Checks a graph's structure. What each op asks of its arguments is for graph_infer_types(). */
#pragma once

#include "daemon/graph/ir/graph.h"

/* Also gives TYPE_NONE to an input that has no type and no use, as export leaves for a constant. */
bool graph_verify(struct graph *graph, struct error *err);
