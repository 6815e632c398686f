/* Reads a graph from what print_readable() and TORCH_LOGS=aot_graphs print. Errors start with a
 * line and a column. Calls of nested graphs are inlined. */
#pragma once

#include "daemon/graph/ir/graph.h"
#include "daemon/graph/ir/regions.h"
#include "daemon/graph/read/listing.h"

/* `steering` names the annotations that must not have been cut short, and may be null. */
struct graph *text_read(const char *text, size_t size, struct graph_choice choice,
                        const struct steering *steering, struct error *err);
