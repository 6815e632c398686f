/* From a request to the graph that it means: the order of the passes on FX graphs. */
#pragma once

#include "daemon/graph/ir/graph.h"
#include "proto/graph.pb-c.h"

enum graph_purpose {
    GRAPH_TO_PRINT,   /* runs only the passes that the spec asks for */
    GRAPH_TO_COMPILE, /* the result is functional, and every type is filled in */
};

/* The result is verified and has its regions. */
struct graph *graph_prepare(const Pb__GraphSpec *spec, enum graph_purpose purpose,
                            struct error *err);

/* A line for each graph in the text, with the number that picks it. Free it with g_free(). */
char *graph_list(const Pb__GraphSpec *spec, struct error *err);
