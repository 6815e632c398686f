/* How a kernel's products are cut into items and blocks, and how they read their right operands.
 * All of it follows from sizes, so no result depends on the number of threads. */
#pragma once

#include "daemon/graph/prim/contract.h"

enum {
    ROWS_IN_ITEM = 6,
    MOST_PATCHES = 54,             /* as in embedded/winograd.in */
    BLOCK_BYTES = 4 * PANEL_BYTES, /* of the sums of one row */
};

/* The fields are those of a product in embedded/products.in. */
struct grid {
    const struct size *batches, *rows, *columns, *taps, *depth;
    const struct size *has_few_rows, *keeps_packed; /* conditions */
    const struct size *row_items, *block_items, *column_blocks, *group;
    const struct size *grain;      /* the items that share what is packed for them */
    const struct size *block_rows; /* at most */
    const struct size *item_columns, *span_items, *sums_stride;
    bool takes_dots;       /* if it has few rows */
    int64_t block_columns; /* at most */
    int64_t count;
};

/* For `count` products that match this one. */
struct grid grid_choose(const struct prim *product, size_t count);

const struct size *grid_items(const struct grid *grid);

/* In float additions. */
const struct size *grid_work(const struct grid *grid);

/* The condition that tiles read the rows of the right operand where they lie. */
const struct size *grid_reads_in_place(const struct grid *grid, const struct prim *product);

/* A dimension of size 1 counts as adjacent. */
static inline const struct size *stride_of(const struct prim *value, size_t dim)
{
    return size_is(value->shape[dim], 1) ? value->shape[dim] : value->layout.strides[dim];
}
