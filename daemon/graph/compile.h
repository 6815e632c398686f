/* The compiler from end to end: a prepared graph in, a plan with its C and its provenance out. */
#pragma once

#include "daemon/graph/codegen/target.h"
#include "daemon/graph/ir/graph.h"
#include "proto/plan.pb-c.h"

/* The plan lives as long as the graph. */
Pb__Plan *graph_compile(const struct graph *graph, const struct target *target, struct error *err);
