#include "daemon/graph/prim/contract.h"

#include <string.h>

#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/layout.h"
#include "daemon/graph/prim/levels.h"

enum {
    FEW_COLUMNS = 64, /* so the left operand is read too seldom to be worth a copy */
    NARROW_MATRIX = 768,
};

static const struct size *constant(const struct program *program, int64_t value)
{
    return size_constant(program->graph->sizes, value);
}

const struct size *contraction_rows(const struct contraction *contraction, struct shape shape)
{
    const struct size *rows = size_constant(shape.sizes[0]->pool, 1);
    for (size_t d = 0; d < shape.rank; d++)
        if (is_row_dim(contraction, d))
            rows = size_mul(rows, shape.sizes[d]);
    return rows;
}

static bool reaches_outside(const struct contraction *contraction, struct shape shape,
                            const struct prim *left)
{
    for (size_t d = 0; d < shape.rank; d++) {
        const struct window *window = &contraction->windows[d];
        if (!window->taps)
            continue;
        const struct size *last =
            size_add(size_mul(size_add_int(shape.sizes[d], -1), window->stride),
                     size_mul(size_add_int(window->taps, -1), window->dilation));
        if (window->padding->high > 0 || window->dilation->low < 0 ||
            !size_is(size_lt(size_sub(last, window->padding), left->shape[d]), 1))
            return true;
    }
    return false;
}

bool contraction_is_padded(const struct prim *contraction)
{
    return reaches_outside(contraction->contraction, prim_shape(contraction),
                           contraction->operands[0]);
}

static bool has_taps(const struct contraction *contraction)
{
    for (size_t d = 0; d < G_N_ELEMENTS(contraction->windows); d++)
        if (contraction->windows[d].taps && !size_is(contraction->windows[d].taps, 1))
            return true;
    return false;
}

const struct size *contraction_has_odd_depth(const struct prim *contraction)
{
    const struct prim *left = contraction->operands[0];
    const struct size *depth = left->shape[contraction->contraction->column_dim];
    return size_mod(depth, size_constant(depth->pool, left->dtype == DTYPE_BF16 ? 2 : 1));
}

bool contractions_match(const struct prim *a, const struct prim *b)
{
    const struct prim *rights[] = { a->operands[1], b->operands[1] };
    return a->operands[0] == b->operands[0] && shape_equal(prim_shape(a), prim_shape(b)) &&
           memcmp(a->contraction, b->contraction, sizeof *a->contraction) == 0 &&
           shape_equal(prim_shape(rights[0]), prim_shape(rights[1])) &&
           layout_has_strides(rights[0], rights[1]->layout.strides);
}

static bool is_adjacent_along(const struct prim *value, size_t dim)
{
    return size_is(value->shape[dim], 1) || size_is(value->layout.strides[dim], 1);
}

/* Dense, with the rows outermost where the batch is not. */
static void columns_innermost(struct shape shape, const struct contraction *contraction,
                              const struct size **strides)
{
    size_t batch = contraction->batch_dim, column = contraction->column_dim;
    bool batch_inside = batch > 0;
    strides[column] = size_constant(shape.sizes[0]->pool, 1);
    strides[batch] = shape.sizes[column];
    const struct size *stride =
        batch_inside ? size_mul(strides[batch], shape.sizes[batch]) : shape.sizes[column];
    for (size_t d = shape.rank; d-- > 0;) {
        if (d == column || (d == batch && batch_inside))
            continue;
        strides[d] = stride;
        stride = size_mul(stride, shape.sizes[d]);
    }
}

/* The transpose of a narrow matrix, as in a weight's gradient. A tile's rows share a cache line,
 * and the lines are close enough to stay cached. */
static bool is_narrow_transpose(const struct prim *left, struct shape shape,
                                const struct contraction *contraction)
{
    size_t depth = contraction->column_dim, row = depth - 1;
    return is_row_dim(contraction, row) && size_is(left->layout.strides[row], 1) &&
           shape.sizes[row]->low > FEW_COLUMNS / 2 && shape.sizes[depth]->high <= NARROW_MATRIX &&
           left->layout.strides[depth]->high <= NARROW_MATRIX;
}

static struct prim *arrange_left(struct program *program, struct prim *left, enum dtype dtype,
                                 struct shape shape, const struct contraction *contraction)
{
    size_t depth = contraction->column_dim;
    bool any_stride = left->dtype == dtype && dtype_def(dtype)->size >= 4 &&
                      (shape.sizes[depth]->high <= FEW_COLUMNS ||
                       is_narrow_transpose(left, shape, contraction)) &&
                      !contraction->transformed && !reaches_outside(contraction, shape, left);
    left = prim_soft_cast(program, left, dtype);
    if (!prim_is_leaf(left->layout.base) && (any_stride || is_adjacent_along(left, depth)))
        return left;
    const struct size *strides[GRAPH_MAX_RANK];
    columns_innermost(prim_shape(left), contraction, strides);
    return prim_copy(program, left, strides);
}

static struct prim *in_panels(struct program *program, struct prim *right, enum dtype sums)
{
    const struct size *width = constant(program, PANEL_BYTES / dtype_def(sums)->size);
    const struct size *factors = constant(program, (int64_t)factors_in_word(sums, right->dtype));
    right =
        prim_pad_to_multiple(program, prim_pad_to_multiple(program, right, 2, width), 1, factors);

    const struct size *sizes[] = { right->shape[0], size_floordiv(right->shape[1], factors),
                                   factors, size_floordiv(right->shape[2], width), width };
    right = prim_reshape(program, right, (struct shape){ 5, sizes });
    return prim_copy(program, prim_permute(program, right, (size_t[]){ 0, 3, 1, 4, 2 }), NULL);
}

