/* Constants, scalar ops and casts, with the rewrites that keep every result as it is. */
#include <float.h>
#include <math.h>

#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/layout.h"
#include "shared/scope.h"

static struct prim draft_leaf(enum prim_kind kind, enum dtype dtype, struct shape shape)
{
    return (struct prim){ .kind = kind, .dtype = dtype, .rank = shape.rank, .shape = shape.sizes };
}

static int64_t wrap(int64_t value, enum dtype dtype)
{
    switch (dtype) {
    case DTYPE_BOOL:
        return value != 0;
    case DTYPE_U8:
        return (uint8_t)value;
    case DTYPE_I8:
        return (int8_t)value;
    case DTYPE_I16:
        return (int16_t)value;
    case DTYPE_I32:
        return (int32_t)value;
    default:
        return value;
    }
}

struct prim *prim_real(struct program *program, enum dtype dtype, struct shape shape, double value)
{
    if (dtype == DTYPE_BOOL)
        return prim_integer(program, dtype, shape, value != 0);
    if (!dtype_is_float(dtype))
        return prim_integer(program, dtype, shape,
                            fabs(value) < 0x1p63 ? (int64_t)value : INT64_MIN);
    struct prim draft = draft_leaf(PRIM_CONSTANT, dtype, shape);
    draft.real = dtype == DTYPE_F64 ? value : (float)value;
    return program_intern(program, &draft);
}

struct prim *prim_integer(struct program *program, enum dtype dtype, struct shape shape,
                          int64_t value)
{
    if (dtype_is_float(dtype))
        return prim_real(program, dtype, shape, dtype == DTYPE_F64 ? (double)value : (float)value);
    struct prim draft = draft_leaf(PRIM_CONSTANT, dtype, shape);
    draft.integer = wrap(value, dtype);
    return program_intern(program, &draft);
}

struct prim *prim_size(struct program *program, enum dtype dtype, struct shape shape,
                       const struct size *value)
{
    if (size_is_constant(value))
        return prim_integer(program, dtype, shape, value->value);
    struct prim draft = draft_leaf(PRIM_SIZE, dtype, shape);
    draft.size = value;
    return program_intern(program, &draft);
}

struct prim *prim_refill(struct program *program, const struct prim *uniform, struct shape shape)
{
    struct prim draft = draft_leaf(uniform->kind, uniform->dtype, shape);
    draft.integer = uniform->integer;
    draft.size = uniform->size;
    return program_intern(program, &draft);
}

struct prim *prim_iota(struct program *program, struct shape shape, size_t dim)
{
    if (size_is(shape.sizes[dim], 1))
        return prim_integer(program, DTYPE_I64, shape, 0);
    struct prim draft = draft_leaf(PRIM_IOTA, DTYPE_I64, shape);
    draft.dim = dim;
    return program_intern(program, &draft);
}

/* What all the operands that vary are broadcast from, if that is one shape. */
static const struct prim *common_broadcast(const struct prim *draft)
{
    const struct prim *small = NULL;
    for (size_t i = 0; i < draft->operand_count; i++) {
        const struct prim *operand = draft->operands[i];
        if (prim_is_uniform(operand))
            continue;
        if (operand->kind != PRIM_EXPAND ||
            (small && !shape_equal(prim_shape(small), prim_shape(operand->operands[0]))))
            return NULL;
        small = operand->operands[0];
    }
    return small;
}

/* Computes before it broadcasts, so that a value which must be stored is stored small. */
static struct prim *elementwise(struct program *program, const struct prim *draft)
{
    const struct prim *small = common_broadcast(draft);
    if (!small)
        return program_intern(program, draft);

    struct prim *operands[3];
    for (size_t i = 0; i < draft->operand_count; i++) {
        struct prim *operand = draft->operands[i];
        operands[i] = prim_is_uniform(operand) ? prim_refill(program, operand, prim_shape(small))
                                               : operand->operands[0];
    }
    struct prim narrow = *draft;
    narrow.rank = small->rank;
    narrow.shape = small->shape;
    narrow.operands = operands;
    struct prim *result = prim_expand(program, program_intern(program, &narrow), prim_shape(draft));
    for (size_t i = 0; i < draft->operand_count; i++)
        program_inherit(program, result, draft->operands[i]);
    return result;
}

static double constant_value(const struct prim *prim)
{
    if (prim->kind != PRIM_CONSTANT)
        return NAN;
    return dtype_is_float(prim->dtype) ? prim->real : (double)prim->integer;
}

static struct prim *constant_like(struct program *program, const struct prim *like, double value)
{
    return prim_real(program, like->dtype, prim_shape(like), value);
}

