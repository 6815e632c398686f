/* Winograd's F(2 x 2, 3 x 3), which convolves with 4 multiplications for each result in place of 9.
 * Its coefficients are 1 and a half, so its rounding errors are about those of the plain sum. */
#pragma once

#include "daemon/graph/prim/contract.h"

/* From [group, 3, 3, in, out] to [group, block of 64, 16, in, column]. Null unless the weight is
 * frozen, and the convolution that gives this shape is one that gains. */
struct prim *winograd_weights(struct program *program, struct prim *weight, struct shape shape,
                              const struct contraction *contraction);