/* Kernels rearrange the right operand as they go, unless it is frozen or must be copied anyway. */
static struct prim *arrange_right(struct program *program, struct prim *right,
                                  const struct prim *left, enum dtype sums, struct shape shape,
                                  const struct contraction *contraction)
{
    const struct size *rows = contraction_rows(contraction, shape);
    const struct prim *base = right->layout.base;
    bool lies_ready = !prim_is_leaf(base) && !(prim_is_view(base) && base == right) &&
                      (is_adjacent_along(right, 1) || is_adjacent_along(right, 2));
    bool has_fixed_sizes = size_is_constant(right->shape[1]) && size_is_constant(right->shape[2]);
    bool is_read_along_depth = rows->high <= FEW_ROWS_OF_PRODUCT && is_adjacent_along(right, 1);
    bool packs =
        !lies_ready || (right->frozen && !is_read_along_depth && !contraction->transformed);
    bool holds_words = dtype_def(right->dtype)->size == dtype_def(left->dtype)->size;
    if (packs && holds_words && has_fixed_sizes)
        return in_panels(program, right, sums);
    return lies_ready ? right : prim_copy(program, right, NULL);
}

static enum dtype type_of_sums(const struct prim *left)
{
    return left->dtype == DTYPE_U8 ? DTYPE_I32 : left->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
}

static struct prim *contraction_of(struct program *program, struct prim **operands, size_t count,
                                   enum dtype sums, struct shape shape,
                                   const struct contraction *contraction)
{
    const struct size *strides[GRAPH_MAX_RANK];
    columns_innermost(shape, contraction, strides);
    struct prim draft = {
        .kind = PRIM_CONTRACT,
        .dtype = sums,
        .rank = shape.rank,
        .shape = shape.sizes,
        .operand_count = count,
        .operands = operands,
        .layout = { .strides = strides, .inherited = true },
        .contraction = arena_copy(program->graph->arena, contraction, sizeof *contraction),
    };
    return program_intern(program, &draft);
}

static bool multiplies_pairs(const struct program *program, const struct prim *left)
{
    return program->arithmetic.bf16_pairs && left->dtype == DTYPE_BF16;
}

/* Null unless kernels can compute the right operand from its levels as they read them. */
static struct prim *contract_levels(struct program *program, struct prim *left, struct prim *right,
                                    struct shape shape, const struct contraction *contraction)
{
    bool in_pairs = multiplies_pairs(program, left) && right->dtype == DTYPE_BF16;
    int64_t in_vector = PANEL_BYTES / dtype_def(in_pairs ? DTYPE_BF16 : DTYPE_F32)->size;
    struct levels found;
    if (has_taps(contraction) || contraction->taps_inside || contraction->transformed ||
        !find_levels(program, right, in_vector, &found))
        return NULL;
    struct contraction scaled = *contraction;
    scaled.weight_type = right->dtype;
    left = arrange_left(program, left, in_pairs ? DTYPE_BF16 : DTYPE_F32, shape, contraction);
    return contraction_of(program, (struct prim *[]){ left, found.levels, found.scales }, 3,
                          DTYPE_F32, shape, &scaled);
}

struct prim *prim_contract(struct program *program, struct prim *left, struct prim *right,
                           struct shape shape, const struct contraction *contraction)
{
    bool in_quads = left->dtype == DTYPE_U8;
    enum dtype sums = type_of_sums(left);
    const struct size *rows = contraction_rows(contraction, shape);
    if (size_is(prim_numel(program, left), 0) || size_is(prim_numel(program, right), 0))
        return prim_integer(program, sums, shape, 0);

    right = narrowest(program, right);
    struct prim *by_levels = contract_levels(program, left, right, shape, contraction);
    if (by_levels)
        return by_levels;
    const struct size *depth = left->shape[contraction->column_dim];
    bool is_even = size_is(size_mod(depth, constant(program, 2)), 0);
    bool may_be_odd = !has_taps(contraction) && rows->high > FEW_ROWS_OF_PRODUCT;
    bool packs_bytes =
        right->dtype == DTYPE_I8 && is_even && may_be_odd && is_dense_along_depth(right);
    bool in_pairs = multiplies_pairs(program, left) &&
                    (right->dtype == DTYPE_BF16 ? is_even || may_be_odd : packs_bytes);
    left =
        arrange_left(program, left, in_pairs || in_quads ? left->dtype : sums, shape, contraction);
    return prim_contract_in_place(program, left, right, shape, contraction);
}

struct prim *prim_contract_in_place(struct program *program, struct prim *left, struct prim *right,
                                    struct shape shape, const struct contraction *contraction)
{
    enum dtype sums = type_of_sums(left);
    right = arrange_right(program, narrowest(program, right), left, sums, shape, contraction);
    struct prim *operands[] = { left, right, contraction->transformed };
    return contraction_of(program, operands, contraction->transformed ? 3 : 2, sums, shape,
                          contraction);
}

struct prim *prim_contract_nibbles(struct program *program, struct prim *left, struct prim *blocks,
                                   struct prim *scales)
{
    const struct contraction plain = { .batch_dim = 0, .column_dim = 2 };
    const struct size *sizes[] = { left->shape[0], left->shape[1], scales->shape[1] };
    struct prim *operands[] = { prim_contiguous(program, prim_soft_cast(program, left, DTYPE_F32)),
                                prim_contiguous(program, blocks),
                                prim_contiguous(program, scales) };
    return contraction_of(program, operands, 3, DTYPE_F32, (struct shape){ 3, sizes }, &plain);
}