static struct prim *binary(struct program *program, enum scalar_op op, struct prim *a,
                           struct prim *b)
{
    return prim_scalar(program, op, a, b, NULL);
}

/* A rule returns what replaces the op, or null. */
typedef struct prim *rewrite(struct program *program, enum scalar_op op, struct prim *const *x);

static struct prim *use_logic_for_bool(struct program *program, enum scalar_op op,
                                       struct prim *const *x)
{
    if (x[0]->dtype != DTYPE_BOOL)
        return NULL;
    switch (op) {
    case SCALAR_ADD:
    case SCALAR_MAX:
        return binary(program, SCALAR_OR, x[0], x[1]);
    case SCALAR_MUL:
    case SCALAR_MIN:
        return binary(program, SCALAR_AND, x[0], x[1]);
    case SCALAR_SUB:
        return binary(program, SCALAR_XOR, x[0], x[1]);
    case SCALAR_LT:
        return binary(program, SCALAR_AND, binary(program, SCALAR_NOT, x[0], NULL), x[1]);
    case SCALAR_LE:
    case SCALAR_POW:
        return binary(program, SCALAR_OR, binary(program, SCALAR_NOT, x[op == SCALAR_POW], NULL),
                      x[op == SCALAR_LE]);
    case SCALAR_ABS:
    case SCALAR_NEG:
        return program_reuse(program, x[0]);
    default:
        return NULL;
    }
}

/* Adding a floating zero turns -0 into +0, so it stays. */
static struct prim *drop_identity(struct program *program, enum scalar_op op, struct prim *const *x)
{
    bool exact_zero = !dtype_is_float(x[0]->dtype);
    for (size_t side = 0; side < 2 && x[1]; side++) {
        double other = constant_value(x[1 - side]);
        bool adds = (op == SCALAR_ADD && exact_zero) || op == SCALAR_OR;
        if ((op == SCALAR_MUL && other == 1) || (adds && other == 0) ||
            (op == SCALAR_AND && x[0]->dtype == DTYPE_BOOL && other == 1) ||
            (side == 0 && op == SCALAR_SUB && other == 0 && !signbit(other)) ||
            (side == 0 && (op == SCALAR_DIV || op == SCALAR_POW) && other == 1))
            return program_reuse(program, x[side]);
    }
    return NULL;
}

static struct prim *decide_select(struct program *program, enum scalar_op op, struct prim *const *x)
{
    if (op != SCALAR_SELECT || x[0]->kind != PRIM_CONSTANT)
        return NULL;
    return program_reuse(program, x[0]->integer ? x[1] : x[2]);
}

/* The reciprocal of a power of two is exact. */
static struct prim *multiply_by_reciprocal(struct program *program, enum scalar_op op,
                                           struct prim *const *x)
{
    if (op != SCALAR_DIV || !dtype_is_float(x[0]->dtype))
        return NULL;
    int exponent = 0;
    double divisor = constant_value(x[1]);
    if (fabs(frexp(divisor, &exponent)) != 0.5 || abs(exponent) > 100)
        return NULL;
    return binary(program, SCALAR_MUL, x[0], constant_like(program, x[0], 1 / divisor));
}

/* Not for an exponent of 0.5: a square root differs at -0 and at minus infinity. */
static struct prim *expand_power(struct program *program, enum scalar_op op, struct prim *const *x)
{
    if (op != SCALAR_POW)
        return NULL;
    struct prim *base = x[0];
    double exponent = constant_value(x[1]);
    if (exponent == 0)
        return constant_like(program, base, 1);
    if (exponent == 2)
        return binary(program, SCALAR_MUL, base, base);
    if (exponent == 3)
        return binary(program, SCALAR_MUL, binary(program, SCALAR_MUL, base, base), base);
    if (!dtype_is_float(base->dtype) || (exponent != -1 && exponent != -2))
        return NULL;
    struct prim *power = exponent == -1 ? base : binary(program, SCALAR_MUL, base, base);
    return binary(program, SCALAR_DIV, constant_like(program, base, 1), power);
}

static struct prim *compute_half_in_f32(struct program *program, enum scalar_op op,
                                        struct prim *const *x)
{
    const struct scalar_def *def = scalar_def(op);
    enum dtype half = x[def->arity - 1]->dtype;
    if (!dtype_is_half(half))
        return NULL;
    struct prim *wide[3] = { x[0] };
    for (size_t i = op == SCALAR_SELECT; i < def->arity; i++)
        wide[i] = (def->jumps ? prim_cast : prim_soft_cast)(program, x[i], DTYPE_F32);
    struct prim *result = prim_scalar(program, op, wide[0], wide[1], wide[2]);
    return def->gives_bool ? result : prim_soft_cast(program, result, half);
}

