/* Completes the types of a graph as it was read, which may state few of them. */
#pragma once

#include "daemon/graph/ir/graph.h"

/* Afterwards every type that can be inferred is filled in, and agrees with what was stated. */
bool graph_complete_types(struct graph *graph, struct error *err);

/* The same for a graph that is only printed, which keeps its types as they were stated. */
bool graph_check_types(struct graph *graph, struct error *err);
