#include "client/run/scalars.h"

#include <math.h>

#define OP(name) PB__SCALAR__OP__##name

static bool has_real_operand(const Pb__Scalar *scalar, const bool *is_real)
{
    int count = scalar_operand_count(scalar->op);
    return (count > 0 && is_real[scalar->left]) || (count > 1 && is_real[scalar->right]);
}

bool scalar_gives_real(const Pb__Scalar *scalar, const bool *is_real)
{
    switch (scalar->op) {
    case OP(REAL):
    case OP(REAL_SYMBOL):
    case OP(TRUE_DIV):
    case OP(TO_REAL):
    case OP(SQRT):
        return true;
    default:
        return scalar->op <= OP(POW) && has_real_operand(scalar, is_real);
    }
}

static bool integer_power(int64_t base, int64_t exponent, int64_t *out)
{
    if (exponent < 0)
        return false;
    for (*out = 1; exponent > 0; exponent >>= 1) {
        if ((exponent & 1) && __builtin_mul_overflow(*out, base, out))
            return false;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base))
            return false;
    }
    return true;
}

static int64_t integer_modulo(int64_t a, int64_t b)
{
    int64_t rest = b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_modulo(double a, double b)
{
    double rest = fmod(a, b);
    if (rest == 0)
        return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

/* The ops that give a truth value, which read the same for both kinds of number. */
#define COMPARE(op, a, b)                     \
    ((op) == OP(EQ)    ? (a) == (b)           \
     : (op) == OP(NE)  ? (a) != (b)           \
     : (op) == OP(LT)  ? (a) < (b)            \
     : (op) == OP(LE)  ? (a) <= (b)           \
     : (op) == OP(AND) ? (a) != 0 && (b) != 0 \
                       : (a) != 0 || (b) != 0)

/* False if the result is no 64-bit integer. */
static bool compute_integer(Pb__Scalar__Op op, int64_t a, int64_t b, int64_t *out)
{
    switch (op) {
    case OP(ADD):
        return !__builtin_add_overflow(a, b, out);
    case OP(SUB):
        return !__builtin_sub_overflow(a, b, out);
    case OP(MUL):
        return !__builtin_mul_overflow(a, b, out);
    case OP(POW):
        return integer_power(a, b, out);
    case OP(FLOOR_DIV):
        if (b == -1)
            return !__builtin_sub_overflow(0, a, out);
        *out = a / b - (a % b != integer_modulo(a, b));
        return true;
    case OP(MOD):
        *out = integer_modulo(a, b);
        return true;
    case OP(MIN):
        *out = b < a ? b : a;
        return true;
    case OP(MAX):
        *out = b > a ? b : a;
        return true;
    default:
        *out = scalar_operand_count(op) == 1 ? a : COMPARE(op, a, b);
        return true;
    }
}

static double compute_real(Pb__Scalar__Op op, double a, double b)
{
    switch (op) {
    case OP(ADD):
        return a + b;
    case OP(SUB):
        return a - b;
    case OP(MUL):
        return a * b;
    case OP(POW):
        return pow(a, b);
    case OP(TRUE_DIV):
        return a / b;
    case OP(FLOOR_DIV):
        return round((a - real_modulo(a, b)) / b);
    case OP(MOD):
        return real_modulo(a, b);
    case OP(MIN):
        return b < a ? b : a;
    case OP(MAX):
        return b > a ? b : a;
    case OP(TO_REAL):
        return a;
    case OP(SQRT):
        return sqrt(a);
    case OP(FLOOR):
        return floor(a);
    case OP(CEIL):
        return ceil(a);
    case OP(TRUNC):
        return trunc(a);
    case OP(ROUND):
        return nearbyint(a);
    default:
        return COMPARE(op, a, b);
    }
}

static double as_real(const struct scalars *scalars, uint32_t index)
{
    union number value = scalars->values[index];
    return scalars->is_real[index] ? value.real : (double)value.integer;
}

static bool apply(struct scalars *scalars, uint32_t index, struct error *err)
{
    const Pb__Scalar *scalar = scalars->table[index];
    Pb__Scalar__Op op = scalar->op;
    uint32_t left = scalar->left, right = scalar_operand_count(op) == 2 ? scalar->right : left;
    if (!scalars_need(scalars, left, err) || !scalars_need(scalars, right, err))
        return false;

    bool divides = op == OP(FLOOR_DIV) || op == OP(MOD) || op == OP(TRUE_DIV);
    if (divides && as_real(scalars, right) == 0)
        return error_set(err, ERR_INPUT, "division by zero in a size or number");

    union number *out = &scalars->values[index];
    bool fits = true;
    if (scalars->is_real[index]) {
        out->real = compute_real(op, as_real(scalars, left), as_real(scalars, right));
    } else if (has_real_operand(scalar, scalars->is_real)) {
        double whole = compute_real(op, as_real(scalars, left), as_real(scalars, right));
        fits = whole >= -0x1p63 && whole < 0x1p63;
        out->integer = fits ? (int64_t)whole : 0;
    } else {
        fits = compute_integer(op, scalars->values[left].integer, scalars->values[right].integer,
                               &out->integer);
    }
    return fits || error_set(err, ERR_INPUT, "a size or number is not a 64-bit integer");
}

bool scalars_compute(struct scalars *scalars, uint32_t index, struct error *err)
{
    const Pb__Scalar *scalar = scalars->table[index];
    if (scalar_is_symbol(scalar))
        return error_set(err, ERR_INPUT, "a symbolic size is needed before anything gives it");
    if (scalar->op == OP(INTEGER))
        scalars->values[index].integer = scalar->integer;
    else if (scalar->op == OP(REAL))
        scalars->values[index].real = scalar->real;
    else if (!apply(scalars, index, err))
        return false;
    scalars->known[index] = true;
    return true;
}
