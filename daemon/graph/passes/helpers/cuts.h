/* The gradient of a tensor that many selects and slices are cut from.
 *
 * Autograd pads the gradient of each cut to the whole tensor and adds them up, which costs the
 * number of cuts times the tensor's size. Here they are joined, and put in place at once. */
#pragma once

#include "daemon/graph/ops/call.h"

struct cut {
    const struct op_call *call;
    struct value *gradient;
    struct cut *next;
};

bool is_cut(const struct op_call *call);

/* Of the tensor, from those of its cuts that are along `dim`. None if there are none. */
struct value *gradient_from_cuts(struct lowering *lw, const struct cut *cuts, size_t dim);
