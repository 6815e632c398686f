/*
 * Joint graphs: a functional graph with its backward appended.
 *
 * The joint graph takes the inputs, then `tangents_N` for each floating output that depends on an
 * input that requires a gradient. It returns the outputs, then the gradient of each input, or None.
 * A backward node carries the annotations, stack trace and `seq_nr` of its forward node. A
 * composite op whose row has no gradient is replaced by the ops that define it.
 */
#pragma once

#include "daemon/graph/ir/graph.h"

struct gradient_options {
    /* A node that adds up the gradients of a value with several users has the annotations of the
     * node that made the value, rather than none. */
    bool annotates_sums;

    const bool *requires_grad; /* by the position of an input; null for all floating ones */
};

struct graph *graph_differentiate(const struct graph *graph, const struct gradient_options *options,
                                  struct error *err);

/* One run through the backward: those of its nodes that lie from `begin` up to `end`. */
struct backward_pass {
    size_t begin, end;
    const struct arg *gradients; /* by the position of an input */
};

/* A joint graph that is to be split. The forward must run before anyone knows which outputs will
 * get a gradient, so the graph holds two backward passes. */
struct joint_graph {
    struct graph *graph;
    struct node **tangents;      /* by output; null for one that is not differentiable */
    bool *given;                 /* by output: whether `wanted` starts from its tangent */
    struct backward_pass all;    /* from every tangent, as far as ops have gradients */
    struct backward_pass wanted; /* only if that is asked for */
};

/* `given` is by output. If it is null, the tangents of the 0-d outputs are given, or else all. */
bool graph_differentiate_for_split(const struct graph *graph,
                                   const struct gradient_options *options, const bool *given,
                                   bool wants_backward, struct joint_graph *result,
                                   struct error *err);
