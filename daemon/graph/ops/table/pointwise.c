/* Arithmetic, comparisons, logic and the functions of libm. */
#include "daemon/graph/ops/table/families.h"

struct value *lower_scalar(struct lowering *lw, const struct op_call *call)
{
    enum scalar_op op = call->op->def->variant;
    const struct scalar_def *def = scalar_def(op);
    struct prim *operands[3] = { 0 };
    for (size_t i = 0; i < def->arity; i++)
        operands[i] = call_operand(lw, call, call->values[i]);

    /* Rounding an integer leaves it as it is. */
    if (def->domain == DOMAIN_FLOAT && !dtype_is_float(call->dtype))
        return tensor_new(lw, operands[0], NULL);
    return tensor_new(lw, prim_scalar(lw->program, op, operands[0], operands[1], operands[2]),
                      NULL);
}

static struct value *lower_swapped(struct lowering *lw, const struct op_call *call)
{
    struct prim *a = call_operand(lw, call, call->values[0]);
    struct prim *b = call_operand(lw, call, call->values[1]);
    return tensor_new(lw, compute(lw, call->op->def->variant, b, a), NULL);
}

static bool is_bool(const struct value *operand)
{
    return is_tensor(operand) ? operand->prim->dtype == DTYPE_BOOL : operand->kind == VALUE_BOOL;
}

static struct value *lower_with_alpha(struct lowering *lw, const struct op_call *call)
{
    struct prim *a = call_operand(lw, call, ARG("self"));
    struct prim *b = call_operand(lw, call, ARG("other"));
    struct value *alpha = ARG("alpha");
    enum scalar_op op = call->op->def->variant;
    if (op == SCALAR_SUB && (is_bool(ARG("self")) || is_bool(ARG("other"))))
        fail(lw, "it is not defined for %s", dtype_text(DTYPE_BOOL));
    if (is_bool(alpha) && call->dtype != DTYPE_BOOL)
        fail(lw, "alpha cannot be a bool for tensors of %s", dtype_text(call->dtype));
    if (values_equal(alpha, value_int(lw, 1)))
        return tensor_new(lw, compute(lw, op, a, b), NULL);
    if (alpha->kind == VALUE_REAL && !dtype_is_float(call->dtype))
        fail(lw, "alpha cannot be a float for tensors of %s", dtype_text(call->dtype));

    alpha = CALL(lw, "fitting", alpha, value_dtype(lw, call->dtype));
    struct prim *scale = call_operand(lw, call, alpha);
    if (!dtype_is_float(call->dtype))
        return tensor_new(lw, compute(lw, op, a, compute(lw, SCALAR_MUL, b, scale)), NULL);

    /* Eager fuses the two, so the product alone cannot overflow. */
    scale = op == SCALAR_SUB ? compute(lw, SCALAR_NEG, scale, NULL) : scale;
    return tensor_new(lw, prim_scalar(lw->program, SCALAR_FMA, b, scale, a), NULL);
}

static struct value *lower_where(struct lowering *lw, const struct op_call *call)
{
    struct prim *condition = broadcast_to(lw, ARG("condition")->prim, call->shape);
    struct prim *then = call_operand(lw, call, ARG("self"));
    struct prim *otherwise = call_operand(lw, call, ARG("other"));
    return tensor_new(lw, prim_scalar(lw->program, SCALAR_SELECT, condition, then, otherwise),
                      NULL);
}

#define WITH_ALPHA(name)                                                \
    name ".Tensor(Tensor self, Tensor other, *, Scalar alpha=1); " name \
         ".Scalar(Tensor self, Scalar other, Scalar alpha=1)"
#define WITH_MODE(name)                                                          \
    name ".Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode); " name \
         ".Scalar_mode(Tensor self, Scalar other, *, str? rounding_mode)"
#define SHIFT(name, python)                                 \
    name ".Tensor(Tensor self, Tensor other); " name        \
         ".Tensor_Scalar(Tensor self, Scalar other); " name \
         ".Scalar_Tensor(Scalar self, Tensor other); " BINARY(python)
