/*
 * Joint graphs: a functional graph with its backward appended.
 *
 * The joint graph takes the inputs, then `tangents_N` for each floating output that depends on a
 * floating input. It returns the outputs, then the gradient of each input, or None. A backward node
 * carries the annotations, stack trace and `seq_nr` of its forward node. A composite op whose row
 * has no gradient is replaced by the ops that define it.
 */
#pragma once

#include "daemon/graph/ir/graph.h"

/* The annotations of a node that adds up the gradients of a value with several users. */
enum gradient_sums {
    GRADIENT_SUMS_BARE,
    GRADIENT_SUMS_ANNOTATED, /* as the node that made the value */
};

struct graph *graph_differentiate(const struct graph *graph, enum gradient_sums sums,
                                  struct error *err);
