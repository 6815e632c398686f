/* The element types of tensors. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum dtype {
    DTYPE_BOOL,
    DTYPE_U8,
    DTYPE_I8,
    DTYPE_I16,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_F32,
    DTYPE_F64,

    /* Only host ops compute with the rest. */
    DTYPE_U16,
    DTYPE_U32,
    DTYPE_U64,
    DTYPE_F8E4M3FN,
    DTYPE_F8E4M3FNUZ,
    DTYPE_F8E5M2,
    DTYPE_F8E5M2FNUZ,
    DTYPE_F8E8M0FNU,
    DTYPE_F4E2M1FN_X2,
    DTYPE_C32,
    DTYPE_C64,
    DTYPE_C128,
    DTYPE_COUNT,
};

/* In the order of PyTorch's promotion. */
enum dtype_category {
    CATEGORY_BOOL,
    CATEGORY_INTEGER,
    CATEGORY_FLOAT,
    CATEGORY_COMPLEX,
};

struct dtype_info {
    const char *name;       /* as in a printed type: "f32" */
    const char *torch_name; /* after "torch.": "float32" */
    uint8_t size;           /* in bytes */
    enum dtype_category category;
    bool is_signed;
};

const struct dtype_info *dtype_info(enum dtype dtype);

/* By either name. */
bool dtype_find(const char *name, enum dtype *dtype);

static inline bool dtype_is_generated(enum dtype dtype)
{
    return dtype <= DTYPE_F64;
}

static inline bool dtype_is_float(enum dtype dtype)
{
    return dtype_info(dtype)->category == CATEGORY_FLOAT;
}

static inline bool dtype_is_half(enum dtype dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}
