/* The graph document: a graph as JSON, without loss. proto/graph.schema.json describes it. */
#pragma once

#include "daemon/graph/ir/graph.h"

struct graph *document_read(const char *text, size_t size, struct error *err);

/* One node a line. Free it with g_free(). */
char *document_write(const struct graph *graph);

/* FX's word for it: "call_function". */
const char *node_kind_name(enum node_kind kind);
