/* The libraries that multiply matrices, each loaded by the first product that needs it: CBLAS, and
 * oneDNN where that is installed and faster.
 *
 * The runtime divides a product between its own OpenMP threads, and each calls the library for a
 * tile. A second set of threads would fight them for the cores, as both spin while idle. */
#pragma once

#include <stdatomic.h>

#include "shared/dtype.h"
#include "shared/error.h"

/* All zero until something is loaded. */
struct blas {
    _Atomic(void *) sgemm, dgemm;
    _Atomic(void *) get_threads, set_threads; /* of a CBLAS that has threads of its own */
    _Atomic(void *) onednn_f32, onednn_bf16;
    atomic_bool sought_onednn;
};

/* Row-major, or the transpose of such a matrix. */
struct blas_matrix {
    void *data;
    int lead;
    bool transposed;
};

/* c = alpha * a @ b + beta * c, where c is m by n and not transposed. */
struct gemm {
    int m, n, k;
    double alpha, beta;
    struct blas_matrix a, b, c;
};

struct blas_routine {
    enum dtype operands; /* of a and b; c is f32 unless they are f64 */
    void *function;
    bool (*multiply)(void *function, const struct gemm *g); /* false if it runs out of memory */
};

/* For matrices of a floating type, whose product takes that many multiplications. */
bool blas_choose(struct blas *blas, enum dtype dtype, double multiplications,
                 struct blas_routine *routine, struct error *err);

/* Keeps CBLAS's own threads out of it until the number that was returned is given back. Runs that
 * overlap may free them early, which costs only time, and never leave them held. */
int blas_hold_threads(const struct blas *blas);
void blas_free_threads(const struct blas *blas, int held);
