/*
 * Ops that the host runs. One needs a row only to be known as pure, or to have its types inferred
 * or a gradient. Ops that are generated in some cases stand with their family.
 */
#include "daemon/graph/ops/table/families.h"

const struct op_def host_ops[] = {
    { "avg_pool3d_backward(...); _adaptive_avg_pool3d_backward(...); "
      "max_pool3d_with_indices_backward(...); adaptive_max_pool3d_backward(...); "
      "grid_sampler_2d_backward(...)",
      .host = "pooling and resampling" },
    { "fractional_max_pool2d(...); fractional_max_pool2d_backward(...); "
      "fractional_max_pool3d(...); fractional_max_pool3d_backward(...)",
      .host = "pooling and resampling" },
    { "mkldnn_rnn_layer(...); mkldnn_rnn_layer_backward(...)", .host = "recurrent layers" },
    { "_fft_r2c(...); _fft_c2r(...); _fft_c2c(...)", .host = "FFT" },

    /* Eager's underflow and overflow in ways that only its own code matches. */
    { TENSORS("igamma"), .host = "special functions", .types = "self + other",
      .gradient = "d_self = require(False, 'it has no gradient for its first argument');"
                  "d_other = grad * exp((self - 1) * log(other) - other - lgamma(self))" },
    { TENSORS("igammac"), .host = "special functions", .types = "self + other",
      .gradient = "d_self = require(False, 'it has no gradient for its first argument');"
                  "d_other = -grad * exp((self - 1) * log(other) - other - lgamma(self))" },

    { "kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False)", .host = "sorting",
      .gradient = "d_self = scatter(zeros_like(self), dim, unreduce(result[1], self, dim), "
                  "unreduce(grad[0], self, dim))" },

    { "rand(SymInt[] size, *, " OPTIONS "); randn(SymInt[] size, *, " OPTIONS ")",
      .host = "random numbers", .effectful = true, .types = "empty(size, dtype=dtype)" },
    { "randperm(SymInt n, *, ScalarType? dtype=int64, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None)",
      .host = "random numbers", .effectful = true,
      .types = "empty([n], dtype=given(dtype, int64))" },
    { "bernoulli(...); bernoulli.p(...); uniform(...); normal_functional(...); exponential(...); "
      "multinomial(...); randint(...); randint.low(...)",
      .host = "random numbers", .effectful = true },
    { "rand_like(...); randn_like(...); randint_like(...); randint_like.low_dtype(...)",
      .host = "random numbers", .effectful = true, NO_GRADIENT },
    { "normal.float_float(...); normal.float_Tensor(...); "
      "normal.Tensor_float(...); normal.Tensor_Tensor(...); rand.generator(...); "
      "randn.generator(...); "
      "randint.generator(...); randint.low_generator(...); randperm.generator(...)",
      .host = "random numbers", .effectful = true },
    { "native_dropout(Tensor input, float p, bool? train)", .host = "random numbers",
      .effectful = true, .types = "[empty_like(input), empty_like(input, dtype=bool)]",
      .gradient =
          "d_input = native_dropout_backward(grad[0], result[1], 1.0 if train == False else "
          "0.0 if p == 1 else 1 / (1 - p))" },

    { "_c10d_functional::wait_tensor(Tensor tensor)", .host = "collectives", .effectful = true,
      .types = "empty_like(tensor)", .gradient = "d_tensor = grad" },
    { "_c10d_functional::all_to_all_single(Tensor input, SymInt[] output_split_sizes, "
      "SymInt[] input_split_sizes, Any group_name, Any config=None)",
      .host = "collectives", .effectful = true,
      .types = "new_empty(input, replace(input.shape, 0, [torch.sym_sum(output_split_sizes)]))",
      .gradient = "d_input = _c10d_functional.wait_tensor(_c10d_functional.all_to_all_single("
                  "contiguous(grad), input_split_sizes, output_split_sizes, group_name))" },
    { "_c10d_functional::all_reduce(...); _c10d_functional::all_gather_into_tensor(...); "
      "_c10d_functional::reduce_scatter_tensor(...); _c10d_functional::broadcast(...)",
      .host = "collectives", .effectful = true },
    { 0 },
};
