/*
 * The loops of a kernel that has a depthwise convolution. Its axes are the dimensions of the sums,
 * and its vectors run along the channels. An item first has a routine compute its sums, a run of
 * neighbouring columns at a time.
 */
#pragma once

#include "daemon/graph/cpu/loops/nest.h"
#include "daemon/graph/prim/depthwise.h"

/* What the routine keeps in registers. */
struct run {
    int64_t lanes;
    int64_t columns; /* of sums */
    int64_t taps; /* that follow each other in a row of the window, which may have several such */
};

struct run depthwise_run(const struct nest *nest);

/* NO_AXIS for a dimension of size 1. */
size_t depthwise_axis(const struct nest *nest, enum image_dim dim);

/* Of one sum, in float additions. */
size_t depthwise_cost(const struct nest *nest);

/* Sets the blocks. That of the columns is whole runs, and none has less than a vector of channels.
 */
void cut_depthwise(struct nest *nest);
