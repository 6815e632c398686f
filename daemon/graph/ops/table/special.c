/* The functions of torch.special. Those that need a loop are scalar ops: see special.in. */
#include "daemon/graph/ops/table/families.h"

#define PI "3.141592653589793"
#define SPECIAL(name) "special_" name "(Tensor self)"
#define AS(call) .layout = LAYOUT_OWN, .formula = call
#define ALIAS(name, op) SPECIAL(name), AS(op "(self)")
#define WITH_NUMBERS(name)                                                      \
    TENSORS(name)                                                               \
    "; " name ".self_scalar(Scalar self, Tensor other); " name ".other_scalar(" \
    "Tensor self, Scalar other)"

/* A polynomial of degree `other` at `self`. */
#define POLYNOMIAL(name, definition)                                                    \
    { "helper::" name "(Tensor self, Tensor other)", PROMOTE_FLOAT,                     \
      .formula = "refuse_half(self);" definition },                                     \
    {                                                                                   \
        "special_" name "(Tensor x, Tensor n); special_" name                           \
        ".x_scalar(Scalar x, Tensor n); special_" name ".n_scalar(Tensor x, Scalar n)", \
            .layout = LAYOUT_OWN, .formula = name "(x, n)", NO_GRADIENT                 \
    }

const struct op_def special_ops[] = {
    /* The host gives eager's error. */
    { "helper::refuse_half(Tensor self)",
      .formula = "self.is_half and leave_to_host('it is not defined for half precision')" },

    /* The coefficients start with the constant one. */
    { "helper::horner(Tensor x, Any coefficients)",
      .formula = "coefficients[0] if len(coefficients) == 1 else "
                 "x * horner(x, part(coefficients, 1)) + coefficients[0]" },

    { SPECIAL("entr"), PROMOTE_FLOAT,
      .formula = "x = widen(self); where(x == 0, 0, where(x < 0, -inf, -x * log(x)))",
      .gradient = "d_self = grad * -(1 + log(self))" },
    { WITH_NUMBERS("special_xlog1py"), PROMOTE_FLOAT,
      .formula = "where((self == 0) & ~isnan(other), 0, self * as_stored(log1p(other)))",
      .gradient = "d_self = where((self == 0) & (as_tensor(other, grad) <= -1), 0, "
                  "special_xlog1py(grad, other));"
                  "d_other = grad * self / (other + 1)" },

    /* The error function's kin. The inverse of erf takes both y and 1 - y, since either may be
     * tiny. The two polynomials interpolate it at Chebyshev nodes, to 8 digits, and a step of
     * Halley's gives the others. */
    { "helper::estimate_inverse_erf(Tensor y, Tensor rest)",
      .formula = "is_middle = y < 0.996; w = -log(where(is_middle, rest * (1 + y), rest));"
                 "root = sqrt(w);"
                 "middle = horner(w - 2.5, [1.5014093511, 0.24664028939, -0.0041773199756, "
                 "-0.0012527484111, 0.00021825762261, -4.9597532965e-06, -3.4233607231e-06, "
                 "4.6543237988e-07, 1.5973026832e-08, -8.7402067595e-09, 4.6801021859e-10]);"
                 "tail = horner(rsqrt(root) - 0.4, [0.96896980957, -0.24762057905, "
                 "-0.61799349702, -0.26608380951, 0.75071265154, 0.35330618997, -0.46601433862, "
                 "-0.33017938445, -0.29360128412, 0.78845853475, 0.04646977921]);"
                 "where(is_middle, y * middle, root * tail)" },
    { "helper::inverse_erf(Tensor y, Tensor rest)",
      .formula =
          "z = estimate_inverse_erf(cast(y, float64), cast(rest, float64));"
          "step = where(y < 0.5, erf(z) - y, rest - erfc(z)) * exp(z * z) * 0.886226925452758;"
          "where(rest < 1e-305, z, z - step / (1 + z * step)) if y.dtype == float64 else z" },
    { UNARY("erfinv"), PROMOTE_FLOAT,
      .formula = "x = widen(self); copysign(inverse_erf(abs(x), 1 - abs(x)), x)",
      .gradient = "d_self = 0.886226925452758 * exp(result * result) * grad" },
    { SPECIAL("ndtri"), PROMOTE_FLOAT,
      .formula = "refuse_half(self); y = 2 * self - 1;"
                 "copysign(1.4142135623730951 * inverse_erf(abs(y), 2 * minimum(self, 1 - self)), "
                 "y)",
      .gradient = "d_self = grad * 2.5066282746310002 * exp(result * result / 2)" },

    /* Before erfc underflows, the asymptotic series is exact. */
    { SPECIAL("erfcx"), PROMOTE_FLOAT,
      .formula = "refuse_half(self); x = cast(abs(self), float64);"
                 "series = horner(-0.5 / (x * x), [1, 1, 3, 15, 105, 945, 10395]);"
                 "right = cast(where(x < 25, exp(x * x) * erfc(x), 0.5641895835477563 * series / "
                 "x), self.dtype);"
                 "where(self < 0, 2 * exp(self * self) - right, right)",
      .gradient = "d_self = (2 * self * result - 1.1283791670955126) * grad" },
    { SPECIAL("log_ndtr"), PROMOTE_FLOAT,
      .formula = "refuse_half(self); t = self * 0.7071067811865476;"
                 "where(self < -1, log(special_erfcx(abs(t)) / 2) - t * t, log1p(-erfc(t) / 2))",
      .gradient = "d_self = grad * 0.3989422804014327 * exp(-(result + self * self / 2))" },

    /* The gamma function's kin. The first two reflect what is negative, step up by 8, and then
     * take the asymptotic series, whose coefficients are Bernoulli's numbers. */
    { "helper::inverse_powers(Tensor x, int power, int count)",
      .formula = "(inverse_powers(x, power, count - 1) if count > 1 else 0) + "
                 "(x + (count - 1)) ** -power" },
    { UNARY("digamma"), PROMOTE_FLOAT,
      .formula =
          "x = widen(self); y = where(x < 0, 1 - x, x); r = 1 / (y + 8); turn = x - round(x);"
          "series = horner(r * r, [0, 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, "
          "-691 / 32760, 1 / 12]);"
          "right = log(y + 8) - r / 2 - series - inverse_powers(y, 1, 8);"
          "where(abs(x) < 1e-20, -1 / x, "
          "where(x < 0, where(turn == 0, nan, right - " PI " / tan(" PI " * turn)), right))",
      .gradient = "d_self = grad * polygamma(1, self)" },
    { UNARY("helper::trigamma"), PROMOTE_FLOAT,
      .formula = "x = widen(self); y = where(x < 0.5, 1 - x, x); r = 1 / (y + 8);"
                 "series = horner(r * r, [1, 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, "
                 "7 / 6]);"
                 "right = r * (series + r / 2) + inverse_powers(y, 2, 8); sine = sin(" PI " * x);"
                 "where(x < 0.5, " PI " * " PI " / (sine * sine) - right, right)" },
    { "helper::higher_polygamma(Tensor self, int n)", PROMOTE_FLOAT,
      .formula = "x = widen(self); order = soften(n + 1, x.dtype);"
                 "(n % 2 * 2 - 1) * exp(lgamma(order)) * special_zeta(order, x)" },
    { "polygamma(int n, Tensor self)", .layout = LAYOUT_OWN,
      .formula = "require(n >= 0, 'n must not be negative');"
                 "digamma(self) if n == 0 else trigamma(self) if n == 1 else "
                 "higher_polygamma(self, n)",
      .gradient = "d_self = grad * polygamma(n + 1, self)" },
    { "mvlgamma(Tensor self, int p)",
      .formula = "require(p >= 1, 'p must be at least 1');"
                 "require(self.dtype != bool, 'it is not defined for bool');"
                 "steps = arange((1 - p) / 2, 0.5, 0.5, dtype=common_type([self, 1.0]));"
                 "terms = lgamma(as_stored(unsqueeze(self, -1) + steps));"
                 "as_stored(sum(as_stored(terms), [-1])) + p * (p - 1) * 0.28618247146235004" },
    { TENSORS("helper::zeta"), PROMOTE_REAL, SCALAR(ZETA) },
    { WITH_NUMBERS("special_zeta"), PROMOTE_FLOAT,
      .formula = "refuse_half(self); zeta(self, other)",
      .gradient = "d_self = require(False, 'it has no gradient for its first argument');"
                  "d_other = grad * -self * special_zeta(self + 1, other)" },

    /* Bessel's functions. Unlike libm, eager has no value for the first four at infinity. */
    { UNARY("helper::j0"), PROMOTE_REAL, SCALAR(J0) },
    { UNARY("helper::j1"), PROMOTE_REAL, SCALAR(J1) },
    { UNARY("helper::y0"), PROMOTE_REAL, SCALAR(Y0) },
    { UNARY("helper::y1"), PROMOTE_REAL, SCALAR(Y1) },
    { SPECIAL("bessel_j0"), PROMOTE_FLOAT,
      .formula = "refuse_half(self); where(isinf(self), nan, j0(self))",
      .gradient = "d_self = grad * -special_bessel_j1(self)" },
    { SPECIAL("bessel_j1"), PROMOTE_FLOAT,
      .formula = "refuse_half(self); where(isinf(self), nan, j1(self))",
      .gradient =
          "d_self = grad * where(self == 0, 0.5, special_bessel_j0(self) - result / self)" },
    { SPECIAL("bessel_y0"), PROMOTE_FLOAT,
      .formula = "refuse_half(self); where(isinf(self), nan, y0(self))",
      .gradient = "d_self = grad * -special_bessel_y1(self)" },
    { SPECIAL("bessel_y1"), PROMOTE_FLOAT,
      .formula =
          "refuse_half(self); where(isinf(self), nan, where(1 / self == inf, -inf, y1(self)))",
      .gradient =
          "d_self = grad * where(self == 0, inf, special_bessel_y0(self) - result / self)" },
    { "special_spherical_bessel_j0(Tensor x)", PROMOTE_FLOAT,
      .formula = "refuse_half(x); where(x == 0, 1, where(isinf(x), 0, sin(x) / x))", NO_GRADIENT },
    { UNARY("helper::airy"), PROMOTE_REAL, SCALAR(AIRY_AI) },
    { "special_airy_ai(Tensor x)", PROMOTE_FLOAT,
      .formula = "refuse_half(x); where(isinf(x) | isinf(2 * x * sqrt(-x)), nan, airy(x))",
      NO_GRADIENT },

    { UNARY("helper::scaled_i0"), PROMOTE_REAL, SCALAR(SCALED_I_0) },
    { UNARY("helper::scaled_i1"), PROMOTE_REAL, SCALAR(SCALED_I_1) },
    { SPECIAL("i0e"), PROMOTE_FLOAT, .formula = "scaled_i0(cast(abs(self), float64))",
      .gradient = "d_self = grad * (special_i1e(self) - sign(self) * result)" },
    { SPECIAL("i1e"), PROMOTE_FLOAT,
      .formula = "size = scaled_i1(cast(abs(self), float64)); where(self < 0, -size, size)",
      .gradient = "d_self = grad * where(abs(self) > 1e-7, "
                  "special_i0e(self) - result * (sign(self) + 1 / self), 0.5)" },
    { UNARY("i0"), PROMOTE_FLOAT, .formula = "x = widen(self); exp(abs(x)) * special_i0e(x)",
      .gradient = "d_self = grad * special_i1(self)" },
    { SPECIAL("i1"), PROMOTE_FLOAT, .formula = "x = widen(self); exp(abs(x)) * special_i1e(x)",
      .gradient = "d_self = grad * where(abs(self) > 1e-7, i0(self) - result / self, 0.5)" },
    { SPECIAL("modified_bessel_i0"), PROMOTE_FLOAT, .formula = "refuse_half(self); i0(self)",
      .gradient = "d_self = grad * special_i1(self)" },
    { SPECIAL("modified_bessel_i1"), PROMOTE_FLOAT,
      .formula = "refuse_half(self); special_i1(self)",
      .gradient = "d_self = grad * where(self == 0, 0.5, i0(self) - result / self)" },

    { UNARY("helper::scaled_k0"), PROMOTE_REAL, SCALAR(SCALED_K_0) },
    { UNARY("helper::scaled_k1"), PROMOTE_REAL, SCALAR(SCALED_K_1) },
    { "special_scaled_modified_bessel_k0(Tensor x)", PROMOTE_FLOAT,
      .formula = "refuse_half(x); where(x == 0, inf, scaled_k0(cast(x, float64)))", NO_GRADIENT },
    { "special_scaled_modified_bessel_k1(Tensor x)", PROMOTE_FLOAT,
      .formula = "refuse_half(x); where(x == 0, inf, scaled_k1(cast(x, float64)))", NO_GRADIENT },
    { SPECIAL("modified_bessel_k0"), PROMOTE_FLOAT,
      .formula = "exp(-self) * special_scaled_modified_bessel_k0(self)",
      .gradient = "d_self = grad * -special_modified_bessel_k1(self)" },
    { SPECIAL("modified_bessel_k1"), PROMOTE_FLOAT,
      .formula = "exp(-self) * special_scaled_modified_bessel_k1(self)",
      .gradient = "d_self = grad * -(special_modified_bessel_k0(self) + result / self)" },

    /* Orthogonal polynomials. */
    { "helper::chebyshev(Tensor x, Tensor n, Tensor kind)", PROMOTE_REAL, SCALAR(CHEBYSHEV) },
    { "helper::hermite(Tensor x, Tensor n, Tensor factor)", PROMOTE_REAL, SCALAR(HERMITE) },
    { TENSORS("helper::laguerre"), PROMOTE_REAL, SCALAR(LAGUERRE) },
    { TENSORS("helper::legendre"), PROMOTE_REAL, SCALAR(LEGENDRE) },
    POLYNOMIAL("chebyshev_polynomial_t", "chebyshev(self, other, 0)"),
    POLYNOMIAL("chebyshev_polynomial_u", "chebyshev(self, other, 1)"),
    POLYNOMIAL("chebyshev_polynomial_v", "chebyshev(self, other, 2)"),
    POLYNOMIAL("chebyshev_polynomial_w", "chebyshev(self, other, 3)"),
    POLYNOMIAL("shifted_chebyshev_polynomial_t", "chebyshev(2 * self - 1, other, 4)"),
    POLYNOMIAL("shifted_chebyshev_polynomial_u", "chebyshev(2 * self - 1, other, 5)"),
    POLYNOMIAL("shifted_chebyshev_polynomial_v", "chebyshev(2 * self - 1, other, 6)"),
    POLYNOMIAL("shifted_chebyshev_polynomial_w", "chebyshev(2 * self - 1, other, 7)"),
    POLYNOMIAL("hermite_polynomial_h", "hermite(self, other, 2)"),
    POLYNOMIAL("hermite_polynomial_he", "hermite(self, other, 1)"),
    POLYNOMIAL("laguerre_polynomial_l", "laguerre(self, other)"),
    POLYNOMIAL("legendre_polynomial_p", "legendre(self, other)"),

    /* Other names, which torch.export leaves in a graph. */
    { ALIAS("digamma", "digamma") },
    { ALIAS("psi", "digamma") },
    { ALIAS("erf", "erf") },
    { ALIAS("erfc", "erfc") },
    { ALIAS("erfinv", "erfinv") },
    { ALIAS("exp2", "exp2") },
    { ALIAS("expit", "sigmoid") },
    { ALIAS("expm1", "expm1") },
    { ALIAS("gammaln", "lgamma") },
    { ALIAS("i0", "i0") },
    { ALIAS("log1p", "log1p") },
    { ALIAS("sinc", "sinc") },
    { TENSORS("special_gammainc"), AS("igamma(self, other)") },
    { TENSORS("special_gammaincc"), AS("igammac(self, other)") },
    { "special_polygamma(int n, Tensor self)", AS("polygamma(n, self)") },
    { "special_multigammaln(Tensor self, int p)", AS("mvlgamma(self, p)") },
    { 0 },
};
