/* Sampling an image or a volume at the places of a grid. The modes 0, 1 and 2 are linear, nearest
 * and cubic; the paddings are zeros, border and reflection. */
#include "daemon/graph/ops/table/families.h"

#define SAMPLER \
    "(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool align_corners)"

const struct op_def grid_sampling_ops[] = {
    /* In these, places are counted in elements of a dimension of n. */
    { "helper::reflected(Tensor places, SymInt n, bool aligned)",
      .formula = "low = 0 if aligned else -0.5; period = torch.sym_max(2 * (n - aligned), 1);"
                 "far = abs(places - low); rest = far - trunc(far / period) * period;"
                 "where(rest <= period - rest, rest, period - rest) + low" },
    { "helper::padded_places(Tensor places, SymInt n, int padding, bool aligned)",
      .formula = "x = reflected(places, n, aligned) if padding == 2 else places;"
                 "where(x > 0, where(x < n - 1, x, n - 1), 0) if padding else x" },

    /* Gives n, the places of the taps, and their weights. */
    { "helper::grid_taps(Tensor coordinates, SymInt n, int mode, int padding, bool aligned)",
      .formula =
          "length = full([], n - aligned, dtype=coordinates.dtype);"
          "unpadded = (coordinates + 1) * (length / 2) if aligned else "
          "prims.fma(coordinates + 1, length / 2, full([], -0.5, dtype=length.dtype));"
          "x = unpadded if mode == 2 else padded_places(unpadded, n, padding, aligned);"
          "first = floor(detach(x)); t = x - first; u = 1 - t;"
          "[n, [first, first + 1], [u, t]] if mode == 0 else "
          "[n, [round(x)], [1]] if mode == 1 else "
          "[n, each('padded_places', each('add', first, [-1, 0, 1, 2]), n, padding, aligned), "
          "[cubic_far(t + 1), cubic_near(t), cubic_near(u), cubic_far(u + 1)]]" },

    /* The sum over the taps of the dimensions in `axes`. Those before them have given a cell of
     * the flat image, and whether it is inside. */
    { "helper::sum_of_grid_taps(Tensor flat, Any axes, Any cell, Any inside)",
      .formula = "taps = axes[0]; rest = [part(axes, 1)] * len(taps[1]);"
                 "at = expand(where(inside, cell, 0), replace(flat.shape, 2, [cell.shape[2]]));"
                 "total(each('grid_tap', flat, rest, cell, inside, taps[0], taps[1], taps[2])) "
                 "if axes else where(inside, gather(flat, 2, at), 0)" },
    { "helper::grid_tap(Tensor flat, Any axes, Any cell, Any inside, SymInt n, Tensor places, "
      "Any weight)",
      .formula = "here = (places >= 0) & (places < n);"
                 "scaled_by(sum_of_grid_taps(flat, axes, "
                 "cell * n + cast(where(here, places, 0), int64), inside & here), weight)" },
    { "helper::scaled_by(Tensor self, Any weight)",
      .formula = "self * weight if is_tensor(weight) else self" },

    { "grid_sampler" SAMPLER "; grid_sampler_2d" SAMPLER "; grid_sampler_3d" SAMPLER,
      .formula = "size = part(input.shape, 2); places = part(grid.shape, 1, -1);"
                 "require(len(size) == 2 or len(size) == 3, 'it takes images or volumes');"
                 "require_float(input); require_type(grid, input.dtype, 'the grid');"
                 "require(grid.ndim == input.ndim, 'the input and the grid differ in rank');"
                 "require_sizes(grid, [input.shape[0]] + places + [len(size)], 'the grid');"
                 "require(product(size) > 0, 'only the batch and the channels may be empty');"
                 "require(interpolation_mode >= 0 and interpolation_mode <= 2 and "
                 "padding_mode >= 0 and padding_mode <= 2, 'the mode is unknown');"
                 "points = reshape(widen(grid), [grid.shape[0], 1, product(places), len(size)]);"
                 "axes = each('grid_taps', reversed(unbind(points, 3)), size, interpolation_mode, "
                 "padding_mode, align_corners);"
                 "sums = sum_of_grid_taps(flatten(widen(input), 2), axes, 0, True);"
                 "soften(reshape(sums, part(input.shape, 0, 2) + places), input.dtype)" },

    /* From -1 to 1 along dimension `dim` of a grid of that rank. */
    { "helper::grid_line(SymInt n, int dim, int rank, bool aligned, ScalarType dtype)",
      .formula = "line = (2 * cast(arange(n), float64) + (1 - n)) / torch.sym_max(n - aligned, 1);"
                 "view(cast(line, dtype), replace([1] * rank, dim, [n]))" },
    { "affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners)",
      .formula =
          "n = len(size) - 2; require(n == 2 or n == 3, 'it makes grids of 2 or 3 dimensions');"
          "require_float(theta); require_sizes(theta, [size[0], n, n + 1], 'theta');"
          "t = view(widen(theta), [size[0]] + [1] * n + [n, n + 1]); columns = unbind(t, -1);"
          "lines = each('grid_line', part(size, 2), span(1, n + 1), n + 2, align_corners, "
          "t.dtype);"
          "soften(total(each('mul', reversed(lines), part(columns, 0, n))) + columns[n], "
          "theta.dtype)" },
    { 0 },
};
