/* Matrix products. The host runs mm, addmm and bmm; the others are made from those. */
#include "daemon/graph/ops/table/families.h"

static struct value *lower_feeds_kernel(struct lowering *lw, const struct op_call *call)
{
    (void)call;
    return value_bool(lw, lw->feeds_kernel[lw->node->index]);
}

#define MATRIX_PRODUCT .host = "matrix products", .any_layout = true
#define SCALES "*, Scalar beta=1, Scalar alpha=1"

#define BY_A_KERNEL                                                                 \
    "product_like(self, mat2); sum(unsqueeze(self, -1) * unsqueeze(mat2, -3), -2, " \
    "dtype=self.dtype) if suits_kernel(self, mat2) else None"

const struct op_def product_ops[] = {
    { "helper::feeds_kernel()", .lower = lower_feeds_kernel },
    { "helper::product_like(Tensor a, Tensor b)",
      .formula = "require(a.dtype == b.dtype, 'the matrices differ in type'); refuse_bool(a);"
                 "require_sizes(b, part(a.shape, 0, -2) + [a.shape[-1], b.shape[-1]], "
                 "'the second operand');"
                 "new_empty(a, replace(a.shape, -1, [b.shape[-1]]))" },

    /* BLAS has no integers, and leaves a large matrix times a vector to one thread. */
    { "helper::suits_kernel(Tensor a, Tensor b)",
      .formula = "large = 524288; row = equals(a.shape[0], 1) and known(b.numel >= large);"
                 "column = equals(b.shape[1], 1) and known(a.numel >= large);"
                 "a.dtype == float32 and a.ndim == 2 and (row or column) if a.is_float else "
                 "a.dtype != complex64 and a.dtype != complex128" },

    /* With beta 0 the addend is not read, so its NaNs stay out. */
    { "helper::add_product(Tensor self, Tensor product, Scalar beta, Scalar alpha)",
      .formula = "fitting(alpha, product.dtype); fitting(beta, product.dtype);"
                 "a = alpha if product.is_float else math.trunc(alpha);"
                 "b = beta if product.is_float else math.trunc(beta);"
                 "scaled(product, a) if equals(b, 0) else "
                 "scaled(product, a) + scaled(expand(self, product.shape), b)" },

    { "mm(Tensor self, Tensor mat2)", MATRIX_PRODUCT,
      .formula = "require(self.ndim == 2, 'it takes matrices');" BY_A_KERNEL,
      .types = "product_like(self, mat2)",
      .gradient = "d_self = mm(grad, t(mat2)); d_mat2 = mm(t(self), grad)" },
    { "bmm(Tensor self, Tensor mat2)", MATRIX_PRODUCT,
      .formula = "require(self.ndim == 3, 'it takes batches of matrices');" BY_A_KERNEL,
      .types = "product_like(self, mat2)",
      .gradient =
          "d_self = bmm(grad, transpose(mat2, 1, 2)); d_mat2 = bmm(transpose(self, 1, 2), grad)" },

    /* A kernel that reads the product adds the bias for nothing, which saves the host a pass over
     * it. A half-precision product is not split, because it would be rounded twice. */
    { "addmm(Tensor self, Tensor mat1, Tensor mat2, " SCALES ")", MATRIX_PRODUCT,
      .formula = "require(mat1.ndim == 2, 'it takes matrices');"
                 "require(self.dtype == mat1.dtype, 'the addend and the matrices differ in type');"
                 "add_product(self, mm(mat1, mat2), beta, alpha) "
                 "if not self.is_float or suits_kernel(mat1, mat2) or feeds_kernel() and not "
                 "self.is_half else None",
      .types = "out = product_like(mat1, mat2); expand(self, out.shape); out",
      .gradient = "d_self = scaled(grad, beta); d_mat1 = scaled(mm(grad, t(mat2)), alpha);"
                  "d_mat2 = scaled(mm(t(mat1), grad), alpha)" },
    { "baddbmm(Tensor self, Tensor batch1, Tensor batch2, " SCALES ")",
      .formula = "soften(add_product(widen(self), bmm(widen(batch1), widen(batch2)), beta, alpha), "
                 "batch1.dtype)" },

    { "dot(Tensor self, Tensor tensor)",
      .formula = "require(self.ndim == 1, 'it takes vectors'); x = widen(self);"
                 "refuse_bool(self); require_type(tensor, self.dtype, 'the second vector');"
                 "require_sizes(tensor, self.shape, 'the second vector');"
                 "soften(sum(x * widen(tensor), dtype=x.dtype), self.dtype)" },
    { "mv(Tensor self, Tensor vec)",
      .formula = "require(vec.ndim == 1, 'the second operand must be a vector');"
                 "squeeze(mm(self, unsqueeze(vec, 1)), 1)" },
    { "addmv(Tensor self, Tensor mat, Tensor vec, " SCALES ")",
      .formula =
          "b = rounded(fitting(beta, mat.dtype), mat.dtype);"
          "a = rounded(fitting(alpha, mat.dtype), mat.dtype);"
          "squeeze(addmm(unsqueeze(self, -1), mat, unsqueeze(vec, 1), beta=b, alpha=a), 1)" },
    { "outer(Tensor self, Tensor vec2)",
      .formula = "require(self.ndim == 1 and vec2.ndim == 1, 'it takes vectors');"
                 "unsqueeze(self, 1) * vec2" },
    { "helper::as_matrix(Tensor self)",
      .formula = "reshape(self, [product(part(self.shape, 0, -1)), self.shape[-1]])" },
    { "helper::as_batch(Tensor self, SymInt[] batch)",
      .formula = "each = part(self.shape, -2); reshape(expand(self, batch + each), "
                 "[product(batch)] + each)" },
    { "matmul(Tensor self, Tensor other)",
      .formula = "require(self.ndim > 0 and other.ndim > 0, 'it takes no 0-d tensors');"
                 "batch = common_shape(part(self.shape, 0, -2), part(other.shape, 0, -2));"
                 "dot(self, other) if self.ndim + other.ndim == 2 else "
                 "squeeze(matmul(self, unsqueeze(other, 1)), -1) if other.ndim == 1 else "
                 "squeeze(matmul(unsqueeze(self, 0), other), -2) if self.ndim == 1 else "
                 "mm(self, other) if not batch else "
                 "view(mm(as_matrix(self), other), replace(self.shape, -1, [other.shape[1]])) "
                 "if other.ndim == 2 else view(bmm(as_batch(self, batch), as_batch(other, batch)), "
                 "batch + [self.shape[-2], other.shape[-1]])" },
    { "linear(Tensor input, Tensor weight, Tensor? bias=None)",
      .formula =
          "fused = bias and bias.ndim == 1 and weight.ndim == 2;"
          "flat = addmm(bias, input if input.ndim == 2 else as_matrix(input), t(weight));"
          "plain = matmul(input, t(weight));"
          "(flat if input.ndim == 2 else view(flat, replace(input.shape, -1, [weight.shape[0]]))) "
          "if fused else plain + bias if bias else plain" },
    { 0 },
};
