/* Turns in-place ops and writes through views into pure ops.
 *
 * The result ends with one `aten.copy_.default(input, value)` for each input that changed; before
 * those, nothing is written. An output that aliases a changed input is that node, or a view of it.
 * A view that is used after its base changed is made again, marked as regenerated, with the
 * metadata of the original view. The other new nodes have the metadata of the write. */
#pragma once

#include "daemon/graph/ir/graph.h"

bool graph_has_writes(const struct graph *graph);

/* `source` has been through graph_infer_types(), and so has the result. */
struct graph *graph_functionalize(const struct graph *source, struct error *err);
