/* Activation functions and their backward ops. */
#include "daemon/graph/ops/table/families.h"

#define BACKWARD(name) name "(Tensor grad_output, Tensor self)"

/* What the two forms of gelu and of its backward share. */
#define GELU_TERMS                                                                                 \
    "require(approximate == 'none' or approximate == 'tanh', 'approximate must be none or tanh');" \
    "x = widen(self); cdf = 0.5 * (1 + erf(x * 0.7071067811865476));"                              \
    "t = tanh(0.7978845608028654 * (x + 0.044715 * (x * x * x)));"

#define DROPOUT "(Tensor(a) input, float p, bool train)"
#define IN_TRAINING(dropped)                                          \
    "require(p >= 0 and p <= 1, 'p is not between 0 and 1');" dropped \
    " if train and not equals(p, 0) else input"

const struct op_def activation_ops[] = {
    { UNARY("relu"), PROMOTE_NUMBER, .formula = "maximum(self, 0)",
      .gradient = "d_self = threshold_backward(grad, result, 0)" },

    /* Unlike a comparison, these do not round their bounds to half precision. */
    { "helper::at_most(Tensor self, Scalar bound)",
      .formula = "widen(self) <= (bound if self.is_float else math.trunc(bound))" },
    { "threshold(Tensor self, Scalar threshold, Scalar value)", PROMOTE_NUMBER,
      .formula = "where(at_most(self, threshold), soften(fitting(value, self.dtype), self.dtype), "
                 "self)",
      .gradient = "d_self = threshold_backward(grad, self, threshold)" },
    { "threshold_backward(Tensor grad_output, Tensor self, Scalar threshold)", .layout = LAYOUT_OWN,
      .formula = "where(at_most(self, threshold), 0, grad_output)" },
    { "hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1)", PROMOTE_NUMBER,
      .formula = "clamp(self, min_val, max_val) if self.is_float else "
                 "clamp(self, math.trunc(min_val), math.trunc(max_val))",
      .gradient = "d_self = hardtanh_backward(grad, self, min_val, max_val)" },
    { "hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val)",
      PROMOTE_REAL,
      .formula = "x = widen(self); where((x > min_val) & (x < max_val), grad_output, 0)" },
    { UNARY("relu6"), .layout = LAYOUT_OWN, .formula = "hardtanh(self, 0, 6)" },
    { "leaky_relu(Tensor self, Scalar negative_slope=0.01)", PROMOTE_REAL,
      .formula = "where(self > 0, self, self * negative_slope)",
      .gradient = "d_self = leaky_relu_backward(grad, self, negative_slope, False)" },
    { "leaky_relu_backward(Tensor grad_output, Tensor self, Scalar negative_slope, "
      "bool self_is_result)",
      .layout = LAYOUT_OWN,
      .formula = "self_is_result and require(negative_slope >= 0, "
                 "'the result does not tell the gradient if the slope is negative');"
                 "where(self > 0, grad_output, grad_output * negative_slope)" },
    { "_prelu_kernel(Tensor self, Tensor weight)", .layout = LAYOUT_OWN,
      .formula = "require_float(self); require_type(weight, self.dtype, 'the weight');"
                 "where(self > 0, self, self * weight)" },
    { "_prelu_kernel_backward(Tensor grad_output, Tensor self, Tensor weight)",
      .layout = LAYOUT_OWN,
      .formula = "[where(self > 0, grad_output, grad_output * weight), "
                 "where(self > 0, 0, grad_output * self)]" },
    { "prelu(Tensor self, Tensor weight)", .layout = LAYOUT_OWN,
      .formula = "_prelu_kernel(self, along(weight, self, 1 if self.ndim > 1 else 0))" },

    { "elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1)", PROMOTE_REAL,
      .formula = "where(self > 0, self * scale, expm1(self * input_scale) * (alpha * scale))",
      .gradient = "d_self = elu_backward(grad, alpha, scale, input_scale, False, self)" },
    { "elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, "
      "bool is_result, Tensor self_or_result)",
      PROMOTE_REAL,
      .formula =
          "is_result and require(alpha >= 0, "
          "'the result does not tell the gradient if alpha is negative');"
          "x = widen(self_or_result);"
          "slope = x + alpha * scale if is_result else exp(x * input_scale) * (alpha * scale);"
          "where(x <= 0, grad_output * input_scale * slope, widen(grad_output) * scale)" },
    { "celu(Tensor self, Scalar alpha=1.0)", .layout = LAYOUT_OWN,
      .formula = "require(alpha != 0, 'alpha must not be 0'); elu(self, alpha, 1, 1 / alpha)" },
    { UNARY("selu"), .layout = LAYOUT_OWN,
      .formula = "elu(self, 1.6732632423543772, 1.0507009873554805)" },

    { "sigmoid_backward(Tensor grad_output, Tensor output)", PROMOTE_REAL,
      .formula = "grad_output * (1 - output) * output" },
    { "tanh_backward(Tensor grad_output, Tensor output)", PROMOTE_REAL,
      .formula = "grad_output * (1 - output * output)" },
    { UNARY("silu"), PROMOTE_REAL, .formula = "self * sigmoid(self)",
      .gradient = "d_self = silu_backward(grad, self)" },
    { BACKWARD("silu_backward"), PROMOTE_REAL,
      .formula = "s = sigmoid(self); grad_output * s * (1 + self * (1 - s))" },
    { UNARY("mish"), PROMOTE_REAL, .formula = "self * tanh(log1p(exp(self)))",
      .gradient = "d_self = mish_backward(grad, self)" },
    { BACKWARD("mish_backward"), PROMOTE_REAL,
      .formula =
          "t = tanh(log1p(exp(self))); grad_output * (t + self * sigmoid(self) * (1 - t * t))" },
    { "gelu(Tensor self, *, str approximate='none')", PROMOTE_REAL,
      .formula = GELU_TERMS "0.5 * x * (1 + t) if approximate == 'tanh' else x * cdf",
      .gradient = "d_self = gelu_backward(grad, self, approximate=approximate)" },
    { "gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none')", PROMOTE_REAL,
      .formula = GELU_TERMS "pdf = 0.3989422804014327 * exp(x * x * -0.5);"
                            "inner = 0.7978845608028654 * (1 + 0.134145 * (x * x));"
                            "grad_output * (0.5 * (1 + t) + 0.5 * x * (1 - t * t) * inner "
                            "if approximate == 'tanh' else cdf + x * pdf)" },
    { "softplus(Tensor self, Scalar beta=1, Scalar threshold=20)", PROMOTE_REAL,
      .formula = "x = widen(self); z = x * beta; where(z > threshold, x, log1p(exp(z)) / beta)",
      .gradient = "d_self = softplus_backward(grad, self, beta, threshold)" },
    { "softplus_backward(Tensor grad_output, Tensor self, Scalar beta, Scalar threshold)",
      PROMOTE_REAL,
      .formula = "z = widen(self) * beta; grad_output * where(z > threshold, 1, sigmoid(z))" },
    { UNARY("log_sigmoid"),
      .formula = "require_float(self); minimum(self, 0) - log1p(exp(-abs(self)))",
      .gradient = "d_self = grad * sigmoid(-self)" },
    { UNARY("log_sigmoid_forward"), .formula = "[log_sigmoid(self), exp(-abs(self))]",
      .gradient = "d_self = log_sigmoid_backward(grad[0], self, result[1])",
      .saves_statistics = true },
    { "log_sigmoid_backward(Tensor grad_output, Tensor self, Tensor buffer)", .layout = LAYOUT_OWN,
      .formula = "grad_output * sigmoid(-self)" },

    { UNARY("hardsigmoid"), PROMOTE_REAL, .formula = "clamp(widen(self) + 3, 0, 6) / 6",
      .gradient = "d_self = hardsigmoid_backward(grad, self)" },
    { BACKWARD("hardsigmoid_backward"), PROMOTE_REAL,
      .formula = "where((self > -3) & (self < 3), grad_output / 6, 0)" },
    { UNARY("hardswish"), PROMOTE_REAL, .formula = "self * clamp(widen(self) + 3, 0, 6) / 6",
      .gradient = "d_self = hardswish_backward(grad, self)" },
    { BACKWARD("hardswish_backward"), PROMOTE_REAL,
      .formula =
          "where(self <= -3, 0, where(self >= 3, grad_output, grad_output * (self / 3 + 0.5)))" },
    { "hardshrink(Tensor self, Scalar lambd=0.5)", PROMOTE_REAL,
      .formula = "where(abs(self) <= fitting(lambd, self.dtype), 0, self)" },
    { "softshrink(Tensor self, Scalar lambd=0.5)", PROMOTE_REAL,
      .formula = "require(fitting(lambd, self.dtype) >= 0, 'lambd must not be negative');"
                 "where(abs(self) <= lambd, 0, self - sign(self) * rounded(lambd, self.dtype))" },
    { "hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd); "
      "softshrink_backward(Tensor grad_output, Tensor self, Scalar lambd)",
      PROMOTE_REAL, .formula = "where(abs(self) <= lambd, 0, grad_out or grad_output)" },

    { "helper::halves(Tensor self, int dim)",
      .formula = "n = self.shape[dim]; require(n % 2 == 0, 'the dimension must have an even size');"
                 "split_with_sizes(self, [n // 2, n // 2], dim)" },
    { "glu(Tensor self, int dim=-1)", .layout = LAYOUT_OWN,
      .formula = "require_float(self); h = halves(self, dim); h[0] * sigmoid(h[1])",
      .gradient = "d_self = glu_backward(grad, self, dim)" },
    { "glu_backward(Tensor grad_output, Tensor self, int dim)",
      .formula = "h = halves(self, dim); s = sigmoid(h[1]);"
                 "cat([grad_output * s, grad_output * h[0] * s * (1 - s)], dim)" },

    { "dropout" DROPOUT, .formula = IN_TRAINING("native_dropout(input, p, True)[0]"),
      .write_back = WRITE_BACK_RESHAPE },

    /* These sizes drop whole channels. */
    { "helper::by_channel(Tensor input)",
      .formula = "require(input.ndim > 1, 'it needs a batch and channels');"
                 "part(input.shape, 0, 2) + [1] * (input.ndim - 2)" },
    { "feature_dropout" DROPOUT,
      .formula = IN_TRAINING("input * dropout(new_ones(input, by_channel(input)), p, True)"),
      .write_back = WRITE_BACK_RESHAPE },
    { "helper::alpha_dropped(Tensor input, float p, SymInt[] size)",
      .formula = "kept = cast(native_dropout(new_ones(input, size), p, True)[1], input.dtype);"
                 "a = ((1.7580993408473766 ** 2 * p + 1) * (1 - p)) ** -0.5;"
                 "b = 1.7580993408473766 * a;"
                 "input * 0 if equals(p, 1) else input * (kept * a) + ((kept - 1) * b + b * p)" },
    { "alpha_dropout" DROPOUT, .formula = IN_TRAINING("alpha_dropped(input, p, input.shape)"),
      .write_back = WRITE_BACK_RESHAPE },
    { "feature_alpha_dropout" DROPOUT,
      .formula = IN_TRAINING("alpha_dropped(input, p, by_channel(input))"),
      .write_back = WRITE_BACK_RESHAPE },
    { "native_dropout_backward(Tensor grad_output, Tensor mask, float scale)", .layout = LAYOUT_OWN,
      .formula = "grad_output * mask * scale" },
    { 0 },
};
