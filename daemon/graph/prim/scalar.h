/* The operations on single elements. Each has one row, which says what it takes and how it is
 * written in C. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum scalar_op {
    /* Any type. Integers wrap. On bool, ADD and MAX are "or"; MUL and MIN are "and". */
    SCALAR_ADD,
    SCALAR_SUB,
    SCALAR_MUL,
    SCALAR_NEG,
    SCALAR_ABS,
    SCALAR_MAX, /* these two give NaN if either operand is */
    SCALAR_MIN,
    SCALAR_POW,    /* for integers, a negative exponent gives 0 unless the base is 1 or -1 */
    SCALAR_FMOD,   /* C's remainder: the sign of the dividend */
    SCALAR_SELECT, /* bool condition, then, otherwise */

    /* These give bool. */
    SCALAR_EQ,
    SCALAR_NE,
    SCALAR_LT,
    SCALAR_LE,

    /* DIV truncates integers. In DIV and FMOD an integer zero divisor is a run-time error. */
    SCALAR_DIV,

    /* Integers and bool. A shift by a negative count, or past the width, shifts all bits out. */
    SCALAR_AND,
    SCALAR_OR,
    SCALAR_XOR,
    SCALAR_NOT,
    SCALAR_SHIFT_LEFT,
    SCALAR_SHIFT_RIGHT,

    /* Floating types, as in libm. */
    SCALAR_FMA,
    SCALAR_FLOOR,
    SCALAR_CEIL,
    SCALAR_TRUNC,
    SCALAR_ROUND, /* to even */
    SCALAR_COPYSIGN,
    SCALAR_NEXTAFTER, /* f32 and f64 only */
    SCALAR_SQRT,
    SCALAR_RSQRT,
    SCALAR_HYPOT,
    SCALAR_EXP,
    SCALAR_EXP2,
    SCALAR_EXPM1,
    SCALAR_LOG,
    SCALAR_LOG2,
    SCALAR_LOG10,
    SCALAR_LOG1P,
    SCALAR_SIGMOID,
    SCALAR_SIN,
    SCALAR_COS,
    SCALAR_TAN,
    SCALAR_ASIN,
    SCALAR_ACOS,
    SCALAR_ATAN,
    SCALAR_ATAN2,
    SCALAR_SINH,
    SCALAR_COSH,
    SCALAR_TANH,
    SCALAR_ASINH,
    SCALAR_ACOSH,
    SCALAR_ATANH,
    SCALAR_ERF,
    SCALAR_ERFC,
    SCALAR_LGAMMA,
    SCALAR_J0,
    SCALAR_J1,
    SCALAR_Y0,
    SCALAR_Y1,

    /* Floating types; cpu/embedded/special.in defines them. */
    SCALAR_LOGADDEXP,
    SCALAR_ZETA,
    SCALAR_SCALED_I_0,
    SCALAR_SCALED_I_1,
    SCALAR_SCALED_K_0,
    SCALAR_SCALED_K_1,
    SCALAR_AIRY_AI,
    SCALAR_CHEBYSHEV,
    SCALAR_HERMITE,
    SCALAR_LAGUERRE,
    SCALAR_LEGENDRE,

    SCALAR_OP_COUNT,
};

enum scalar_domain {
    DOMAIN_ANY,
    DOMAIN_BITS, /* integers and bool */
    DOMAIN_FLOAT,
};

struct scalar_def {
    const char *name; /* the enumerator, in lower case: "shift_left" */
    uint8_t arity;
    uint8_t cost; /* roughly, in vector instructions */
    enum scalar_domain domain;
    bool gives_bool;
    bool jumps;      /* so that a half-precision operand must be rounded first */
    bool keeps_nans; /* gives no NaN but an operand's, or the processor's default */
    bool divides;    /* by its second operand */

    /* C with $0, $1 and $2 for the operands. Without it, the op is the helper of its name. */
    const char *infix;
};

const struct scalar_def *scalar_def(enum scalar_op op);

/* SCALAR_OP_COUNT if there is none of that name. */
enum scalar_op scalar_find(const char *name);
