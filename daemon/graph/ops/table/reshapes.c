/* Ops that copy elements to places which the sizes alone decide: joins, pads, flips and repeats. */
#include "daemon/graph/ops/table/families.h"

/* Eager lets an empty vector stand beside tensors of any rank. */
static bool is_placeholder(const struct prim *prim)
{
    return prim->rank == 1 && size_is(prim->shape[0], 0);
}

static struct prim *fit_beside(struct lowering *lw, struct prim *prim, const struct prim *model,
                               size_t dim)
{
    if (prim->rank != model->rank)
        fail(lw, "sizes %s and %s differ in rank", shape_text(lw, prim_shape(model)),
             shape_text(lw, prim_shape(prim)));
    for (size_t d = 0; d < model->rank; d++)
        prim = d == dim ? prim : fit_dim(lw, prim, d, model->shape[d]);
    return prim;
}

static struct value *lower_cat(struct lowering *lw, const struct op_call *call)
{
    const struct value *tensors = ARG("tensors");
    const struct prim *model = as_tensor(lw, list_item(lw, tensors, 0));
    bool mixed = false;
    for (size_t i = 0; i < tensors->count; i++) {
        const struct prim *prim = as_tensor(lw, tensors->items[i]);
        mixed = mixed || prim->dtype != model->dtype;
        model = is_placeholder(model) ? prim : model;
    }
    enum dtype dtype = mixed ? result_type(lw, tensors->items, tensors->count) : model->dtype;
    if (is_placeholder(model))
        return convert(lw, tensors->items[0], dtype);
    if (model->rank == 0)
        fail(lw, "0-d tensors cannot be concatenated");

    size_t dim = as_dim(lw, ARG("dim"), model->rank), count = 0;
    struct prim **parts = ARENA_NEW(lw->arena, struct prim *, tensors->count);
    for (size_t i = 0; i < tensors->count; i++) {
        if (!is_placeholder(tensors->items[i]->prim))
            parts[count++] = fit_beside(lw, value_prim(lw, tensors->items[i], dtype), model, dim);
    }
    return tensor_new(lw, prim_concat(lw->program, parts, count, dim), NULL);
}

static struct value *lower_lengths(struct lowering *lw, const struct op_call *call)
{
    const struct value *tensors = ARG("tensors");
    struct value *lengths = value_list(lw, tensors->count);
    for (size_t i = 0; i < tensors->count; i++) {
        const struct prim *prim = tensors->items[i]->prim;
        if (prim->rank == 0)
            fail(lw, "a 0-d tensor has no length");
        lengths->items[i] = value_size(
            lw, prim->shape[is_placeholder(prim) ? 0 : as_dim(lw, ARG("dim"), prim->rank)]);
    }
    return lengths;
}

static struct value *lower_stack(struct lowering *lw, const struct op_call *call)
{
    const struct value *tensors = ARG("tensors");
    struct value *raised = value_list(lw, tensors->count);
    for (size_t i = 0; i < tensors->count; i++)
        raised->items[i] = CALL(lw, "unsqueeze", tensors->items[i], ARG("dim"));
    return CALL(lw, "cat", raised, ARG("dim"));
}

static struct prim *range_of(struct lowering *lw, struct prim *prim, size_t dim,
                             const struct size *start, const struct size *end)
{
    return prim_slice(lw->program, prim, dim, start, constant(lw, 1), size_sub(end, start));
}

/* The elements from the first to the last of a stepped slice: `source`, with `base` in the gaps. */
static struct prim *interleave(struct lowering *lw, struct prim *base, struct prim *source,
                               size_t dim, const struct size *step)
{
    struct shape shape = prim_shape(base);
    struct prim *position = prim_iota(lw->program, shape, dim);
    struct prim *steps = filled(lw, DTYPE_I64, shape, step);
    struct prim *hit = compute(lw, SCALAR_EQ, compute(lw, SCALAR_FMOD, position, steps),
                               filled(lw, DTYPE_I64, shape, constant(lw, 0)));
    struct value *spread = CALL(lw, "repeat_interleave", tensor_new(lw, source, NULL),
                                value_size(lw, step), value_int(lw, dim));
    return prim_scalar(lw->program, SCALAR_SELECT, hit,
                       range_of(lw, spread->prim, dim, constant(lw, 0), shape.sizes[dim]), base);
}

