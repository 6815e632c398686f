/* Depthwise convolution of images whose channels fill vectors. Any other is a sum over windows. */
#pragma once

#include "daemon/graph/prim/prim.h"

enum image_dim {
    DIM_BATCH,
    DIM_CHANNELS,
    DIM_ROWS,
    DIM_COLUMNS,
    IMAGE_RANK,
};

enum {
    FEWEST_DEPTHWISE_CHANNELS = 4,
    LONGEST_DEPTHWISE_STRIDE = 4, /* across */
};

/* Tap j of window i is at i * stride + j * dilation - padding. Outside the image it counts as 0. */
struct sliding {
    int64_t stride, dilation, padding;
};

/*
 * Each channel of the image, convolved with its own taps: `weights` is [rows, columns, channels],
 * of constant sizes, and has the type of the sums. These are [batch, channels, counts[0],
 * counts[1]], and lie channels-last.
 */
struct prim *prim_depthwise(struct program *program, struct prim *image, struct prim *weights,
                            const struct sliding sliding[2], const struct size *const counts[2]);
