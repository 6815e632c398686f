/*
 * Tensors as values: their types and shapes, and the strides that eager would give them.
 *
 * Kernels choose their own layouts. Eager's are tracked because outputs and host ops must have
 * them, and because they decide what `as_strided` reads and whether `reshape` aliases.
 */
#pragma once

#include "daemon/graph/ops/value.h"

/* A tensor with storage of its own; contiguous if `strides` is null. */
struct value *tensor_new(struct lowering *lw, struct prim *prim, const struct size *const *strides);
struct value *tensor_view(struct lowering *lw, const struct value *base, struct prim *prim,
                          const struct size *const *strides, const struct size *offset);

const struct size *const *tensor_strides(struct lowering *lw, const struct value *tensor);
bool tensor_has_strides(struct lowering *lw, const struct value *tensor,
                        const struct size *const *strides);

/* The tensor as memory in eager's layout, shared with its views. */
struct prim *tensor_memory(struct lowering *lw, const struct value *tensor);

/* as_strided, from the start of the storage, whose bytes are read as that type. */
struct prim *storage_view(struct lowering *lw, struct storage *storage, enum dtype dtype,
                          struct shape shape, const struct size *const *strides,
                          const struct size *offset);

/* How many elements lie from the first to the last, inclusive. */
const struct size *strides_span(struct lowering *lw, struct shape shape,
                                const struct size *const *strides);

/* Null stands for contiguous, in these results and arguments. */
const struct size *const *strides_or_contiguous(struct lowering *lw, struct shape shape,
                                                const struct size *const *strides);
bool strides_are_dense(struct lowering *lw, struct shape shape, const struct size *const *strides);

/* Whether it is certain that dimensions repeat or interleave. */
bool strides_overlap(struct lowering *lw, struct shape shape, const struct size *const *strides);
const struct size *const *strides_channels_last(struct lowering *lw, struct shape shape);

/* Dense, in the order that the operands lie in. The first has the most say; non-tensors none. */
const struct size *const *strides_following(struct lowering *lw, struct shape shape,
                                            struct value *const *operands, size_t count);
bool tensor_is_channels_last(struct lowering *lw, const struct value *tensor);

/* For a memory format other than preserve_format. */
const struct size *const *strides_of_format(struct lowering *lw, struct shape shape,
                                            const struct value *format);

bool shapes_equal(struct shape a, struct shape b);
struct shape shape_broadcast(struct lowering *lw, struct shape a, struct shape b);

/* Gives a dimension an equal size that is written differently, checking that it is equal. */
struct prim *fit_dim(struct lowering *lw, struct prim *prim, size_t dim, const struct size *size);
struct prim *broadcast_to(struct lowering *lw, struct prim *prim, struct shape shape);

/* A tensor or number as a prim of that type, with no rounding that fusion could avoid. */
struct prim *value_prim(struct lowering *lw, const struct value *value, enum dtype dtype);

/* The same as a tensor, through ops if they are being traced. */
struct value *convert(struct lowering *lw, struct value *value, enum dtype dtype);

/* PyTorch's promotion. Values that are neither tensors nor numbers are passed over. */
enum dtype result_type(struct lowering *lw, struct value *const *values, size_t count);

/* Declines a type that kernels cannot compute with. */
enum dtype generated_dtype(struct lowering *lw, enum dtype dtype);
