/*
 * Splits the joint graph of a functional graph into a forward and a backward half.
 *
 * Each half is made by a request of its own, so that the two compile side by side. What is saved
 * therefore depends only on the graph, the inputs that require gradients and the target: never on
 * the half, nor on its tangents. The forward half tells its caller in its `call_spec`, which
 * docs/graphs.md describes.
 */
#pragma once

#include "daemon/graph/passes/differentiate.h"
#include "daemon/graph/prim/prim.h"

struct half {
    bool is_backward;
    const uint32_t *tangents; /* as GraphSpec has them */
    size_t tangent_count;
    struct arithmetic arithmetic; /* which decides the layouts of saved tensors */
};

size_t graph_input_count(const struct graph *graph);

/* Spoils `graph`. */
struct graph *graph_partition(struct graph *graph, const struct gradient_options *options,
                              const struct half *half, struct error *err);
