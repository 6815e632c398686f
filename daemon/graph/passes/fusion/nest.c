#include "daemon/graph/passes/fusion/nest.h"

#include <math.h>

#include "daemon/graph/passes/fusion/choices.h"
#include "daemon/graph/passes/fusion/index.h"
#include "daemon/graph/prim/layout.h"

enum {
    ITEM_ELEMENTS = 2048,
    PARTIAL_ROWS = 128, /* in an item, all of which one part adds up in its own precision */
    FEW_ROWS = 8,
    SCATTER_BLOCK = 256,
    NARROW_ROW = 256,
    TILE_HEIGHT = 16, /* along the tile axis */
    TILE_WIDTH = 256, /* along the vector axis */
    WIDEST_UNCUT_TILE = 512,
    POINTS_BEYOND_CACHES = 1 << 22,
    LONG_CHAIN = 32, /* instructions */
    INTEGER_DIVISION_COST = 30,
    CALL_COST = 30, /* no op that is inlined costs as much */
    LONGEST_COPIED_BODY = 4 * LONG_CHAIN,
    MANY_STEPS = 8,
    WORK_WORTH_COPIES = 1 << 18,
};

const struct expr *next_live(const struct nest *nest, size_t *id)
{
    while (*id < nest->body->exprs->len && !nest->roles[*id].live)
        ++*id;
    return *id < nest->body->exprs->len ? body_expr(nest->body, (*id)++) : NULL;
}

size_t expr_cost(const struct expr *expr)
{
    switch (expr->kind) {
    case EXPR_AXIS:
    case EXPR_INDIRECT:
    case EXPR_CONSTANT:
    case EXPR_NUMBER:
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
    }
}

static bool is_in(axis_set axes, size_t axis)
{
    return axes & axis_bit(axis);
}

/* Whether a step along `outer` is, everywhere, the step after the last one along `inner`. */
static bool continues(const struct nest *nest, size_t outer, size_t inner)
{
    const struct space *space = &nest->body->space;
    if (is_in(space->reduced, outer) != is_in(space->reduced, inner) ||
        is_in(space->serial, outer) != is_in(space->serial, inner))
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

/* Whether a step along the axis leads, in some access, between the lanes of a vector. */
static bool is_interleaved(const struct nest *nest, size_t axis)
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

static void set_block(struct nest *nest, size_t axis, int64_t block)
{
    const struct size *extent = nest->extents[axis];
    nest->blocks[axis] = size_is_constant(extent) && extent->value <= block ? WHOLE_AXIS : block;
}

/* Whole vectors; and few enough, where other lanes lie between theirs, that the item can take those
 * too while they are in the cache. */
static int64_t vector_block(const struct nest *nest, int64_t room)
{
    int64_t lanes = (int64_t)nest->lanes;
    if (nest->outer_count > 1 && is_interleaved(nest, nest->order[nest->outer_count - 2]))
        room = MIN(room, ITEM_ELEMENTS / LONGEST_SHUFFLED_STRIDE);
    return MAX(room / lanes, 1) * lanes;
}

/* An item takes the innermost axes whole, until it is large enough to hide its overhead. */
static void fill_item(struct nest *nest, int64_t room)
{
    for (size_t i = nest->outer_count; i-- > 0;) {
        size_t axis = nest->order[i];
        if (axis != nest->vector_axis && room <= 1)
            return;
        set_block(nest, axis, axis == nest->vector_axis ? vector_block(nest, room) : room);
        room /= nest->blocks[axis] == WHOLE_AXIS ? nest->extents[axis]->value : nest->blocks[axis];
        /* A row of unknown length may be too short to be an item. */
        if (axis == nest->vector_axis && !nest->reduced && !size_is_constant(nest->extents[axis]))
            room = MAX(room, FEW_ROWS);
        if (nest->parts)
            room = MIN(room, PARTIAL_ROWS);
    }
}

static const struct size *point_count(const struct nest *nest)
{
    const struct space *space = &nest->body->space;
    return space_extent(space, nest->body->sizes, space_axes(space));
}

/* From main memory, tiles are squarer, so that the transposed side too is read in longer runs. */
static void shape_tiles(struct nest *nest)
{
    bool squarer = !nest->reduced && size_estimate(point_count(nest)) > POINTS_BEYOND_CACHES;
    bool uncut = !squarer && nest->extents[nest->vector_axis]->high <= WIDEST_UNCUT_TILE;
    set_block(nest, nest->tile_axis, squarer ? 4 * TILE_HEIGHT : TILE_HEIGHT);
    if (!is_in(nest->reduced, nest->vector_axis))
        set_block(nest, nest->vector_axis, uncut ? WIDEST_UNCUT_TILE : TILE_WIDTH);
}

static void choose_blocks(struct nest *nest)
{
    axis_set serial = nest->body->space.serial;
    for (size_t i = 0; i < nest->outer_count; i++)
        nest->blocks[nest->order[i]] = is_in(serial, nest->order[i]) ? WHOLE_AXIS : 1;

    if (nest->tile_axis != NO_AXIS) {
        shape_tiles(nest);
    } else if (nest->reduced) {
        const struct space *space = &nest->body->space;
        int64_t row = space_extent(space, nest->body->sizes, space->reduced)->high;
        fill_item(nest, nest->parts ? 1 : ITEM_ELEMENTS / MAX(row, 1));
    } else if (!serial) {
        fill_item(nest, ITEM_ELEMENTS);
    } else if (!is_in(serial, nest->order[nest->count - 1])) {
        set_block(nest, nest->order[nest->count - 1], SCATTER_BLOCK);
    }
}

/* Whether an item may be taken a column at a time, rather than a row. */
static bool may_walk_columns(const struct nest *nest, size_t rows)
{
    int64_t width = nest->extents[nest->vector_axis]->high;
    if (nest->reduced)
        return is_in(nest->reduced, rows) && width <= (int64_t)nest->lanes;
    if (size_is_constant(nest->extents[nest->vector_axis]))
        return width <= NARROW_ROW;

    /* The rows may be narrow. If they are not, only stores mind the order. */
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        if (expr->kind == EXPR_STORE)
            return false;
    }
    return true;
}