static rewrite *const rewrites[] = {
    compute_half_in_f32, use_logic_for_bool,     drop_identity,
    decide_select,       multiply_by_reciprocal, expand_power,
};

struct prim *prim_scalar(struct program *program, enum scalar_op op, struct prim *a, struct prim *b,
                         struct prim *c)
{
    struct prim *operands[] = { a, b, c };
    for (size_t i = 0; i < COUNT_OF(rewrites); i++) {
        struct prim *simpler = rewrites[i](program, op, operands);
        if (simpler)
            return simpler;
    }
    const struct scalar_def *def = scalar_def(op);
    struct prim draft = draft_like(PRIM_SCALAR, operands[def->arity - 1], operands, def->arity);
    draft.op = op;
    if (def->gives_bool)
        draft.dtype = DTYPE_BOOL;
    return elementwise(program, &draft);
}

static struct prim *convert(struct program *program, enum prim_kind kind, struct prim *value,
                            enum dtype dtype)
{
    struct prim draft = draft_like(kind, value, &value, 1);
    draft.dtype = dtype;
    return elementwise(program, &draft);
}

static struct prim *convert_constant(struct program *program, const struct prim *constant,
                                     enum dtype dtype)
{
    if (dtype_is_float(constant->dtype))
        return prim_real(program, dtype, prim_shape(constant), constant->real);
    return prim_integer(program, dtype, prim_shape(constant), constant->integer);
}

/* To the nearest, and from halfway to even. */
static double round_to(enum dtype dtype, double value)
{
    if (!dtype_is_half(dtype) || !isfinite(value))
        return value;
    int digits = dtype == DTYPE_F16 ? 11 : 8;
    int lowest_exponent = dtype == DTYPE_F16 ? -13 : FLT_MIN_EXP;
    int exponent;
    frexp(value, &exponent);
    double step = ldexp(1, MAX(exponent, lowest_exponent) - digits);
    double nearest = rint(value / step) * step;
    return fabs(nearest) < ldexp(1, 3 - lowest_exponent) ? nearest : copysign(INFINITY, value);
}

static struct prim *round_constant(struct program *program, struct prim *constant)
{
    if (!dtype_is_half(constant->dtype))
        return constant;
    return constant_like(program, constant, round_to(constant->dtype, constant->real));
}

struct prim *prim_cast(struct program *program, struct prim *value, enum dtype dtype)
{
    if (value->kind == PRIM_CONSTANT)
        return round_constant(program,
                              convert_constant(program, round_constant(program, value), dtype));
    bool rounds = dtype_is_half(value->dtype) || dtype_is_half(dtype);
    const struct prim *base = value->layout.base;
    bool unrounded = prim_is_uniform(base) ||
                     (base->kind == PRIM_SOFT_CAST && base->maker == program->origin->index);
    if (value->dtype == dtype && !(rounds && unrounded))
        return program_reuse(program, value);
    return convert(program, PRIM_CAST, value, dtype);
}

static bool computes_in_f32(enum dtype dtype)
{
    return dtype == DTYPE_F32 || dtype_is_half(dtype);
}

struct prim *prim_soft_cast(struct program *program, struct prim *value, enum dtype dtype)
{
    if (value->dtype == dtype)
        return value;
    if (!computes_in_f32(value->dtype) || !computes_in_f32(dtype) ||
        (dtype_is_half(value->dtype) && dtype_is_half(dtype)))
        return prim_cast(program, value, dtype);
    if (value->kind == PRIM_CONSTANT)
        return convert_constant(program, value, dtype);

    const struct prim *source = value->kind == PRIM_EXPAND ? value->operands[0] : value;
    if (dtype == DTYPE_F32 && source->kind == PRIM_SOFT_CAST &&
        source->maker == program->origin->index)
        return prim_expand(program, source->operands[0], prim_shape(value));
    return convert(program, PRIM_SOFT_CAST, value, dtype);
}

struct prim *prim_bitcast(struct program *program, struct prim *value, enum dtype dtype)
{
    if (value->kind == PRIM_BITCAST && value->dtype != DTYPE_BOOL)
        value = value->operands[0];
    if (value->dtype == dtype)
        return program_reuse(program, value);
    return convert(program, PRIM_BITCAST, value, dtype);
}

struct prim *prim_bound(struct program *program, struct prim *index, const struct size *size)
{
    struct prim draft = draft_like(PRIM_BOUND, index, &index, 1);
    draft.size = size;
    return elementwise(program, &draft);
}
