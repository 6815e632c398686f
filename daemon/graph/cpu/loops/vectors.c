/* Chooses the axis to vectorise, by an estimate of the time that one element would take. */
#include <math.h>

#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/cpu/loops/depthwise.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/layout.h"

enum {
    SMALLEST_TILE = 8,
    FOLD_COST = 10,              /* of combining the lanes of a vector */
    SCATTERED_UPDATE_WEIGHT = 3, /* it loads, stores, and the next may have to wait for it */
    CACHE_LINE = 64,
    MASKED_BYTES = 64, /* only a target with vectors this long can store some of their lanes */
};

static bool has_unit_stride(const struct expr *access, size_t axis)
{
    const struct size *stride = index_factor(access->index, axis);
    return stride && size_is(stride, 1) && !index_is_irregular(access->index, axis);
}

int64_t shuffled_stride(const struct expr *access, size_t axis)
{
    const struct size *stride = index_factor(access->index, axis);
    bool guarded = access->kind == EXPR_LOAD && access->operands[0] &&
                   (access->operands[0]->axes & axis_bit(axis));
    if (!stride || !size_is_constant(stride) || guarded || index_is_irregular(access->index, axis))
        return 0;
    return stride->value > 1 && stride->value <= LONGEST_SHUFFLED_STRIDE ? stride->value : 0;
}

static bool is_long(const struct nest *nest, size_t axis)
{
    return size_estimate(nest->extents[axis]) >= SMALLEST_TILE;
}

/* Whether an access has elements along a reduced axis that a tile would not hold. */
static bool spans_other_rows(const struct nest *nest, const struct expr *access, size_t vector)
{
    axis_set others = nest->reduced & ~axis_bit(vector);
    return others && (others != nest->reduced || (access->axes & others));
}

/* The axis along which an access that is strided along `vector` can be transposed in tiles. */
static size_t tile_axis_of(const struct nest *nest, const struct expr *access, size_t vector)
{
    bool plain = access->kind == EXPR_STORE || (access->kind == EXPR_LOAD && !access->operands[0]);
    if (!plain || !index_is_affine(access->index) || !index_factor(access->index, vector) ||
        has_unit_stride(access, vector) || !is_long(nest, vector) || nest->body->space.serial ||
        spans_other_rows(nest, access, vector))
        return NO_AXIS;
    for (size_t axis = 0; axis < MAX_AXES; axis++)
        if ((nest->axes & axis_bit(axis)) && has_unit_stride(access, axis) && is_long(nest, axis))
            return axis;
    return NO_AXIS;
}

/* Of an access whose lanes are not adjacent. */
static double scattered_cost(const struct nest *nest, const struct expr *access, size_t axis,
                             double lanes)
{
    if (tile_axis_of(nest, access, axis) != NO_AXIS)
        return TILED_COST;
    double vectors = (double)shuffled_stride(access, axis);
    if (vectors > 0 && access->kind == EXPR_LOAD)
        return vectors;
    if (vectors > 0 && nest->vector_bytes == MASKED_BYTES)
        return 2 * vectors;
    const struct size *stride = index_factor(access->index, axis);
    bool far =
        stride && fabs(size_estimate(stride)) * dtype_def(access->element)->size > CACHE_LINE;
    return far ? 2 * lanes : lanes;
}

static double row_length(const struct nest *nest)
{
    return fmax(size_estimate(nest_row_length(nest)), 1);
}

static double vector_cost(const struct nest *nest, const struct expr *expr, size_t axis,
                          double lanes)
{
    if (expr->kind == EXPR_REDUCE && (nest->reduced & axis_bit(axis)))
        return 1 + FOLD_COST / ceil(row_length(nest) / lanes);
    if (!(expr->axes & axis_bit(axis)))
        return (double)expr_cost(expr) / 2; /* it is a scalar, and perhaps outside the loop */
    if (!expr_accesses_memory(expr))
        return (double)expr_cost(expr);
    if (expr_is_statement(expr) && index_is_irregular(expr->index, axis))
        return INFINITY;

    /* Where all else is equal, it is the loads that are transposed. */
    double weight = expr_is_statement(expr) ? 1.2 : 1;
    if (!(index_axes(expr->index) & axis_bit(axis)) || has_unit_stride(expr, axis))
        return weight;
    if (expr->kind == EXPR_UPDATE)
        weight *= SCATTERED_UPDATE_WEIGHT;
    return weight * scattered_cost(nest, expr, axis, lanes);
}

