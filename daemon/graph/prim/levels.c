#include "daemon/graph/prim/levels.h"

#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/layout.h"

static bool is_cast(const struct prim *value)
{
    return value->kind == PRIM_CAST || value->kind == PRIM_SOFT_CAST;
}

static bool is_byte(enum dtype dtype)
{
    return dtype == DTYPE_I8 || dtype == DTYPE_U8;
}

static bool fits_f32(enum dtype dtype)
{
    return dtype == DTYPE_F32 || dtype_is_half(dtype);
}

static bool is_exact_widening(const struct prim *value)
{
    if (!is_cast(value))
        return false;
    enum dtype from = value->operands[0]->dtype;
    return is_byte(from) ? fits_f32(value->dtype)
                         : dtype_is_half(from) && value->dtype == DTYPE_F32;
}

struct prim *narrowest(struct program *program, struct prim *value)
{
    if (is_exact_widening(value))
        return narrowest(program, value->operands[0]);
    if (!prim_is_view(value) || value->layout.base == value || value->kind == PRIM_STRIDED)
        return value;
    struct prim *source = narrowest(program, value->operands[0]);
    if (source == value->operands[0])
        return value;
    struct prim draft = *value;
    draft.dtype = source->dtype;
    draft.operands = &source;
    draft.layout = (struct layout){ 0 };
    return program_intern(program, &draft);
}

struct prim *prim_contiguous(struct program *program, struct prim *value)
{
    bool lies_ready = !prim_is_leaf(value->layout.base) && layout_is_contiguous(value);
    return lies_ready ? value : prim_copy(program, value, NULL);
}

bool is_dense_along_depth(const struct prim *right)
{
    const struct prim *base = right->layout.base;
    const struct size *const *shape = right->shape;
    const struct size *strides[] = { size_mul(shape[1], shape[2]), size_constant(shape[1]->pool, 1),
                                     shape[1] };
    return !prim_is_leaf(base) && !prim_is_view(base) && !size_is(shape[2], 1) &&
           layout_has_strides(right, strides);
}

static bool is_op(const struct prim *value, enum scalar_op op)
{
    return value->kind == PRIM_SCALAR && value->op == op;
}

/* The product that has the weight's elements in row-major order, and is rounded only to its type.
 */
static struct prim *product_behind(struct program *program, const struct prim *weight)
{
    struct prim *value = weight->layout.base;
    if (!is_dense_along_depth(weight) || !layout_is_contiguous(value) ||
        !size_is(weight->layout.offset, 0) ||
        prim_numel(program, value) != prim_numel(program, weight))
        return NULL;
    for (; value->dtype == weight->dtype || value->dtype == DTYPE_F32; value = value->operands[0])
        if (!is_cast(value) && value->kind != PRIM_RESHAPE)
            return is_op(value, SCALAR_MUL) && value->rank > 0 ? value : NULL;
    return NULL;
}

static bool is_same_along_rows(const struct prim *value)
{
    return prim_is_uniform(value) || size_is(value->layout.strides[value->rank - 1], 0);
}

/* Then its difference from a level is exact in every floating type. */
static bool is_a_level(struct program *program, struct prim *zero_point, enum dtype dtype)
{
    if (zero_point->kind != PRIM_CONSTANT)
        return narrowest(program, zero_point)->dtype == dtype;
    double level = zero_point->real + (dtype == DTYPE_I8 ? 128 : 0);
    return level >= 0 && level <= 255 && level == (int)level;
}

static struct prim *first_in_groups(struct program *program, struct prim *value, int64_t group)
{
    struct size_pool *pool = program->graph->sizes;
    const struct size *one = size_constant(pool, 1), *length = size_constant(pool, group);
    const struct size *sizes[] = { size_floordiv(prim_numel(program, value), length), length };
    value = prim_reshape(program, prim_soft_cast(program, value, DTYPE_F32),
                         (struct shape){ 2, sizes });
    return prim_slice(program, value, 1, size_constant(pool, 0), one, one);
}

static struct prim *with_number(struct program *program, enum scalar_op op, struct prim *value,
                                int64_t number)
{
    return prim_scalar(program, op, value,
                       prim_integer(program, value->dtype, prim_shape(value), number), NULL);
}

bool find_levels(struct program *program, struct prim *weight, int64_t least_group,
                 struct levels *found)
{
    struct prim *product = fits_f32(weight->dtype) ? product_behind(program, weight) : NULL;
    if (!product || !size_is_constant(prim_numel(program, product)))
        return false;
    int64_t lengths = product->shape[product->rank - 1]->value | weight->shape[1]->value;
    int64_t group = lengths & -lengths;
    size_t scale_at = is_same_along_rows(product->operands[1]);
    struct prim *scale = product->operands[scale_at];

    struct prim *levels = product->operands[!scale_at];
    while (is_cast(levels) && fits_f32(levels->dtype) && fits_f32(levels->operands[0]->dtype))
        levels = levels->operands[0];
    struct prim *zero_point = prim_real(program, DTYPE_F32, prim_shape(product), 0);
    if (is_op(levels, SCALAR_SUB) && fits_f32(levels->dtype)) {
        zero_point = levels->operands[1];
        levels = levels->operands[0];
    }
    levels = narrowest(program, levels);
    if (group < least_group || !is_byte(levels->dtype) || !is_same_along_rows(scale) ||
        !is_same_along_rows(zero_point) || !is_a_level(program, zero_point, levels->dtype))
        return false;

    struct prim *pair[] = { first_in_groups(program, scale, group),
                            first_in_groups(program, zero_point, group) };
    if (levels->dtype == DTYPE_U8) {
        levels = prim_cast(program, with_number(program, SCALAR_XOR, levels, 128), DTYPE_I8);
        pair[1] = with_number(program, SCALAR_SUB, pair[1], 128);
    }
    const struct size *columns[] = { weight->shape[0], weight->shape[2], weight->shape[1] };
    levels = prim_contiguous(program, prim_reshape(program, levels, (struct shape){ 3, columns }));
    found->levels = prim_permute(program, levels, (size_t[]){ 0, 2, 1 });
    found->scales = prim_copy(program, prim_concat(program, pair, 2, 1), NULL);
    return true;
}
