/* What pooling, resampling and depthwise convolution share. The last two dimensions of an image are
 * its rows and columns, and its channels come before them. */
#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/prim/layout.h"

static struct value *lower_windows_along(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, ARG("self"));
    size_t dim = as_dim(lw, ARG("dim"), self->rank);
    sizes_new(lw, self->rank + 1);
    return tensor_new(lw,
                      prim_windows(lw->program, self, dim, as_size(lw, ARG("count")),
                                   as_size(lw, ARG("stride")), as_size(lw, ARG("kernel")),
                                   as_size(lw, ARG("dilation"))),
                      NULL);
}

static struct value *lower_laid_out_like(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, ARG("self"));
    bool last =
        (int64_t)self->rank == as_int(lw, ARG("rank")) && tensor_is_channels_last(lw, ARG("image"));
    struct value *result =
        tensor_new(lw, self, last ? strides_channels_last(lw, prim_shape(self)) : NULL);
    result->node = ARG("self")->node;
    return result;
}

static struct value *lower_channels_innermost(struct lowering *lw, const struct op_call *call)
{
    const struct prim *image = as_tensor(lw, ARG("image"));
    return value_bool(lw, layout_innermost(image) + 3 == image->rank);
}

/* The order that moves a dimension to the end, or else back from there. */
static struct prim *move_dim(struct lowering *lw, struct prim *prim, size_t dim, bool to_end)
{
    size_t order[GRAPH_MAX_RANK];
    for (size_t d = 0; d < prim->rank; d++) {
        size_t source = d < dim ? d : d + 1 < prim->rank ? d + 1 : dim;
        order[to_end ? d : source] = to_end ? source : d;
    }
    return prim_permute(lw->program, prim, order);
}

/* A scatter's loops nest in the order of its dimensions, so the innermost one is moved last. */
static struct value *lower_sum_into(struct lowering *lw, const struct op_call *call)
{
    struct program *program = lw->program;
    struct shape shape = as_sizes(lw, ARG("size"));
    const struct value *given = ARG("indices");
    struct prim *terms = as_tensor(lw, ARG("terms"));
    size_t inner =
        is_none(ARG("innermost")) ? GRAPH_MAX_RANK : (size_t)as_int(lw, ARG("innermost"));
    struct prim *updates = move_dim(lw, terms, inner, true);
    struct prim *zeros = move_dim(lw, prim_integer(program, terms->dtype, shape, 0), inner, true);

    struct prim *indices[GRAPH_MAX_RANK];
    for (size_t d = 0; d < shape.rank; d++) {
        size_t moved = d - (d > inner);
        struct prim **index = &indices[d == inner ? shape.rank - 1 : moved];
        if (is_none(given->items[d]))
            *index = prim_iota(program, prim_shape(updates), d == inner ? terms->rank - 1 : moved);
        else
            *index = move_dim(lw, broadcast_to(lw, given->items[d]->prim, prim_shape(terms)), inner,
                              true);
    }
    struct prim *sums = prim_scatter(program, zeros, indices, updates, COMBINE_SUM, false);
    sums->layout.inherited |= inner < shape.rank;
    return tensor_new(lw, move_dim(lw, sums, inner, false), NULL);
}

#define SLIDING "SymInt[] kernel, SymInt[] stride, SymInt[] padding, SymInt[] dilation"

const struct op_def window_ops[] = {
    { "helper::pair(SymInt[] items)",
      .formula = "require(len(items) == 1 or len(items) == 2, "
                 "'a setting must have one number, or one for each dimension');"
                 "[items[0], items[-1]]" },
    { "helper::as_image(Tensor self)",
      .formula = "unsqueeze(self, 2) if self.ndim == 3 else self" },
    { "helper::plane(Tensor image)", .formula = "part(image.shape, -2)" },

    /* With the strides that eager gives a result of that image, if a batch has that rank. */
    { "helper::laid_out_like(Tensor self, Tensor image, int rank=4)",
      .lower = lower_laid_out_like },

    /* Whether kernels find the channels innermost, whatever eager's strides are. */
    { "helper::channels_innermost(Tensor image)", .lower = lower_channels_innermost },

    /* How many elements the windows reach over. */
    { "helper::reach(SymInt count, SymInt kernel, SymInt stride, SymInt dilation)",
      .formula = "(count - 1) * stride + (kernel - 1) * dilation + 1" },
    { "helper::windows_along(Tensor self, int dim, SymInt count, SymInt kernel, SymInt stride, "
      "SymInt dilation)",
      .lower = lower_windows_along },

    /* The taps of every window: [..., rows, columns, kernel rows, kernel columns]. */
    { "helper::windows(Tensor self, SymInt[] counts, " SLIDING ", Scalar fill)",
      .formula = "ends = each('reach', counts, kernel, stride, dilation);"
                 "padded = constant_pad_nd(self, [padding[1], "
                 "torch.sym_max(ends[1] - padding[1] - self.shape[-1], 0), padding[0], "
                 "torch.sym_max(ends[0] - padding[0] - self.shape[-2], 0)], fill);"
                 "down = windows_along(padded, -2, counts[0], kernel[0], stride[0], dilation[0]);"
                 "windows_along(down, -2, counts[1], kernel[1], stride[1], dilation[1])" },

    /* A value for each window, shaped to broadcast over its taps. */
    { "helper::over_window(Tensor self)", .formula = "unsqueeze(unsqueeze(self, -1), -1)" },

    /* [count, kernel]: where the taps are, counted from the start of the padding. */
    { "helper::tap_cells(SymInt count, SymInt kernel, SymInt stride, SymInt dilation)",
      .formula = "windows_along(counting(reach(count, kernel, stride, dilation)), 0, count, "
                 "kernel, stride, "
                 "dilation)" },

    /* One such for the rows and one for the columns, shaped to broadcast over the taps. */
    { "helper::crossed(Tensor[] both)",
      .formula = "[unsqueeze(unsqueeze(both[0], 1), 3), unsqueeze(both[1], 1)]" },

    /* Zeros, with each term added where the indices say. A dimension without an index is carried
     * along; so is `innermost`, which the sums then have innermost. */
    { "helper::sum_into(SymInt[] size, Tensor?[] indices, Tensor terms, int? innermost)",
      .lower = lower_sum_into },

    /* The same, where the indices are for the last dimensions of something like the image. */
    { "helper::sum_into_planes(Tensor image, SymInt[] size, Tensor?[] indices, Tensor terms)",
      .formula = "lead = part(image.shape, 0, -2);"
                 "sum_into(lead + size, [None] * len(lead) + indices, terms, "
                 "len(lead) - 1 if channels_innermost(image) else None)" },

    /* The gradient of windows(), given one that broadcasts to its shape. It is like the image, but
       for its plane if that has another size. */
    { "helper::fold_windows(Tensor taps, Tensor image, " SLIDING ", SymInt[]? other_size=None)",
      .formula =
          "counts = part(taps.shape, -4, -2); size = other_size or plane(image);"
          "all = expand(taps, part(taps.shape, 0, -2) + kernel);"
          "ends = each('reach', counts, kernel, stride, dilation);"
          "tiled = equals(kernel, stride) and equals(dilation, [1, 1]);"
          "padded = reshape(transpose(all, -3, -2), part(image.shape, 0, -2) + ends) if tiled "
          "else sum_into_planes(image, ends, "
          "crossed(each('tap_cells', counts, kernel, stride, dilation)), all);"
          "constant_pad_nd(padded, [-padding[1], size[1] + padding[1] - ends[1], "
          "-padding[0], size[0] + padding[0] - ends[0]])" },
    { 0 },
};
