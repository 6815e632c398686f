/* Reductions and scans. A reduction that one loop would do badly becomes two: a partial one, whose
 * parts run in parallel and read memory in order, and a small one over the parts. */
#include <math.h>

#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/layout.h"

enum {
    /* Across rows: walking down a column is slow, and a part's running sums must stay accurate. */
    MANY_ROWS = 32,
    MANY_ROWS_IN_A_BATCH = 128,
    FEWEST_ROWS_IN_A_PART = 16,
    MOST_ROWS_IN_A_PART = 128,
    ENOUGH_PARTS = 16,

    /* Along rows: a few long ones would leave threads idle. */
    FEW_ROWS = 16,
    LONG_ROW = 1 << 16,
    ELEMENTS_IN_A_PART = 1 << 13,
};

enum scalar_op combine_op(enum combine combine, enum dtype dtype)
{
    static const enum scalar_op on_numbers[] = { [COMBINE_SUM] = SCALAR_ADD,
                                                 [COMBINE_PROD] = SCALAR_MUL,
                                                 [COMBINE_MAX] = SCALAR_MAX,
                                                 [COMBINE_MIN] = SCALAR_MIN,
                                                 [COMBINE_LOG_SUM] = SCALAR_LOGADDEXP };
    if (dtype != DTYPE_BOOL)
        return on_numbers[combine];
    return combine == COMBINE_SUM || combine == COMBINE_MAX ? SCALAR_OR : SCALAR_AND;
}

static const struct size *extent_of(struct program *program, const struct prim *value,
                                    uint32_t dims)
{
    const struct size *extent = size_constant(program->graph->sizes, 1);
    for (size_t d = 0; d < value->rank; d++)
        if (dims >> d & 1)
            extent = size_mul(extent, value->shape[d]);
    return extent;
}

static const struct size *parts_of(const struct size *extent, int64_t length)
{
    return size_ceildiv(extent, size_constant(extent->pool, length));
}

/* Whether a kept dimension lies outside all the reduced ones. */
static bool is_batched(const struct prim *value, uint32_t dims)
{
    double reduced = 0;
    double kept = 0;
    for (size_t d = 0; d < value->rank; d++) {
        double *largest = dims >> d & 1 ? &reduced : &kept;
        if (!size_is(value->shape[d], 1))
            *largest = fmax(*largest, fabs(size_estimate(value->layout.strides[d])));
    }
    return kept > reduced;
}

/* Null if one loop will do. */
static const struct size *part_count(struct program *program, const struct prim *value,
                                     uint32_t dims)
{
    const struct size *reduced = extent_of(program, value, dims);
    const struct size *kept = extent_of(program, value, ~dims);
    size_t innermost = layout_innermost(value);

    if (innermost < value->rank && !(dims >> innermost & 1)) {
        if (reduced->high < (is_batched(value, dims) ? MANY_ROWS_IN_A_BATCH : MANY_ROWS))
            return NULL;
        const struct size *enough = size_constant(reduced->pool, ENOUGH_PARTS);
        return size_min(parts_of(reduced, FEWEST_ROWS_IN_A_PART),
                        size_max(enough, parts_of(reduced, MOST_ROWS_IN_A_PART)));
    }
    if (kept->high >= FEW_ROWS)
        return NULL;
    bool long_rows =
        size_is_constant(reduced) ? reduced->value > LONG_ROW * kept->high : size_is(kept, 1);
    return long_rows ? parts_of(reduced, ELEMENTS_IN_A_PART) : NULL;
}

static struct prim draft_reduce(struct prim *const *value, enum combine combine, uint32_t dims,
                                const struct size **sizes)
{
    struct prim draft = draft_like(PRIM_REDUCE, *value, value, 1);
    for (size_t d = 0; d < draft.rank; d++)
        sizes[d] = dims >> d & 1 ? size_constant(draft.shape[d]->pool, 1) : draft.shape[d];
    draft.shape = sizes;
    draft.combine = combine;
    draft.dims = dims;
    return draft;
}

