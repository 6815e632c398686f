/*
 * Resampling in one and two dimensions, a dimension at a time. Each element of the result is a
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
#define PASS_1 "scales"
#define PASS_2 "scales_h, scales_w"
#define FACTORS_1 "f[0]"
#define FACTORS_2 "f[0], f[1]"
#define RANK_1 "3"
#define RANK_2 "4"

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
      .formula = "f = scale_factors or [None, None];"                                             \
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
                 "require(size[0] > 0 and size[-1] > 0 and shape[2] > 0 and shape[-1] > 0, "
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
    { "helper::sample_taps(" AXIS "Tensor like, str mode, bool aligned, bool general)",
      .formula = "dtype = float64 if like.dtype == float64 else float32;"
                 "linear_taps(n, m, scale, dtype, aligned, general) if mode == 'linear' else "
                 "cubic_taps(n, m, scale, dtype, aligned, general) if mode == 'cubic' else "
                 "[[nearest_cells(n, m, scale, dtype, general) if mode == 'nearest' else "
                 "nearest_exact_cells(n, m, scale, dtype, general)], None]" },

    { "helper::sum_of_taps(Tensor x, int dim, Tensor[] cells, Tensor[]? weights)",
      .formula = "tap = index_select(x, dim, cells[-1]);"
                 "term = widen(tap) * along(weights[-1], x, dim) if weights else tap;"
                 "term if len(cells) == 1 else "
                 "sum_of_taps(x, dim, part(cells, 0, -1), part(weights, 0, -1)) + term" },

    /* None for bytes, which eager blends in fixed point. */
    { "helper::resampled(Tensor self, SymInt[] size, " METHOD ")",
      .formula =
          "require_resampling(self.shape, size, len(scales));"
          "require(self.shape[1] > 0, 'only the batch may be empty');"
          "self.dtype == uint8 or require_float(self);"
          "last = sym_is_contiguous(self, channels_last) and self.shape[1] > 3;"
          "general = mode == 'cubic' or self.ndim == 3 or not last and size[0] + size[1] > 128;"
          "taps = each('sample_taps', part(self.shape, 2), size, scales, self, mode, aligned, "
          "general);"
          "across = sum_of_taps(self, -1, taps[-1][0], taps[-1][1]);"
          "all = across if self.ndim == 3 else sum_of_taps(across, -2, taps[0][0], taps[0][1]);"
          "laid_out_like(soften(all, self.dtype), self) "
          "if self.is_float or mode == 'nearest' or mode == 'exact' else None" },
    { "helper::resized_like(Tensor self, SymInt[] size)",
      .formula = "laid_out_like(new_empty(self, part(self.shape, 0, 2) + size), self)" },
    { "helper::from_host(...)", .lower = lower_from_host },

    { "helper::spread_taps(Tensor g, int dim, SymInt n, Any taps, int? innermost)",
      .formula = "shape = [g.shape[dim]] + [1] * (g.ndim - 1 - dim) + [len(taps[0])];"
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
          "down = widen(grad) if grad.ndim == 3 else "
          "spread_taps(widen(grad), 2, shape[2], taps[0], inner);"
          "all = spread_taps(down, grad.ndim - 1, shape[-1], taps[-1], inner);"
          "laid_out_like(soften(all, grad.dtype), grad)" },

    PICKING("upsample_nearest1d", 1, "nearest"),
    PICKING("upsample_nearest2d", 2, "nearest"),
    PICKING("_upsample_nearest_exact1d", 1, "exact"),
    PICKING("_upsample_nearest_exact2d", 2, "exact"),
    BLENDING("upsample_linear1d", 1, "linear"),
    BLENDING("upsample_bilinear2d", 2, "linear"),
    BLENDING("upsample_bicubic2d", 2, "cubic"),
    { 0 },
};
