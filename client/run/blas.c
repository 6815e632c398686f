#include "client/run/blas.h"

#include <dlfcn.h>
#include <stdio.h>

#include "shared/cpu.h"
#include "shared/scope.h"

/* From cblas.h, so that building needs no BLAS. */
enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_NO_TRANSPOSE = 111,
    CBLAS_TRANSPOSE = 112,
    OPENBLAS_THREAD = 1,
};

enum {
    /* Multiplications. oneDNN gains nothing on fewer, and generates its code in the first call. */
    WORTH_ONEDNN = 1 << 15,
    LAST_ONEDNN_MINOR = 24, /* that is looked for */
};

typedef void sgemm_function(int order, int transpose_a, int transpose_b, int m, int n, int k,
                            float alpha, const void *a, int lda, const void *b, int ldb, float beta,
                            void *c, int ldc);
typedef void dgemm_function(int order, int transpose_a, int transpose_b, int m, int n, int k,
                            double alpha, const void *a, int lda, const void *b, int ldb,
                            double beta, void *c, int ldc);

/* The same in oneDNN 2 and 3. */
typedef int onednn_function(char transpose_a, char transpose_b, int64_t m, int64_t n, int64_t k,
                            float alpha, const void *a, int64_t lda, const void *b, int64_t ldb,
                            float beta, void *c, int64_t ldc);

static int cblas_op(struct blas_matrix matrix)
{
    return matrix.transposed ? CBLAS_TRANSPOSE : CBLAS_NO_TRANSPOSE;
}

static bool call_sgemm(void *function, const struct gemm *g)
{
    ((sgemm_function *)function)(CBLAS_ROW_MAJOR, cblas_op(g->a), cblas_op(g->b), g->m, g->n, g->k,
                                 g->alpha, g->a.data, g->a.lead, g->b.data, g->b.lead, g->beta,
                                 g->c.data, g->c.lead);
    return true;
}

static bool call_dgemm(void *function, const struct gemm *g)
{
    ((dgemm_function *)function)(CBLAS_ROW_MAJOR, cblas_op(g->a), cblas_op(g->b), g->m, g->n, g->k,
                                 g->alpha, g->a.data, g->a.lead, g->b.data, g->b.lead, g->beta,
                                 g->c.data, g->c.lead);
    return true;
}

static bool call_onednn(void *function, const struct gemm *g)
{
    return ((onednn_function *)function)(g->a.transposed ? 'T' : 'N', g->b.transposed ? 'T' : 'N',
                                         g->m, g->n, g->k, g->alpha, g->a.data, g->a.lead,
                                         g->b.data, g->b.lead, g->beta, g->c.data, g->c.lead) == 0;
}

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
static bool load_cblas(struct blas *blas, struct error *err)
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

/* Debian puts the minor version in the library's name, as in libdnnl.so.3.6, and has no shorter one
 * without the package for developers. */
static void *open_onednn(void)
{
    void *library = dlopen("libdnnl.so.3", RTLD_NOW);
    for (int minor = LAST_ONEDNN_MINOR; !library && minor >= 0; minor--) {
        char name[32];
        snprintf(name, sizeof name, "libdnnl.so.3.%d", minor);
        library = dlopen(name, RTLD_NOW);
    }
    return library ?: dlopen("libdnnl.so.2", RTLD_NOW);
}

/* It is used where it has measured faster than OpenBLAS, which is with AVX-512. */
static void seek_onednn(struct blas *blas)
{
    void *library = cpu_has("avx512vl") ? open_onednn() : NULL;
    if (library) {
        blas->onednn_f32 = dlsym(library, "dnnl_sgemm");
        blas->onednn_bf16 = cpu_has("avx512_bf16") ? dlsym(library, "dnnl_gemm_bf16bf16f32") : NULL;
    }
    blas->sought_onednn = true;
}

bool blas_choose(struct blas *blas, enum dtype dtype, double multiplications,
                 struct blas_routine *routine, struct error *err)
{
    bool large = dtype != DTYPE_F64 && multiplications >= WORTH_ONEDNN;
    if (large && !blas->sought_onednn)
        seek_onednn(blas);

    if (large && dtype == DTYPE_BF16 && blas->onednn_bf16)
        *routine = (struct blas_routine){ DTYPE_BF16, blas->onednn_bf16, call_onednn };
    else if (large && blas->onednn_f32)
        *routine = (struct blas_routine){ DTYPE_F32, blas->onednn_f32, call_onednn };
    else if (!load_cblas(blas, err))
        return false;
    else if (dtype == DTYPE_F64)
        *routine = (struct blas_routine){ DTYPE_F64, blas->dgemm, call_dgemm };
    else
        *routine = (struct blas_routine){ DTYPE_F32, blas->sgemm, call_sgemm };
    return true;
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
