/* Gathers and scatters. Each index operand is an iota or a constant that is known to be in range,
 * or else ends in a PRIM_BOUND. A scatter's operands are its base, its indices and its updates. */
#include "daemon/graph/prim/intern.h"

static bool is_in_range(const struct prim *index, const struct size *size)
{
    if (index->kind == PRIM_IOTA)
        return size_is(size_le(index->shape[index->dim], size), 1);
    return index->kind == PRIM_CONSTANT && index->integer >= 0 && index->integer < size->low;
}

static struct prim *checked(struct program *program, struct prim *index, const struct size *size,
                            bool wrap)
{
    if (is_in_range(index, size))
        return index;
    if (wrap) {
        struct prim *zero = prim_integer(program, DTYPE_I64, prim_shape(index), 0);
        struct prim *length = prim_size(program, DTYPE_I64, prim_shape(index), size);
        struct prim *negative = prim_scalar(program, SCALAR_LT, index, zero, NULL);
        struct prim *wrapped = prim_scalar(program, SCALAR_ADD, index, length, NULL);
        index = prim_scalar(program, SCALAR_SELECT, negative, wrapped, index);
    }
    return prim_bound(program, index, size);
}

struct prim *prim_gather(struct program *program, struct prim *source, struct prim *const *indices,
                         bool wrap)
{
    struct prim *operands[1 + GRAPH_MAX_RANK] = { source };
    for (size_t d = 0; d < source->rank; d++)
        operands[1 + d] = checked(program, indices[d], source->shape[d], wrap);
    struct prim draft = draft_like(PRIM_GATHER, indices[0], operands, 1 + source->rank);
    draft.dtype = source->dtype;
    return program_intern(program, &draft);
}

static bool carries(const struct prim *index, const struct prim *base, size_t dim)
{
    return index->kind == PRIM_IOTA && index->dim == dim && index->shape[dim] == base->shape[dim];
}

/* Whether the updates, broadcast, give each element of the base its only possible update. */
static bool is_one_hot(const struct prim *scatter)
{
    const struct prim *base = scatter->operands[0];
    const struct prim *updates = scatter->operands[1 + base->rank];
    if (base->kind != PRIM_CONSTANT || updates->rank != base->rank ||
        size_is(size_product(base->layout.offset->pool, base->shape, base->rank), 0))
        return false;
    for (size_t d = 0; d < base->rank; d++)
        if (!size_is(updates->shape[d], 1) && !carries(scatter->operands[1 + d], base, d))
            return false;
    return true;
}

/* As a selection, the gradient of a gather fuses with its users and is never stored. */
static struct prim *select_one_hot(struct program *program, const struct prim *scatter)
{
    struct prim *base = scatter->operands[0];
    struct shape shape = prim_shape(base);
    struct prim *hit = prim_integer(program, DTYPE_BOOL, shape, true);
    for (size_t d = 0; d < base->rank; d++) {
        struct prim *index = scatter->operands[1 + d];
        if (carries(index, base, d))
            continue;
        struct prim *here = prim_scalar(program, SCALAR_EQ, prim_iota(program, shape, d),
                                        prim_expand(program, index, shape), NULL);
        hit = prim_scalar(program, SCALAR_AND, hit, here, NULL);
    }
    struct prim *update = prim_expand(program, scatter->operands[1 + base->rank], shape);
    if (scatter->combine != COMBINE_REPLACE)
        update =
            prim_scalar(program, combine_op(scatter->combine, base->dtype), base, update, NULL);
    return prim_scalar(program, SCALAR_SELECT, hit, update, base);
}

struct prim *prim_scatter(struct program *program, struct prim *base, struct prim *const *indices,
                          struct prim *updates, enum combine combine, bool wrap)
{
    const struct size *count = prim_numel(program, updates);
    if (size_is(count, 0))
        return program_reuse(program, base);

    /* An index that is out of range is replaced by 0, so the base must have that element. */
    const struct size *zero = size_constant(program->graph->sizes, 0);
    const struct size *has_room = size_lt(zero, prim_numel(program, base));
    prim_check(program, size_max(has_room, size_eq(count, zero)), "index out of range");

    struct prim *operands[2 + GRAPH_MAX_RANK] = { base };
    for (size_t d = 0; d < base->rank; d++)
        operands[1 + d] = checked(program, indices[d], base->shape[d], wrap);
    operands[1 + base->rank] = updates;
    struct prim draft = draft_like(PRIM_SCATTER, base, operands, 2 + base->rank);
    draft.combine = combine;
    return is_one_hot(&draft) ? select_one_hot(program, &draft) : program_intern(program, &draft);
}
