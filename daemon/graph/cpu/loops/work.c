/* How much a kernel computes, and how many copies of its body that is worth. */
#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/cpu/loops/depthwise.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/layout.h"

enum {
    INTEGER_DIVISION_COST = 30,
    CALL_COST = 30,  /* no op that is inlined costs as much */
    LONG_CHAIN = 32, /* instructions */
    LONGEST_COPIED_BODY = 4 * LONG_CHAIN,
    MANY_STEPS = 8,
    SHORT_CHAIN = 8,
    WORK_WORTH_COPIES = 1 << 18,
};

size_t expr_cost(const struct expr *expr)
{
    switch (expr->kind) {
    case EXPR_AXIS:
    case EXPR_INDIRECT:
    case EXPR_CONSTANT:
    case EXPR_NUMBER:
    case EXPR_ADDRESS:
        return 0;
    case EXPR_QUOTIENT:
    case EXPR_REMAINDER:
        return INTEGER_DIVISION_COST;
    case EXPR_SCALAR:
        return scalar_def(expr->op)->divides && !dtype_is_float(expr->type)
                   ? INTEGER_DIVISION_COST
                   : scalar_def(expr->op)->cost;
    case EXPR_NARROW:
        return expr->fits == DTYPE_BF16 ? 6 : 2;
    default:
        return 1;
    }
}

static size_t cost_in_place(const struct nest *nest, const struct expr *expr)
{
    if (nest->roles[expr->id].tiled)
        return TILED_COST;
    bool gathers = expr_accesses_memory(expr) && index_is_irregular(expr->index, nest->vector_axis);
    return gathers ? nest->lanes : expr_cost(expr);
}

static size_t cost_of_a_step(const struct nest *nest)
{
    size_t cost = 0;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (nest->roles[expr->id].varies || nest->lanes == 1)
            cost += cost_in_place(nest, expr);
    }
    return cost;
}

static bool calls_a_function(const struct nest *nest)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (nest->roles[expr->id].varies && expr_cost(expr) >= CALL_COST)
            return true;
    }
    return false;
}

/* The processor looks too few instructions ahead to overlap steps that are long chains. Several
 * chains in one step keep it busy. */
static bool wants_strands(const struct nest *nest, size_t strands)
{
    const struct size *extent = nest->extents[nest->vector_axis];
    size_t step = strands * nest->lanes;
    if (nest->grid &&
        !(size_is(nest->grid->has_few_rows, 0) && is_multiple(extent, nest->grid->block_columns)))
        return false;
    return !nest->reduced && nest->order[nest->count - 1] == nest->vector_axis &&
           cost_of_a_step(nest) >= LONG_CHAIN && !calls_a_function(nest) &&
           (is_multiple(extent, step) || size_estimate(extent) >= (double)(MANY_STEPS * step));
}

/* A main loop of whole vectors needs no masks. But each copy of the body is more work for the C
 * compiler, so a small kernel or a long body has only one. */
static size_t strand_count(const struct nest *nest)
{
    if (nest->body->runs_once)
        return 0;
    if (nest->lanes == 1 || cost_of_a_step(nest) > LONGEST_COPIED_BODY ||
        size_estimate(nest_work(nest)) < WORK_WORTH_COPIES ||
        nest->extents[nest->vector_axis]->high < (int64_t)nest->lanes)
        return !nest->has_tail;
    size_t strands = nest->vector_bytes == 64 ? 4 : 2;
    return wants_strands(nest, strands) ? strands : 1;
}

void choose_strands(struct nest *nest)
{
    nest->strands = strand_count(nest);
}

/* Where a step only adds a cheap term to a sum, counting the steps would take as many instructions
 * as the sum does. A short loop is unrolled whole. */
size_t unroll_count(const struct nest *nest, int pass)
{
    size_t axis = nest->order[nest->count - 1], cost = 0;
    bool accumulates = false;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        const struct role *role = &nest->roles[expr->id];
        bool is_own = !nest->reduced || role->passes >> pass & 1;
        cost += is_own && is_in(expr->axes, axis) ? cost_in_place(nest, expr) : 0;
        accumulates |= expr->kind == EXPR_REDUCE ? role->stage == pass + 1
                                                 : is_own && expr->kind == EXPR_PARTIAL;
    }
    const struct size *steps = nest_trip_count(nest, axis);
    if (!accumulates || cost > SHORT_CHAIN || !size_is_constant(steps))
        return 1;
    return nest->blocks[axis] == WHOLE_AXIS && steps->value <= MANY_STEPS ? MANY_STEPS
                                                                          : UNROLLED_STEPS;
}

const struct size *nest_work(const struct nest *nest)
{
    /* An addition takes two loads and a store as well; without vectors everything costs more. */
    size_t cost = nest->lanes == 1 ? 2 * cost_of_a_step(nest) : cost_of_a_step(nest) / 4;
    cost += nest->depthwise ? depthwise_cost(nest) : 0;
    const struct size *work = size_mul_int(nest_point_count(nest), MAX(cost, 1));
    return nest->grid ? size_add(work, grid_work(nest->grid)) : work;
}
