/* The ops with which PyTorch's quantizers turn real numbers into integers or float8, and back. */
#include "daemon/graph/ops/table/families.h"

#define QUANTIZE "quantized_decomposed::quantize_"
#define DEQUANTIZE "quantized_decomposed::dequantize_"
#define RANGE "int quant_min, int quant_max, ScalarType dtype"
#define OUT_DTYPE ", *, ScalarType? out_dtype=None"
#define PER_TENSOR(name, more)                                                                     \
    name "per_tensor(Tensor input, float scale, int zero_point, " RANGE more "); " name            \
         "per_tensor.tensor(Tensor input, Tensor scale, Tensor zero_point, " RANGE more "); " name \
         "per_tensor.tensor2(Tensor input, Tensor scale, Tensor zero_point, "                      \
         "Tensor quant_min, Tensor quant_max, ScalarType dtype" more ")"

const struct op_def quantized_ops[] = {
    { "helper::quantized_range(ScalarType dtype)",
      .formula = "[0, 255] if dtype == uint8 else [-128, 127] if dtype == int8 else "
                 "[0, 65535] if dtype == uint16 else [-32768, 32767] if dtype == int16 else "
                 "[-2147483648, 2147483647] if dtype == int32 else "
                 "[-448, 448] if dtype == float8_e4m3fn else "
                 "[-57344, 57344] if dtype == float8_e5m2 else "
                 "require(False, 'nothing is quantized to this type')" },
    { "helper::require_range(Any quant_min, Any quant_max, ScalarType dtype)",
      .formula = "require(quant_min >= quantized_range(dtype)[0], 'quant_min is out of range');"
                 "require(quant_max <= quantized_range(dtype)[1], 'quant_max is out of range')" },

    /* A number, or the only element of a tensor. */
    { "helper::single(Any a, ScalarType dtype)",
      .formula = "soften(reshape(a, []) if is_tensor(a) else a, dtype)" },

    /* Eager runs these as several ops, and rounds the result of each. */
    { "helper::as_stored(Tensor self)", .formula = "cast(widen(self), self.dtype)" },
    { "helper::quantize(Tensor input, Tensor factor, Tensor zero_point, Any quant_min, "
      "Any quant_max, ScalarType dtype)",
      .formula = "x = widen(input); require(x.dtype == float32, 'it takes f32, f16 or bf16');"
                 "require_range(quant_min, quant_max, dtype);"
                 "level = round(x * factor) + zero_point;"
                 "cast(clamp(level, single(quant_min, level.dtype), "
                 "single(quant_max, level.dtype)), dtype)" },

    { PER_TENSOR(QUANTIZE, ""),
      .formula = "require(scale != 0, 'the scale must not be 0');"
                 "factor = 1 / single(scale, float64) if is_tensor(scale) else 1 / scale;"
                 "quantize(input, soften(factor, float32), single(zero_point, float32), quant_min, "
                 "quant_max, dtype)",
      NO_GRADIENT },
    { PER_TENSOR(DEQUANTIZE, OUT_DTYPE),
      .formula = "require(input.dtype == dtype, 'the input has another type');"
                 "quantized_range(dtype); out = given(out_dtype, float32);"
                 "level = widen(as_stored(cast(input, out) - single(zero_point, out)));"
                 "cast(level * single(scale, level.dtype), out)",
      NO_GRADIENT },
    { QUANTIZE "per_channel(Tensor input, Tensor scales, Tensor zero_points, int axis, " RANGE ")",
      .formula = "quantize(input, along(as_stored(reciprocal(scales)), input, axis), "
                 "along(zero_points, input, axis), quant_min, quant_max, dtype)",
      NO_GRADIENT },
    { DEQUANTIZE
      "per_channel(Tensor input, Tensor scales, Tensor? zero_points, int axis, " RANGE OUT_DTYPE
      ")",
      .formula = "require(input.dtype == dtype, 'the input has another type');"
                 "require_range(quant_min, quant_max, dtype);"
                 "level = as_stored(input - along(zero_points, input, axis)) if zero_points "
                 "else input;"
                 "cast(level * along(scales, input, axis), given(out_dtype, float32))" },
    { 0 },
};
