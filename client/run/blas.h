/* CBLAS, which is loaded when the first matrix product runs.
 *
 * The runtime divides a product between its own OpenMP threads, and each calls CBLAS for a tile. A
 * library with a second set of threads would fight them for the cores, as both spin while idle. */
#pragma once

#include <stdatomic.h>

#include "shared/dtype.h"
#include "shared/error.h"

/* All zero until it is loaded. */
struct blas {
    _Atomic(void *) sgemm, dgemm;
    _Atomic(void *) get_threads, set_threads; /* of a library that has threads of its own */
};

/* Row-major, or the transpose of such a matrix. */
struct blas_matrix {
    void *data;
    int lead;
    bool transposed;
};

/* c = alpha * a @ b + beta * c, where c is m by n and not transposed. */
struct gemm {
    enum dtype dtype; /* DTYPE_F32 or DTYPE_F64 */
    int m, n, k;
    double alpha, beta;
    struct blas_matrix a, b, c;
};

bool blas_load(struct blas *blas, struct error *err);
void blas_multiply(const struct blas *blas, const struct gemm *g);

/* Keeps the library's own threads out of it until the number that was returned is given back. Runs
 * that overlap may free them early, which costs only time, and never leave them held. */
int blas_hold_threads(const struct blas *blas);
void blas_free_threads(const struct blas *blas, int held);
