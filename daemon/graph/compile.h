/* The compiler from end to end: the order of its passes.
 *
 * A request is first prepared, which gives the graph that its hashes and its cache key stand for.
 * Only on a miss is that graph compiled, to a plan with its code and its provenance. */
#pragma once

#include "daemon/graph/plan/backend.h"
#include "proto/graph.pb-c.h"
#include "proto/plan.pb-c.h"

enum graph_purpose {
    GRAPH_TO_PRINT,   /* runs only the passes that the spec asks for */
    GRAPH_TO_COMPILE, /* the result is functional, and every type is filled in */
};

/* The result is verified and has its regions. */
struct graph *graph_prepare(const Pb__GraphSpec *spec, enum graph_purpose purpose,
                            struct error *err);

/* The plan lives as long as the graph. */
Pb__Plan *graph_compile(const struct graph *graph, const struct backend *backend,
                        struct error *err);

/* The part of that which follows lowering. */
Pb__Plan *program_compile(const struct program *program, const struct backend *backend,
                          struct error *err);
