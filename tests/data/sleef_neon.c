/* Stands in for SLEEF under the emulator, as cross toolchains come without it. */
#include <math.h>

typedef float f4 __attribute__((vector_size(16)));
typedef double d2 __attribute__((vector_size(16)));

#define LANES(name, ulp, type, count, suffix, parameters, arguments) \
    type Sleef_##name##type##_##ulp##advsimd parameters              \
    {                                                                \
        for (int i = 0; i < (count); i++)                            \
            a[i] = name##suffix arguments;                           \
        return a;                                                    \
    }
#define UNARY(name, ulp) \
    LANES(name, ulp, f4, 4, f, (f4 a), (a[i])) LANES(name, ulp, d2, 2, , (d2 a), (a[i]))
#define BINARY(name, ulp)                                  \
    LANES(name, ulp, f4, 4, f, (f4 a, f4 b), (a[i], b[i])) \
    LANES(name, ulp, d2, 2, , (d2 a, d2 b), (a[i], b[i]))

UNARY(exp, u10)
UNARY(exp2, u10)
UNARY(expm1, u10)
UNARY(log, u10)
UNARY(log2, u10)
UNARY(log10, u10)
UNARY(log1p, u10)
UNARY(sin, u10)
UNARY(cos, u10)
UNARY(tan, u10)
UNARY(asin, u10)
UNARY(acos, u10)
UNARY(atan, u10)
UNARY(sinh, u10)
UNARY(cosh, u10)
UNARY(tanh, u10)
UNARY(asinh, u10)
UNARY(acosh, u10)
UNARY(atanh, u10)
UNARY(erf, u10)
UNARY(lgamma, u10)
UNARY(erfc, u15)
BINARY(pow, u10)
BINARY(atan2, u10)
BINARY(hypot, u05)
