/*
 * Resampling, a dimension at a time. Each element of the result is a
 * weighted sum of a few taps. Their places are rounded just as eager rounds them, since a place
 * that is off in its last bit can pick another element.
 */
#include "daemon/graph/ops/declared.h"
#include "daemon/graph/ops/host.h"
#include "daemon/graph/ops/table/families.h"

/* from_host(TARGET, a tensor like its result, arguments...) */
static struct value *lower_from_host(struct lowering *lw, const struct op_call *call)
{
    const struct argument *given = call->arguments;
    return host_call(lw, given[0].value->literal.text, given + 2, call->argument_count - 2,
                     type_of(lw, given[1].value), true);
}

#define SCALES_1 "float? scales=None)"
#define SCALES_2 "float? scales_h=None, float? scales_w=None)"
#define SCALES_3 "float? scales_d=None, " SCALES_2
#define PASS_1 "scales"
#define PASS_2 "scales_h, scales_w"
#define PASS_3 "scales_d, scales_h, scales_w"
#define FACTORS_1 "f[0]"
#define FACTORS_2 "f[0], f[1]"
#define FACTORS_3 "f[0], f[1], f[2]"
#define RANK_1 "3"
#define RANK_2 "4"
#define RANK_3 "5"

/* The rows of an op, of its overload that takes factors, and of its backward op. `align` is the
 * parameter align_corners, and `aligned` passes it on; both are empty for an op without it. */
