/* Norms and distances that are made from linalg_vector_norm. */
#include "daemon/graph/ops/table/families.h"

#define KEEPING "bool keepdim=False, *, ScalarType? dtype=None)"

const struct op_def distance_ops[] = {
    { "norm.Scalar(Tensor self, Scalar p=2); "
      "norm.ScalarOpt_dtype(Tensor self, Scalar? p, *, ScalarType dtype); "
      "norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False); "
      "norm.ScalarOpt_dim_dtype(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, "
      "ScalarType dtype); frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False)",
      .formula = "linalg_vector_norm(self, given(p, 2), dim, given(keepdim, False), dtype=dtype)" },
    { "linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2,-1], " KEEPING "; "
      "linalg_matrix_norm.str_ord(Tensor self, str ord='fro', int[] dim=[-2,-1], " KEEPING,
      .host = "linear algebra",
      .formula =
          "require(self.ndim > 1 and len(dim) == 2, 'it takes two dimensions');"
          "axes(self, dim); by_rows = ord == inf or ord == -inf;"
          "sums = linalg_vector_norm(self, 1, [dim[1 if by_rows else 0]], True, dtype=dtype);"
          "linalg_vector_norm(self, 2, dim, keepdim, dtype=dtype) if ord == 'fro' else "
          "amax(sums, dim, keepdim) if ord == 1 or ord == inf else "
          "amin(sums, dim, keepdim) if ord == -1 or ord == -inf else None" },
    { "linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, " KEEPING "; "
      "linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, " KEEPING,
      .host = "linear algebra",
      .formula = "n = self.ndim if dim == None else len(dim);"
                 "require(n == 1 or n == 2 or ord == None and dim == None, "
                 "'it takes one or two dimensions');"
                 "linalg_matrix_norm(self, ord, given(dim, [0, 1]), keepdim, dtype=dtype) "
                 "if ord != None and n == 2 else "
                 "linalg_vector_norm(self, given(ord, 2), dim, keepdim, dtype=dtype)" },

    { "dist(Tensor self, Tensor other, Scalar p=2)",
      .formula = "linalg_vector_norm(as_stored(self - other), p)" },
    { "pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False)",
      .formula = "linalg_vector_norm(x1 - x2 + eps, p, [-1], keepdim)" },

    /* As in eager, the gradient does not see that a length is raised to eps. */
    { "helper::unit_vectors(Tensor self, int dim, float eps)",
      .formula =
          "length = linalg_vector_norm(self, 2, [dim], True); raised = clamp_min(length, eps);"
          "self / (detach(raised) + (length - detach(length)) if tracing() else raised)" },
    { "cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)",
      .formula = "require(eps >= 0, 'eps must not be negative');"
                 "both = broadcast_tensors(each('cast', [x1, x2], common_type([x1, x2])));"
                 "sum(unit_vectors(both[0], dim, eps) * unit_vectors(both[1], dim, eps), [dim])" },

    { "_euclidean_dist(Tensor x1, Tensor x2)",
      .formula = "a = sum(x1 * x1, [-1], True); b = sum(x2 * x2, [-1], True);"
                 "squares = matmul(cat([x1 * -2, a, ones_like(a)], -1), "
                 "mT(cat([x2, ones_like(b), b], -1)));"
                 "sqrt(clamp_min(squares, 0))",
      .gradient = "ratio = where(result == 0, 0, grad / result);"
                  "d_x1 = x1 * sum(ratio, [-1], True) - matmul(ratio, x2);"
                  "d_x2 = x2 * unsqueeze(sum(ratio, [-2]), -1) - matmul(mT(ratio), x1)" },
    { "cdist(Tensor x1, Tensor x2, float p=2, int? compute_mode=None)",
      .formula = "require(x1.ndim > 1 and x2.ndim > 1, 'it takes matrices');"
                 "require(x1.shape[-1] == x2.shape[-1], 'the rows differ in length');"
                 "require(p >= 0, 'p must not be negative'); require_float(x1);"
                 "many = not known(x1.shape[-2] <= 25 and x2.shape[-2] <= 25);"
                 "_euclidean_dist(x1, x2) if equals(p, 2) and "
                 "(compute_mode == 1 or not compute_mode and many) else "
                 "_cdist_forward(x1, x2, p, compute_mode)" },
    { "_cdist_forward(Tensor x1, Tensor x2, float p, int? compute_mode)",
      .formula = "require_type(x2, x1.dtype, 'x2');"
                 "linalg_vector_norm(unsqueeze(x1, -2) - unsqueeze(x2, -3), p, -1)" },

    /* Pair k is row i with row j, where row i's pairs start at i * (2n - i - 1) / 2. */
    { "pdist(Tensor self, float p=2); _pdist_forward(Tensor self, float p=2)",
      .formula =
          "require(self.ndim == 2, 'it takes a matrix');"
          "n = self.shape[0]; k = arange(n * (n - 1) // 2); middle = soften(n, float64) - 0.5;"
          "i = cast(middle - sqrt(middle * middle - 2 * cast(k, float64) - 1), int64);"
          "j = k - i * (2 * n - i - 1) // 2 + i + 1;"
          "linalg_vector_norm(index_select(self, 0, i) - index_select(self, 0, j), p, -1)" },
    { 0 },
};
