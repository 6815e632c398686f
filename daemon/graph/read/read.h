/* Reads the graph of a request, whichever form it has. */
#pragma once

#include "daemon/graph/ir/regions.h"
#include "proto/graph.pb-c.h"

/* The result has not been verified. */
struct graph *graph_read(const Pb__GraphSpec *spec, const struct steering *steering,
                         struct error *err);

/* A line for each graph in the text, with the number that picks it. Free it with g_free(). */
char *graph_list(const Pb__GraphSpec *spec, struct error *err);
