#include "daemon/graph/cpu/loops/grid.h"

enum {
    MOST_BLOCK_ITEMS = 16,   /* so that a block's sums stay in the first cache */
    GROUP_BYTES = 384 << 10, /* of the right operands, which stay in the second */
    LARGEST_GROUP = 16,
    MOST_DOT_ROWS = 16,
    MOST_DEEP_DOT_ROWS = 8, /* where the left operand outgrows the first cache */
    LEFT_BYTES = 32 << 10,
    LEAST_DOT_DEPTH = 16,
    SPAN_BYTES = 32 << 10, /* of the sums of a block with few rows */
    MOST_ROWS_IN_PLACE = 288,
    MULTIPLICATIONS_PER_WORK = 8,
};

static const struct size *divided(const struct size *size, int64_t by)
{
    return size_ceildiv(size, size_constant(size->pool, by));
}

static const struct size *at_most(const struct size *size, int64_t limit)
{
    return size_le(size, size_constant(size->pool, limit));
}

static const struct size *clamped(const struct size *size, int64_t low, int64_t high)
{
    return size_max(size_min(size, size_constant(size->pool, high)),
                    size_constant(size->pool, low));
}

/* Beyond these limits, tiles are quicker although they rearrange the right operand. */
static const struct size *are_few_rows(const struct grid *grid, const struct prim *product)
{
    if (!grid->takes_dots && !contraction_has_nibbles(product))
        return at_most(grid->rows, FEW_ROWS_OF_PRODUCT);
    const struct size *left_bytes =
        size_mul_int(size_mul(grid->rows, grid->depth), dtype_def(product->dtype)->size);
    return size_select(at_most(left_bytes, LEFT_BYTES), at_most(grid->rows, MOST_DOT_ROWS),
                       at_most(grid->rows, MOST_DEEP_DOT_ROWS));
}

static const struct size *has_few_rows(const struct grid *grid, const struct prim *product)
{
    bool adds_rows =
        contraction_has_nibbles(product) || size_is(stride_of(product->operands[1], 2), 1);
    if (contraction_has_panels(product) || !size_is(grid->taps, 1) ||
        contraction_is_padded(product) || !(grid->takes_dots || adds_rows))
        return size_constant(grid->rows->pool, 0);
    const struct size *unsuited =
        size_max(at_most(grid->depth, LEAST_DOT_DEPTH - 1), contraction_has_odd_depth(product));
    return size_min(are_few_rows(grid, product), size_not(unsuited));
}

/* An item is two lines of an image. A block has about as many patches as are multiplied at once,
 * and is not cut, since each part would read all its weights. */
static void choose_lines(struct grid *grid, const struct prim *product)
{
    const struct size *const *sides = product->shape + product->rank - 2;
    const struct size *one = size_constant(grid->rows->pool, 1);
    const struct size *across = size_max(divided(sides[1], 2), one);
    const struct size *most =
        size_max(size_floordiv(size_constant(one->pool, MOST_PATCHES), across), one);
    grid->row_items = size_mul(product->shape[0], divided(sides[0], 2));
    grid->block_items =
        size_ceildiv(grid->row_items, size_max(size_ceildiv(grid->row_items, most), one));
    grid->block_rows = size_mul(grid->block_items, size_mul_int(sides[1], 2));
    grid->grain = grid->block_items;
    grid->group = one;
}

/* With few rows an item is all the rows of a few columns, so that threads take equal shares. */
static void choose_spans(struct grid *grid, const struct prim *product)
{
    struct size_pool *pool = grid->rows->pool;
    const struct size *few = grid->has_few_rows, *one = size_constant(pool, 1);
    int64_t item_bytes = grid->takes_dots ? PANEL_BYTES : BLOCK_BYTES;
    int64_t size = dtype_def(product->dtype)->size;
    grid->item_columns = size_constant(pool, item_bytes / size);
    const struct size *items = size_ceildiv(grid->columns, grid->item_columns);
    const struct size *room = size_floordiv(size_constant(pool, SPAN_BYTES / item_bytes),
                                            clamped(grid->rows, 1, MOST_DOT_ROWS));
    grid->span_items = size_min(room, items);

    /* A panel more keeps the rows apart in the cache. */
    const struct size *span = size_mul(grid->span_items, grid->item_columns);
    grid->sums_stride = size_select(few, size_add_int(span, PANEL_BYTES / size),
                                    size_constant(pool, grid->block_columns));
    grid->column_blocks = size_select(few, items, grid->column_blocks);
    bool needs_width = !grid->takes_dots && !contraction_has_nibbles(product);
    grid->grain = size_select(few, needs_width ? grid->span_items : one, grid->grain);
    grid->row_items = size_select(few, size_min(grid->rows, one), grid->row_items);
    grid->block_rows = size_select(few, grid->rows, grid->block_rows);
}

