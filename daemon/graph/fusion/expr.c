#include "daemon/graph/fusion/expr.h"

#include <math.h>

#include "daemon/graph/fusion/index.h"

static guint expr_hash(gconstpointer key)
{
    const struct expr *expr = key;
    guint hash = (expr->kind * 67 + expr->op) * 31 + g_int64_hash(&expr->integer);
    const struct expr *input;
    for (size_t i = 0; (input = expr_input(expr, i)); i++)
        hash = hash * 131 + input->id;
    if (expr->index)
        hash = hash * 131 + expr->index->offset->id;
    return expr->prim ? hash * 131 + expr->prim->id : hash;
}

static gboolean expr_equal(gconstpointer left, gconstpointer right)
{
    const struct expr *a = left;
    const struct expr *b = right;
    return a->kind == b->kind && a->type == b->type && a->fits == b->fits &&
           a->element == b->element && a->op == b->op && a->integer == b->integer &&
           a->size == b->size && a->prim == b->prim && a->message == b->message &&
           a->operands[0] == b->operands[0] && a->operands[1] == b->operands[1] &&
           a->operands[2] == b->operands[2] && (!a->index || index_equal(a->index, b->index));
}

struct body *body_new(struct size_pool *sizes, const struct space *space)
{
    struct arena *arena = arena_new();
    struct body *body = ARENA_NEW(arena, struct body, 1);
    *body = (struct body){
        .arena = arena,
        .sizes = sizes,
        .space = *space,
        .exprs = arena_list(arena),
        .interned = arena_table(arena, expr_hash, expr_equal),
        .traces = arena_array(arena, sizeof(struct trace)),
    };
    for (size_t axis = 0; axis < space->count; axis++)
        expr_intern(body, (struct expr){ .kind = EXPR_AXIS,
                                         .type = DTYPE_I64,
                                         .axes = 1U << axis,
                                         .integer = (int64_t)axis });
    return body;
}

void body_free(struct body *body)
{
    if (body)
        arena_free(body->arena);
}

const struct size *space_extent(const struct space *space, struct size_pool *sizes, axis_set axes)
{
    const struct size *extent = size_constant(sizes, 1);
    for (size_t axis = 0; axis < space->count; axis++)
        if (axes >> axis & 1)
            extent = size_mul(extent, space->extents[axis]);
    return extent;
}

struct expr *expr_input(const struct expr *expr, size_t i)
{
    if (i < expr->operand_count)
        return expr->operands[i];
    i -= expr->operand_count;
    return expr->index && i < expr->index->count ? expr->index->terms[i].atom : NULL;
}

enum dtype element_type(enum dtype dtype)
{
    if (dtype_is_generated(dtype))
        return dtype;
    size_t size = dtype_def(dtype)->size;
    return size == 1 ? DTYPE_U8 : size == 2 ? DTYPE_I16 : size == 4 ? DTYPE_I32 : DTYPE_I64;
}

enum dtype expr_type(enum dtype dtype)
{
    dtype = element_type(dtype);
    if (dtype_def(dtype)->size >= 4 || dtype == DTYPE_BOOL)
        return dtype;
    return dtype_is_half(dtype) ? DTYPE_F32 : DTYPE_I32;
}

static bool sets_fits(enum expr_kind kind)
{
    return kind == EXPR_LOAD || kind == EXPR_NARROW || kind == EXPR_BITCAST || kind == EXPR_SCALAR;
}

/* The processor's arithmetic gives an operand's NaN, or one with an empty payload. */
static bool has_short_nans(const struct expr *expr)
{
    if (expr->fits == DTYPE_BF16 || expr->kind == EXPR_CONSTANT || !dtype_is_float(expr->type))
        return true;
    if (expr->kind == EXPR_PRODUCT)
        return expr->operands[0]->element == DTYPE_BF16 && expr->operands[1]->element == DTYPE_BF16;
    if (expr->kind == EXPR_CONVERT)
        return !dtype_is_float(expr->operands[0]->type);
    bool computes = expr->kind == EXPR_SCALAR || expr->kind == EXPR_REDUCE;
    bool inherits = computes && scalar_def(expr->op)->keeps_nans;
    for (size_t i = 0; inherits && i < expr->operand_count; i++)
        inherits = expr->operands[i]->short_nans;
    return inherits;
}

