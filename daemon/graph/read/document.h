/* Reads the graph document: a graph as JSON, without loss. proto/graph.schema.json describes it. */
#pragma once

#include "daemon/graph/ir/graph.h"

struct graph *document_read(const char *text, size_t size, struct error *err);

/* FX's word for it: "call_function". */
const char *node_kind_name(enum node_kind kind);