static struct prim *reduce_in_parts(struct program *program, struct prim *value,
                                    enum combine combine, uint32_t dims, const struct size *parts)
{
    const struct size *sizes[GRAPH_MAX_RANK];
    struct prim draft = draft_reduce(&value, combine, dims, sizes);
    draft.kind = PRIM_PARTIAL;
    draft.dim = __builtin_ctz(dims);
    sizes[draft.dim] = size_max(parts, size_constant(parts->pool, 1));
    struct prim *partial = program_intern(program, &draft);

    draft = draft_reduce(&partial, combine, 1U << draft.dim, sizes);
    return program_intern(program, &draft);
}

/* Whether it is a cast to i64 whose sum fits i32, which has twice the lanes. */
static bool has_short_sum(struct program *program, const struct prim *value, uint32_t dims)
{
    if (value->kind != PRIM_CAST || value->dtype != DTYPE_I64)
        return false;
    return dtype_def(value->operands[0]->dtype)->size == 1 &&
           extent_of(program, value, dims)->high <= INT32_MAX / UINT8_MAX;
}

struct prim *prim_reduce(struct program *program, struct prim *value, enum combine combine,
                         uint32_t dims)
{
    for (size_t d = 0; d < value->rank; d++)
        if (size_is(value->shape[d], 1))
            dims &= ~(1U << d);
    dims &= (1U << value->rank) - 1;
    if (dims == 0)
        return program_reuse(program, value);

    /* Lanes take the factors in another order than eager, and could overflow where it does not. */
    if (combine == COMBINE_PROD && dtype_is_float(value->dtype) && value->dtype != DTYPE_F64) {
        struct prim *wide = prim_cast(program, value, DTYPE_F64);
        return prim_cast(program, prim_reduce(program, wide, combine, dims), value->dtype);
    }
    if (dtype_is_half(value->dtype)) {
        struct prim *wide = prim_soft_cast(program, value, DTYPE_F32);
        return prim_soft_cast(program, prim_reduce(program, wide, combine, dims), value->dtype);
    }
    if (combine == COMBINE_SUM && has_short_sum(program, value, dims)) {
        struct prim *terms = prim_cast(program, value->operands[0], DTYPE_I32);
        program_inherit(program, terms, value);
        return prim_cast(program, prim_reduce(program, terms, combine, dims), DTYPE_I64);
    }

    const struct size *sizes[GRAPH_MAX_RANK];
    struct prim draft = draft_reduce(&value, combine, dims, sizes);
    if (size_is(prim_numel(program, value), 0))
        return prim_integer(program, value->dtype, prim_shape(&draft),
                            combine == COMBINE_PROD || combine == COMBINE_MIN);

    const struct size *parts = part_count(program, value, dims);
    return parts && parts->high > 1 ? reduce_in_parts(program, value, combine, dims, parts)
                                    : program_intern(program, &draft);
}

/* The least position that holds the extreme: a second pass over a row that is still in cache. */
struct prim *prim_arg_reduce(struct program *program, struct prim *value, enum combine combine,
                             size_t dim)
{
    struct shape shape = prim_shape(value);
    struct prim *extreme = prim_reduce(program, value, combine, 1U << dim);
    struct prim *hit =
        prim_scalar(program, SCALAR_EQ, value, prim_expand(program, extreme, shape), NULL);
    if (dtype_is_float(value->dtype))
        hit = prim_scalar(program, SCALAR_OR, hit,
                          prim_scalar(program, SCALAR_NE, value, value, NULL), NULL);

    enum dtype narrow = value->shape[dim]->high <= INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    struct prim *position = prim_cast(program, prim_iota(program, shape, dim), narrow);
    struct prim *beyond = prim_size(program, narrow, shape, value->shape[dim]);
    struct prim *candidate = prim_scalar(program, SCALAR_SELECT, hit, position, beyond);
    return prim_cast(program, prim_reduce(program, candidate, COMBINE_MIN, 1U << dim), DTYPE_I64);
}

struct prim *prim_scan(struct program *program, struct prim *value, enum combine combine,
                       size_t dim)
{
    if (dim >= value->rank || size_is(value->shape[dim], 1))
        return program_reuse(program, value);
    struct prim draft = draft_like(PRIM_SCAN, value, &value, 1);
    draft.combine = combine;
    draft.dims = 1U << dim;
    return program_intern(program, &draft);
}
