/* Matrix products. mm, addmm and bmm are contractions; the others are made from those. */
#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/prim/contract.h"

enum {
    MATRIX_UNIT_ROWS = 16
};

static struct value *lower_contract(struct lowering *lw, const struct op_call *call)
{
    struct prim *left = as_tensor(lw, ARG("a")), *right = as_tensor(lw, ARG("b"));
    right = fit_dim(lw, fit_dim(lw, right, 0, left->shape[0]), 1, left->shape[2]);
    const struct size *sizes[] = { left->shape[0], left->shape[1], right->shape[2] };
    const struct contraction batched = { .batch_dim = 0, .column_dim = 2 };
    return tensor_new(
        lw, prim_contract(lw->program, left, right, (struct shape){ 3, sizes }, &batched), NULL);
}

/* The one rule for what a library does better, in a product or a convolution with that many rows:
 * types that kernels have no arithmetic for, and bf16 where it fills a matrix unit's tile. */
static struct value *lower_needs_library(struct lowering *lw, const struct op_call *call)
{
    enum dtype dtype = as_tensor(lw, ARG("left"))->dtype;
    bool fills_tile = as_size(lw, ARG("rows"))->high >= MATRIX_UNIT_ROWS;
    return value_bool(lw, !dtype_is_generated(dtype) || (dtype == DTYPE_BF16 && fills_tile &&
                                                         lw->program->arithmetic.matrix_unit));
}

#define MATRIX_PRODUCT .host = "matrix products", .any_layout = true
#define SCALES "*, Scalar beta=1, Scalar alpha=1"

#define GENERATED_PRODUCT                                                         \
    "product_like(self, mat2); None if needs_library(self, self.shape[-2]) else " \
    "soften(wide_product(self, mat2), self.dtype)"

