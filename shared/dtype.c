#include "shared/dtype.h"

#include <stddef.h>

/* DLDataTypeCode, which older DLPack headers have only the start of. */
enum {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_COMPLEX = 5,
    DL_BOOL = 6,
    DL_E4M3FN = 10,
    DL_E4M3FNUZ = 11,
    DL_E5M2 = 12,
    DL_E5M2FNUZ = 13,
    DL_E8M0FNU = 14,
    DL_E2M1FN = 17,
};

static const struct dtype_def dtype_defs[DTYPE_LIMIT] = {
    [DTYPE_BOOL] = { "b8", "bool", "BOOL", 1, DL_BOOL, 1 },
    [DTYPE_U8] = { "u8", "uint8", "U8", 1, DL_UINT, 1 },
    [DTYPE_U16] = { "u16", "uint16", "U16", 2, DL_UINT, 1 },
    [DTYPE_U32] = { "u32", "uint32", "U32", 4, DL_UINT, 1 },
    [DTYPE_U64] = { "u64", "uint64", "U64", 8, DL_UINT, 1 },
    [DTYPE_I8] = { "i8", "int8", "I8", 1, DL_INT, 1 },
    [DTYPE_I16] = { "i16", "int16", "I16", 2, DL_INT, 1 },
    [DTYPE_I32] = { "i32", "int32", "I32", 4, DL_INT, 1 },
    [DTYPE_I64] = { "i64", "int64", "I64", 8, DL_INT, 1 },
    [DTYPE_F16] = { "f16", "float16", "F16", 2, DL_FLOAT, 1 },
    [DTYPE_BF16] = { "bf16", "bfloat16", "BF16", 2, DL_BFLOAT, 1 },
    [DTYPE_F32] = { "f32", "float32", "F32", 4, DL_FLOAT, 1 },
    [DTYPE_F64] = { "f64", "float64", "F64", 8, DL_FLOAT, 1 },
    [DTYPE_C32] = { "c32", "complex32", NULL, 4, DL_COMPLEX, 1 },
    [DTYPE_C64] = { "c64", "complex64", "C64", 8, DL_COMPLEX, 1 },
    [DTYPE_C128] = { "c128", "complex128", NULL, 16, DL_COMPLEX, 1 },
    [DTYPE_F8_E5M2] = { "f8e5m2", "float8_e5m2", "F8_E5M2", 1, DL_E5M2, 1 },
    [DTYPE_F8_E4M3FN] = { "f8e4m3fn", "float8_e4m3fn", "F8_E4M3", 1, DL_E4M3FN, 1 },
    [DTYPE_F8_E5M2FNUZ] = { "f8e5m2fnuz", "float8_e5m2fnuz", "F8_E5M2FNUZ", 1, DL_E5M2FNUZ, 1 },
    [DTYPE_F8_E4M3FNUZ] = { "f8e4m3fnuz", "float8_e4m3fnuz", "F8_E4M3FNUZ", 1, DL_E4M3FNUZ, 1 },
    [DTYPE_F8_E8M0FNU] = { "f8e8m0fnu", "float8_e8m0fnu", "F8_E8M0", 1, DL_E8M0FNU, 1 },
    [DTYPE_F4_E2M1FN_X2] = { "f4e2m1fnx2", "float4_e2m1fn_x2", NULL, 1, DL_E2M1FN, 2 },
};

const struct dtype_def *dtype_def(unsigned dtype)
{
    return dtype < DTYPE_LIMIT && dtype_defs[dtype].name ? &dtype_defs[dtype] : NULL;
}
