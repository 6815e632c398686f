/* Cuts the axes into the blocks that make a work item. */
#include "daemon/graph/cpu/loops/choices.h"
#include "daemon/graph/cpu/loops/depthwise.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/layout.h"

enum {
    ITEM_ELEMENTS = 2048,
    FEW_ROWS = 8,
    PARTIAL_ROWS = 128, /* in an item, all of which one part adds up in its own precision */
    NARROW_ROW = 256,
    SCATTER_BLOCK = 256,
    TILE_HEIGHT = 16, /* along the tile axis */
    TILE_WIDTH = 256, /* along the vector axis */
    WIDEST_UNCUT_TILE = 512,
    POINTS_BEYOND_CACHES = 1 << 22,
};

void set_block(struct nest *nest, size_t axis, int64_t block)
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

/* From main memory, tiles are squarer, so that the transposed side too is read in longer runs. */
static void shape_tiles(struct nest *nest)
{
    bool squarer = !nest->reduced && size_estimate(nest_point_count(nest)) > POINTS_BEYOND_CACHES;
    bool uncut = !squarer && nest->extents[nest->vector_axis]->high <= WIDEST_UNCUT_TILE;
    set_block(nest, nest->tile_axis, squarer ? 4 * TILE_HEIGHT : TILE_HEIGHT);
    if (!is_in(nest->reduced, nest->vector_axis))
        set_block(nest, nest->vector_axis, uncut ? WIDEST_UNCUT_TILE : TILE_WIDTH);
}

static void cut_axes(struct nest *nest)
{
    axis_set serial = nest->body->space.serial;
    for (size_t i = 0; i < nest->outer_count; i++)
        nest->blocks[nest->order[i]] = is_in(serial, nest->order[i]) ? WHOLE_AXIS : 1;

    if (nest->grid) {
        if (nest->vector_axis != NO_AXIS)
            nest->blocks[nest->vector_axis] = nest->grid->block_columns;
    } else if (nest->depthwise) {
        cut_depthwise(nest);
    } else if (nest->tile_axis != NO_AXIS) {
        shape_tiles(nest);
    } else if (nest->reduced) {
        fill_item(nest, nest->parts ? 1 : ITEM_ELEMENTS / MAX(nest_row_length(nest)->high, 1));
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

void choose_blocks(struct nest *nest)
{
    cut_axes(nest);
    walk_down_columns(nest);
}
