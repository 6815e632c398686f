/* Products of float matrices with AVX-512, for processors on which MKL leaves that unused.
 *
 * Nothing is generated or kept for a shape, so a server that meets many lengths does not grow. Each
 * result is summed in the same order, however the work is divided among threads. */
#pragma once

#include "client/python/native/aten.h"

/* Strides count elements. */
struct matrices {
    float *data;
    int64_t batch_stride, row_stride, column_stride;
};

/* out = a @ b, for each of a batch. No size is 0. */
struct gemm {
    int64_t batch, rows, depth, columns;
    struct matrices a, b, out;
    bool adds; /* to what `out` holds */
};

/* On PyTorch's threads. False, with nothing written, for a layout or a processor that it lacks. */
bool gemm_multiply(const struct aten *aten, struct gemm *gemm);
