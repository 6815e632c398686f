/*
 * Which tensors' elements each node of a graph really reads, and how much it does with them.
 *
 * Each node is lowered alone, as if its operands were inputs, and its primitives give the answer.
 * So no list says that `zeros_like` takes only sizes, or that `silu` is elementwise.
 */
#pragma once

#include "daemon/graph/prim/prim.h"

struct reads {
    const struct node *base; /* of a tensor: whose memory it lies in. Itself, unless it is a view */

    /* The bases that it reads. An item of a tuple has only its own; a view has none. */
    const struct node **bases;
    size_t count;

    bool is_elementwise; /* with views and concatenations: any kernel can compute it in passing */
    bool needs_memory;   /* it has a product, a routine or a host op, which cannot do that */
    bool must_run;       /* it has an effect on the host, or finds a size */
};

/* By the index of a node, in `arena`. A number of the forward counts as an input. */
struct reads *graph_find_reads(const struct graph *graph, struct arithmetic arithmetic,
                               struct arena *arena, struct error *err);
