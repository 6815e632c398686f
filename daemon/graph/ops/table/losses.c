/* Loss functions and their backward ops. A `reduction` is 0 for none, 1 for mean and 2 for sum. */
#include "daemon/graph/ops/table/families.h"

#define NLL_ARGUMENTS \
    "Tensor self, Tensor target, Tensor? weight, int reduction, SymInt ignore_index"
#define NLL_DEFAULTS \
    "Tensor self, Tensor target, Tensor? weight=None, int reduction=1, SymInt ignore_index=-100"
#define NLL_TERMS                                                                 \
    "dim = 1 if self.ndim > 1 else 0; slim = replace(self.shape, dim, [1]);"      \
    "labels = reshape(cast(target, int64), slim); used = labels != ignore_index;" \
    "safe = where(used, labels, 0); gain = weight and index(widen(weight), [safe]);"
#define NLL_GRADIENT(backward) \
    "d_self = " backward "(grad[0], self, target, weight, reduction, ignore_index, result[1])"
#define NLL_FORWARD                                                                          \
    "require_float(self); require_type(weight, self.dtype, 'the weight');"                   \
    "target.dtype == uint8 or require_type(target, int64, 'the target');"                    \
    "weight and require_sizes(weight, [self.shape[dim]], 'the weight');" NLL_TERMS           \
    "loss = where(used, affine(-widen(gather(self, dim, safe)), gain, None), 0);"            \
    "total = sum(where(used, gain, 0) if weight else soften(used, loss.dtype));"             \
    "[soften(squeeze(loss, dim) if reduction == 0 else sum(loss) / total if reduction == 1 " \
    "else sum(loss), self.dtype), "                                                          \
    "new_zeros(self, []) if reduction == 0 and dim == 1 else soften(total, self.dtype)]"
#define PAIR "Tensor self, Tensor target, int reduction=1"
#define PAIR_BACKWARD "Tensor grad_output, Tensor self, Tensor target, int reduction"
#define DIFFERENCE "dtype = common_type([self, target]); d = widen(self) - widen(target);"

