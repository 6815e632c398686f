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
#define MARGIN(number) "float margin=" number ", int reduction=1)"
#define DIFFERENCE "dtype = common_type([self, target]); d = widen(self) - widen(target);"

const struct op_def loss_ops[] = {
    { "helper::reduce_loss(Tensor loss, int reduction, ScalarType dtype)",
      .formula = "soften(reduced(loss, reduction), dtype)" },
    { "helper::reduced(Tensor loss, int reduction)",
      .formula = "mean(loss) if reduction == 1 else sum(loss) if reduction == 2 else loss" },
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

    { "kl_div(" PAIR ", *, bool log_target=False)", .layout = LAYOUT_OWN,
      .formula = "require_float(self); require_float(target);"
                 "reduced(exp(target) * (target - self) if log_target else "
                 "xlogy(target, target) - target * self, reduction)" },
    { "poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, "
      "int reduction)",
      .layout = LAYOUT_OWN,
      .formula = "x = widen(input); t = widen(target);"
                 "loss = exp(x) - t * x if log_input else x - t * log(x + eps);"
                 "stirling = t * log(t) - t + 0.5 * log(6.283185307179586 * t);"
                 "reduce_loss(loss + masked_fill(stirling, t <= 1, 0) if full else loss, "
                 "reduction, common_type([input, target, 1.0]))" },
    { "soft_margin_loss(" PAIR ")", .layout = LAYOUT_OWN,
      .formula = "reduce_loss(log1p(exp(-widen(self) * widen(target))), reduction, self.dtype)" },
    { "hinge_embedding_loss(Tensor self, Tensor target, " MARGIN("1.0"), .layout = LAYOUT_OWN,
      .formula = "reduced(where(target != 1, clamp_min(margin - self, 0), 0) + "
                 "where(target != -1, self, 0), reduction)" },
    { "margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, " MARGIN("0.0"),
      .layout = LAYOUT_OWN,
      .formula = "require(input1.ndim == input2.ndim and input1.ndim == target.ndim, "
                 "'the operands differ in rank');"
                 "reduced(clamp_min(-target * (input1 - input2) + margin, 0), reduction)" },
    { "cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, " MARGIN("0.0"),
      .formula = "require(target.ndim <= 1 and input1.ndim == target.ndim + 1 and "
                 "input2.ndim == input1.ndim, 'it takes a target for each pair of vectors');"
                 "cosine = sum(input1 * input2, [-1]) / sqrt((sum(input1 * input1, [-1]) + 1e-12) "
                 "* (sum(input2 * input2, [-1]) + 1e-12));"
                 "reduced(where(target == 1, 1 - cosine, 0) + "
                 "where(target == -1, clamp_min(cosine - margin, 0), 0), reduction)" },
    { "triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, "
      "float p=2, float eps=1e-06, bool swap=False, int reduction=1)",
      .formula = "require(anchor.ndim == positive.ndim and anchor.ndim == negative.ndim, "
                 "'the operands differ in rank');"
                 "far = pairwise_distance(anchor, negative, p, eps);"
                 "nearer = minimum(far, pairwise_distance(positive, negative, p, eps));"
                 "reduced(clamp_min(margin + pairwise_distance(anchor, positive, p, eps) - "
                 "(nearer if swap else far), 0), reduction)" },
    { 0 },
};
