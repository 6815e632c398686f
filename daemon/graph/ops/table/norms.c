/* Softmax, the normalisation layers and their backward ops. All compute in at least f32. */
#include "daemon/graph/ops/table/families.h"

#define SHIFTED                                                                         \
    "require_float(self); x = widen(self);"                                             \
    "shifted = x - highest(x, dim, True); e = exp(shifted); total = sum(e, dim, True);" \
    "dtype = float32 if half_to_float else self.dtype;"
#define TRAILING                                                                         \
    "outer = input.ndim - len(normalized_shape); dims = span(outer, input.ndim);"        \
    "require_sizes(input, part(input.shape, 0, outer) + normalized_shape, 'the input');" \
    "x = widen(input);"
#define GROUPED                                                              \
    "require(C % group == 0, 'the groups must divide the channels');"        \
    "split = [N, group, C // group, HxW]; x = reshape(widen(input), split);" \
    "gain = weight and view(widen(weight), [group, C // group, 1]);"
#define CHANNELS "x = widen(input); dims = other_axes(x, 1); n = extent(x, dims);"
#define BATCH_ARGUMENTS "Tensor input, Tensor? weight, Tensor? bias, "
#define BATCH_GRADIENT                                                                     \
    "train = given(training, False);"                                                      \
    "all = native_batch_norm_backward(grad[0], input, weight, running_mean, running_var, " \
    "result[1], result[2], train, eps, [True, weight != None, bias != None]);"             \
    "d_input = all[0]; d_weight = all[1]; d_bias = all[2]"