#define BITWISE(name, python) \
    BINARY(name) "; " name ".Scalar_Tensor(Scalar self, Tensor other); " BINARY(python)
#define STEPWISE "d_self = zeros_like(self); d_other = zeros_like(other)"
#define TO_CHOSEN                                                     \
    "d_self = where(self == other, grad / 2, where(first, grad, 0));" \
    "d_other = where(self == other, grad / 2, where(first, 0, grad))"
#define MARGINS                                  \
    "unbounded = eps == None or known(eps < 0);" \
    "low = 0 if unbounded else rounded(fitting(eps, self.dtype), self.dtype); high = 1 - low;"

const struct op_def pointwise_ops[] = {
    { WITH_ALPHA("add"), PROMOTE_COMMON, .lower = lower_with_alpha, .variant = SCALAR_ADD,
      .gradient = "d_self = grad; d_other = scaled(grad, alpha)" },
    { WITH_ALPHA("sub") "; " WITH_ALPHA("subtract"), PROMOTE_NUMBER, .lower = lower_with_alpha,
      .variant = SCALAR_SUB, .gradient = "d_self = grad; d_other = scaled(-grad, alpha)" },
    { WITH_ALPHA("rsub"), .layout = LAYOUT_OWN,
      .formula = "aten.sub.Tensor(other, self, alpha=alpha)",
      .gradient = "d_self = scaled(-grad, alpha); d_other = grad" },
    { BINARY("mul") "; " BINARY("multiply"), PROMOTE_COMMON, .exact_numbers = true, SCALAR(MUL),
      .if_complex = "complex_product(self, other)",
      .gradient = "d_self = grad * other; d_other = grad * self" },
    { BINARY("div") "; " BINARY("true_divide") "; " BINARY("divide"), PROMOTE_FLOAT,
      .exact_numbers = true, SCALAR(DIV),
      .gradient = "d_self = grad / other; d_other = -grad * (result / other)" },
    { WITH_MODE("div") "; " WITH_MODE("divide"), .layout = LAYOUT_OWN,
      .formula = "require(rounding_mode == None or rounding_mode == 'floor' or "
                 "rounding_mode == 'trunc', 'rounding_mode must be None, floor or trunc');"
                 "aten.div.Tensor(self, other) if rounding_mode == None else "
                 "floor_divide(self, other) if rounding_mode == 'floor' else "
                 "truncated_quotient(self, other)",
      .gradient = "d_self = zeros_like(self) if rounding_mode else grad / other;"
                  "d_other = zeros_like(other) if rounding_mode else -grad * (result / other)" },
    { TENSORS("helper::quotient"), PROMOTE_NUMBER, SCALAR(DIV) },

    /* Eager rounds the quotient to half precision first, unless there is a single divisor. */
    { TENSORS("helper::truncated_quotient"), PROMOTE_NUMBER, .exact_numbers = true,
      .formula = "trunc(quotient(widen(self), widen(other)) if equals(other.numel, 1) else "
                 "quotient(self, other))" },

    /* As in Python, a floating quotient is built from the exact remainder. */
    { TENSORS("floor_divide") "; floor_divide.Scalar(Tensor self, Scalar other)", PROMOTE_NUMBER,
      .exact_numbers = true,
      .formula =
          "a = widen(self); b = widen(other); r = fmod(a, b);"
          "borrow = soften((r != 0) & ((r < 0) != (b < 0)), a.dtype);"
          "q = (a - r) / b - borrow; low = floor(q); near = where(q - low > 0.5, low + 1, low);"
          "where(b == 0, a / b, where(q != 0, near, copysign(q, a / b))) if a.is_float "
          "else quotient(a, b) - borrow",
      .gradient = STEPWISE },
    { BINARY("fmod"), PROMOTE_NUMBER, SCALAR(FMOD),
      .gradient = "d_self = grad; d_other = -grad * div(self, other, rounding_mode='trunc')" },
    { BINARY("remainder") "; remainder.Scalar_Tensor(Scalar self, Tensor other)", PROMOTE_NUMBER,
      .formula = "r = fmod(self, other); where((r != 0) & ((r < 0) != (other < 0)), r + other, r)",
      .gradient = "d_self = grad; d_other = -grad * floor_divide(self, other)" },

    { TENSORS("helper::power"), PROMOTE_COMMON, SCALAR(POW) },
    { "pow.Tensor_Scalar(Tensor self, Scalar exponent)", .layout = LAYOUT_PRESERVED,
      .formula = "x = soften(self, common_type([self, exponent]));"
                 "require(x.is_float or not known(exponent < 0), "
                 "'integers cannot be raised to a negative power');"
                 "roots = x.dtype != float16; x.dtype == float32 or fitting(exponent, x.dtype);"
                 "x if equals(exponent, 1) else sqrt(x) if roots and equals(exponent, 0.5) else "
                 "rsqrt(x) if roots and equals(exponent, -0.5) else power(x, exponent)",
      .gradient = "d_self = zeros_like(self) if equals(exponent, 0) else "
                  "grad * (self ** (exponent - 1) * exponent)" },
    { "pow.Tensor_Tensor(Tensor self, Tensor exponent)", PROMOTE_NUMBER, SCALAR(POW),
      .gradient =
          "base = as_tensor(self, grad);"
          "d_self = where(exponent == 0, 0, grad * (exponent * base ** (exponent - 1)));"
          "d_exponent = grad * where((base == 0) & (exponent >= 0), 0, result * log(base))" },
    { "pow.Scalar(Scalar self, Tensor exponent)", .formula = "power(self, exponent)",
      .gradient =
          "base = soften(self, float64);"
          "d_exponent = grad * where((base == 0) & (exponent >= 0), 0, result * log(base))" },
    { UNARY("square"), .layout = LAYOUT_OWN, .formula = "self ** 2" },

    { UNARY("neg") "; " UNARY("negative"), PROMOTE_NUMBER, SCALAR(NEG),
      .gradient = "d_self = -grad" },
    { UNARY("abs") "; " UNARY("absolute"), PROMOTE_NUMBER, SCALAR(ABS),
      .gradient = "d_self = grad * sign(self)" },
    { UNARY("sign") "; " UNARY("sgn"), PROMOTE_COMMON,
      .formula = "self if self.dtype == bool else "
                 "soften(self > 0, self.dtype) - soften(self < 0, self.dtype)",
      .gradient = STEPWISE },
    { UNARY("reciprocal"), PROMOTE_FLOAT, .formula = "1 / self",
      .gradient = "d_self = -grad * (result * result)" },
    { UNARY("floor"), PROMOTE_NUMBER, SCALAR(FLOOR), .gradient = STEPWISE },
    { UNARY("ceil"), PROMOTE_NUMBER, SCALAR(CEIL), .gradient = STEPWISE },
    { UNARY("trunc") "; " UNARY("fix"), PROMOTE_NUMBER, SCALAR(TRUNC), .gradient = STEPWISE },
    { UNARY("round"), PROMOTE_NUMBER, SCALAR(ROUND), .gradient = STEPWISE },
    { "round.decimals(Tensor self, *, int decimals)", PROMOTE_REAL,
      .formula = "x = widen(self); ten = 10.0 ** operator.abs(decimals);"
                 "round(x / ten) * ten if decimals < 0 else round(x * ten) / ten",
      .gradient = STEPWISE },
    { UNARY("frac"), PROMOTE_REAL, .formula = "self - trunc(self)" },
    { BINARY("copysign"), PROMOTE_FLOAT, SCALAR(COPYSIGN),
      .gradient =
          "d_self = grad * where(self == 0, 0, result / self); d_other = zeros_like(other)" },
    { TENSORS("helper::next_wide"), PROMOTE_REAL, SCALAR(NEXTAFTER) },
    { TENSORS("nextafter"), PROMOTE_REAL,
      .formula =
          "origin = where(self == 0, copysign(self, other), self);"
          "away = (self == 0) | ((other > self) == (self > 0));"
          "stepped = view(view(origin, int16) + cast(where(away, 1, -1), int16), self.dtype);"
          "where(isnan(self) | isnan(other), nan, where(self == other, other, stepped)) "
          "if self.is_half else next_wide(self, other)",
      .gradient = "d_self = where(self != other, grad, 0); d_other = zeros_like(other)" },

    { TENSORS("maximum") "; " TENSORS("max.other"), PROMOTE_COMMON, SCALAR(MAX),
      .gradient =
          "share = where(self == other, grad / 2, grad);"
          "d_self = where(self < other, 0, share); d_other = where(self > other, 0, share)" },
    { TENSORS("minimum") "; " TENSORS("min.other"), PROMOTE_COMMON, SCALAR(MIN),
      .gradient =
          "share = where(self == other, grad / 2, grad);"
          "d_self = where(self > other, 0, share); d_other = where(self < other, 0, share)" },
    { TENSORS("fmax"), PROMOTE_COMMON,
      .formula = "first = isnan(other) | (self >= other); where(first, self, other)",
      .gradient = "first = isnan(other) | (self >= other);" TO_CHOSEN },
    { TENSORS("fmin"), PROMOTE_COMMON,
      .formula = "first = isnan(other) | (self <= other); where(first, self, other)",
      .gradient = "first = isnan(other) | (self <= other);" TO_CHOSEN },

    { "helper::clamped(Tensor self, Any min, Any max)", PROMOTE_COMMON,
      .formula = "require(min != None or max != None, 'it needs a minimum or a maximum');"
                 "require(self.dtype != bool or min == None or max == None, "
                 "'it is not defined for b8');"
                 "raised = maximum(self, min) if min else self;"
                 "minimum(raised, max) if max else raised" },

    /* A bound that every value of a narrow integer type meets need not fit that type. */
    { "helper::integers_clamped(Tensor self, SymInt min, SymInt max)", .layout = LAYOUT_OWN,
      .formula = "low = least(self.dtype); high = greatest(self.dtype);"
                 "require(min <= high and max >= low, 'a bound overflows the type of the tensor');"
                 "clamped(self, torch.sym_max(min, low), torch.sym_min(max, high))" },

    /* On a bound, a number takes the whole gradient away, and a tensor half. */
    { "clamp(Tensor self, Scalar? min=None, Scalar? max=None); "
      "clip(Tensor self, Scalar? min=None, Scalar? max=None); "
      "clamp_min(Tensor self, Scalar min); clamp_max(Tensor self, Scalar max)",
      .layout = LAYOUT_OWN,
      .formula = "dtype = common_type([self, min, max]);"
                 "narrow = dtype == uint8 or dtype == int8 or dtype == int16 or dtype == int32;"
                 "integers_clamped(self, given(min, least(dtype)), given(max, greatest(dtype))) "
                 "if narrow and (min != None or max != None) else "
                 "clamped(self, fitting(min, dtype), fitting(max, dtype))",
      .gradient = "d_self = where(self < max if min == None else self > min if max == None else "
                  "(self > min) & (self < max), grad, 0)" },
    { "clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None); "
      "clip.Tensor(Tensor self, Tensor? min=None, Tensor? max=None); "
      "clamp_min.Tensor(Tensor self, Tensor min); clamp_max.Tensor(Tensor self, Tensor max)",
      .layout = LAYOUT_OWN, .formula = "clamped(self, min, max)",
      .gradient =
          "low = as_tensor(given(min, -inf), grad); high = as_tensor(given(max, inf), grad);"
          "half = where(low < high, grad / 2, 0);"
          "on_low = where(self == low, half, 0); on_high = where(self == high, half, 0);"
          "d_self = where((self >= low) & (self <= high), grad - on_low - on_high, 0);"
          "d_min = where((self < low) & (low <= high), grad, on_low);"
          "d_max = where((self > high) | (high < low), grad, on_high)" },

    { "where.self(Tensor condition, Tensor self, Tensor other); "
      "where.ScalarOther(Tensor condition, Tensor self, Scalar other); "
      "where.ScalarSelf(Tensor condition, Scalar self, Tensor other); "
      "where.Scalar(Tensor condition, Scalar self, Scalar other)",
      PROMOTE_SELECT, .lower = lower_where,
      .gradient = "d_self = where(condition, grad, 0); d_other = where(condition, 0, grad)" },
    { "masked_fill.Scalar(Tensor self, Tensor mask, Scalar value); "
      "masked_fill.Tensor(Tensor self, Tensor mask, Tensor value)",
      .formula = "where(mask, soften(fitting(value, self.dtype), self.dtype), self)",
      .gradient = "d_self = masked_fill(grad, mask, 0); d_value = where(mask, grad, 0)" },

    { BINARY("eq"), PROMOTE_TEST, SCALAR(EQ) },
    { BINARY("ne") "; " BINARY("not_equal"), PROMOTE_TEST, SCALAR(NE) },
    { BINARY("lt") "; " BINARY("less"), PROMOTE_TEST, SCALAR(LT) },
    { BINARY("le") "; " BINARY("less_equal"), PROMOTE_TEST, SCALAR(LE) },
    { BINARY("gt") "; " BINARY("greater"), PROMOTE_TEST, .lower = lower_swapped,
      .variant = SCALAR_LT },
    { BINARY("ge") "; " BINARY("greater_equal"), PROMOTE_TEST, .lower = lower_swapped,
      .variant = SCALAR_LE },
    { UNARY("isnan"), PROMOTE_TEST, .formula = "self != self" },
    { UNARY("isinf"), PROMOTE_TEST, .formula = "abs(self) == inf if self.is_float else False" },
    { UNARY("isposinf"), PROMOTE_TEST, .formula = "self == inf if self.is_float else False" },
    { UNARY("isneginf"), PROMOTE_TEST, .formula = "self == -inf if self.is_float else False" },
    { UNARY("isfinite"), PROMOTE_TEST, .formula = "abs(self) < inf if self.is_float else True" },
    { "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool "
      "equal_nan=False)",
      .layout = LAYOUT_OWN, NO_GRADIENT,
      .formula = "require_type(other, self.dtype, 'the second operand');"
                 "require(rtol >= 0 and atol >= 0, 'a tolerance is negative');"
                 "b = other * 1.0; error = abs(self * 1.0 - b);"
                 "close = (self == other) | isfinite(error) & (error <= atol + abs(rtol * b));"
                 "close | isnan(self) & isnan(other) if equal_nan else close" },
    { UNARY("signbit"), PROMOTE_TEST,
      .formula = "(copysign(1, self) if self.is_float else self) < 0" },
    { "nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None)",
      PROMOTE_COMMON,
      .formula = "where(isnan(self), given(nan, 0), "
                 "where(self == inf, given(posinf, greatest(self.dtype)), "
                 "where(self == -inf, given(neginf, -greatest(self.dtype)), self))) "
                 "if self.is_float else self",
      .gradient = "d_self = grad * isfinite(self)" },

    { UNARY("logical_not"), PROMOTE_TEST, .formula = "~soften(self, bool)" },
    { TENSORS("logical_and"), PROMOTE_TEST, .formula = "soften(self, bool) & soften(other, bool)" },
    { TENSORS("logical_or"), PROMOTE_TEST, .formula = "soften(self, bool) | soften(other, bool)" },
    { TENSORS("logical_xor"), PROMOTE_TEST, .formula = "soften(self, bool) ^ soften(other, bool)" },
    { UNARY("bitwise_not"), PROMOTE_BITS, SCALAR(NOT) },
    { BITWISE("bitwise_and", "__and__"), PROMOTE_BITS, SCALAR(AND) },
    { BITWISE("bitwise_or", "__or__"), PROMOTE_BITS, SCALAR(OR) },
    { BITWISE("bitwise_xor", "__xor__"), PROMOTE_BITS, SCALAR(XOR) },
    { SHIFT("bitwise_left_shift", "__lshift__"), PROMOTE_BITS, SCALAR(SHIFT_LEFT) },
    { SHIFT("bitwise_right_shift", "__rshift__"), PROMOTE_BITS, SCALAR(SHIFT_RIGHT) },

    { UNARY("sqrt"), PROMOTE_FLOAT, SCALAR(SQRT), .gradient = "d_self = grad / (2 * result)" },
    { UNARY("rsqrt"), PROMOTE_FLOAT, SCALAR(RSQRT),
      .gradient = "d_self = -0.5 * grad * result ** 3" },
    { TENSORS("hypot"), PROMOTE_REAL, SCALAR(HYPOT),
      .gradient = "d_self = grad * (self / result); d_other = grad * (other / result)" },
    { UNARY("exp"), PROMOTE_FLOAT, SCALAR(EXP), .gradient = "d_self = grad * result" },
    { UNARY("exp2"), PROMOTE_FLOAT, SCALAR(EXP2),
      .gradient = "d_self = grad * result * 0.6931471805599453" },
    { UNARY("expm1"), PROMOTE_FLOAT, SCALAR(EXPM1), .gradient = "d_self = grad * (result + 1)" },
    { UNARY("log"), PROMOTE_FLOAT, SCALAR(LOG), .gradient = "d_self = grad / self" },
    { UNARY("log2"), PROMOTE_FLOAT, SCALAR(LOG2),
      .gradient = "d_self = grad / (self * 0.6931471805599453)" },
    { UNARY("log10"), PROMOTE_FLOAT, SCALAR(LOG10),
      .gradient = "d_self = grad / (self * 2.302585092994046)" },
    { UNARY("log1p"), PROMOTE_FLOAT, SCALAR(LOG1P), .gradient = "d_self = grad / (self + 1)" },
    { UNARY("sigmoid"), PROMOTE_FLOAT, SCALAR(SIGMOID),
      .gradient = "d_self = sigmoid_backward(grad, result)" },
    { UNARY("deg2rad"), PROMOTE_FLOAT, .formula = "self * 0.017453292519943295" },
    { UNARY("rad2deg"), PROMOTE_FLOAT, .formula = "self * 57.29577951308232" },
    { UNARY("sin"), PROMOTE_FLOAT, SCALAR(SIN), .gradient = "d_self = grad * cos(self)" },
    { UNARY("cos"), PROMOTE_FLOAT, SCALAR(COS), .gradient = "d_self = grad * -sin(self)" },
    { UNARY("tan"), PROMOTE_FLOAT, SCALAR(TAN),
      .gradient = "d_self = grad * (1 + result * result)" },
    { UNARY("asin") "; " UNARY("arcsin"), PROMOTE_FLOAT, SCALAR(ASIN),
      .gradient = "d_self = grad * rsqrt(1 - self * self)" },
    { UNARY("acos") "; " UNARY("arccos"), PROMOTE_FLOAT, SCALAR(ACOS),
      .gradient = "d_self = grad * -rsqrt(1 - self * self)" },
    { UNARY("atan") "; " UNARY("arctan"), PROMOTE_FLOAT, SCALAR(ATAN),
      .gradient = "d_self = grad / (self * self + 1)" },
    { TENSORS("atan2") "; " TENSORS("arctan2"), PROMOTE_FLOAT, SCALAR(ATAN2),
      .gradient = "r = self * self + other * other; g = where(r == 0, 0, grad / r);"
                  "d_self = g * other; d_other = g * -self" },
    { UNARY("sinc"), PROMOTE_FLOAT,
      .formula = "x = widen(self) * 3.141592653589793; where(x == 0, 1, sin(x) / x)",
      .gradient = "x = self * 3.141592653589793;"
                  "d_self = where(x == 0, 0, grad * (cos(x) - result) / self)" },
    { UNARY("sinh"), PROMOTE_FLOAT, SCALAR(SINH), .gradient = "d_self = grad * cosh(self)" },
    { UNARY("cosh"), PROMOTE_FLOAT, SCALAR(COSH), .gradient = "d_self = grad * sinh(self)" },
    { UNARY("tanh"), PROMOTE_FLOAT, SCALAR(TANH),
      .gradient = "d_self = tanh_backward(grad, result)" },
    { UNARY("asinh") "; " UNARY("arcsinh"), PROMOTE_FLOAT, SCALAR(ASINH),
      .gradient = "d_self = grad * rsqrt(self * self + 1)" },
    { UNARY("acosh") "; " UNARY("arccosh"), PROMOTE_FLOAT, SCALAR(ACOSH),
      .gradient = "d_self = grad * rsqrt(self * self - 1)" },
    { UNARY("atanh") "; " UNARY("arctanh"), PROMOTE_FLOAT, SCALAR(ATANH),
      .gradient = "d_self = grad / (1 - self * self)" },
    { UNARY("erf"), PROMOTE_FLOAT, SCALAR(ERF),
      .gradient = "d_self = 1.1283791670955126 * exp(-(self * self)) * grad" },
    { UNARY("erfc"), PROMOTE_FLOAT, SCALAR(ERFC),
      .gradient = "d_self = -1.1283791670955126 * exp(-(self * self)) * grad" },
    { UNARY("lgamma"), PROMOTE_FLOAT, SCALAR(LGAMMA), .gradient = "d_self = grad * digamma(self)" },

    /* Eager takes each step of these two in the tensor's own type. A negative eps is none. */
    { "logit(Tensor self, float? eps=None); special_logit(Tensor self, float? eps=None)",
      PROMOTE_FLOAT,
      .formula = MARGINS "p = self if unbounded else "
                         "where(self < low, low, where(self > high, high, self));"
                         "log(rounded(p / rounded(1 - p, self.dtype), self.dtype))",
      .gradient = "d_self = logit_backward(grad, self, eps)" },
    { "logit_backward(Tensor grad_output, Tensor self, float? eps=None)", PROMOTE_REAL,
      .formula = MARGINS "span = rounded(self * rounded(1 - self, self.dtype), self.dtype);"
                         "where((self >= low) & (self <= high), grad_output / span, "
                         "nan if unbounded else 0)" },
    { TENSORS("logaddexp"), PROMOTE_REAL, SCALAR(LOGADDEXP),
      .gradient =
          "d_self = grad / (1 + exp(other - self)); d_other = grad / (1 + exp(self - other))" },
    { "xlogy.Tensor(Tensor self, Tensor other); xlogy.Scalar_Self(Scalar self, Tensor other); "
      "xlogy.Scalar_Other(Tensor self, Scalar other); " TENSORS("special_xlogy"),
      PROMOTE_FLOAT, .formula = "where((self == 0) & ~isnan(other), 0, self * log(other))",
      .gradient = "d_self = where((self == 0) & (as_tensor(other, widen(grad)) <= 0), 0, "
                  "xlogy(grad, other));"
                  "d_other = grad * self / other" },
    { "lerp.Scalar(Tensor self, Tensor end, Scalar weight); "
      "lerp.Tensor(Tensor self, Tensor end, Tensor weight)",
      PROMOTE_REAL,
      .formula =
          "a = widen(self); b = widen(end); w = soften(weight, a.dtype); near = abs(w) < 0.5;"
          "prims.fma(where(near, w, w - 1), b - a, where(near, a, b))",
      .gradient =
          "d_self = grad * (1 - weight); d_end = grad * weight; d_weight = grad * (end - self)" },
    { "prims::fma(Tensor a, Tensor b, Tensor c)", PROMOTE_REAL, SCALAR(FMA),
      .gradient = "d_a = grad * b; d_b = grad * a; d_c = grad" },
    { "addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)", PROMOTE_NUMBER,
      .formula = "a = scaled(tensor1, value);"
                 "prims.fma(a, tensor2, self) if self.is_float else self + a * tensor2",
      .gradient = "d_self = grad; d_tensor1 = grad * scaled(tensor2, value);"
                  "d_tensor2 = grad * scaled(tensor1, value)" },
    { "addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1)", PROMOTE_REAL,
      .formula = "self + scaled(tensor1, value) / tensor2",
      .gradient = "d_self = grad; d_tensor1 = grad * (rounded(value, grad.dtype) / tensor2);"
                  "d_tensor2 = -grad * (scaled(tensor1, value) / (tensor2 * tensor2))" },
    { 0 },
};
