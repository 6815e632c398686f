#include "daemon/graph/cpu/loops/nest.h"

#include <math.h>

#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/layout.h"

const struct expr *next_live(const struct nest *nest, size_t *id)
{
    while (*id < nest->body->exprs->len && !nest->roles[*id].live)
        ++*id;
    return *id < nest->body->exprs->len ? body_expr(nest->body, (*id)++) : NULL;
}

bool index_is_irregular(const struct index *index, size_t axis)
{
    for (size_t i = 0; i < index->count; i++)
        if (index->terms[i].atom->kind != EXPR_AXIS &&
            (index->terms[i].atom->axes & axis_bit(axis)))
            return true;
    return false;
}

static void mark_live(struct nest *nest)
{
    for (size_t id = nest->body->exprs->len; id-- > 0;) {
        const struct expr *expr = body_expr(nest->body, id);
        nest->roles[id].live |= expr_is_statement(expr);
        const struct expr *input;
        for (size_t i = 0; nest->roles[id].live && (input = expr_input(expr, i)); i++)
            nest->roles[input->id].live = true;
        if (expr->kind == EXPR_PARTIAL)
            nest->parts = expr->prim->shape[expr->prim->dim];
        if (expr->kind == EXPR_DEPTHWISE && nest->roles[id].live)
            nest->depthwise = expr;
    }
}

/* Whether a step along `outer` is, everywhere, the step after the last one along `inner`. */
static bool continues(const struct nest *nest, size_t outer, size_t inner)
{
    const struct space *space = &nest->body->space;
    if (is_in(space->reduced, outer) != is_in(space->reduced, inner) ||
        is_in(space->serial, outer) != is_in(space->serial, inner) ||
        is_in(space->columns, outer) || is_in(space->columns, inner))
        return false;
    axis_set between = (axis_bit(inner) - 1) & ~(2 * axis_bit(outer) - 1);
    if (is_in(space->serial, outer) && (outer > inner || (between & nest->axes & space->serial)))
        return false;

    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        const struct size *step = expr->index ? index_factor(expr->index, inner) : NULL;
        const struct size *expected = step ? size_mul(step, nest->extents[inner]) : NULL;
        if (expr->index && index_factor(expr->index, outer) != expected)
            return false;
    }
    return true;
}

static bool merge_two_axes(struct nest *nest)
{
    for (size_t inner = nest->body->space.count; inner-- > 0;)
        for (size_t outer = nest->body->space.count; outer-- > 0;)
            if (outer != inner && is_in(nest->axes, outer) && is_in(nest->axes, inner) &&
                continues(nest, outer, inner)) {
                nest->extents[inner] = size_mul(nest->extents[inner], nest->extents[outer]);
                nest->axes &= ~axis_bit(outer);
                return true;
            }
    return false;
}

/* The access that has the most axes; a store, if there is a choice. */
static const struct expr *leading_access(const struct nest *nest)
{
    const struct expr *leader = NULL;
    int best = -1;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (!expr_accesses_memory(expr))
            continue;
        int score = 2 * __builtin_popcount(index_axes(expr->index)) + expr_is_statement(expr);
        if (score > best) {
            best = score;
            leader = expr;
        }
    }
    return leader;
}

bool is_interleaved(const struct nest *nest, size_t axis)
{
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        const struct size *step =
            expr_accesses_memory(expr) ? index_factor(expr->index, axis) : NULL;
        if (step && fabs(size_estimate(step)) < (double)shuffled_stride(expr, nest->vector_axis))
            return true;
    }
    return false;
}

/* Loops nest in the order of this, the greatest outermost. */
static double depth_key(const struct nest *nest, const struct expr *leader, size_t axis)
{
    if (axis == nest->vector_axis)
        return -2;
    if (axis == nest->tile_axis)
        return -1;
    if (nest->body->space.serial || !leader)
        return 0;
    if (is_interleaved(nest, axis))
        return -0.5;
    const struct size *stride = index_factor(leader->index, axis);
    return stride ? fabs(size_estimate(stride)) : INFINITY;
}

static void append_axes(struct nest *nest, axis_set axes)
{
    const struct expr *leader = leading_access(nest);
    size_t first = nest->count;
    for (size_t axis = 0; axis < MAX_AXES; axis++) {
        if (!is_in(axes, axis))
            continue;
        double key = depth_key(nest, leader, axis);
        size_t at = nest->count++;
        for (; at > first && depth_key(nest, leader, nest->order[at - 1]) < key; at--)
            nest->order[at] = nest->order[at - 1];
        nest->order[at] = axis;
    }
}

static void choose_grid(struct nest *nest)
{
    size_t count = 0;
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        struct role *role = &nest->roles[expr->id];
        role->needs_block = expr->kind == EXPR_PRODUCT;
        count += role->needs_block;
        const struct expr *input;
        for (size_t i = 0; (input = expr_input(expr, i)); i++)
            role->needs_block |= nest->roles[input->id].needs_block;
    }
    if (count == 0)
        return;
    struct grid grid = grid_choose(nest->body->space.contraction, count);
    nest->grid = arena_copy(nest->body->arena, &grid, sizeof grid);
}

struct nest *nest_build(const struct body *body, size_t vector_bytes)
{
    struct nest *nest = ARENA_NEW(body->arena, struct nest, 1);
    nest->body = body;
    nest->vector_bytes = vector_bytes;
    nest->roles = ARENA_NEW(body->arena, struct role, body->exprs->len);
    nest->axes = space_axes(&body->space);
    for (size_t axis = 0; axis < body->space.count; axis++)
        nest->extents[axis] = body->space.extents[axis];

    mark_live(nest);
    while (!nest->depthwise && merge_two_axes(nest))
        continue;
    nest->reduced = body->space.reduced & nest->axes;
    choose_grid(nest);
    choose_vectors(nest);
    append_axes(nest, nest->axes & ~nest->reduced);
    nest->outer_count = nest->count;
    append_axes(nest, nest->reduced);
    choose_blocks(nest);
    choose_passes(nest);
    choose_strands(nest);
    return nest;
}

static const struct size *constant(const struct nest *nest, int64_t value)
{
    return size_constant(nest->body->sizes, value);
}

const struct size *nest_block_count(const struct nest *nest, size_t axis)
{
    if (nest->blocks[axis] == WHOLE_AXIS)
        return constant(nest, 1);
    return size_ceildiv(nest->extents[axis], constant(nest, nest->blocks[axis]));
}

const struct size *nest_item_count(const struct nest *nest)
{
    if (nest->grid)
        return grid_items(nest->grid);
    const struct size *count = constant(nest, 1);
    for (size_t i = 0; i < nest->outer_count; i++)
        count = size_mul(count, nest_block_count(nest, nest->order[i]));
    return count;
}

const struct size *nest_trip_count(const struct nest *nest, size_t axis)
{
    const struct size *length =
        nest->blocks[axis] == WHOLE_AXIS ? nest->extents[axis] : constant(nest, nest->blocks[axis]);
    return size_ceildiv(length, constant(nest, axis == nest->vector_axis ? nest->lanes : 1));
}

bool nest_has_rest(const struct nest *nest)
{
    return nest->strands == 0 ||
           !is_multiple(nest->extents[nest->vector_axis], nest->strands * nest->lanes);
}

const struct size *nest_point_count(const struct nest *nest)
{
    const struct space *space = &nest->body->space;
    return space_extent(space, nest->body->sizes, space_axes(space));
}

const struct size *nest_row_length(const struct nest *nest)
{
    return space_extent(&nest->body->space, nest->body->sizes, nest->body->space.reduced);
}
