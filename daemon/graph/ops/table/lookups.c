/* Ops that are gathers and scatters of a special form: by rows, by masks, and embeddings. */
#include "daemon/graph/ops/table/families.h"

#define ALONG "Tensor self, int dim, Tensor index"
#define ROWS                                                                        \
    "require(index.ndim <= 1, 'the index must be a vector'); require_index(index);" \
    "x = self if self.ndim else view(self, [1]);"                                   \
    "at = [None] * axis(dim, x.ndim) + [reshape(index, [index.numel])];"
#define BAGS                                                                         \
    "Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, " \
    "int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "               \
    "bool include_last_offset=False"

const struct op_def lookup_ops[] = {
    { "helper::require_index(Tensor index)",
      .formula =
          "require(index.dtype == int32 or index.dtype == int64, 'an index must be i32 or i64')" },
    { "helper::require_rows(Tensor source, Tensor self, int dim, Tensor index)",
      .formula = "require_type(source, self.dtype, 'the source');"
                 "source.ndim and self.ndim and "
                 "require_sizes(source, replace(self.shape, dim, [index.numel]), 'the source')" },
    { "index_select(" ALONG ")",
      .formula = ROWS "found = pick(x, at); found if self.ndim else view(found, [])",
      .gradient = "d_self = index_add(new_zeros(grad, self.shape), dim, index, grad)" },

    /* Eager rounds to half precision after each addition, except where it calls scatter_add. */
    { "index_add(" ALONG ", Tensor source, *, Scalar alpha=1)",
      .formula =
          ROWS "require_rows(source, self, dim, index);"
               "factor = rounded(fitting(alpha, x.dtype), x.dtype);"
               "outer = len(at) == 1 or len(at) == x.ndim;"
               "scatters = x.ndim > 1 and outer and index.dtype == int64 and equals(alpha, 1);"
               "base = widen(x) if scatters else x;"
               "total = place(base, at, soften(scaled(widen(source), factor), base.dtype), 'sum');"
               "soften(view(total, self.shape), self.dtype)",
      .gradient =
          "d_self = grad;"
          "d_source = reshape(scaled(index_select(grad, dim, index), alpha), source.shape)" },
    { "index_copy(" ALONG ", Tensor source)",
      .formula =
          ROWS "require_type(index, int64, 'the index'); require_rows(source, self, dim, index);"
               "view(place(x, at, source), self.shape)",
      .gradient = "d_self = index_fill(grad, dim, index, 0);"
                  "d_source = reshape(index_select(grad, dim, index), source.shape)" },
    { "index_fill.int_Scalar(" ALONG ", Scalar value); index_fill.int_Tensor(" ALONG
      ", Tensor value)",
      .layout = LAYOUT_PRESERVED,
      .formula = ROWS "require_type(index, int64, 'the index');"
                      "view(place(x, at, fitting(value, x.dtype), None, True), self.shape)",
      .gradient = "d_self = index_fill(grad, dim, index, 0); d_value = grad - d_self" },
    { "take(Tensor self, Tensor index)",
      .formula = "require_type(index, int64, 'the index'); index(flatten(self), [index])" },
    { "take_along_dim(Tensor self, Tensor indices, int? dim=None)",
      .formula = "n = self.shape[dim]; rest = common_shape(kept_shape(self, dim), "
                 "kept_shape(indices, dim));"
                 "at = expand(where(indices < 0, indices + n, indices), "
                 "replace(rest, dim, [indices.shape[dim]]));"
                 "gather(flatten(self), 0, flatten(indices)) if dim == None else "
                 "gather(expand(self, replace(rest, dim, [n])), dim, at)" },
    { "one_hot(Tensor self, int num_classes=-1)",
      .formula = "n = item(max(self)) + 1 if num_classes == -1 else num_classes;"
                 "require((self >= 0) & (self < n), 'a class is out of range');"
                 "cast(unsqueeze(self, -1) == arange(n), int64)" },

    /* An element that is not chosen reads the padding in front of the source. */
    { "masked_scatter(Tensor self, Tensor mask, Tensor source)",
      .formula = "chosen = expand(mask, common_shape(self.shape, mask.shape));"
                 "at = where(chosen, view(cumsum(flatten(chosen), 0), chosen.shape), 0);"
                 "where(chosen, index(constant_pad_nd(flatten(source), [1, 0]), [at]), self)" },
    { "masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes)",
      .formula = "chosen = flatten(expand(mask, grad_output.shape)); n = product(sizes);"
                 "at = where(chosen, cumsum(chosen, 0), 0);"
                 "view(slice(index_copy(new_zeros(grad_output, [n + 1]), 0, at, "
                 "flatten(grad_output)), 0, 1), sizes)" },
    { "masked_select(Tensor self, Tensor mask)",
      .formula = "shape = common_shape(self.shape, mask.shape);"
                 "index(flatten(expand(self, shape)), [flatten(expand(mask, shape))])" },

    { "embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, "
      "bool scale_grad_by_freq=False, bool sparse=False)",
      .formula = "require(weight.ndim == 2, 'the weight must be a matrix');"
                 "require_index(indices); pick(weight, [cast(indices, int64)])",
      .gradient =
          "d_weight = embedding_dense_backward(grad, indices, weight.shape[0], padding_idx, "
          "scale_grad_by_freq)" },
    { "embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, "
      "SymInt padding_idx, bool scale_grad_by_freq)",
      .formula =
          "g = widen(grad_output); uses = place(new_zeros(g, [num_weights]), [indices], 1, 'sum');"
          "share = rounded(1 / unsqueeze(pick(uses, [indices]), -1), grad_output.dtype);"
          "each = grad_output * share if scale_grad_by_freq else grad_output;"
          "kept = each if equals(padding_idx, -1) else "
          "where(unsqueeze(indices == padding_idx, -1), 0, each);"
          "place(new_zeros(grad_output, [num_weights, g.shape[-1]]), [indices], kept, 'sum')",
      .gradient =
          "back = embedding(grad, indices);"
          "scale_grad_by_freq and leave_to_host('it has no gradient with scale_grad_by_freq');"
          "d_grad_output = where(unsqueeze(indices == padding_idx, -1), 0, back)" },

    /* Modes 0, 1 and 2 are sum, mean and max. Rows that are left out go to one more bag. */
    { "_embedding_bag(" BAGS ", int padding_idx=-1)",
      .formula =
          "n = indices.numel; bags = offsets.numel - include_last_offset; width = weight.shape[1];"
          "require_float(weight); require_type(per_sample_weights, weight.dtype, 'the weights');"
          "require(slice(offsets, 0, 0, 1) == 0, 'the first offset must be 0');"
          "starts = index_add(new_zeros(offsets, [n + 1]), 0, offsets, ones_like(offsets));"
          "bag_of = slice(cumsum(starts, 0, dtype=offsets.dtype), 0, 0, n) - 1;"
          "bag = cast(where(indices == padding_idx, bags, bag_of), int64);"
          "sizes = slice(index_add(new_zeros(offsets, [bags + 1]), 0, bag, ones_like(bag_of)), 0, "
          "0, bags);"
          "rows = affine(widen(embedding(weight, indices, padding_idx, scale_grad_by_freq)), "
          "per_sample_weights and unsqueeze(per_sample_weights, 1), None);"
          "blank = new_zeros(rows, [bags + 1, width]); at = expand(unsqueeze(bag, 1), rows.shape);"
          "total = slice(index_add(blank, 0, bag, rows), 0, 0, bags);"
          "top = scatter_reduce(blank, 0, at, detach(rows), 'amax', include_self=False);"
          "first = slice(scatter_reduce(full(blank.shape, n), 0, at, "
          "where(rows == gather(top, 0, at), position(rows, 0), n), 'amin'), 0, 0, bags);"
          "pooled = total if mode == 0 else total / unsqueeze(clamp(sizes, 1), 1) if mode == 1 "
          "else "
          "gather(constant_pad_nd(rows, [0, 0, 0, 1]), 0, first);"
          "told = zeros_like(sizes) if mode == 0 else sizes;"
          "plain = mode == 0 and padding_idx < 0 and weight.dtype != float64 and "
          "equals(weight.strides[1], 1) and "
          "(not per_sample_weights or equals(per_sample_weights.strides, [1]));"
          "[soften(pooled, weight.dtype), slice(bag_of, 0, 0, 0) if plain else bag_of, told, "
          "cast(index(constant_pad_nd(indices, [0, 1]), [first]), offsets.dtype) if mode == 2 else "
          "told]" },
    { "_embedding_bag_forward_only(" BAGS ", int padding_idx=-1); embedding_bag(" BAGS "); "
      "embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, "
      "bool scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, "
      "bool include_last_offset, int? padding_idx)",
      .formula = "include_last_offset and leave_to_host('its last sizes depend on autograd');"
                 "_embedding_bag(weight, indices, offsets, scale_grad_by_freq, mode, sparse, "
                 "per_sample_weights, include_last_offset, given(padding_idx, -1))" },
    { 0 },
};
