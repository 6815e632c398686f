/* The families of the op table, and what their rows share. */
#pragma once

#include "daemon/graph/ops/call.h"

extern const struct op_def helper_ops[], number_ops[], pointwise_ops[], activation_ops[],
    reduction_ops[], norm_ops[], loss_ops[], view_ops[], reshape_ops[], factory_ops[], index_ops[],
    lookup_ops[], product_ops[], foreach_ops[], special_ops[], bit_ops[], quantized_ops[],
    quantized_product_ops[], composite_ops[], convolution_ops[], window_ops[], pooling_ops[],
    resampling_ops[], depthwise_ops[], recurrent_ops[], transposed_convolution_ops[],
    convolution_gradient_ops[], attention_ops[], sorting_ops[], searching_ops[], einsum_ops[],
    volume_ops[], grid_sampling_ops[], distance_ops[], host_ops[];

#define UNARY(name) name "(Tensor self)"
#define TENSORS(name) name "(Tensor self, Tensor other)"
#define BINARY(name) \
    name ".Tensor(Tensor self, Tensor other); " name ".Scalar(Tensor self, Scalar other)"
#define OPTIONS \
    "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None"
#define FORMAT "MemoryFormat? memory_format=None"

/* No gradient flows through the op. */
#define NO_GRADIENT .gradient = ""

/* The op is one scalar op of its first arguments. */
#define SCALAR(op) .lower = lower_scalar, .variant = SCALAR_##op
struct value *lower_scalar(struct lowering *lw, const struct op_call *call);

#define ARG(name) call_arg(lw, call, name)

/* An elementwise prim of one or two operands. */
static inline struct prim *compute(struct lowering *lw, enum scalar_op op, struct prim *a,
                                   struct prim *b)
{
    return prim_scalar(lw->program, op, a, b, NULL);
}

static inline struct prim *filled(struct lowering *lw, enum dtype dtype, struct shape shape,
                                  const struct size *value)
{
    return prim_size(lw->program, dtype, shape, value);
}

/* A 0-d tensor as one of a single element, for ops that treat the two alike. */
static inline struct prim *at_least_1d(struct lowering *lw, struct prim *prim)
{
    const struct size *one = constant(lw, 1);
    return prim->rank ? prim : prim_reshape(lw->program, prim, (struct shape){ 1, &one });
}

/* The elements of a slice along one dimension. */
struct span {
    const struct size *start, *step, *length;
};

/* From the call's `start`, `end` and `step`, as Python would slice `size` elements. */
struct span span_of_slice(struct lowering *lw, const struct op_call *call, const struct size *size);
