/* Writes the graph document, which read/document.h reads. */
#pragma once

#include "daemon/graph/ir/graph.h"

/* One node a line. Free it with g_free(). */
char *document_write(const struct graph *graph);
