#include "daemon/graph/dtype.h"

#include <string.h>

static const struct dtype_info dtypes[DTYPE_COUNT] = {
    [DTYPE_BOOL] = { "b8", "bool", 1, CATEGORY_BOOL, .is_signed = false },
    [DTYPE_U8] = { "u8", "uint8", 1, CATEGORY_INTEGER, .is_signed = false },
    [DTYPE_I8] = { "i8", "int8", 1, CATEGORY_INTEGER, .is_signed = true },
    [DTYPE_I16] = { "i16", "int16", 2, CATEGORY_INTEGER, .is_signed = true },
    [DTYPE_I32] = { "i32", "int32", 4, CATEGORY_INTEGER, .is_signed = true },
    [DTYPE_I64] = { "i64", "int64", 8, CATEGORY_INTEGER, .is_signed = true },
    [DTYPE_F16] = { "f16", "float16", 2, CATEGORY_FLOAT, .is_signed = true },
    [DTYPE_BF16] = { "bf16", "bfloat16", 2, CATEGORY_FLOAT, .is_signed = true },
    [DTYPE_F32] = { "f32", "float32", 4, CATEGORY_FLOAT, .is_signed = true },
    [DTYPE_F64] = { "f64", "float64", 8, CATEGORY_FLOAT, .is_signed = true },
    [DTYPE_U16] = { "u16", "uint16", 2, CATEGORY_INTEGER, .is_signed = false },
    [DTYPE_U32] = { "u32", "uint32", 4, CATEGORY_INTEGER, .is_signed = false },
    [DTYPE_U64] = { "u64", "uint64", 8, CATEGORY_INTEGER, .is_signed = false },
    [DTYPE_F8E4M3FN] = { "f8e4m3fn", "float8_e4m3fn", 1, CATEGORY_FLOAT, .is_signed = true },
    [DTYPE_F8E4M3FNUZ] = { "f8e4m3fnuz", "float8_e4m3fnuz", 1, CATEGORY_FLOAT, .is_signed = true },
    [DTYPE_F8E5M2] = { "f8e5m2", "float8_e5m2", 1, CATEGORY_FLOAT, .is_signed = true },
    [DTYPE_F8E5M2FNUZ] = { "f8e5m2fnuz", "float8_e5m2fnuz", 1, CATEGORY_FLOAT, .is_signed = true },
    [DTYPE_F8E8M0FNU] = { "f8e8m0fnu", "float8_e8m0fnu", 1, CATEGORY_FLOAT, .is_signed = false },
    [DTYPE_F4E2M1FN_X2] = { "f4e2m1fnx2", "float4_e2m1fn_x2", 1, CATEGORY_FLOAT,
                            .is_signed = true },
    [DTYPE_C32] = { "c32", "complex32", 4, CATEGORY_COMPLEX, .is_signed = true },
    [DTYPE_C64] = { "c64", "complex64", 8, CATEGORY_COMPLEX, .is_signed = true },
    [DTYPE_C128] = { "c128", "complex128", 16, CATEGORY_COMPLEX, .is_signed = true },
};

const struct dtype_info *dtype_info(enum dtype dtype)
{
    return &dtypes[dtype];
}

bool dtype_find(const char *name, enum dtype *dtype)
{
    for (enum dtype each = 0; each < DTYPE_COUNT; each++) {
        if (strcmp(name, dtypes[each].name) == 0 || strcmp(name, dtypes[each].torch_name) == 0) {
            *dtype = each;
            return true;
        }
    }
    return false;
}
