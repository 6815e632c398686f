/*
 * The contraction: a batch of matrix products, or a convolution.
 *
 * One dimension of the result is the batch, one the columns, and the others are rows. The left
 * operand has the same dimensions, with the depth in place of the columns. A dimension of the rows
 * may be a window, which slides over the left operand's. The right operand is
 * [batch, taps * depth, columns], with the windows' taps in row-major order.
 *
 * Both operands are read from memory. The result has the type of the sums, and its columns are
 * adjacent, so images come out channels-last and what is computed from them follows.
 */
#pragma once

#include "daemon/graph/prim/prim.h"

enum {
    PANEL_BYTES = 64, /* of the sums of adjacent columns that kernels take together */
    MAX_ROW_DIMS = 4,
    DEEPEST_KEPT = 1 << 14,  /* words of a column that kernels will hold rearranged */
    FEW_ROWS_OF_PRODUCT = 4, /* so each weight is used too seldom to be worth rearranging */
};

/* Tap t of position p reads the element at p * stride + t * dilation - padding, or else zero. */
struct window {
    const struct size *taps; /* null where the dimension is no window */
    const struct size *stride, *dilation, *padding;
};

struct contraction {
    size_t batch_dim, column_dim;
    struct window windows[MAX_ROW_DIMS + 2]; /* by dimension */

    /* The right operand is [batch, depth * taps, columns] instead, as PyTorch's weights lie. It is
     * then in memory, adjacent along that dimension, at most DEEPEST_KEPT deep and not bf16. */
    size_t taps_inside;

    size_t weight_type; /* the dtype to which weights that are made from levels are rounded */

    /* Null, or the right operand as winograd_weights() gives it. It is the third operand. */
    struct prim *transformed;
};

/* The operands have one floating type, or else are u8 and i8 with a depth that 4 divides. They are
 * converted and laid out as kernels need them. */
struct prim *prim_contract(struct program *program, struct prim *left, struct prim *right,
                           struct shape shape, const struct contraction *contraction);

/* The same with a left operand that is read where it lies, so it may overlap itself. It has the
 * type of the sums, and either its depth is adjacent or no window reaches outside it. */
struct prim *prim_contract_in_place(struct program *program, struct prim *left, struct prim *right,
                                    struct shape shape, const struct contraction *contraction);

/*
 * [1, rows, depth] by weights of 4 bits, in a multiple of 64 columns. `blocks` is u8
 * [1, block, depth, byte], where the low halves of 16 or 32 bytes are the block's first columns and
 * the high halves its last. `scales` is [group of the depth, column, 2]. A weight is its level
 * less 8, times the first of those two numbers, plus the second. `left` has their type.
 */
struct prim *prim_contract_nibbles(struct program *program, struct prim *left, struct prim *blocks,
                                   struct prim *scales);

static inline bool contraction_has_nibbles(const struct prim *contraction)
{
    return contraction->operands[1]->rank == 4;
}

/* Whether the second and third operands are the levels and scales of prim/levels.h. */
static inline bool contraction_has_levels(const struct prim *contraction)
{
    return contraction->operand_count == 3 && contraction->operands[1]->dtype == DTYPE_I8;
}

static inline bool is_row_dim(const struct contraction *contraction, size_t dim)
{
    return dim != contraction->batch_dim && dim != contraction->column_dim;
}

const struct size *contraction_rows(const struct contraction *contraction, struct shape shape);

/* Whether a window may reach outside the left operand. */
bool contraction_is_padded(const struct prim *contraction);

/* Whether the right operand is [batch, panel, word of the depth, column, factor in the word]. */
static inline bool contraction_has_panels(const struct prim *contraction)
{
    return contraction->operands[1]->rank == 5;
}

/* The condition that the last word of the depth holds half a pair. */
const struct size *contraction_has_odd_depth(const struct prim *contraction);

/* How many factors take as much room as a sum: 2 where bf16 is multiplied in pairs. */
static inline size_t factors_in_word(enum dtype sums, enum dtype left)
{
    return dtype_def(sums)->size / dtype_def(left)->size;
}

/* Whether the two differ only in the elements of their right operands. */
bool contractions_match(const struct prim *a, const struct prim *b);