const struct op_def product_ops[] = {
    { "helper::needs_library(Tensor left, SymInt rows)", .lower = lower_needs_library },
    { "helper::product_like(Tensor a, Tensor b)",
      .formula = "require(a.dtype == b.dtype, 'the matrices differ in type'); refuse_bool(a);"
                 "require_sizes(b, part(a.shape, 0, -2) + [a.shape[-1], b.shape[-1]], "
                 "'the second operand');"
                 "new_empty(a, replace(a.shape, -1, [b.shape[-1]]))" },

    /* Before it is rounded to a half type. Integers and tiny matrices are summed by plain loops,
     * and a product with few columns is taken as the transpose of one with few rows. */
    { "helper::wide_product(Tensor a, Tensor b)",
      .formula = "m = a.shape[-2]; n = b.shape[-1]; x = widen(a);"
                 "sum(unsqueeze(x, -1) * unsqueeze(widen(b), -3), -2, dtype=x.dtype) "
                 "if not a.is_float or known(m * a.shape[-1] * n <= 256) else "
                 "squeeze(wide_product(unsqueeze(a, 0), unsqueeze(b, 0)), 0) if a.ndim == 2 else "
                 "transpose(contract(transpose(b, 1, 2), transpose(a, 1, 2)), 1, 2) "
                 "if known(n <= 4) and not known(m <= n) else contract(a, b)" },
    { "helper::contract(Tensor a, Tensor b)", .lower = lower_contract },

    /* With beta 0 the addend is not read, so its NaNs stay out. */
    { "helper::add_product(Tensor self, Tensor product, Scalar beta, Scalar alpha)",
      .formula = "fitting(alpha, product.dtype); fitting(beta, product.dtype);"
                 "a = alpha if product.is_float else math.trunc(alpha);"
                 "b = beta if product.is_float else math.trunc(beta);"
                 "scaled(product, a) if equals(b, 0) else "
                 "scaled(product, a) + scaled(expand(self, product.shape), b)" },

    /* As in autograd, the gradient of a transposed weight lies as the weight does. */
    { "helper::mm_laid_out_as(Tensor a, Tensor b, Tensor like)",
      .formula = "mm(a, b) if sym_is_contiguous(like) or not sym_is_contiguous(t(like)) else "
                 "t(mm(t(b), t(a)))" },
    { "mm(Tensor self, Tensor mat2)", MATRIX_PRODUCT,
      .formula = "require(self.ndim == 2, 'it takes matrices');" GENERATED_PRODUCT,
      .types = "product_like(self, mat2)",
      .gradient = "d_self = mm(grad, t(mat2)); d_mat2 = mm_laid_out_as(t(self), grad, mat2)" },
    { "bmm(Tensor self, Tensor mat2)", MATRIX_PRODUCT,
      .formula = "require(self.ndim == 3, 'it takes batches of matrices');" GENERATED_PRODUCT,
      .types = "product_like(self, mat2)",
      .gradient =
          "d_self = bmm(grad, transpose(mat2, 1, 2)); d_mat2 = bmm(transpose(self, 1, 2), grad)" },
    { "addmm(Tensor self, Tensor mat1, Tensor mat2, " SCALES ")", MATRIX_PRODUCT,
      .formula =
          "require(mat1.ndim == 2, 'it takes matrices');"
          "require(self.dtype == mat1.dtype, 'the addend and the matrices differ in type');"
          "product_like(mat1, mat2); None if needs_library(mat1, mat1.shape[0]) else "
          "soften(add_product(widen(self), wide_product(mat1, mat2), beta, alpha), self.dtype)",
      .types = "out = product_like(mat1, mat2); expand(self, out.shape); out",
      .gradient = "d_self = scaled(grad, beta); d_mat1 = scaled(mm(grad, t(mat2)), alpha);"
                  "d_mat2 = scaled(mm_laid_out_as(t(mat1), grad, mat2), alpha)" },
    { "baddbmm(Tensor self, Tensor batch1, Tensor batch2, " SCALES ")",
      .formula = "soften(add_product(widen(self), bmm(widen(batch1), widen(batch2)), beta, alpha), "
                 "batch1.dtype)" },
    { "addbmm(Tensor self, Tensor batch1, Tensor batch2, " SCALES ")",
      .formula = "require(batch1.ndim == 3, 'it takes batches of matrices');"
                 "product_like(batch1, batch2);"
                 "addmm(self, flatten(transpose(batch1, 0, 1), 1), flatten(batch2, 0, 1), "
                 "beta=beta, alpha=alpha)" },

    /* The rows up to each offset go by one of the matrices. Any after the last are zeros. */
    { "helper::group_product(Tensor rows, Tensor matrix, SymInt start, SymInt end)",
      .formula = "mm(narrow(rows, 0, start, end - start), matrix)" },
    { "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
      "ScalarType? out_dtype=None)",
      .host = "matrix products",
      .formula =
          "generated = self.ndim == 2 and mat2.ndim == 3 and offs and not bias and "
          "given(out_dtype, self.dtype) == self.dtype and "
          "not needs_library(self, self.shape[0]);"
          "generated or leave_to_host('only the host has this form');"
          "require_type(offs, int32, 'the offsets'); require(offs >= 0, 'an offset is negative');"
          "require_sizes(offs, [mat2.shape[0]], 'the offsets');"
          "ends = each('item_as_size', unbind(offs));"
          "parts = each('group_product', self, unbind(mat2), [0] + part(ends, 0, -1), ends);"
          "cat(parts + [new_zeros(self, [self.shape[0] - ends[-1], mat2.shape[2]])])" },

    { TENSORS("vdot"), .formula = "dot(self, other)" },
    { "linalg_vecdot(Tensor x, Tensor y, *, int dim=-1)",
      .formula = "require_float(x); require_type(y, x.dtype, 'the second operand');"
                 "dot(x, y) if x.ndim == 1 and y.ndim == 1 else sum(x * y, [dim])" },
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
    { "outer(Tensor self, Tensor vec2); ger(Tensor self, Tensor vec2)",
      .formula = "require(self.ndim == 1 and vec2.ndim == 1, 'it takes vectors');"
                 "unsqueeze(self, 1) * vec2" },
    { "linalg_cross(Tensor self, Tensor other, *, int dim=-1)",
      .formula = "require(self.ndim == other.ndim, 'the operands differ in rank');"
                 "require(self.shape[dim] == 3 and other.shape[dim] == 3, "
                 "'the dimension must have size 3');"
                 "refuse_bool(self); require_type(other, self.dtype, 'the second operand');"
                 "a = each('select', self, dim, [0, 1, 2]);"
                 "b = each('select', other, dim, [0, 1, 2]);"
                 "stack([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], "
                 "a[0] * b[1] - a[1] * b[0]], dim)" },
    { "helper::first_of_three(SymInt[] shape)",
      .formula = "require(shape, 'no dimension has size 3');"
                 "0 if shape[0] == 3 else 1 + first_of_three(part(shape, 1))" },
    { "cross(Tensor self, Tensor other, int? dim=None)", .host = "linear algebra",
      .types = "new_empty(self, common_shape(self.shape, other.shape))",
      .formula = "linalg_cross(self, other, dim=dim) if dim != None else "
                 "linalg_cross(self, other, dim=first_of_three(self.shape)) "
                 "if is_constant(self.numel) else None" },
    { "helper::as_matrix(Tensor self)",
      .formula = "reshape(self, [product(part(self.shape, 0, -1)), self.shape[-1]])" },
    { "helper::as_batch(Tensor self, SymInt[] batch)",
      .formula = "each = part(self.shape, -2); reshape(expand(self, batch + each), "
                 "[product(batch)] + each)" },
    { TENSORS("matmul") "; " TENSORS("linalg_matmul"),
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