static struct value *lower_slice_scatter(struct lowering *lw, const struct op_call *call)
{
    struct prim *base = as_tensor(lw, ARG("self"));
    if (base->rank == 0)
        fail(lw, "a 0-d tensor has no dimension to slice");
    size_t dim = as_dim(lw, ARG("dim"), base->rank);
    const struct size *size = base->shape[dim], *zero = constant(lw, 0);
    struct span span = span_of_slice(lw, call, size);
    struct prim *source = fit_beside(lw, value_prim(lw, ARG("src"), base->dtype), base, dim);
    source = fit_dim(lw, source, dim, span.length);

    const struct size *start = size_min(span.start, size);
    const struct size *covered = span.length;
    if (!size_is(span.step, 1)) {
        covered = size_max(size_add_int(size_mul(size_add_int(covered, -1), span.step), 1), zero);
        struct prim *gaps = range_of(lw, base, dim, start, size_add(start, covered));
        source = interleave(lw, gaps, source, dim, span.step);
    }
    struct prim *parts[] = {
        range_of(lw, base, dim, zero, start),
        source,
        range_of(lw, base, dim, size_add(start, covered), size),
    };
    return tensor_new(lw, prim_concat(lw->program, parts, G_N_ELEMENTS(parts), dim), NULL);
}

static struct value *lower_constant_pad(struct lowering *lw, const struct op_call *call)
{
    struct prim *prim = as_tensor(lw, ARG("self"));
    const struct value *amounts = ARG("pad");
    if (amounts->count % 2 || amounts->count / 2 > prim->rank)
        fail(lw, "%zu amounts cannot pad %zu dimensions", amounts->count, prim->rank);

    struct prim *fill = value_prim(lw, ARG("value"), prim->dtype);
    const struct size *zero = constant(lw, 0);
    for (size_t i = 0; i < amounts->count; i += 2) {
        size_t dim = prim->rank - 1 - i / 2;
        const struct size *before = as_size(lw, amounts->items[i]);
        const struct size *after = as_size(lw, amounts->items[i + 1]);
        const struct size *start = size_max(size_sub(zero, before), zero);
        const struct size *end = size_add(prim->shape[dim], size_min(after, zero));
        if (size_max(before, after)->high > 0)
            CALL(lw, "fitting", ARG("value"), value_dtype(lw, prim->dtype));
        CHECK(lw, size_le(start, end), "negative padding removes more than dimension %zu has", dim);
        prim = prim_pad(lw->program, range_of(lw, prim, dim, start, end), dim,
                        size_max(before, zero), size_max(after, zero), fill);
    }
    return tensor_new(lw, prim, NULL);
}

static struct value *lower_flip(struct lowering *lw, const struct op_call *call)
{
    struct prim *prim = as_tensor(lw, ARG("self"));
    uint32_t dims = ARG("dims")->count ? as_dims(lw, ARG("dims"), prim->rank) : 0;
    for (size_t d = 0; d < prim->rank; d++) {
        if (dims >> d & 1)
            prim = prim_slice(lw->program, prim, d, size_add_int(prim->shape[d], -1),
                              constant(lw, -1), prim->shape[d]);
    }
    return tensor_new(lw, prim, NULL);
}

/* Slices would clamp the cut, and hide that a symbolic size stays as it is. */
static struct value *lower_rotated(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, ARG("self"));
    size_t dim = as_dim(lw, ARG("dim"), self->rank);
    const struct size *cut = as_size(lw, ARG("cut"));
    struct prim *parts[] = { range_of(lw, self, dim, cut, self->shape[dim]),
                             range_of(lw, self, dim, constant(lw, 0), cut) };
    return tensor_new(lw, prim_concat(lw->program, parts, G_N_ELEMENTS(parts), dim), NULL);
}

#define EDGE_PAD(name)                                                                           \
    name "1d(Tensor self, SymInt[2] padding); " name "2d(Tensor self, SymInt[4] padding); " name \
         "3d(Tensor self, SymInt[6] padding)"
