/* What a graph has beyond its canonical form, as an artifact keeps it. */
#pragma once

#include "daemon/graph/ir/graph.h"
#include "proto/plan.pb-c.h"

/* An owning artifact with the two hashes, the nodes and their traces, but no plan. */
Pb__Artifact *graph_labels(const struct graph *graph, const char *form);
