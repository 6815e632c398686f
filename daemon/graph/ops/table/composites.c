/* Rarer ops that are a line of commoner ones. */
#include "daemon/graph/ops/table/families.h"

/* A copy with the strides that kernels give the value anyway, which spares an output a transpose.
 */
static struct value *lower_any_layout(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, ARG("self"));
    bool is_dense = strides_are_dense(lw, prim_shape(self), self->layout.strides);
    return tensor_new(lw, self, is_dense ? self->layout.strides : NULL);
}

const struct op_def composite_ops[] = {
    { "helper::angle_of_real(Tensor self)", PROMOTE_FLOAT,
      .formula =
          "where(isnan(self), self, where(signbit(self), 3.141592653589793, zeros_like(self)))" },
    { UNARY("angle"), .layout = LAYOUT_OWN,
      .formula = "parts = view_as_real(self);"
                 "atan2(select(parts, -1, 1), select(parts, -1, 0)) "
                 "if self.dtype == complex64 or self.dtype == complex128 else angle_of_real(self)",
      .gradient = "d_self = zeros_like(self)" },
    { UNARY("special_ndtr"), .layout = LAYOUT_OWN,
      .formula = "(1 + erf(self * 0.7071067811865476)) * 0.5" },
    { UNARY("msort"), .layout = LAYOUT_OWN, .formula = "sort(self, 0)[0]" },
    { "max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size)",
      .layout = LAYOUT_SUGGESTED,
      .formula = "require_image(self); require_type(indices, int64, 'the indices');"
                 "require_sizes(indices, self.shape, 'the indices');"
                 "require(len(output_size) == 2, 'the output must have two sizes');"
                 "lead = part(self.shape, 0, -2);"
                 "view(scatter(new_zeros(self, lead + [product(output_size)]), -1, "
                 "flatten(indices, -2), flatten(self, -2)), lead + output_size)" },
    { TENSORS("prims::div"), PROMOTE_NUMBER, .exact_numbers = true, SCALAR(DIV),
      .gradient = "d_self = grad / other; d_other = -grad * (result / other)" },

    /* Where the mask is false, an index may be out of range. */
    { "helper::clamp_index(Tensor? index, SymInt size)",
      .formula = "require(not index or index.dtype == int64 or index.dtype == int32, "
                 "'the indices must be i64 or i32');"
                 "index and clamp(index, -size, size - 1)" },
    { "helper::clamp_indices(Tensor self, Tensor?[] indices)",
      .formula = "equals(self.numel, 0) and leave_to_host('no index is in range');"
                 "each('clamp_index', indices, part(self.shape, 0, len(indices)))" },
    { "_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill)",
      .formula = "masked_fill(index(self, clamp_indices(self, indices)), ~mask, fill)" },
    { "_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, "
      "Tensor values)",
      .layout = LAYOUT_PRESERVED,
      .formula =
          "index_put(self, clamp_indices(self, indices), masked_fill(values, ~mask, 0), True)" },
    { "compiled::any_layout(Tensor self)", .lower = lower_any_layout, .gradient = "d_self = grad" },
    { 0 },
};
