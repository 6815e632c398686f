/* Pooling and convolution in three dimensions, by those in two. A volume's last three dimensions
 * are its depth, rows and columns. */
#include "daemon/graph/ops/table/families.h"

#define WINDOW "Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0"
#define MAX_POOL "(" WINDOW ", int[3] dilation=1, bool ceil_mode=False)"
#define SETTINGS "k = triple(kernel_size); s = triple(stride or kernel_size); p = triple(padding);"
#define ACROSS "part(k, 1), part(s, 1), part(p, 1)"
#define THROUGH "[k[0], 1], [s[0], 1], [p[0], 0]"

const struct op_def volume_ops[] = {
    { "helper::triple(SymInt[] items)",
      .formula = "require(len(items) == 1 or len(items) == 3, "
                 "'a setting must have one number, or one for each dimension');"
                 "for_each(items, 3)" },

    /* A volume is pooled as images whose channels are its depths. That result is then pooled as
     * images whose rows are its depths. */
    { "helper::as_slices(Tensor self)",
      .formula = "require(self.ndim == 4 or self.ndim == 5, 'it takes 4 or 5 dimensions');"
                 "require(product(part(self.shape, -4)) > 0, 'only the batch may be empty');"
                 "flatten(self, 0, -4)" },
    { "helper::as_depths(Tensor slices)", .formula = "unsqueeze(flatten(slices, 2), 1)" },
    { "helper::as_volume(Tensor depths, Tensor slices, Tensor self, ScalarType dtype)",
      .formula = "shape = part(self.shape, 0, -3) + [depths.shape[2]] + plane(slices);"
                 "laid_out_like(soften(reshape(depths, shape), dtype), self, 5)" },
    { "helper::volume_maxima(Tensor[] depths, Tensor[] slices, Tensor self)",
      .formula = "inside = picked(as_depths(slices[1]), depths[1]);"
                 "depth = depths[1] // torch.sym_max(product(plane(slices[1])), 1);"
                 "[as_volume(depths[0], slices[0], self, self.dtype), "
                 "as_volume(depth * product(plane(self)) + inside, slices[0], self, int64)]" },

    { "max_pool3d_with_indices" MAX_POOL, .layout = LAYOUT_OWN,
      .formula = SETTINGS "d = triple(dilation);"
                          "slices = max_pool2d_with_indices(as_slices(self), " ACROSS
                          ", part(d, 1), ceil_mode);"
                          "volume_maxima(max_pool2d_with_indices(as_depths(slices[0]), " THROUGH
                          ", [d[0], 1], ceil_mode), slices, self)" },
    { "max_pool3d" MAX_POOL, .layout = LAYOUT_OWN,
      .formula =
          "max_pool3d_with_indices(self, kernel_size, stride, padding, dilation, ceil_mode)[0]" },
    { "adaptive_max_pool3d(Tensor self, int[3] output_size)", .layout = LAYOUT_OWN,
      .formula = "slices = adaptive_max_pool2d(as_slices(self), part(output_size, 1));"
                 "x = as_depths(slices[0]);"
                 "volume_maxima(adaptive_max_pool2d(x, [output_size[0], x.shape[3]]), slices, "
                 "self)" },
    { "avg_pool3d(" WINDOW ", bool ceil_mode=False, bool count_include_pad=True, "
      "int? divisor_override=None)",
      .layout = LAYOUT_OWN,
      .formula = SETTINGS
      "self.is_float or leave_to_host('only the host averages volumes of integers');"
      "slices = avg_pool2d(as_slices(widen(self)), " ACROSS
      ", ceil_mode, count_include_pad, divisor_override and 1);"
      "require(self.shape[-3] >= k[0] and self.shape[-2] >= k[1] and self.shape[-1] >= k[2], "
      "'the kernel is larger than the input');"
      "as_volume(avg_pool2d(as_depths(slices), " THROUGH
      ", ceil_mode, count_include_pad, divisor_override), slices, self, self.dtype)" },
    { "_adaptive_avg_pool3d(Tensor self, SymInt[3] output_size); "
      "adaptive_avg_pool3d(Tensor self, SymInt[3] output_size)",
      .layout = LAYOUT_OWN,
      .formula = "slices = _adaptive_avg_pool2d(as_slices(widen(self)), part(output_size, 1));"
                 "x = as_depths(slices);"
                 "as_volume(_adaptive_avg_pool2d(x, [output_size[0], x.shape[3]]), slices, self, "
                 "self.dtype)" },

    /* Each depth of the result is an image of the batch. Its taps become channels, but where a
     * group has one channel, each tap is a depthwise convolution. */
    { "helper::convolve_volume(Tensor input, Tensor weight, SymInt[] s, SymInt[] p, "
      "SymInt[] d, SymInt groups)",
      .formula =
          "size = convolved_size(input, weight, s, p, d, groups);"
          "k = weight.shape[2]; padded = constant_pad_nd(input, [0, 0, 0, 0, p[0], p[0]]);"
          "taps = flatten(permute(windows_along(padded, 2, size[0], k, s[0], d[0]), "
          "[0, 2, 1, 5, 3, 4]), 0, 1);"
          "apart = equals(weight.shape[1], 1) and groups > 1;"
          "images = unbind(taps, 2) if apart else [flatten(taps, 1, 2)];"
          "weights = unbind(weight, 2) if apart else [flatten(weight, 1, 2)]; n = len(images);"
          "sums = total(each('convolve_image', images, weights, [part(s, 1)] * n, "
          "[part(p, 1)] * n, [part(d, 1)] * n, groups));"
          "transpose(unflatten(sums, 0, [input.shape[0], size[0]]), 1, 2)" },
    { 0 },
};