const struct op_def loss_ops[] = {
    { "helper::reduce_loss(Tensor loss, int reduction, ScalarType dtype)",
      .formula = "soften(mean(loss) if reduction == 1 else sum(loss) if reduction == 2 else loss, "
                 "dtype)" },
    { "helper::spread_loss(Tensor slope, Tensor grad, int reduction, ScalarType dtype)",
      .formula = "soften(slope * (widen(grad) / slope.numel if reduction == 1 else widen(grad)), "
                 "dtype)" },

    { "nll_loss_forward(" NLL_ARGUMENTS ")", .formula = NLL_FORWARD,
      .gradient = NLL_GRADIENT("nll_loss_backward"), .saves_statistics = true },
    { "nll_loss2d_forward(" NLL_ARGUMENTS ")", .formula = NLL_FORWARD,
      .gradient = NLL_GRADIENT("nll_loss2d_backward"), .saves_statistics = true },
    { "nll_loss(" NLL_DEFAULTS "); nll_loss2d(" NLL_DEFAULTS "); nll_loss_nd(" NLL_DEFAULTS ")",
      .formula = "nll_loss_forward(self, target, weight, reduction, ignore_index)[0]" },
    { "nll_loss_backward(Tensor grad_output, " NLL_ARGUMENTS ", Tensor total_weight); "
      "nll_loss2d_backward(Tensor grad_output, " NLL_ARGUMENTS ", Tensor total_weight)",
      .formula = NLL_TERMS "g = widen(grad_output);"
                           "each = reshape(g, slim) if reduction == 0 else "
                           "g / widen(total_weight) if reduction == 1 else g;"
                           "soften(where(used & (position(self, dim) == labels), "
                           "affine(-each, gain, None), 0), self.dtype)" },
    { "cross_entropy_loss(" NLL_DEFAULTS ", float label_smoothing=0.0)",
      .formula =
          "dim = 1 if self.ndim > 1 else 0; classes = self.shape[dim];"
          "require(label_smoothing <= 1, 'label_smoothing must be at most 1');"
          "logs = log_softmax(self, dim); weighted = affine(logs, along(weight, self, dim), None);"
          "soft = target * (1 - label_smoothing) + label_smoothing / classes;"
          "hard = nll_loss_forward(logs, target, weight, reduction, ignore_index);"
          "spread = where(target != ignore_index, -sum(weighted, dim), 0) / classes;"
          "smooth = spread if reduction == 0 else sum(spread) if reduction == 2 else "
          "sum(spread) / hard[1];"
          "reduce_loss(-sum(weighted * soft, dim), reduction, self.dtype) if target.is_float "
          "else hard[0] if equals(label_smoothing, 0) else "
          "hard[0] * (1 - label_smoothing) + smooth * label_smoothing" },

    { "mse_loss(" PAIR ")", .layout = LAYOUT_OWN,
      .formula = DIFFERENCE "require_float(d); reduce_loss(d * d, reduction, dtype)" },
    { "mse_loss_backward(" PAIR_BACKWARD ")",
      .formula = DIFFERENCE "spread_loss(2 * d, grad_output, reduction, dtype)" },
    { "l1_loss(" PAIR ")", .layout = LAYOUT_OWN,
      .formula = DIFFERENCE "reduce_loss(abs(d), reduction, dtype)" },
    { "smooth_l1_loss(" PAIR ", float beta=1.0)", .layout = LAYOUT_OWN,
      .formula = DIFFERENCE "require_float(d); require(beta >= 0, 'beta must not be negative');"
                            "reduce_loss(abs(d) if equals(beta, 0) else where(abs(d) < beta, "
                            "0.5 * d * d / beta, abs(d) - 0.5 * beta), reduction, dtype)" },
    { "smooth_l1_loss_backward(" PAIR_BACKWARD ", float beta)",
      .formula = DIFFERENCE "spread_loss(where(abs(d) < beta, d / beta, sign(d)), grad_output, "
                            "reduction, dtype)" },
    { "huber_loss(" PAIR ", float delta=1.0)", .layout = LAYOUT_PRESERVED,
      .formula = DIFFERENCE "require_float(self); require(delta > 0, 'delta must be positive');"
                            "knee = rounded(delta, dtype);"
                            "reduce_loss(where(abs(d) < knee, 0.5 * d * d, "
                            "knee * (abs(d) - 0.5 * knee)), reduction, dtype)" },
    { "huber_loss_backward(" PAIR_BACKWARD ", float delta)",
      .formula = DIFFERENCE "knee = rounded(delta, dtype);"
                            "spread_loss(clamped(d, -knee, knee), grad_output, reduction, dtype)" },

    { "binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1)",
      .layout = LAYOUT_PRESERVED,
      .formula = "p = widen(self); t = widen(target);"
                 "require_float(self); require_type(target, self.dtype, 'the target');"
                 "weight and expand(weight, self.shape);"
                 "require((p >= 0) & (p <= 1), 'a probability is not between 0 and 1');"
                 "require((t >= 0) & (t <= 1), 'a target is not between 0 and 1');"
                 "loss = (t - 1) * maximum(log1p(-p), -100) - t * maximum(log(p), -100);"
                 "reduce_loss(affine(loss, weight, None), reduction, self.dtype)",
      .gradient = "d_self = binary_cross_entropy_backward(grad, self, target, weight, reduction);"
                  "d_target = spread_loss(affine(-logit(self), weight, None), grad, reduction, "
                  "target.dtype)" },
    { "binary_cross_entropy_backward(Tensor grad_output, Tensor self, Tensor target, "
      "Tensor? weight=None, int reduction=1)",
      .formula = DIFFERENCE "p = widen(self); spread_loss(affine(d / maximum((1 - p) * p, 1e-12), "
                            "weight, None), grad_output, reduction, dtype)" },
    { "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, "
      "Tensor? pos_weight=None, int reduction=1)",
      .layout = LAYOUT_OWN,
      .formula = "x = widen(self); t = widen(target);"
                 "weight and expand(weight, loss.shape);"
                 "loss = (1 - t) * x - affine(log_sigmoid(x), "
                 "pos_weight and (widen(pos_weight) - 1) * t + 1, None);"
                 "reduce_loss(affine(loss, weight, None), reduction, target.dtype)" },
    { 0 },
};