static double cost_per_element(const struct nest *nest, size_t axis, double lanes)
{
    double extent = axis == NO_AXIS ? 1 : fmax(size_estimate(nest->extents[axis]), 1);
    double steps = ceil(extent / lanes) / extent;
    double rows = (nest->reduced & axis_bit(axis) ? 1 : steps) / row_length(nest);
    double cost = 0;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        bool in_row = expr->kind == EXPR_REDUCE || (expr->axes & nest->reduced);
        cost += (in_row ? steps : rows) *
                (axis == NO_AXIS ? (double)expr_cost(expr) : vector_cost(nest, expr, axis, lanes));
    }
    return cost;
}

static bool is_wide(const struct expr *expr)
{
    return expr->kind != EXPR_AXIS && dtype_def(expr->type)->size == 8;
}

static size_t likely_lanes(const struct nest *nest, size_t axis)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (is_wide(expr) && (expr->axes & axis_bit(axis)))
            return nest->vector_bytes / 8;
    }
    return nest->vector_bytes / 4;
}

static size_t cheapest_axis(const struct nest *nest)
{
    size_t best = NO_AXIS;
    double least = cost_per_element(nest, NO_AXIS, 1);
    for (size_t axis = MAX_AXES; axis-- > 0;) {
        if (!(nest->axes & ~nest->body->space.serial & axis_bit(axis)))
            continue;
        double cost = cost_per_element(nest, axis, (double)likely_lanes(nest, axis));
        if (cost < least) {
            least = cost;
            best = axis;
        }
    }
    return best;
}

bool is_multiple(const struct size *size, size_t of)
{
    return size_is(size_mod(size, size_constant(size->pool, (int64_t)of)), 0);
}

/* Whether an index changes sign only between vectors. */
static bool is_aligned(const struct nest *nest, const struct expr *test, size_t lanes)
{
    if (!has_unit_stride(test, nest->vector_axis) || !is_multiple(test->index->offset, lanes))
        return false;
    for (size_t i = 0; i < test->index->count; i++)
        if (test->index->terms[i].atom->id != nest->vector_axis &&
            !is_multiple(test->index->terms[i].factor, lanes))
            return false;
    return true;
}

static bool varies(const struct nest *nest, const struct expr *expr, size_t lanes)
{
    if (!(expr->axes & axis_bit(nest->vector_axis)))
        return false;
    if (expr->kind == EXPR_NEGATIVE)
        return !is_aligned(nest, expr, lanes);
    if (expr->kind == EXPR_AXIS || (expr->kind >= EXPR_REDUCE && expr->kind != EXPR_CHECK))
        return true;
    const struct expr *input;
    for (size_t i = 0; (input = expr_input(expr, i)); i++)
        if (nest->roles[input->id].varies)
            return true;
    return false;
}

static bool needs_wide_lanes(const struct nest *nest, const struct expr *expr)
{
    if (expr->kind == EXPR_NEGATIVE)
        return !has_unit_stride(expr, nest->vector_axis);
    return is_wide(expr);
}

static size_t vector_axis_of(const struct nest *nest)
{
    axis_set columns = nest->body->space.columns;
    if (nest->grid)
        return columns ? (size_t)__builtin_ctz(columns) : NO_AXIS;
    return nest->depthwise ? depthwise_axis(nest, DIM_CHANNELS) : cheapest_axis(nest);
}

void choose_vectors(struct nest *nest)
{
    size_t lanes = nest->vector_bytes / 4;
    nest->vector_axis = vector_axis_of(nest);
    nest->tile_axis = NO_AXIS;
    nest->lanes = 1;
    if (nest->vector_axis == NO_AXIS)
        return;

    bool wide = false;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        struct role *role = &nest->roles[expr->id];
        role->varies = varies(nest, expr, lanes);
        wide |= (role->varies || expr->kind == EXPR_REDUCE) && needs_wide_lanes(nest, expr);

        size_t axis = tile_axis_of(nest, expr, nest->vector_axis);
        if (nest->tile_axis == NO_AXIS &&
            (!nest->depthwise || axis == depthwise_axis(nest, DIM_COLUMNS)))
            nest->tile_axis = axis;
        role->tiled = axis != NO_AXIS && axis == nest->tile_axis;
    }
    nest->lanes = wide ? lanes / 2 : lanes;
    nest->has_tail = !is_multiple(nest->extents[nest->vector_axis], nest->lanes);
}
