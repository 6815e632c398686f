/* Pooling in one and two dimensions: a reduction over the taps of each window. As in eager, a
 * signal is an image of one row. */
#include "daemon/graph/ops/table/families.h"

#define WINDOW(n) "Tensor self, int[" n "] kernel_size, int[" n "] stride=[], int[" n "] padding=0"
#define MAX_POOL(n) "(" WINDOW(n) ", int[" n "] dilation=1, bool ceil_mode=False)"
#define AVERAGE_POOL(n) "(" WINDOW(n) ", bool ceil_mode=False, bool count_include_pad=True"
#define BACKWARD \
    "(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, int[2] padding, "

#define SETTINGS                                                                        \
    "k = pair(kernel_size); s = pair(stride or kernel_size); p = pair(padding);"        \
    "require_image(self); counts = each('pooled', plane(self), k, s, p, d, ceil_mode);" \
    "counts;"
#define MAX_SETTINGS "d = pair(dilation);" SETTINGS
#define AVERAGE_SETTINGS                                                                    \
    "d = [1, 1]; require(divisor_override != 0, 'the divisor must not be 0');" SETTINGS     \
    "sizes = each('averaged', plane(self), counts, k, s, p, ceil_mode, count_include_pad);" \
    "divisor = given(divisor_override, 0) or area(sizes);"
#define REQUIRE_GRADIENT                                                          \
    "require_float(self); require_type(grad_output, self.dtype, 'the gradient');" \
    "require_sizes(grad_output, part(self.shape, 0, -2) + counts, 'the gradient');"
#define SIGNAL                                                                 \
    "require(self.ndim == 2 or self.ndim == 3, 'it takes 2 or 3 dimensions');" \
    "image = unsqueeze(self, -2);"
#define ONE_ROW \
    "image, one_row(kernel_size, 1), one_row(stride or kernel_size, 1), one_row(padding, 0)"
#define FROM_INDICES "d_grad_output = picked(grad, indices); d_self = zeros_like(self)"