/* Down a column, partial reductions run in registers rather than in memory. */
static void walk_down_columns(struct nest *nest)
{
    if (!nest->parts || nest->count < 2 || nest->order[nest->count - 1] != nest->vector_axis ||
        nest->tile_axis != NO_AXIS)
        return;
    size_t rows = nest->order[nest->count - 2];
    const struct expr *expr;
    FOR_EACH_LIVE (expr, nest) {
        axis_set kept =
            expr->kind == EXPR_PARTIAL ? index_axes(expr->index) : axis_bit(nest->vector_axis);
        if (is_in(kept, rows) || !is_in(kept, nest->vector_axis))
            return;
    }
    if (may_walk_columns(nest, rows)) {
        nest->order[nest->count - 2] = nest->vector_axis;
        nest->order[nest->count - 1] = rows;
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
    return !nest->reduced && nest->order[nest->count - 1] == nest->vector_axis &&
           cost_of_a_step(nest) >= LONG_CHAIN && !calls_a_function(nest) &&
           (is_multiple(extent, step) || size_estimate(extent) >= (double)(MANY_STEPS * step));
}

/* A main loop of whole vectors needs no masks. But each copy of the body is more work for the C
 * compiler, so a small kernel or a long body has only one. */
static size_t choose_strands(const struct nest *nest)
{
    if (nest->lanes == 1 || cost_of_a_step(nest) > LONGEST_COPIED_BODY ||
        size_estimate(nest_work(nest)) < WORK_WORTH_COPIES ||
        nest->extents[nest->vector_axis]->high < (int64_t)nest->lanes)
        return !nest->has_tail;
    size_t strands = nest->vector_bytes == 64 ? 4 : 2;
    return wants_strands(nest, strands) ? strands : 1;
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
    while (merge_two_axes(nest))
        continue;
    nest->reduced = body->space.reduced & nest->axes;
    choose_vectors(nest);
    append_axes(nest, nest->axes & ~nest->reduced);
    nest->outer_count = nest->count;
    append_axes(nest, nest->reduced);
    choose_blocks(nest);
    walk_down_columns(nest);
    choose_passes(nest);
    nest->strands = choose_strands(nest);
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

const struct size *nest_work(const struct nest *nest)
{
    /* An addition takes two loads and a store as well; without vectors everything costs more. */
    size_t cost = nest->lanes == 1 ? 2 * cost_of_a_step(nest) : cost_of_a_step(nest) / 4;
    return size_mul_int(point_count(nest), MAX(cost, 1));
}
