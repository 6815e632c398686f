/* The canonical form of a graph: all that decides its code, and nothing else.
 *
 * Graphs that differ only in the names of nodes or symbols, in labels or in stack traces have the
 * same form. Node i of the form is node i of the graph. Take it of a graph that was prepared for
 * compiling. */
#pragma once

#include "daemon/graph/ir/graph.h"
#include "shared/digest.h"

/* Text in PyTorch's printed style. Free it with g_free(). */
char *canonical_form(const struct graph *graph);

/* The graph has its regions, and no annotations but the steering ones. */
struct graph *canonical_read(const char *form, size_t size, struct error *err);

/* Makes an error that blames a node of the form blame the node of `graph` instead. */
void canonical_restore_blame(const struct graph *graph, struct error *err);

struct digest graph_hash(const char *form);

/* Adds names, labels, stack traces and the rest of the metadata to the graph hash. */
struct digest metadata_hash(const struct graph *graph, const struct digest *hash);