#define EDGE_PAD_BACKWARD(name)                                                   \
    name "1d_backward(Tensor grad_output, Tensor self, SymInt[2] padding); " name \
         "2d_backward(Tensor grad_output, Tensor self, SymInt[4] padding); " name \
         "3d_backward(Tensor grad_output, Tensor self, SymInt[6] padding)"
#define WINDOWS "int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride"
#define WINDOW_CELLS                                                                            \
    "rows = window_cells(size[0], kernel_size[0], dilation[0], padding[0], stride[0]);"         \
    "columns = window_cells(size[1], kernel_size[1], dilation[1], padding[1], stride[1]);"      \
    "cells = [view(rows, [kernel_size[0], 1, -1, 1]), view(columns, [kernel_size[1], 1, -1])];" \
    "lead = part(self.shape, 0, -2); skip = [None] * len(lead);"

const struct op_def reshape_ops[] = {
    { "cat(Tensor[] tensors, int dim=0); concat(Tensor[] tensors, int dim=0); "
      "concatenate(Tensor[] tensors, int dim=0)",
      .layout = LAYOUT_SUGGESTED, .lower = lower_cat,
      .gradient = "d_tensors = split_with_sizes(grad, lengths(tensors, dim), dim)" },
    { "helper::lengths(Tensor[] tensors, int dim)", .lower = lower_lengths },
    { "stack(Tensor[] tensors, int dim=0)", .layout = LAYOUT_OWN, .lower = lower_stack,
      .gradient = "d_tensors = unbind(grad, dim)" },
    { "hstack(Tensor[] tensors)", .layout = LAYOUT_OWN,
      .formula =
          "all = atleast_1d(tensors); first = all[0]; cat(all, 0 if first.ndim == 1 else 1)" },
    { "vstack(Tensor[] tensors); row_stack(Tensor[] tensors)", .layout = LAYOUT_OWN,
      .formula = "cat(atleast_2d(tensors), 0)" },
    { "dstack(Tensor[] tensors)", .layout = LAYOUT_OWN, .formula = "cat(atleast_3d(tensors), 2)" },
    { "helper::as_columns(Tensor self)",
      .formula = "self if self.ndim > 1 else reshape(self, [self.numel, 1])" },
    { "column_stack(Tensor[] tensors)", .layout = LAYOUT_OWN,
      .formula = "cat(each('as_columns', tensors), 1)" },
    { "helper::pad_sequence_to(Tensor self, SymInt n, float value, bool left, Tensor first)",
      .formula = "more = n - self.shape[0];"
                 "constant_pad_nd(cast(self, first.dtype), [0, 0] * (self.ndim - 1) + "
                 "([more, 0] if left else [0, more]), value)" },
    { "pad_sequence(Tensor[] sequences, bool batch_first=False, float padding_value=0.0, "
      "str padding_side='right')",
      .formula = "require(padding_side == 'left' or padding_side == 'right', "
                 "'the side must be left or right');"
                 "n = scan('torch.sym_max', 0, lengths(sequences, 0))[-1];"
                 "stack(each('pad_sequence_to', sequences, n, padding_value, "
                 "padding_side == 'left', sequences[0]), 0 if batch_first else 1)" },

    { "slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? end=None, "
      "SymInt step=1)",
      .layout = LAYOUT_KEPT, .lower = lower_slice_scatter,
      .gradient = "d_self = slice_scatter(grad, zeros_like(src), dim, start, end, step);"
                  "d_src = slice(grad, dim, start, end, step)" },
    { "select_scatter(Tensor self, Tensor src, int dim, SymInt index)", .layout = LAYOUT_KEPT,
      .formula = "n = self.shape[dim]; at = index + (index < 0) * n;"
                 "require(at >= 0 and at < n, 'the index is out of range');"
                 "slice_scatter(self, unsqueeze(src, axis(dim, self.ndim)), dim, at, at + 1)",
      .gradient = "d_self = select_scatter(grad, zeros_like(src), dim, index);"
                  "d_src = select(grad, dim, index)" },
    { "diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1)",
      .layout = LAYOUT_KEPT,
      .formula = "rest = movedim(self, [dim1, dim2], [-2, -1]); k = arange(src.shape[-1]);"
                 "at = [k + torch.sym_max(-offset, 0), k + torch.sym_max(offset, 0)];"
                 "line = diagonal(self, offset, dim1, dim2); require_sizes(src, line.shape, 'src');"
                 "movedim(index_put(rest, [None] * (self.ndim - 2) + at, cast(src, self.dtype)), "
                 "[-2, -1], [dim1, dim2])",
      .gradient = "d_self = diagonal_scatter(grad, zeros_like(src), offset, dim1, dim2);"
                  "d_src = diagonal(grad, offset, dim1, dim2)" },
    { "as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, "
      "SymInt? storage_offset=None)",
      .layout = LAYOUT_KEPT,
      .formula =
          "n = storage_size(self); require_sizes(src, size, 'src');"
          "cells = as_strided(arange(n), size, stride, given(storage_offset, self.offset));"
          "changed = index_put(as_strided(self, [n], [1], 0), [cells], cast(src, self.dtype));"
          "as_strided(changed, self.shape, self.strides, self.offset)" },
    { "slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, SymInt end, "
      "SymInt step)",
      .formula = "slice_scatter(new_zeros(grad_output, input_sizes), grad_output, dim, start, end, "
                 "step)" },
    { "select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index)",
      .formula = "select_scatter(new_zeros(grad_output, input_sizes), grad_output, dim, index)" },
    { "diagonal_backward(Tensor grad_output, SymInt[] input_sizes, int offset, int dim1, int dim2)",
      .formula = "diagonal_scatter(new_zeros(grad_output, input_sizes), grad_output, offset, dim1, "
                 "dim2)" },
    { "diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1)",
      .formula = "n = self.shape[-1] + operator.abs(offset);"
                 "blank = new_zeros(self, replace(self.shape, -1, [n, n]));"
                 "movedim(diagonal_scatter(blank, self, offset, -2, -1), [-2, -1], [dim1, dim2])" },
    { "diag(Tensor self, int diagonal=0)",
      .formula = "require(self.ndim == 1 or self.ndim == 2, 'it takes a vector or a matrix');"
                 "diag_embed(self, diagonal) if self.ndim == 1 else diagonal(self, diagonal)" },
    { "diagflat(Tensor self, int offset=0)", .formula = "diag_embed(flatten(self), offset)" },
    { "unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int step)",
      .formula =
          "d = axis(dim, len(input_sizes)); cells = unfold(arange(input_sizes[d]), 0, size, step);"
          "index_put(new_zeros(grad_in, input_sizes), [None] * d + [cells], "
          "movedim(grad_in, -1, d + 1), True) if input_sizes else sum(grad_in)" },

    { "constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0)", .layout = LAYOUT_SUGGESTED,
      .lower = lower_constant_pad, .gradient = "d_self = constant_pad_nd(grad, negated(pad))" },
    { "helper::negated(SymInt[] items)",
      .formula = "items and [-items[0]] + negated(part(items, 1))" },

    /* For each element of a padded dimension of n, the one that it copies. */
    { "helper::edge_sources(SymInt n, SymInt[] padding, str mode)",
      .formula = "i = arange(-padding[0], n + padding[1]);"
                 "require(mode != 'reflect' or padding[0] < n and padding[1] < n, "
                 "'the padding must be less than the size');"
                 "(n - 1) - abs((n - 1) - abs(i)) if mode == 'reflect' else "
                 "clamp(i, 0, n - 1) if mode == 'replicate' else i % n" },
    { "helper::pad_edges(Tensor self, SymInt[] padding, str mode, int dim=-1)",
      .formula = "pad_edges(index_select(self, dim, edge_sources(self.shape[dim], padding, mode)), "
                 "part(padding, 2), mode, dim - 1) if padding else self" },
    { "helper::fold_edges(Tensor grad, Tensor self, SymInt[] padding, str mode, int dim=-1)",
      .formula = "n = self.shape[dim]; blank = new_zeros(grad, replace(grad.shape, dim, [n]));"
                 "fold_edges(index_add(blank, dim, edge_sources(n, padding, mode), grad), self, "
                 "part(padding, 2), mode, dim - 1) if padding else grad" },
    { EDGE_PAD("reflection_pad"), .layout = LAYOUT_SUGGESTED,
      .formula = "pad_edges(self, padding, 'reflect')" },
    { EDGE_PAD("replication_pad"), .layout = LAYOUT_SUGGESTED,
      .formula = "pad_edges(self, padding, 'replicate')" },
    { EDGE_PAD_BACKWARD("reflection_pad"),
      .formula = "fold_edges(grad_output, self, padding, 'reflect')" },
    { EDGE_PAD_BACKWARD("replication_pad"),
      .formula = "fold_edges(grad_output, self, padding, 'replicate')" },
    { "pad(Tensor self, SymInt[] pad, str mode='constant', float? value=None)",
      .layout = LAYOUT_SUGGESTED,
      .formula = "require(mode == 'constant' or mode == 'reflect' or mode == 'replicate' or "
                 "mode == 'circular', 'the mode is unknown');"
                 "constant_pad_nd(self, pad, given(value, 0)) if mode == 'constant' else "
                 "pad_edges(self, pad, mode)" },

    { "flip(Tensor self, int[] dims)", .layout = LAYOUT_PRESERVED, .lower = lower_flip,
      .gradient = "d_self = flip(grad, dims)" },
    { UNARY("fliplr"), .layout = LAYOUT_OWN, .formula = "flip(self, [1])" },
    { UNARY("flipud"), .layout = LAYOUT_OWN,
      .formula = "require(self.ndim > 0, 'it needs a dimension'); flip(self, [0])" },
    { "rot90(Tensor self, int k=1, int[] dims=[0,1])", .layout = LAYOUT_OWN,
      .formula = "require(len(dims) == 2 and self.ndim > 1, 'it turns two dimensions');"
                 "axes(self, dims); turns = k % 4;"
                 "clone(self, memory_format=contiguous_format) if turns == 0 else "
                 "flip(self, dims) if turns == 2 else "
                 "transpose(flip(self, [dims[1 if turns == 1 else 0]]), dims[0], dims[1])" },
    { "roll(Tensor self, SymInt[1] shifts, int[1] dims=[])",
      .formula =
          "require(len(shifts) == torch.sym_max(len(dims), 1), 'shifts and dims must align');"
          "n = self.shape[dims[0]]; cut = (n - shifts[0]) % torch.sym_max(n, 1);"
          "once = rotated(self, dims[0], cut);"
          "view(roll(flatten(self), shifts, [0]), self.shape) if not dims else "
          "roll(once, part(shifts, 1), part(dims, 1)) if len(dims) > 1 else once",
      .gradient = "d_self = roll(grad, negated(shifts), dims)" },
    { "helper::rotated(Tensor self, int dim, SymInt cut)", .layout = LAYOUT_SUGGESTED,
      .lower = lower_rotated },
    { "helper::woven(Any a, Any b)",
      .formula = "a and [a[0], b[0]] + woven(part(a, 1), part(b, 1))" },
    { "helper::multiplied(Any a, Any b)",
      .formula = "a and [a[0] * b[0]] + multiplied(part(a, 1), part(b, 1))" },
    { "repeat(Tensor self, SymInt[] repeats)",
      .formula =
          "require(len(repeats) >= self.ndim, 'there are fewer repeats than dimensions');"
          "shape = [1] * (len(repeats) - self.ndim) + self.shape;"
          "tiles = expand(reshape(self, woven([1] * len(shape), shape)), woven(repeats, shape));"
          "reshape(tiles, multiplied(repeats, shape))" },
    { "tile(Tensor self, SymInt[] dims)",
      .formula = "repeat(self, [1] * (self.ndim - len(dims)) + dims)" },
    { "repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, "
      "SymInt? output_size=None)",
      .formula = "x = flatten(self) if dim == None else self; d = axis(given(dim, 0), x.ndim);"
                 "n = x.shape[d];"
                 "reshape(expand(unsqueeze(x, d + 1), replace(x.shape, d, [n, repeats])), "
                 "replace(x.shape, d, [n * repeats]))" },
    { "resize(Tensor self, SymInt[] size, *, " FORMAT ")",
      .formula = "given(memory_format, contiguous_format) == contiguous_format or "
                 "leave_to_host('only the host resizes to another memory format');"
                 "kept = as_strided(self, [storage_size(self) - self.offset], [1]);"
                 "view(constant_pad_nd(kept, [0, product(size) - kept.numel]), size)" },
    { "pixel_shuffle(Tensor self, int upscale_factor)", .layout = LAYOUT_SUGGESTED,
      .formula = "r = upscale_factor; lead = part(self.shape, 0, -3) + [self.shape[-3] // (r * r)];"
                 "cells = reshape(self, lead + [r, r] + part(self.shape, -2));"
                 "reshape(movedim(cells, [-4, -3], [-3, -1]), lead + [self.shape[-2] * r, "
                 "self.shape[-1] * r])" },
    { "pixel_unshuffle(Tensor self, int downscale_factor)", .layout = LAYOUT_SUGGESTED,
      .formula = "r = downscale_factor; h = self.shape[-2] // r; w = self.shape[-1] // r;"
                 "cells = reshape(self, part(self.shape, 0, -2) + [h, r, w, r]);"
                 "reshape(movedim(cells, [-3, -1], [-4, -3]), part(self.shape, 0, -3) + "
                 "[self.shape[-3] * r * r, h, w])" },
    { "channel_shuffle(Tensor self, SymInt groups); "
      "native_channel_shuffle(Tensor self, SymInt groups)",
      .layout = LAYOUT_SUGGESTED,
      .formula = "require(self.ndim > 2, 'it takes more than 2 dimensions');"
                 "require(groups > 0, 'there must be a group');"
                 "flatten(transpose(unflatten(self, 1, [groups, self.shape[1] // groups]), 1, 2), "
                 "1, 2)" },
    { TENSORS("kron"),
      .formula = "a = [1] * (other.ndim - self.ndim) + self.shape; units = [1] * len(a);"
                 "b = [1] * (self.ndim - other.ndim) + other.shape;"
                 "reshape(reshape(self, woven(a, units)) * reshape(other, woven(units, b)), "
                 "multiplied(a, b))" },
    { "tril(Tensor self, SymInt diagonal=0)",
      .formula = "where(position(self, -1) - position(self, -2) <= diagonal, self, False)",
      .gradient = "d_self = tril(grad, diagonal)" },
    { "triu(Tensor self, SymInt diagonal=0)",
      .formula = "where(position(self, -1) - position(self, -2) >= diagonal, self, False)",
      .gradient = "d_self = triu(grad, diagonal)" },

    /* [kernel, windows]: where each tap of each window falls in a padded dimension. */
    { "helper::window_cells(SymInt n, int kernel, int dilation, int padding, int stride)",
      .formula = "count = (n + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1;"
                 "require(padding >= 0, 'the padding must not be negative');"
                 "require(count > 0, 'the window does not fit');"
                 "unsqueeze(arange(kernel) * dilation, 1) + arange(count) * stride" },
    { "im2col(Tensor self, " WINDOWS ")",
      .formula = "size = part(self.shape, -2);" WINDOW_CELLS
                 "padded = constant_pad_nd(self, [padding[1], padding[1], padding[0], padding[0]]);"
                 "reshape(index(padded, skip + cells), part(lead, 0, -1) + "
                 "[lead[-1] * product(kernel_size), rows.shape[1] * columns.shape[1]])" },
    { "col2im(Tensor self, SymInt[2] output_size, " WINDOWS ")",
      .formula =
          "size = output_size;" WINDOW_CELLS
          "planes = lead + [self.shape[-2] // product(kernel_size)];"
          "taps = reshape(self, planes + kernel_size + [rows.shape[1], columns.shape[1]]);"
          "blank = new_zeros(self, planes + [size[0] + 2 * padding[0], size[1] + 2 * padding[1]]);"
          "constant_pad_nd(index_put(blank, skip + [None] + cells, taps, True), "
          "[-padding[1], -padding[1], -padding[0], -padding[0]])" },
    { 0 },
};
