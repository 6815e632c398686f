/* Divides the work on a row into passes, and decides what one pass keeps for the next. */
#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/fusion/index.h"

enum {
    WORTH_CACHING = 7,
    SCATTERED_LOAD_COST = 16,
};

static bool is_in_row(const struct nest *nest, const struct expr *expr)
{
    return expr->axes & nest->reduced;
}

static void assign_stages(struct nest *nest)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        struct role *role = &nest->roles[expr->id];
        const struct expr *input;
        for (size_t i = 0; (input = expr_input(expr, i)); i++)
            role->stage = MAX(role->stage, nest->roles[input->id].stage);
        if (expr->kind == EXPR_REDUCE || (expr_is_statement(expr) && is_in_row(nest, expr)))
            nest->pass_count = MAX(nest->pass_count, role->stage + 1U);
        role->stage += expr->kind == EXPR_REDUCE;
    }
    FOR_EACH_LIVE (expr, nest) {
        if (expr->last)
            nest->roles[expr->id].stage = nest->pass_count - is_in_row(nest, expr);
    }
}

static bool is_scattered(const struct nest *nest, const struct expr *expr)
{
    if (expr->kind != EXPR_LOAD || nest->roles[expr->id].tiled)
        return false;
    const struct size *stride = index_factor(expr->index, nest->vector_axis);
    return !stride || !size_is(stride, 1);
}

/* What it would cost to compute each expression again in a later pass. */
static size_t *repeat_costs(const struct nest *nest)
{
    size_t *costs = ARENA_NEW(nest->body->arena, size_t, nest->body->exprs->len);
    axis_set innermost = axis_bit(nest->order[nest->count - 1]);
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (!(expr->axes & innermost) || !nest->roles[expr->id].varies)
            continue;
        size_t cost = is_scattered(nest, expr) ? SCATTERED_LOAD_COST : expr_cost(expr);
        const struct expr *input;
        for (size_t i = 0; (input = expr_input(expr, i)); i++)
            cost += costs[input->id];
        costs[expr->id] = MIN(cost, WORTH_CACHING);
    }
    return costs;
}

static void need(struct nest *nest, const size_t *costs, const struct expr *expr, size_t pass)
{
    struct role *role = &nest->roles[expr->id];
    if (!is_in_row(nest, expr) || (role->passes >> pass & 1))
        return;
    role->cached |= role->passes && costs[expr->id] >= WORTH_CACHING && expr->kind != EXPR_INDIRECT;
    role->passes |= 1U << pass;
    const struct expr *input;
    for (size_t i = 0; !role->cached && (input = expr_input(expr, i)); i++)
        need(nest, costs, input, pass);
}

static size_t pass_cost(const struct nest *nest, size_t pass)
{
    size_t cost = 0;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        const struct role *role = &nest->roles[expr->id];
        if (role->passes >> pass & 1)
            cost += role->cached && first_pass(role) != pass ? 1 : expr_cost(expr);
    }
    return cost;
}

void choose_passes(struct nest *nest)
{
    if (!nest->reduced)
        return;
    assign_stages(nest);
    const size_t *costs = repeat_costs(nest);
    for (size_t pass = 0; pass < nest->pass_count; pass++) {
        const struct expr *expr;
        FOR_EACH_LIVE (expr, nest) {
            size_t stage = nest->roles[expr->id].stage;
            if (expr->kind == EXPR_REDUCE && stage == pass + 1)
                need(nest, costs, expr->operands[0], pass);
            else if (expr_is_statement(expr) && stage == pass)
                need(nest, costs, expr, pass);
        }
        if (pass > 0 && pass_cost(nest, pass) > nest->idlest_cost) {
            nest->idlest_pass = pass;
            nest->idlest_cost = pass_cost(nest, pass);
        }
    }
}