/* clang-format off */
#define RESAMPLING(name, n, mode, align, aligned)                                                 \
    { name "(Tensor self, SymInt[" #n "] output_size, " align SCALES_##n,                         \
      .layout = LAYOUT_OWN,                                                                       \
      .formula = "resampled(self, output_size, [" PASS_##n "], '" mode "', " aligned ") or "      \
                 "from_host('aten." name ".default', resized_like(self, output_size), self, "     \
                 "output_size, " aligned PASS_##n ")",                                            \
      .gradient = "d_self = " name "_backward(grad, output_size, self.shape, "                    \
                  aligned PASS_##n ")" },                                                         \
    { name ".vec(Tensor input, SymInt[]? output_size, " align "float[]? scale_factors)",          \
      .layout = LAYOUT_OWN,                                                                       \
      .formula = "f = scale_factors or [None] * 3;"                                               \
                 name "(input, wanted_size(input, output_size, scale_factors), "                  \
                 aligned FACTORS_##n ")" },                                                       \
    { name "_backward(Tensor grad_output, SymInt[" #n "] output_size, "                           \
           "SymInt[" RANK_##n "] input_size, " align SCALES_##n,                                  \
      .layout = LAYOUT_OWN,                                                                       \
      .formula = "unsampled(grad_output, input_size, output_size, [" PASS_##n "], '" mode "', "   \
                 aligned ")",                                                                     \
      .gradient = "d_grad_output = " name "(grad, output_size, " aligned PASS_##n ")" }
/* clang-format on */
#define PICKING(name, n, mode) RESAMPLING(name, n, mode, "", "")
#define BLENDING(name, n, mode) RESAMPLING(name, n, mode, "bool align_corners, ", "align_corners, ")

#define AXIS "SymInt n, SymInt m, float? scale, "
#define METHOD "float?[] scales, str mode, bool aligned=False"

const struct op_def resampling_ops[] = {
    { "helper::scaled_size(SymInt n, float factor)",
      .formula = "whole = math.trunc(factor);"
                 "n * whole if known(factor == whole) else math.trunc(n * factor)" },
    { "helper::wanted_size(Tensor input, SymInt[]? size, float[]? factors)",
      .formula = "require((size == None) != (factors == None), 'it takes either sizes or factors');"
                 "require(len(size or factors) == input.ndim - 2, "
                 "'it takes a number for each dimension after the channels');"
                 "size or each('scaled_size', part(input.shape, 2), factors)" },
    { "helper::require_resampling(SymInt[] shape, SymInt[] size, int count)",
      .formula = "require(len(size) == count and len(shape) == count + 2, "
                 "'the sizes do not fit the number of dimensions');"
                 "each('require', each('operator.gt', size + part(shape, 2), 0), "
                 "'the sizes must be positive')" },

    /* In these, n elements become m. How far apart those lie among the n: */
    { "helper::sample_step(" AXIS "ScalarType dtype, bool aligned)",
      .formula =
          "plain = full([], n, dtype=dtype) / m; stated = full([], scale, dtype=float64);"
          "full([], (n - 1) * (m > 1), dtype=dtype) / torch.sym_max(m - 1, 1) if aligned else "
          "plain if scale == None else where(stated > 0, cast(1 / stated, dtype), plain)" },

    /* In some of eager's kernels, the product is fused with the subtraction. */
    { "helper::sample_places(" AXIS "ScalarType dtype, bool aligned, bool fused)",
      .formula =
          "step = sample_step(n, m, scale, dtype, aligned); i = cast(counting(m), dtype);"
          "step * i if aligned else "
          "where(full([], fused), cast(cast(step, float64) * cast(i + 0.5, float64) - 0.5, dtype), "
          "step * (i + 0.5) - 0.5)" },
    { "helper::cell_below(Tensor places, SymInt n)",
      .formula = "minimum(cast(floor(cast(places, float32)), int64), n - 1)" },

    /* Eager has a kernel for each mode that rounds otherwise than its `general` one. */
    { "helper::nearest_cells(" AXIS "ScalarType dtype, bool general)",
      .formula = "i = counting(m); step = sample_step(n, m, scale, float32, False);"
                 "own = where(full([], m == n), i, where(full([], m == 2 * n), i >> 1, "
                 "cell_below(cast(i, float32) * step, n)));"
                 "where(full([], general), "
                 "cell_below(cast(i, dtype) * sample_step(n, m, scale, dtype, False), n), own)" },
    { "helper::nearest_exact_cells(" AXIS "ScalarType dtype, bool general)",
      .formula = "step = cast(sample_step(n, m, scale, float32, False), float64);"
                 "places = maximum(sample_places(n, m, scale, dtype, False, True), 0);"
                 "cell_below(where(full([], general), cast(places, float64) + 0.5, "
                 "(cast(counting(m), float64) + 0.5) * step), n)" },

    /* These give the cells of each tap, and the weights of each. */
    { "helper::linear_taps(" AXIS "ScalarType dtype, bool aligned, bool general)",
      .formula =
          "places = maximum(sample_places(n, m, scale, dtype, aligned, not general), 0);"
          "same = full([], m == n); first = cell_below(places, n); i = counting(m);"
          "t = where(same, 0, clamp(places - cast(first, dtype), 0, 1));"
          "[[where(same, i, first), where(same, i, minimum(first + 1, n - 1))], [1 - t, t]]" },
    { "helper::cubic_near(Tensor x)", .formula = "(1.25 * x - 2.25) * x * x + 1" },
    { "helper::cubic_far(Tensor x)", .formula = "((-0.75 * x + 3.75) * x - 6) * x + 3" },
    { "helper::cubic_taps(" AXIS "ScalarType dtype, bool aligned, bool general)",
      .formula = "places = sample_places(n, m, scale, dtype, aligned, general); first = "
                 "cell_below(places, n);"
                 "t = clamp(places - cast(first, dtype), 0, 1); u = 1 - t;"
                 "[each('clamp', each('add', first, [-1, 0, 1, 2]), 0, n - 1), "
                 "[cubic_far(t + 1), cubic_near(t), cubic_near(u), cubic_far(u + 1)]]" },

    /* With antialiasing, a filter widens with the step. A tap past its end repeats the first, with
     * no weight. */
    { "helper::filter_weight(Tensor x, bool cubic)",
      .formula = "where(x < 1, (1.5 * x - 2.5) * x * x + 1, "
                 "where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0)) if cubic else "
                 "where(x < 1, 1 - x, 0)" },
    { "helper::filter_taps(" AXIS "ScalarType dtype, bool aligned, bool cubic)",
      .formula = "step = sample_step(n, m, scale, dtype, aligned); wide = maximum(step, 1);"
                 "half = 2 if cubic else 1; room = torch.sym_max(m - aligned, 1);"
                 "most = (n + room - 1) // room if aligned or not scale else math.ceil(1 / scale);"
                 "middle = step * (cast(counting(m), dtype) + 0.5);"
                 "first = maximum(cast(middle - wide * half + 0.5, int64), 0);"
                 "cells = first + unsqueeze(counting(2 * half * most + 1), 1);"
                 "used = cells < minimum(cast(middle + wide * half + 0.5, int64), n);"
                 "w = where(used, filter_weight(abs((cells - middle + 0.5) / wide), cubic), 0);"
                 "sums = sum(w, [0]);"
                 "[[counting(m)], None] if equals(m, n) else "
                 "[unbind(minimum(where(used, cells, first), n - 1)), "
                 "unbind(where(sums != 0, w / sums, w))]" },
    { "helper::sample_taps(" AXIS "Tensor like, str mode, bool aligned, bool general)",
      .formula = "dtype = float64 if like.dtype == float64 else float32;"
                 "linear_taps(n, m, scale, dtype, aligned, general) if mode == 'linear' else "
                 "cubic_taps(n, m, scale, dtype, aligned, general) if mode == 'cubic' else "
                 "filter_taps(n, m, scale, dtype, aligned, mode == 'cubic_aa') "
                 "if mode == 'linear_aa' or mode == 'cubic_aa' else "
                 "[[nearest_cells(n, m, scale, dtype, general) if mode == 'nearest' else "
                 "nearest_exact_cells(n, m, scale, dtype, general)], None]" },

    { "helper::weighted_tap(Tensor x, int dim, Tensor cells, Tensor? weights)",
      .formula = "tap = index_select(x, dim, cells);"
                 "widen(tap) * along(weights, x, dim) if weights else tap" },

    /* From the last dimension to the first that has taps. */
    { "helper::sum_of_taps(Tensor x, Any taps, int dim=-1)",
      .formula = "sum_of_taps(total(each('weighted_tap', x, dim, taps[-1][0], taps[-1][1])), "
                 "part(taps, 0, -1), dim - 1) if taps else x" },

    /* None for bytes, which eager blends in fixed point. */
    { "helper::resampled(Tensor self, SymInt[] size, " METHOD ")",
      .formula =
          "require_resampling(self.shape, size, len(scales));"
          "require(self.shape[1] > 0, 'only the batch may be empty');"
          "self.dtype == uint8 or require_float(self);"
          "last = self.ndim > 3 and sym_is_contiguous(movedim(self, 1, -1)) and self.shape[1] > 3;"
          "general = mode == 'cubic' or self.ndim == 3 or "
          "not last and (self.ndim == 5 or size[0] + size[1] > 128);"
          "taps = each('sample_taps', part(self.shape, 2), size, scales, self, mode, aligned, "
          "general);"
          "laid_out_like(soften(sum_of_taps(self, taps), self.dtype), self, "
          "torch.sym_max(self.ndim, 4)) "
          "if self.is_float or mode == 'nearest' or mode == 'exact' else None" },
    { "helper::resized_like(Tensor self, SymInt[] size)",
      .formula = "laid_out_like(new_empty(self, part(self.shape, 0, 2) + size), self, "
                 "torch.sym_max(self.ndim, 4))" },
    { "helper::from_host(...)", .lower = lower_from_host },

    { "helper::spread_taps(Tensor g, int dim, SymInt[] size, Any all_taps, int? innermost)",
      .formula = "n = size[dim]; taps = all_taps[dim - 2];"
                 "shape = [g.shape[dim]] + [1] * (g.ndim - 1 - dim) + [len(taps[0])];"
                 "terms = unsqueeze(g, -1);"
                 "sum_into(replace(g.shape, dim, [n]), "
                 "replace([None] * g.ndim, dim, [reshape(stack(taps[0], 1), shape)]), "
                 "terms * reshape(stack(taps[1], 1), shape) if taps[1] else terms, innermost)" },

    /* Eager's bicubic gradient ignores the scales where no size changes. One of 0 is not used. */
    { "helper::scale_if(float? scale, bool used)",
      .formula = "None if scale == None else scale * used" },
    { "helper::unsampled(Tensor grad, SymInt[] shape, SymInt[] size, " METHOD ")",
      .formula =
          "require_resampling(shape, size, len(scales)); require_float(grad);"
          "require_sizes(grad, part(shape, 0, 2) + size, 'the gradient');"
          "resizes = size[0] != shape[2] or size[-1] != shape[-1];"
          "used = each('scale_if', scales, resizes) if mode == 'cubic' else scales;"
          "taps = each('sample_taps', part(shape, 2), size, used, grad, mode, aligned, False);"
          "inner = 1 if channels_innermost(as_image(grad)) else None;"
          "all = scan('spread_taps', widen(grad), span(2, grad.ndim), shape, taps, inner)[-1];"
          "laid_out_like(soften(all, grad.dtype), grad, "
          "5 if grad.ndim == 5 and mode == 'linear' else 4)" },

    PICKING("upsample_nearest1d", 1, "nearest"),
    PICKING("upsample_nearest2d", 2, "nearest"),
    PICKING("upsample_nearest3d", 3, "nearest"),
    PICKING("_upsample_nearest_exact1d", 1, "exact"),
    PICKING("_upsample_nearest_exact2d", 2, "exact"),
    PICKING("_upsample_nearest_exact3d", 3, "exact"),
    BLENDING("upsample_linear1d", 1, "linear"),
    BLENDING("upsample_bilinear2d", 2, "linear"),
    BLENDING("upsample_trilinear3d", 3, "linear"),
    BLENDING("upsample_bicubic2d", 2, "cubic"),
    BLENDING("_upsample_bilinear2d_aa", 2, "linear_aa"),
    BLENDING("_upsample_bicubic2d_aa", 2, "cubic_aa"),
    { 0 },
};
