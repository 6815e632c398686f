/* Contractions in a kernel's body. Their operands are in memory, and whatever else the kernel does
 * is done to each block of their results while that is in the cache. */
#include "daemon/graph/fusion/builder.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/contract.h"

struct expr *build_product(struct builder *builder, const struct prim *prim,
                           const struct index *const *point)
{
    struct body *body = builder->body;
    const struct contraction *contraction = prim->contraction;
    builder->misfit |=
        !body->space.contraction || !contractions_match(body->space.contraction, prim);

    const struct index *row = point[contraction->batch_dim];
    for (size_t d = 0; d < prim->rank; d++)
        if (is_row_dim(contraction, d))
            row = index_add(body, point[d], row, prim->shape[d]);
    struct expr product = {
        .kind = EXPR_PRODUCT,
        .type = prim->dtype,
        .axes = space_axes(&body->space),
        .prim = prim,
        .index = row,
    };
    for (size_t i = 0; i < prim->operand_count; i++)
        product.operands[i] = evaluate_address(
            builder, prim->operands[i], index_of_size(body, prim->operands[i]->layout.offset));
    return traced(builder, prim, expr_intern(body, product));
}

/* Anything else is quicker in a kernel of its own, which can transpose. */
static bool follows_columns(const struct expr *access, axis_set columns)
{
    const struct index *index = access->index;
    for (const struct index_term *term = index->terms; term < index->terms + index->count; term++)
        if ((term->atom->axes & columns) &&
            (term->atom->kind != EXPR_AXIS || !size_is(term->factor, 1)))
            return false;
    return true;
}

bool fits_blocks(const struct body *body)
{
    const struct space *space = &body->space;
    if (!space->contraction)
        return true;
    for (size_t id = 0; id < body->exprs->len; id++) {
        const struct expr *expr = body_expr(body, id);
        if (expr->kind == EXPR_PARTIAL || expr->kind == EXPR_REDUCE || expr->last ||
            (expr_accesses_memory(expr) && !follows_columns(expr, space->columns)))
            return false;
    }
    return __builtin_popcount(space->columns) <= 1 && !space->reduced && !space->serial;
}