struct grid grid_choose(const struct prim *product, size_t count)
{
    const struct contraction *contraction = product->contraction;
    const struct prim *left = product->operands[0];
    const struct size *one = size_constant(product->shape[0]->pool, 1);
    struct grid grid = {
        .batches = product->shape[contraction->batch_dim],
        .rows = contraction_rows(contraction, prim_shape(product)),
        .columns = product->shape[contraction->column_dim],
        .taps = one,
        .block_columns = BLOCK_BYTES / dtype_def(product->dtype)->size,
        .count = (int64_t)count,
        .depth = divided(left->shape[contraction->column_dim],
                         (int64_t)factors_in_word(product->dtype, left->dtype)),
    };
    for (size_t d = 0; d < product->rank; d++)
        if (contraction->windows[d].taps)
            grid.taps = size_mul(grid.taps, contraction->windows[d].taps);
    const struct size *words = size_max(size_mul(grid.taps, grid.depth), one);

    grid.takes_dots = !contraction_has_nibbles(product) &&
                      size_is(stride_of(product->operands[1], 1), 1) &&
                      size_is(stride_of(left, contraction->column_dim), 1);
    grid.has_few_rows = has_few_rows(&grid, product);
    grid.row_items = divided(grid.rows, ROWS_IN_ITEM);
    const struct size *row_blocks = size_max(divided(grid.row_items, MOST_BLOCK_ITEMS), one);
    grid.block_items = size_ceildiv(grid.row_items, row_blocks);
    grid.keeps_packed = contraction->taps_inside
                            ? one
                            : size_min(size_lt(one, row_blocks), at_most(words, DEEPEST_KEPT));

    const struct size *panels =
        divided(grid.columns, PANEL_BYTES / dtype_def(product->dtype)->size);
    grid.column_blocks = divided(panels, BLOCK_BYTES / PANEL_BYTES);
    const struct size *room = size_constant(one->pool, GROUP_BYTES / BLOCK_BYTES / (int64_t)count);
    grid.group = size_min(clamped(size_floordiv(room, words), 1, LARGEST_GROUP),
                          size_max(grid.column_blocks, one));
    const struct size *packs = size_not(grid_reads_in_place(&grid, product));
    const struct size *sharing =
        size_select(grid.keeps_packed, size_mul(grid.group, grid.row_items), grid.block_items);
    grid.grain = contraction_has_panels(product) ? one : size_select(packs, sharing, one);
    grid.block_rows = size_mul_int(grid.block_items, ROWS_IN_ITEM);
    if (contraction->transformed)
        choose_lines(&grid, product);
    choose_spans(&grid, product);
    return grid;
}

const struct size *grid_items(const struct grid *grid)
{
    return size_mul(size_mul(grid->batches, grid->column_blocks), grid->row_items);
}

const struct size *grid_work(const struct grid *grid)
{
    const struct size *factors = size_mul(size_mul(grid->taps, grid->depth), grid->columns);
    return size_mul(size_mul(factors, size_mul_int(grid->batches, grid->count)),
                    divided(grid->rows, MULTIPLICATIONS_PER_WORK));
}

const struct size *grid_reads_in_place(const struct grid *grid, const struct prim *product)
{
    const struct prim *right = product->operands[1];
    if (contraction_has_panels(product) || right->dtype != product->dtype ||
        product->contraction->taps_inside || !size_is(stride_of(right, 2), 1))
        return size_constant(grid->rows->pool, 0);
    return size_max(at_most(grid->rows, MOST_ROWS_IN_PLACE),
                    at_most(stride_of(right, 1), 2 * BLOCK_BYTES / dtype_def(right->dtype)->size));
}