struct expr *expr_intern(struct body *body, struct expr draft)
{
    if (!sets_fits(draft.kind))
        draft.fits = draft.type;
    draft.operand_count = 0;
    while (draft.operand_count < 3 && draft.operands[draft.operand_count])
        draft.operand_count++;
    struct expr *expr = g_hash_table_lookup(body->interned, &draft);
    if (expr)
        return expr;

    const struct expr *input;
    for (size_t i = 0; draft.kind != EXPR_REDUCE && (input = expr_input(&draft, i)); i++)
        draft.axes |= input->axes;
    draft.short_nans = has_short_nans(&draft);
    draft.id = body->exprs->len;
    expr = arena_copy(body->arena, &draft, sizeof draft);
    g_ptr_array_add(body->exprs, expr);
    g_hash_table_add(body->interned, expr);
    return expr;
}

struct expr *expr_integer(struct body *body, enum dtype type, int64_t value)
{
    if (dtype_is_float(type))
        return expr_real(body, type, (double)value);
    return expr_intern(body,
                       (struct expr){ .kind = EXPR_CONSTANT, .type = type, .integer = value });
}

struct expr *expr_real(struct body *body, enum dtype type, double value)
{
    return expr_intern(body, (struct expr){ .kind = EXPR_CONSTANT, .type = type, .real = value });
}

struct expr *expr_of_index(struct body *body, const struct index *index)
{
    if (index->count == 0 && size_is_constant(index->offset))
        return expr_integer(body, DTYPE_I64, index->offset->value);
    return expr_intern(body,
                       (struct expr){ .kind = EXPR_INDEX, .type = DTYPE_I64, .index = index });
}

/* Constants that every narrow type of their kind holds. */
static bool always_fits(const struct expr *expr)
{
    if (expr->kind != EXPR_CONSTANT)
        return false;
    if (!dtype_is_float(expr->type))
        return expr->integer >= 0 && expr->integer <= INT8_MAX;
    return !isfinite(expr->real) || (fabs(expr->real) <= 256 && expr->real == trunc(expr->real));
}

/* Ops that give one of their operands, perhaps with another sign. */
static enum dtype result_fits(const struct expr *draft)
{
    enum scalar_op op = draft->op;
    bool signs = dtype_is_float(draft->type) && (op == SCALAR_NEG || op == SCALAR_ABS);
    if (!signs && op != SCALAR_SELECT && op != SCALAR_MAX && op != SCALAR_MIN)
        return draft->type;

    const struct expr *known = NULL;
    for (size_t i = op == SCALAR_SELECT; i < 3 && draft->operands[i]; i++) {
        const struct expr *operand = draft->operands[i];
        if (always_fits(operand))
            continue;
        if (known && known->fits != operand->fits)
            return draft->type;
        known = operand;
    }
    return known ? known->fits : draft->type;
}

/* An index that needs only half the width, which doubles the lanes of the whole kernel. */
static struct expr *short_index(struct body *body, const struct expr *expr)
{
    const struct size *low;
    const struct size *high;
    if (expr->kind != EXPR_INDEX || expr->type != DTYPE_I64 || !index_is_affine(expr->index) ||
        !index_bounds(body, expr->index, &low, &high) || low->low <= INT32_MIN ||
        high->high >= INT32_MAX)
        return NULL;
    /* C does not multiply a vector of i32 by a variable of i64. */
    for (size_t i = 0; i < expr->index->count; i++)
        if (!size_is_constant(expr->index->terms[i].factor))
            return NULL;
    return expr_intern(
        body, (struct expr){ .kind = EXPR_INDEX, .type = DTYPE_I32, .index = expr->index });
}

/* Keeps how the value compares with any short index. */
static struct expr *saturate(struct body *body, struct expr *value)
{
    if (value->kind == EXPR_CONSTANT)
        return expr_integer(body, DTYPE_I32, CLAMP(value->integer, INT32_MIN, INT32_MAX));
    struct expr *index = short_index(body, value);
    if (index)
        return index;
    value = expr_scalar(body, SCALAR_MAX, value, expr_integer(body, DTYPE_I64, INT32_MIN), NULL);
    value = expr_scalar(body, SCALAR_MIN, value, expr_integer(body, DTYPE_I64, INT32_MAX), NULL);
    return expr_convert(body, value, DTYPE_I32);
}

