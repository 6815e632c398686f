/* Single elements and rows of them, in the wider types that the runtime computes with. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "shared/dtype.h"

/* DTYPE_F32, DTYPE_F64 or DTYPE_I64; DTYPE_LIMIT for a type that only host ops know. */
enum dtype element_wide_type(enum dtype dtype);

/* `wide` is contiguous, and of the wide type. `step` is in elements. Narrowing rounds to even. */
void element_widen(void *wide, enum dtype dtype, const void *row, int64_t step, int64_t count);
void element_narrow(const void *wide, enum dtype dtype, void *row, int64_t step, int64_t count);

double element_real(enum dtype dtype, const void *element);