const struct op_def pooling_ops[] = {
    { "helper::require_image(Tensor self)",
      .formula = "require(self.ndim == 3 or self.ndim == 4, 'it takes 3 or 4 dimensions');"
                 "refuse_bool(self);"
                 "require(product(part(self.shape, -3)) > 0, 'only the batch may be empty')" },
    { "helper::one_row(int[] setting, int down)",
      .formula = "require(len(setting) == 1, 'a setting must have one number'); [down] + setting" },

    /* How many windows there are. With ceil_mode, the last must still start inside. */
    { "helper::pooled(SymInt n, SymInt kernel, SymInt stride, SymInt padding, SymInt dilation, "
      "bool ceil_mode)",
      .formula = "require(kernel > 0 and stride > 0 and dilation > 0, "
                 "'the kernel, the stride and the dilation must be positive');"
                 "require(padding >= 0 and padding <= kernel // 2, "
                 "'the padding must be from 0 to half of the kernel');"
                 "room = n + 2 * padding - dilation * (kernel - 1) - 1;"
                 "most = (room + stride - 1) // stride + 1;"
                 "count = most - ((most - 1) * stride >= n + padding) if ceil_mode else "
                 "room // stride + 1;"
                 "require(count > 0, 'the window does not fit'); count" },

    { "helper::lowest_of(Tensor self)", .formula = "-inf if self.is_float else least(self.dtype)" },

    /* Where windows are large and overlap, it is less work to reduce down, and then across. */
    { "helper::reduced_taps(Tensor taps, bool sums)",
      .formula = "sum(widen(taps), [-2, -1]) if sums else highest(widen(taps), [-2, -1], False)" },
    { "helper::reduced_windows(Tensor self, SymInt[] counts, SymInt[] k, SymInt[] s, SymInt[] p, "
      "SymInt[] d, bool sums)",
      .formula = "fill = 0 if sums else lowest_of(self);"
                 "down = reduced_windows(self, [counts[0], self.shape[-1]], [k[0], 1], [s[0], 1], "
                 "[p[0], 0], d, sums);"
                 "reduced_windows(down, counts, [1, k[1]], [1, s[1]], [0, p[1]], d, sums) "
                 "if known(k[0] > 3 * s[0] and k[1] > 3 * s[1]) else "
                 "reduced_taps(windows(self, counts, k, s, p, d, fill), sums)" },

    /* Each window's maximum, and its place in the plane: that of the last NaN, or else of the first
     * tap that has it. `cells` are the rows and the columns of the taps, and lie below `ends`. */
    { "helper::with_places(Tensor top, Tensor taps, Tensor[] cells, SymInt[] ends, Tensor image)",
      .formula = "x = widen(taps); at = crossed(cells); width = image.shape[-1];"
                 "short = known(ends[0] * width + ends[1] < greatest(int32));"
                 "place = cast(at[0] * width + at[1], int32 if short else int64);"
                 "rank = where(x == over_window(top), place, "
                 "greatest(int32) if short else 9223372036854775807);"
                 "best = lowest(where(isnan(x), ~place, rank) if x.is_float else rank, [-2, -1], "
                 "False);"
                 "[laid_out_like(soften(top, image.dtype), image), "
                 "laid_out_like(cast(maximum(best, ~best), int64), image)]" },
    { "helper::picked(Tensor image, Tensor indices)",
      .formula = "reshape(gather(flatten(image, -2), -1, flatten(indices, -2)), indices.shape)" },

    /* As in eager, an index of -1 takes no gradient. */
    { "helper::unpicked(Tensor grad, Tensor image, Tensor indices)",
      .formula = "require_type(indices, int64, 'the indices');"
                 "require_sizes(indices, grad.shape, 'the indices');"
                 "sums = sum_into_planes(image, [product(plane(image))], [maximum(indices, 0)], "
                 "where(indices < 0, 0, widen(grad)));"
                 "laid_out_like(soften(reshape(sums, image.shape), image.dtype), image)" },

    /* A tap before the image stands for the first that is not, where eager starts its search. */
    { "helper::searched_cells(SymInt count, SymInt kernel, SymInt stride, SymInt padding, "
      "SymInt dilation)",
      .formula = "cells = tap_cells(count, kernel, stride, dilation) - padding;"
                 "cells if equals(padding, 0) else "
                 "maximum(cells, 0 if equals(dilation, 1) else cells % dilation)" },
    { "max_pool2d_with_indices" MAX_POOL("2"), .layout = LAYOUT_OWN,
      .formula = MAX_SETTINGS
      "with_places(reduced_windows(self, counts, k, s, p, d, False), "
      "windows(self, counts, k, s, p, d, lowest_of(self)), "
      "each('searched_cells', counts, k, s, p, d), each('reach', counts, k, s, d), self)",
      .gradient = "d_self = max_pool2d_with_indices_backward(grad[0], self, kernel_size, stride, "
                  "padding, dilation, ceil_mode, result[1])" },
    { "max_pool2d_with_indices_backward" BACKWARD
      "int[2] dilation, bool ceil_mode, Tensor indices)",
      .layout = LAYOUT_OWN,
      .formula = MAX_SETTINGS REQUIRE_GRADIENT "unpicked(grad_output, self, indices)",
      .gradient = FROM_INDICES },
    { "max_pool2d" MAX_POOL("2"), .layout = LAYOUT_OWN,
      .formula =
          "max_pool2d_with_indices(self, kernel_size, stride, padding, dilation, ceil_mode)[0]" },
    { "max_pool1d_with_indices" MAX_POOL("1"), .layout = LAYOUT_OWN,
      .formula = SIGNAL "each('squeeze', max_pool2d_with_indices(" ONE_ROW
                        ", one_row(dilation, 1), ceil_mode), -2)" },
    { "max_pool1d" MAX_POOL("1"),
      .formula =
          "max_pool1d_with_indices(self, kernel_size, stride, padding, dilation, ceil_mode)[0]" },

    /* By how many taps each window's sum is divided: a number, if that is the same for all. */
    { "helper::averaged(SymInt n, SymInt count, SymInt kernel, SymInt stride, SymInt padding, "
      "bool ceil_mode, bool count_include_pad)",
      .formula = "start = counting(count) * stride - padding;"
                 "margin = padding if count_include_pad else 0;"
                 "kernel if not ceil_mode and equals(margin, padding) else "
                 "minimum(start + kernel, n + margin) - maximum(start, -margin)" },
    { "helper::area(Any sizes)",
      .formula = "(unsqueeze(sizes[0], 1) if is_tensor(sizes[0]) else sizes[0]) * sizes[1]" },
    { "helper::window_mean(Tensor total, Any divisor, Tensor image)",
      .formula = "laid_out_like(soften(total / divisor if total.is_float else "
                 "div(total, divisor, rounding_mode='trunc'), image.dtype), image)" },
    { "avg_pool2d" AVERAGE_POOL("2") ", int? divisor_override=None)", .layout = LAYOUT_OWN,
      .formula = AVERAGE_SETTINGS
      "window_mean(reduced_windows(self, counts, k, s, p, d, True), divisor, self)",
      .gradient = "d_self = avg_pool2d_backward(grad, self, kernel_size, stride, padding, "
                  "ceil_mode, count_include_pad, divisor_override)" },
    { "avg_pool2d_backward" BACKWARD
      "bool ceil_mode, bool count_include_pad, int? divisor_override)",
      .layout = LAYOUT_OWN,
      .formula = AVERAGE_SETTINGS REQUIRE_GRADIENT
      "shares = widen(grad_output) / divisor; margins = [k[0] - 1 - p[0], k[1] - 1 - p[1]];"
      "sums = reduced_windows(shares, plane(self), k, s, margins, d, True) if equals(s, [1, 1]) "
      "else "
      "fold_windows(over_window(shares), self, k, s, p, d);"
      "laid_out_like(soften(sums, self.dtype), self)",
      .gradient = "d_grad_output = avg_pool2d(grad, kernel_size, stride, padding, ceil_mode, "
                  "count_include_pad, divisor_override); d_self = zeros_like(self)" },
    { "avg_pool1d" AVERAGE_POOL("1") ")", .layout = LAYOUT_OWN,
      .formula = SIGNAL "squeeze(avg_pool2d(" ONE_ROW ", ceil_mode, count_include_pad), -2)" },

    /* Of `count` windows that cover n elements: [count, taps] cells, of which the last repeats
     * where a window is short; whether each is a tap of its own; and the windows' lengths. */
    { "helper::adapted(SymInt n, SymInt count)",
      .formula =
          "m = torch.sym_max(count, 1); i = counting(count); start = i * n // m;"
          "length = ((i + 1) * n + (m - 1)) // m - start; j = counting((n + 2 * m - 2) // m);"
          "room = unsqueeze(length, 1);"
          "[unsqueeze(start, 1) + minimum(j, room - 1), j < room, length]" },
#define ADAPTED                                                                                 \
    "require(self.ndim == 3 or self.ndim == 4, 'it takes 3 or 4 dimensions'); "                 \
    "require_float(self);"                                                                      \
    "require(len(counts) == 2, 'the output must have two sizes');"                              \
    "require(counts[0] >= 0 and counts[1] >= 0, 'a size must not be negative');"                \
    "size = plane(self); require(product(size) > 0, 'the plane must not be empty');"            \
    "even = known(product(counts) > 0) and equals(each('operator.mod', size, counts), [0, 0]);" \
    "k = each('operator.floordiv', size, counts); axes = each('adapted', size, counts);"        \
    "cells = each('operator.getitem', axes, 0);"
#define ADAPTED_TAPS                                                      \
    "counts = output_size;" ADAPTED                                       \
    "taps = windows(self, counts, k, k, [0, 0], [1, 1], 0) if even else " \
    "pick(self, [None] * (self.ndim - 2) + crossed(cells));"
#define ADAPTED_AREA                                    \
    "own = crossed(each('operator.getitem', axes, 1));" \
    "divisor = area(k if even else each('operator.getitem', axes, 2));"
    { "adaptive_max_pool2d(Tensor self, int[2] output_size)", .layout = LAYOUT_OWN,
      .formula = ADAPTED_TAPS "require_image(self);"
                              "with_places(reduced_taps(taps, False), taps, "
                              "each('tap_cells', counts, k, k, 1) if even else cells, size, self)",
      .gradient = "d_self = adaptive_max_pool2d_backward(grad[0], self, result[1])" },
    { "adaptive_max_pool2d_backward(Tensor grad_output, Tensor self, Tensor indices)",
      .layout = LAYOUT_OWN,
      .formula = "require_image(self); counts = plane(grad_output);" REQUIRE_GRADIENT
                 "unpicked(grad_output, self, indices)",
      .gradient = FROM_INDICES },
    { "adaptive_max_pool1d(Tensor self, int[1] output_size)", .layout = LAYOUT_OWN,
      .formula =
          SIGNAL "each('squeeze', adaptive_max_pool2d(image, one_row(output_size, 1)), -2)" },
    { "_adaptive_avg_pool2d(Tensor self, SymInt[2] output_size); "
      "adaptive_avg_pool2d(Tensor self, SymInt[2] output_size)",
      .layout = LAYOUT_OWN,
      .formula = ADAPTED_TAPS ADAPTED_AREA
      "window_mean(reduced_taps(taps if even else where(own[0] & own[1], taps, 0), True), "
      "divisor, self)",
      .gradient = "d_self = _adaptive_avg_pool2d_backward(grad, self)" },
    { "_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self)", .layout = LAYOUT_OWN,
      .formula = "counts = plane(grad_output);" ADAPTED ADAPTED_AREA REQUIRE_GRADIENT
                 "shares = over_window(widen(grad_output) / divisor);"
                 "sums = fold_windows(shares, self, k, k, [0, 0], [1, 1]) if even else "
                 "sum_into_planes(self, size, crossed(cells), where(own[0] & own[1], shares, 0));"
                 "laid_out_like(soften(sums, self.dtype), self)",
      .gradient = "d_grad_output = _adaptive_avg_pool2d(grad, plane(grad_output));"
                  "d_self = zeros_like(self)" },
    { "adaptive_avg_pool1d(Tensor self, int[1] output_size)", .layout = LAYOUT_OWN,
      .formula = SIGNAL "squeeze(_adaptive_avg_pool2d(image, one_row(output_size, 1)), -2)" },
    { 0 },
};
