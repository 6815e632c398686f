/* What the compiler needs to know of element types, beyond their names and sizes. */
#pragma once

#include <stdbool.h>

#include "shared/dtype.h"

/* In the order of PyTorch's promotion. */
enum dtype_category {
    CATEGORY_BOOL,
    CATEGORY_INTEGER,
    CATEGORY_FLOAT,
    CATEGORY_COMPLEX,
};

enum dtype_category dtype_category(enum dtype dtype);

/* By the printed name or by PyTorch's. */
bool dtype_find(const char *name, enum dtype *dtype);

/* Only host ops compute with the others. */
static inline bool dtype_is_generated(enum dtype dtype)
{
    return dtype <= DTYPE_F64 || dtype == DTYPE_BOOL || dtype == DTYPE_BF16;
}

static inline bool dtype_is_float(enum dtype dtype)
{
    return dtype_category(dtype) == CATEGORY_FLOAT;
}

static inline bool dtype_is_half(enum dtype dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}
