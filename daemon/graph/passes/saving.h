/*
 * Which tensors of a joint graph's forward are saved for its backward, and which are computed again
 * there. Only bases are saved, since a view costs nothing to make again.
 */
#pragma once

#include "daemon/graph/passes/differentiate.h"
#include "daemon/graph/passes/helpers/reads.h"

/* Each array is by the index of a node. */
struct saving {
    const struct joint_graph *joint;
    size_t input_count; /* without the tangents */
    const struct reads *reads;
    const bool *changed;   /* inputs that the forward writes to */
    const size_t *seen_at; /* of a base: 1 + the first input or output in its memory, or 0 */

    bool *needed; /* the backward reads it, as eager's would */
    bool *saved;
};

static inline bool is_forward(const struct saving *saving, const struct node *node)
{
    return node_is_input(node) ? node->index < saving->input_count : !node->meta.backward;
}

/* Sets `needed` and `saved`, which are in `arena`. They do not depend on `joint->wanted`. */
void saving_choose(struct saving *saving, struct arena *arena);

/* The bases that the pass reads, and the nodes that it must run. With `recomputes`, those too that
 * the ones which are not saved are made from. */
bool *saving_find_live(const struct saving *saving, const struct backward_pass *pass,
                       bool recomputes, struct arena *arena);
