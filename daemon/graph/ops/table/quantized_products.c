/* Matrix products with weights of 8 and 4 bits. */
#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/prim/contract.h"

static struct value *lower_int4_block(struct lowering *lw, const struct op_call *call)
{
    (void)call;
    return value_size(lw, constant(lw, lw->graph->int4_block));
}

static struct value *lower_contract_nibbles(struct lowering *lw, const struct op_call *call)
{
    return tensor_new(lw,
                      prim_contract_nibbles(lw->program, as_tensor(lw, ARG("left")),
                                            as_tensor(lw, ARG("blocks")),
                                            as_tensor(lw, ARG("scales"))),
                      NULL);
}

static struct value *lower_is_fixed(struct lowering *lw, const struct op_call *call)
{
    return value_bool(lw, size_is_constant(as_size(lw, ARG("size"))));
}

#define REFUSE_GRADIENT .gradient = "d_self = require(False, 'it has no gradient')"

const struct op_def quantized_product_ops[] = {
    { "helper::require_matrices(Tensor left, Tensor right, int depth_dim, int in_byte)",
      .formula = "require(left.ndim == 2 and right.ndim == 2, 'it takes matrices');"
                 "require(left.shape[1] == right.shape[depth_dim] * in_byte, "
                 "'the matrices differ in depth')" },

    /* Kernels multiply unsigned bytes with signed ones, four at a time. */
    { "helper::multiply_bytes(Tensor left, Tensor right)",
      .formula = "more = -left.shape[1] % 4; a = constant_pad_nd(left, [0, more]);"
                 "b = constant_pad_nd(right, [0, 0, 0, more]);"
                 "squeeze(contract(unsqueeze(a, 0), unsqueeze(b, 0)), 0)" },
    { "_int_mm(Tensor self, Tensor mat2)",
      .formula = "require_matrices(self, mat2, 0, 1); require_type(mat2, int8, 'mat2');"
                 "require(self.dtype == int8 or self.dtype == uint8, 'it takes bytes');"
                 "multiply_bytes(self, mat2) if self.dtype == uint8 else "
                 "multiply_bytes(bitwise_xor(cast(self, uint8), 128), mat2) - "
                 "sum(mat2, [0], dtype=int32) * 128",
      NO_GRADIENT },

    { "_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales)",
      .formula = "require_matrices(self, mat2, 1, 1); require_type(mat2, int8, 'mat2');"
                 "x = widen(self); require_type(x, float32, 'the widened input');"
                 "require_type(scales, self.dtype, 'scales');"
                 "require_sizes(scales, [mat2.shape[0]], 'scales');"
                 "soften(wide_product(x, t(cast(mat2, float32))) * widen(scales), self.dtype)",
      REFUSE_GRADIENT },

    /* The host has the layouts that the document does not name, that of a last block that is not
     * full, and the errors. */
    { "helper::int4_block()", .lower = lower_int4_block },
    { "helper::is_fixed(SymInt size)", .lower = lower_is_fixed },
    { "helper::contract_nibbles(Tensor left, Tensor blocks, Tensor scales)",
      .lower = lower_contract_nibbles },
    { "_weight_int4pack_mm_for_cpu(Tensor self, Tensor mat2, int qGroupSize, "
      "Tensor qScaleAndZeros)",
      .host = "matrix products",
      .formula =
          "require_matrices(self, mat2, 1, 2); require_type(mat2, uint8, 'mat2');"
          "block = int4_block(); size = qGroupSize; n = mat2.shape[0]; k = mat2.shape[1] * 2;"
          "pairs = qScaleAndZeros;"
          "fits = block and is_fixed(n * k) and known(n * k > 0 and n % 64 == 0) and "
          "(size == 32 or size == 64 or size == 128 or size == 256) and known(k % size == 0) and "
          "self.is_float and self.dtype != float64 and pairs.dtype == self.dtype and pairs.ndim == "
          "3 and "
          "known(pairs.shape[0] * size == k) and known(pairs.shape[1] == n) and "
          "known(pairs.shape[2] == 2);"
          "soften(squeeze(contract_nibbles(unsqueeze(expand(self, [-1, k]), 0), "
          "reshape(mat2, [1, n // block, k, block // 2]), pairs), 0), self.dtype) if fits else "
          "None",
      .types = "new_empty(self, [self.shape[0], mat2.shape[0]])", REFUSE_GRADIENT },
    { 0 },
};
