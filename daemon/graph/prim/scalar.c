#include "daemon/graph/prim/scalar.h"

#include <string.h>

#define UNARY(text, price) .name = (text), .arity = 1, .cost = (price)
#define BINARY(text, price) .name = (text), .arity = 2, .cost = (price)
#define TERNARY(text, price) .name = (text), .arity = 3, .cost = (price)
#define COMPARISON(text) BINARY(text, 1), .gives_bool = true, .jumps = true
#define FLOAT .domain = DOMAIN_FLOAT
#define PLAIN .keeps_nans = true
#define BITS .domain = DOMAIN_BITS

static const struct scalar_def scalar_defs[SCALAR_OP_COUNT] = {
    [SCALAR_ADD] = { BINARY("add", 1), PLAIN, .infix = "$0 + $1" },
    [SCALAR_SUB] = { BINARY("sub", 1), PLAIN, .infix = "$0 - $1" },
    [SCALAR_MUL] = { BINARY("mul", 1), PLAIN, .infix = "$0 * $1" },
    [SCALAR_NEG] = { UNARY("neg", 1), PLAIN, .infix = "-$0" },
    [SCALAR_ABS] = { UNARY("abs", 1), PLAIN },
    [SCALAR_MAX] = { BINARY("max", 2) },
    [SCALAR_MIN] = { BINARY("min", 2) },
    [SCALAR_POW] = { BINARY("pow", 100) },
    [SCALAR_FMOD] = { BINARY("fmod", 60), .jumps = true, .divides = true },
    [SCALAR_SELECT] = { TERNARY("select", 1), PLAIN },

    [SCALAR_EQ] = { COMPARISON("eq") },
    [SCALAR_NE] = { COMPARISON("ne") },
    [SCALAR_LT] = { COMPARISON("lt") },
    [SCALAR_LE] = { COMPARISON("le") },

    [SCALAR_DIV] = { BINARY("div", 6), PLAIN, .divides = true },

    [SCALAR_AND] = { BINARY("and", 1), BITS, .infix = "$0 & $1" },
    [SCALAR_OR] = { BINARY("or", 1), BITS, .infix = "$0 | $1" },
    [SCALAR_XOR] = { BINARY("xor", 1), BITS, .infix = "$0 ^ $1" },
    [SCALAR_NOT] = { UNARY("not", 1), BITS, .infix = "~$0" },
    [SCALAR_SHIFT_LEFT] = { BINARY("shift_left", 3), BITS },
    [SCALAR_SHIFT_RIGHT] = { BINARY("shift_right", 3), BITS },

    [SCALAR_FMA] = { TERNARY("fma", 1), PLAIN, FLOAT },
    [SCALAR_FLOOR] = { UNARY("floor", 1), FLOAT, .jumps = true },
    [SCALAR_CEIL] = { UNARY("ceil", 1), FLOAT, .jumps = true },
    [SCALAR_TRUNC] = { UNARY("trunc", 1), FLOAT, .jumps = true },
    [SCALAR_ROUND] = { UNARY("round", 1), FLOAT, .jumps = true },
    [SCALAR_COPYSIGN] = { BINARY("copysign", 2), FLOAT },
    [SCALAR_NEXTAFTER] = { BINARY("nextafter", 20), FLOAT },
    [SCALAR_SQRT] = { UNARY("sqrt", 10), PLAIN, FLOAT },
    [SCALAR_RSQRT] = { UNARY("rsqrt", 16), PLAIN, FLOAT },
    [SCALAR_HYPOT] = { BINARY("hypot", 50), FLOAT },
    [SCALAR_EXP] = { UNARY("exp", 14), PLAIN, FLOAT },
    [SCALAR_EXP2] = { UNARY("exp2", 30), FLOAT },
    [SCALAR_EXPM1] = { UNARY("expm1", 20), FLOAT },
    [SCALAR_LOG] = { UNARY("log", 24), FLOAT },
    [SCALAR_LOG2] = { UNARY("log2", 50), FLOAT },
    [SCALAR_LOG10] = { UNARY("log10", 50), FLOAT },
    [SCALAR_LOG1P] = { UNARY("log1p", 29), FLOAT },
    [SCALAR_SIGMOID] = { UNARY("sigmoid", 20), PLAIN, FLOAT },
    [SCALAR_SIN] = { UNARY("sin", 50), FLOAT },
    [SCALAR_COS] = { UNARY("cos", 50), FLOAT },
    [SCALAR_TAN] = { UNARY("tan", 80), FLOAT },
    [SCALAR_ASIN] = { UNARY("asin", 60), FLOAT },
    [SCALAR_ACOS] = { UNARY("acos", 60), FLOAT },
    [SCALAR_ATAN] = { UNARY("atan", 80), FLOAT },
    [SCALAR_ATAN2] = { BINARY("atan2", 100), FLOAT },
    [SCALAR_SINH] = { UNARY("sinh", 100), FLOAT },
    [SCALAR_COSH] = { UNARY("cosh", 100), FLOAT },
    [SCALAR_TANH] = { UNARY("tanh", 24), PLAIN, FLOAT },
    [SCALAR_ASINH] = { UNARY("asinh", 150), FLOAT },
    [SCALAR_ACOSH] = { UNARY("acosh", 150), FLOAT },
    [SCALAR_ATANH] = { UNARY("atanh", 150), FLOAT },
    [SCALAR_ERF] = { UNARY("erf", 28), PLAIN, FLOAT },
    [SCALAR_ERFC] = { UNARY("erfc", 150), FLOAT },
    [SCALAR_LGAMMA] = { UNARY("lgamma", 250), FLOAT },
    [SCALAR_J0] = { UNARY("j0", 250), FLOAT },
    [SCALAR_J1] = { UNARY("j1", 250), FLOAT },
    [SCALAR_Y0] = { UNARY("y0", 250), FLOAT },
    [SCALAR_Y1] = { UNARY("y1", 250), FLOAT },

    [SCALAR_LOGADDEXP] = { BINARY("logaddexp", 80), FLOAT },
    [SCALAR_ZETA] = { BINARY("zeta", 250), FLOAT },
    [SCALAR_SCALED_I_0] = { UNARY("scaled_i_0", 250), FLOAT },
    [SCALAR_SCALED_I_1] = { UNARY("scaled_i_1", 250), FLOAT },
    [SCALAR_SCALED_K_0] = { UNARY("scaled_k_0", 250), FLOAT },
    [SCALAR_SCALED_K_1] = { UNARY("scaled_k_1", 250), FLOAT },
    [SCALAR_AIRY_AI] = { UNARY("airy_ai", 250), FLOAT },
    [SCALAR_CHEBYSHEV] = { TERNARY("chebyshev", 250), FLOAT },
    [SCALAR_HERMITE] = { TERNARY("hermite", 250), FLOAT },
    [SCALAR_LAGUERRE] = { BINARY("laguerre", 250), FLOAT },
    [SCALAR_LEGENDRE] = { BINARY("legendre", 250), FLOAT },
};

const struct scalar_def *scalar_def(enum scalar_op op)
{
    return &scalar_defs[op];
}

enum scalar_op scalar_find(const char *name)
{
    enum scalar_op op = 0;
    while (op < SCALAR_OP_COUNT && strcmp(scalar_defs[op].name, name) != 0)
        op++;
    return op;
}
