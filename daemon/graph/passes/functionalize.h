/* Turns in-place ops and writes through views into pure ops.
 *
 * The result ends with one `aten.copy_.default(input, value)` for each input that changed; before
 * those, nothing is written. An output that aliases a changed input is that node, or a view of it.
 * A view that is used after its base changed is made again, marked as regenerated, with the
 * metadata of the original view. Host ops that write to their arguments stay as they are. */
#pragma once

#include "daemon/graph/graph.h"

/* `source` must have its types. New nodes may lack theirs, until they are inferred. */
struct graph *graph_functionalize(const struct graph *source, struct error *err);