static const struct index *as_index(struct body *body, const struct expr *expr)
{
    if (expr->type != DTYPE_I64)
        return NULL;
    if (expr->kind == EXPR_CONSTANT && llabs(expr->integer / 2) < INT32_MAX)
        return index_of_size(body, size_constant(body->sizes, expr->integer));
    return expr->kind == EXPR_INDEX ? expr->index : NULL;
}

/* Sums of positions, as in a causal mask, stay indices. */
static struct expr *add_indices(struct body *body, enum scalar_op op, const struct expr *a,
                                const struct expr *b)
{
    const struct index *left = as_index(body, a);
    const struct index *right = left ? as_index(body, b) : NULL;
    if (!right)
        return NULL;
    const struct size *sign = size_constant(body->sizes, op == SCALAR_ADD ? 1 : -1);
    return expr_of_index(body, index_add(body, left, right, sign));
}

/* A position needs no wrapping, so indexing with one stays an affine access. */
static bool is_never_less(struct body *body, const struct expr *a, const struct expr *b)
{
    const struct expr *difference = add_indices(body, SCALAR_SUB, a, b);
    const struct size *low;
    const struct size *high;
    return difference && difference->kind == EXPR_INDEX &&
           index_bounds(body, difference->index, &low, &high) && low->low >= 0;
}

static bool is_integer(const struct expr *expr, int64_t value)
{
    return expr->kind == EXPR_CONSTANT && !dtype_is_float(expr->type) && expr->integer == value;
}

static bool is_converted_bool(const struct expr *expr)
{
    return expr->kind == EXPR_SCALAR && expr->op == SCALAR_SELECT &&
           is_integer(expr->operands[1], 1) && is_integer(expr->operands[2], 0);
}

/* What replaces the op, or null. */
static struct expr *simplify(struct body *body, enum scalar_op op, struct expr *a, struct expr *b,
                             struct expr *c)
{
    switch (op) {
    case SCALAR_ADD:
    case SCALAR_SUB:
        return add_indices(body, op, a, b);
    case SCALAR_LT:
        return is_never_less(body, a, b) ? expr_integer(body, DTYPE_BOOL, false) : NULL;
    case SCALAR_NE:
        return is_converted_bool(a) && is_integer(b, 0) ? a->operands[0] : NULL;
    case SCALAR_SELECT:
        return a->kind != EXPR_CONSTANT ? NULL : a->integer ? b : c;
    default:
        return NULL;
    }
}

struct expr *expr_scalar(struct body *body, enum scalar_op op, struct expr *a, struct expr *b,
                         struct expr *c)
{
    const struct scalar_def *def = scalar_def(op);
    struct expr *simpler = simplify(body, op, a, b, c);
    if (simpler)
        return simpler;
    if (def->gives_bool && (short_index(body, a) || short_index(body, b))) {
        a = saturate(body, a);
        b = saturate(body, b);
    }
    struct expr draft = { .kind = EXPR_SCALAR, .op = op, .operands = { a, b, c } };
    draft.type = def->gives_bool ? DTYPE_BOOL : draft.operands[def->arity - 1]->type;
    draft.fits = result_fits(&draft);
    return expr_intern(body, draft);
}

struct expr *expr_both(struct body *body, struct expr *a, struct expr *b)
{
    return !a ? b : !b ? a : expr_scalar(body, SCALAR_AND, a, b, NULL);
}

struct expr *expr_convert(struct body *body, struct expr *value, enum dtype type)
{
    if (value->type == type)
        return value;
    if (type == DTYPE_BOOL)
        return expr_scalar(body, SCALAR_NE, value, expr_integer(body, value->type, 0), NULL);
    if (is_converted_bool(value))
        value = value->operands[0];
    if (value->type == DTYPE_BOOL)
        return expr_scalar(body, SCALAR_SELECT, value, expr_integer(body, type, 1),
                           expr_integer(body, type, 0));
    struct expr *index = short_index(body, value);
    if (index)
        return expr_convert(body, index, type);
    return expr_intern(body,
                       (struct expr){ .kind = EXPR_CONVERT, .type = type, .operands = { value } });
}

struct expr *expr_narrow(struct body *body, struct expr *value, enum dtype dtype)
{
    dtype = element_type(dtype);
    if (dtype == value->type || dtype == value->fits || always_fits(value))
        return value;
    return expr_intern(
        body, (struct expr){
                  .kind = EXPR_NARROW, .type = value->type, .fits = dtype, .operands = { value } });
}
