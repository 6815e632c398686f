/* The types of tensor elements, and what each format calls them. */
#pragma once

#include <stdint.h>

/* PyTorch's ScalarType numbers, which plans store. */
enum dtype {
    DTYPE_U8 = 0,
    DTYPE_I8 = 1,
    DTYPE_I16 = 2,
    DTYPE_I32 = 3,
    DTYPE_I64 = 4,
    DTYPE_F16 = 5,
    DTYPE_F32 = 6,
    DTYPE_F64 = 7,
    DTYPE_C32 = 8,
    DTYPE_C64 = 9,
    DTYPE_C128 = 10,
    DTYPE_BOOL = 11,
    DTYPE_BF16 = 15,
    DTYPE_F8_E5M2 = 23,
    DTYPE_F8_E4M3FN = 24,
    DTYPE_F8_E5M2FNUZ = 25,
    DTYPE_F8_E4M3FNUZ = 26,
    DTYPE_U16 = 27,
    DTYPE_U32 = 28,
    DTYPE_U64 = 29,
    DTYPE_F8_E8M0FNU = 44,
    DTYPE_F4_E2M1FN_X2 = 45,
    DTYPE_LIMIT,
};

struct dtype_def {
    const char *name;        /* in a printed type: "f32" */
    const char *torch_name;  /* after "torch.": "float32" */
    const char *safetensors; /* null if that format has none */
    uint8_t size;            /* in bytes */
    uint8_t dlpack_code;
    uint8_t dlpack_lanes;
};

/* Null for a number that is not in the enum. */
const struct dtype_def *dtype_def(unsigned dtype);
