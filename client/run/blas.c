#include "client/run/blas.h"

#include <dlfcn.h>

#include "shared/scope.h"

/* From cblas.h, so that building needs no BLAS. */
enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_NO_TRANSPOSE = 111,
    CBLAS_TRANSPOSE = 112,
    OPENBLAS_THREAD = 1,
};

typedef void sgemm_function(int order, int transpose_a, int transpose_b, int m, int n, int k,
                            float alpha, const void *a, int lda, const void *b, int ldb, float beta,
                            void *c, int ldc);
typedef void dgemm_function(int order, int transpose_a, int transpose_b, int m, int n, int k,
                            double alpha, const void *a, int lda, const void *b, int ldb,
                            double beta, void *c, int ldc);

/* `sgemm` goes last: other threads take it as the sign that all is there. */
static void find_functions(struct blas *blas, void *library)
{
    int (*threading)(void) = dlsym(library, "openblas_get_parallel");
    if (threading && threading() == OPENBLAS_THREAD) {
        blas->get_threads = dlsym(library, "openblas_get_num_threads");
        blas->set_threads = dlsym(library, "openblas_set_num_threads");
    }
    blas->dgemm = dlsym(library, "cblas_dgemm");
    blas->sgemm = dlsym(library, "cblas_sgemm");
}

/* The library is never closed, because its threads outlive every program. */
bool blas_load(struct blas *blas, struct error *err)
{
    static const char *const names[] = { "libopenblas.so.0", "libcblas.so.3", "libblas.so.3" };
    for (size_t i = 0; i < COUNT_OF(names) && !blas->sgemm; i++) {
        void *library = dlopen(names[i], RTLD_NOW);
        if (library)
            find_functions(blas, library);
    }
    return blas->sgemm ||
           error_set(err, ERR_NOT_FOUND, "matrix products need CBLAS: install OpenBLAS");
}

void blas_multiply(const struct blas *blas, const struct gemm *g)
{
    int op_a = g->a.transposed ? CBLAS_TRANSPOSE : CBLAS_NO_TRANSPOSE;
    int op_b = g->b.transposed ? CBLAS_TRANSPOSE : CBLAS_NO_TRANSPOSE;
    if (g->dtype == DTYPE_F32)
        ((sgemm_function *)blas->sgemm)(CBLAS_ROW_MAJOR, op_a, op_b, g->m, g->n, g->k, g->alpha,
                                        g->a.data, g->a.lead, g->b.data, g->b.lead, g->beta,
                                        g->c.data, g->c.lead);
    else
        ((dgemm_function *)blas->dgemm)(CBLAS_ROW_MAJOR, op_a, op_b, g->m, g->n, g->k, g->alpha,
                                        g->a.data, g->a.lead, g->b.data, g->b.lead, g->beta,
                                        g->c.data, g->c.lead);
}

int blas_hold_threads(const struct blas *blas)
{
    int (*get)(void) = blas->get_threads;
    void (*set)(int) = blas->set_threads;
    int threads = get && set ? get() : 1;
    if (threads > 1)
        set(1);
    return threads;
}

void blas_free_threads(const struct blas *blas, int held)
{
    void (*set)(int) = blas->set_threads;
    if (held > 1)
        set(held);
}