const struct op_def norm_ops[] = {
    { "_softmax(Tensor self, int dim, bool half_to_float)",
      .formula = SHIFTED "soften(e * reciprocal(total), dtype)",
      .gradient = "d_self = _softmax_backward_data(grad, result, dim, self.dtype)" },
    { "_log_softmax(Tensor self, int dim, bool half_to_float)",
      .formula = SHIFTED "soften(shifted - log(total), dtype)",
      .gradient = "d_self = _log_softmax_backward_data(grad, result, dim, self.dtype)" },
    { "softmax.int(Tensor self, int dim, ScalarType? dtype=None); "
      "special_softmax(Tensor self, int dim, ScalarType? dtype=None)",
      .formula = "_softmax(cast(self, dtype), dim, False)" },
    { "log_softmax.int(Tensor self, int dim, ScalarType? dtype=None); "
      "special_log_softmax(Tensor self, int dim, *, ScalarType? dtype=None)",
      .formula = "_log_softmax(cast(self, dtype), dim, False)" },
    { "_safe_softmax(Tensor self, int dim, ScalarType? dtype=None)",
      .formula = "x = cast(self, dtype);"
                 "where(highest(widen(x), dim, True) == -inf, 0, _softmax(x, dim, False))",
      .gradient = "d_self = _softmax_backward_data(grad, result, dim, result.dtype)" },
    { "_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)",
      .formula = "g = widen(grad_output); y = widen(output);"
                 "soften(y * (g - sum(g * y, dim, True)), input_dtype)" },
    { "_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, "
      "ScalarType input_dtype)",
      .formula = "g = widen(grad_output);"
                 "soften(g - exp(widen(output)) * sum(g, dim, True), input_dtype)" },

    /* They share the input's type, or f32 beside an input of a half type. */
    { "helper::require_parameters(Tensor input, Tensor?[] parameters, ScalarType dtype)",
      .formula = "require_float(input);"
                 "require(dtype == input.dtype or input.is_half and dtype == float32, "
                 "'the parameters and the input differ in type');"
                 "each('require_type', parameters, dtype, 'a parameter')" },
    { "helper::affine(Tensor x, Tensor? weight, Tensor? bias)",
      .formula = "y = x * widen(weight) if weight else x; y + widen(bias) if bias else y" },

    /* Back through (x - mean) * rstd, given its result and the gradient of that. */
    { "helper::standardise_backward(Tensor g, Tensor unit, Tensor rstd, int[] dims)",
      .formula = "rstd * (g - mean(g, dims, True) - unit * mean(g * unit, dims, True))" },
    /* The saved mean and rstd. For a second derivative they depend on x again. */
    { "helper::statistics(Tensor x, int[] dims, Tensor saved_mean, Tensor saved_rstd)",
      .formula =
          "m = unreduce(widen(saved_mean), x, dims); r = unreduce(widen(saved_rstd), x, dims);"
          "now = moments(x, dims);"
          "[detach(m) + (now[0] - detach(now[0])), "
          "rsqrt(detach(r) ** -2 + (now[1] - detach(now[1])))] if tracing() else [m, r]" },

    { "native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, "
      "float eps)",
      .formula = TRAILING "weight and require_sizes(weight, normalized_shape, 'the weight');"
                          "bias and require_sizes(bias, normalized_shape, 'the bias');"
                          "m = moments(x, dims); rstd = rsqrt(m[1] + eps);"
                          "kept = given(weight, given(bias, input));"
                          "require_parameters(input, [weight, bias], kept.dtype);"
                          "[soften(affine((x - m[0]) * rstd, weight, bias), input.dtype), "
                          "soften(m[0], kept.dtype), soften(rstd, kept.dtype)]",
      .saves_statistics = true,
      .gradient = "all = native_layer_norm_backward(grad[0], input, normalized_shape, result[1], "
                  "result[2], weight, bias, [True, weight != None, bias != None]);"
                  "d_input = all[0]; d_weight = all[1]; d_bias = all[2]",
      .varying_types = true },
    { "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
      "float eps=1e-05, bool cudnn_enable=True)",
      .formula = "native_layer_norm(input, normalized_shape, weight, bias, eps)[0]" },
    { "native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, "
      "Tensor mean, Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask)",
      .formula = TRAILING "g = widen(grad_out); saved = statistics(x, dims, mean, rstd);"
                          "r = saved[1]; unit = (x - saved[0]) * r;"
                          "[soften(standardise_backward(affine(g, weight, None), unit, r, dims), "
                          "input.dtype) if output_mask[0] else None, "
                          "soften(sum_to(g * unit, normalized_shape), weight.dtype) "
                          "if output_mask[1] and weight else None, "
                          "soften(sum_to(g, normalized_shape), bias.dtype) "
                          "if output_mask[2] and bias else None]",
      .varying_types = true },

    { "_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps)",
      .formula = TRAILING "tiny = 2.220446049250313e-16 if x.dtype == float64 else "
                          "1.1920928955078125e-07;"
                          "rstd = rsqrt(mean(x * x, dims, True) + given(eps, tiny));"
                          "[soften(affine(x * rstd, weight, None), input.dtype), rstd]",
      .varying_types = true },
    { "rms_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None)",
      .formula = "_fused_rms_norm(input, normalized_shape, weight, eps)[0]" },
    { "_fused_rms_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor "
      "rstd, "
      "Tensor? weight, bool[2] output_mask)",
      .formula = TRAILING "g = widen(grad_out); r = unreduce(widen(rstd), x, dims); unit = x * r;"
                          "h = affine(g, weight, None);"
                          "[soften(r * (h - unit * mean(h * unit, dims, True)), input.dtype) "
                          "if output_mask[0] else None, "
                          "soften(sum_to(g * unit, normalized_shape), weight.dtype) "
                          "if output_mask[1] and weight else None]",
      .varying_types = true },

    { "_weight_norm_interface(Tensor v, Tensor g, int dim=0)",
      .formula =
          "x = widen(v); gain = along(widen(g), x, dim); norm = sqrt(sum_to(x * x, gain.shape));"
          "[soften(x * (gain / norm), v.dtype), view(norm, g.shape)]",
      .varying_types = true },
    { "_weight_norm_interface_backward(Tensor grad_w, Tensor saved_v, Tensor saved_g, "
      "Tensor saved_norms, int dim)",
      .formula = "x = widen(saved_v); g = widen(grad_w); norm = along(widen(saved_norms), x, dim);"
                 "slope = sum_to(g * x, norm.shape) / norm; gain = along(widen(saved_g), x, dim);"
                 "[soften(gain / norm * (g - x * (slope / norm)), saved_v.dtype), "
                 "soften(view(slope, saved_g.shape), saved_g.dtype)]",
      .varying_types = true },
    { "norm_except_dim(Tensor v, int pow=2, int dim=0)",
      .formula = "dims = other_axes(v, dim);"
                 "linalg_vector_norm(v, pow) if dim == -1 else "
                 "linalg_vector_norm(v, pow, dims, True) if dims else abs(v)" },
    { "_weight_norm(Tensor v, Tensor g, int dim=0)", .layout = LAYOUT_OWN,
      .formula = "v * (g / linalg_vector_norm(v)) if dim == -1 else _weight_norm_interface(v, g, "
                 "dim)[0]" },

    { "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, "
      "SymInt HxW, int group, float eps)",
      .layout = LAYOUT_SUGGESTED,
      .formula = GROUPED "m = moments(x, [2, 3]); rstd = rsqrt(m[1] + eps);"
                         "y = affine((x - m[0]) * rstd, gain, bias and view(bias, [group, -1, 1]));"
                         "kept = given(weight, given(bias, input));"
                         "require_parameters(input, [weight, bias], kept.dtype);"
                         "[soften(reshape(y, input.shape), input.dtype), "
                         "soften(view(m[0], [N, group]), kept.dtype), "
                         "soften(view(rstd, [N, group]), kept.dtype)]",
      .gradient = "all = native_group_norm_backward(grad[0], input, result[1], result[2], weight, "
                  "N, C, HxW, group, [True, weight != None, bias != None]);"
                  "x = reshape(input, [N, group, C // group * HxW]); m = unsqueeze(result[1], 2);"
                  "r = unsqueeze(result[2], 2);"
                  "extra = unsqueeze(grad[1], 2) - unsqueeze(grad[2], 2) * r ** 3 * (x - m);"
                  "d_input = all[0] + reshape(extra / x.shape[2], input.shape) "
                  "if reached[1] or reached[2] else all[0];"
                  "d_weight = all[1]; d_bias = all[2]",
      .varying_types = true },
    { "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, "
      "float eps=1e-05, bool cudnn_enabled=True)",
      .layout = LAYOUT_OWN,
      .formula = "native_group_norm(input, weight, bias, input.shape[0], input.shape[1], "
                 "product(part(input.shape, 2)), num_groups, eps)[0]" },
    { "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, "
      "Tensor? weight, SymInt N, SymInt C, SymInt HxW, int group, bool[3] output_mask)",
      .layout = LAYOUT_SUGGESTED,
      .formula =
          GROUPED "g = reshape(widen(grad_out), split); kept = given(weight, input);"
                  "r = reshape(widen(rstd), [N, group, 1, 1]);"
                  "unit = (x - reshape(widen(mean), r.shape)) * r;"
                  "dx = standardise_backward(affine(g, gain, None), unit, r, [2, 3]);"
                  "[soften(reshape(dx, input.shape), input.dtype) if output_mask[0] else None, "
                  "soften(view(sum(g * unit, [0, 3]), [C]), kept.dtype) "
                  "if output_mask[1] else None, "
                  "soften(view(sum(g, [0, 3]), [C]), kept.dtype) if output_mask[2] else None]",
      .varying_types = true },

    /* Unless the input is contiguous or channels last, eager takes more care: it sums in f64, and
     * does not fold the mean into the bias. */
    { "helper::is_plain_batch(Tensor input)",
      .formula = "input.ndim > 3 and sym_is_contiguous(movedim(input, 1, -1)) or "
                 "sym_is_contiguous(input)" },
    { "helper::batch_moments(Tensor input, int[] dims)",
      .formula = "x = widen(input); wide = moments(cast(x, float64), dims);"
                 "moments(x, dims) if is_plain_batch(input) "
                 "else [cast(wide[0], x.dtype), wide[1]]" },

    /* Out of training the saved statistics are empty, as on eager's CPU. */
    { "_native_batch_norm_legit_functional(" BATCH_ARGUMENTS "Tensor running_mean, "
      "Tensor running_var, bool training, float momentum, float eps); "
      "_native_batch_norm_legit.no_stats(" BATCH_ARGUMENTS
      "bool training, float momentum, float eps); "
      "_native_batch_norm_legit_no_training(" BATCH_ARGUMENTS "Tensor running_mean, "
      "Tensor running_var, float momentum, float eps)",
      .layout = LAYOUT_SUGGESTED,
      .formula = CHANNELS
      "m = batch_moments(input, dims) if training else "
      "[along(widen(running_mean), x, 1), along(widen(running_var), x, 1)];"
      "rstd = cast(rsqrt(m[1] + eps), x.dtype);"
      "kept = given(weight, given(bias, given(running_mean, input)));"
      "require_parameters(input, [weight, bias, running_mean, running_var], kept.dtype);"
      "gain = affine(rstd, along(weight, x, 1), None); shift = along(bias, x, 1);"
      "y = affine(x - m[0], gain, shift) if training or not is_plain_batch(input) "
      "else x * gain + affine(-m[0], gain, shift);"
      "saved = [soften(view(m[0], [-1]), kept.dtype), soften(view(rstd, [-1]), kept.dtype)] "
      "if training else [new_zeros(kept, [0]), new_zeros(kept, [0])];"
      "updated = [blend(running_mean, m[0], momentum, n), "
      "blend(running_var, cast(m[1] * n / (n - 1), x.dtype), momentum, n)] "
      "if training else [running_mean, running_var];"
      "blank = input.shape == [0]; updates = running_mean and training != None;"
      "([input] * 3 if blank else [soften(y, input.dtype)] + saved) + "
      "([] if not updates else [running_mean, running_var] if blank else updated)",
      .gradient = BATCH_GRADIENT, .saves_statistics = true, .varying_types = true },

    /* An empty batch leaves a running statistic as it is. */
    { "helper::blend(Tensor running, Tensor latest, float momentum, SymInt count)",
      .formula = "mixed = momentum * view(latest, [-1]) + (1 - momentum) * widen(running);"
                 "where(full([], count) > 0, soften(mixed, running.dtype), running)" },
    { "native_batch_norm(" BATCH_ARGUMENTS "Tensor? running_mean, Tensor? running_var, "
      "bool training, float momentum, float eps); "
      "_native_batch_norm_legit(" BATCH_ARGUMENTS
      "Tensor(a!) running_mean, Tensor(b!) running_var, "
      "bool training, float momentum, float eps)",
      .layout = LAYOUT_OWN,
      .formula = "all = _native_batch_norm_legit_functional(input, weight, bias, running_mean, "
                 "running_var, training, momentum, eps);"
                 "training and running_mean and require_functionalized();"
                 "part(all, 0, 3) if running_mean else "
                 "_native_batch_norm_legit(input, weight, bias, training, momentum, eps)",
      .varying_types = true },
    { "batch_norm(" BATCH_ARGUMENTS "Tensor? running_mean, Tensor? running_var, bool training, "
      "float momentum, float eps, bool cudnn_enabled)",
      .layout = LAYOUT_OWN,
      .formula = "input if equals(input.numel, 0) else native_batch_norm(input, weight, bias, "
                 "running_mean, running_var, training, momentum, eps)[0]" },
    { "instance_norm(" BATCH_ARGUMENTS "Tensor? running_mean, Tensor? running_var, "
      "bool use_input_stats, float momentum, float eps, bool cudnn_enabled)",
      .formula = "use_input_stats and (running_mean or running_var) and "
                 "leave_to_host('only the host updates these statistics');"
                 "require(use_input_stats or running_mean != None and running_var != None, "
                 "'it needs running statistics');"
                 "group_norm(input, input.shape[1], weight, bias, eps) if use_input_stats else "
                 "batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps, "
                 "False)" },
    { "native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, "
      "Tensor? running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, "
      "bool train, float eps, bool[3] output_mask)",
      .layout = LAYOUT_SUGGESTED,
      .formula = CHANNELS
      "g = widen(grad_out); kept = given(weight, input);"
      "saved = statistics(x, dims, save_mean, save_invstd) if train else "
      "[along(widen(running_mean), x, 1), along(rsqrt(widen(running_var) + eps), x, 1)];"
      "r = saved[1]; unit = (x - saved[0]) * r;"
      "gain = affine(r, along(weight, x, 1), None);"
      "dx = standardise_backward(g, unit, gain, dims) if train else g * gain;"
      "[soften(dx, input.dtype) if output_mask[0] else None, "
      "soften(view(sum(g * unit, dims, True), [-1]), kept.dtype) if output_mask[1] else None, "
      "soften(view(sum(g, dims, True), [-1]), kept.dtype) if output_mask[2] else None]",
      .varying_types = true },
    { 0 },
};
