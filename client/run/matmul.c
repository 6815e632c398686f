#include "client/run/matmul.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>

#include "client/lib/client.h"
#include "client/run/element.h"
#include "client/run/layout.h"
#include "client/run/storage.h"

/* From cblas.h, so that building needs no BLAS. */
enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_NO_TRANSPOSE = 111,
    CBLAS_TRANSPOSE = 112,
};

typedef void sgemm_function(int order, int transpose_a, int transpose_b, int m, int n, int k,
                            float alpha, const void *a, int lda, const void *b, int ldb, float beta,
                            void *c, int ldc);
typedef void dgemm_function(int order, int transpose_a, int transpose_b, int m, int n, int k,
                            double alpha, const void *a, int lda, const void *b, int ldb,
                            double beta, void *c, int ldc);

struct product_form {
    const char *target;
    size_t rank;
    bool has_bias;
};

static const struct product_form forms[] = {
    { .target = "aten.mm.default", .rank = 2 },
    { .target = "aten.bmm.default", .rank = 3 },
    { .target = "aten.addmm.default", .rank = 2, .has_bias = true },
    { .target = "aten.baddbmm.default", .rank = 3, .has_bias = true },
};

/* A batch of matrices. Steps are in elements. */
struct matrix {
    char *data;
    enum dtype dtype;
    int64_t rows, columns;
    int64_t batch_step, row_step, column_step;
};

/* out = alpha * a @ b + beta * bias, in the type `wide` */
struct product {
    struct blas *blas;
    enum dtype wide;
    struct matrix a, b, bias, out;
    compiled_value alpha, beta;
};

static bool operands_fit(const struct product_form *form, const Pb__Plan *plan,
                         const Pb__Step__Host *host)
{
    size_t tensor_count = 2 + form->has_bias;
    if (host->n_arguments < tensor_count || host->n_results != 1 ||
        host->results[0]->kind != PB__OPERAND__KIND__TENSOR)
        return false;
    const Pb__Tensor *out = plan->tensors[host->results[0]->index];
    for (size_t i = 0; i < host->n_arguments; i++) {
        const Pb__Operand *operand = host->arguments[i];
        if (operand->kind !=
            (i < tensor_count ? PB__OPERAND__KIND__TENSOR : PB__OPERAND__KIND__NUMBER))
            return false;
        if (i >= tensor_count)
            continue;
        const Pb__Tensor *tensor = plan->tensors[operand->index];
        bool broadcasts = form->has_bias && i == 0 && tensor->n_sizes < form->rank;
        if (tensor->dtype != out->dtype || (tensor->n_sizes != form->rank && !broadcasts))
            return false;
    }
    return out->n_sizes == form->rank && out->dtype != DTYPE_BOOL &&
           element_wide_type(out->dtype) != DTYPE_LIMIT;
}

const struct product_form *matmul_form(const Pb__Plan *plan, const Pb__Step__Host *host)
{
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        if (strcmp(forms[i].target, host->target) == 0)
            return operands_fit(&forms[i], plan, host) ? &forms[i] : NULL;
    }
    return NULL;
}

/* The library is never closed, because its threads outlive every program. */
static bool load_blas(struct blas *blas, struct error *err)
{
    static const char *const names[] = { "libopenblas.so.0", "libcblas.so.3", "libblas.so.3" };
    for (size_t i = 0; i < COUNT_OF(names) && !blas->sgemm; i++) {
        void *library = dlopen(names[i], RTLD_NOW);
        if (library) {
            blas->dgemm = dlsym(library, "cblas_dgemm");
            blas->sgemm = dlsym(library, "cblas_sgemm");
        }
    }
    return blas->sgemm ||
           error_set(err, ERR_NOT_FOUND, "matrix products need CBLAS: install OpenBLAS");
}

static int64_t size_from_end(const DLTensor *tensor, int position)
{
    return position <= tensor->ndim ? tensor->shape[tensor->ndim - position] : 1;
}

static int64_t step_from_end(const DLTensor *tensor, int position)
{
    return size_from_end(tensor, position) > 1 ? tensor->strides[tensor->ndim - position] : 0;
}

static struct matrix matrix_of(const DLTensor *tensor, enum dtype dtype)
{
    return (struct matrix){
        .data = tensor_first_element(tensor),
        .dtype = dtype,
        .rows = size_from_end(tensor, 2),
        .columns = size_from_end(tensor, 1),
        .batch_step = step_from_end(tensor, 3),
        .row_step = step_from_end(tensor, 2),
        .column_step = step_from_end(tensor, 1),
    };
}

static struct matrix transposed(struct matrix m)
{
    return (struct matrix){
        m.data, m.dtype, m.columns, m.rows, m.batch_step, m.column_step, m.row_step,
    };
}

static char *row_of(const struct matrix *m, int64_t batch, int64_t row)
{
    return m->data + (batch * m->batch_step + row * m->row_step) * dtype_def(m->dtype)->size;
}

/* The leading dimension if the rows are dense and apart, or else 0. */
static int row_major_lead(struct matrix m)
{
    int64_t lead = m.rows > 1 ? m.row_step : m.columns;
    bool dense = m.column_step == 1 || m.columns == 1;
    return dense && lead >= m.columns && lead <= INT_MAX ? lead : 0;
}

static bool prefers_columns(struct matrix m)
{
    return !row_major_lead(m) && row_major_lead(transposed(m));
}

/* One matrix of the batch as CBLAS can take it: `m` itself, or a dense one in `*storage`. */
static bool stage(struct matrix m, enum dtype wide, compiled_pool *pool, struct matrix *staged,
                  struct storage **storage, struct error *err)
{
    *staged = m;
    if (m.dtype == wide && (row_major_lead(m) || prefers_columns(m)))
        return true;
    *storage = storage_allocate(pool, m.rows * m.columns * dtype_def(wide)->size, err);
    if (!*storage)
        return false;
    bool by_columns = prefers_columns(m);
    *staged = (struct matrix){
        .data = (*storage)->data,
        .dtype = wide,
        .rows = m.rows,
        .columns = m.columns,
        .row_step = by_columns ? 1 : m.columns,
        .column_step = by_columns ? m.rows : 1,
    };
    return true;
}

static void widen(struct matrix staged, struct matrix m, int64_t batch)
{
    if (prefers_columns(staged)) {
        staged = transposed(staged);
        m = transposed(m);
    }
    for (int64_t row = 0; row < staged.rows; row++)
        element_widen(row_of(&staged, batch, row), m.dtype, row_of(&m, batch, row), m.column_step,
                      staged.columns);
}

static void narrow(struct matrix staged, struct matrix m, int64_t batch)
{
    for (int64_t row = 0; row < m.rows; row++)
        element_narrow(row_of(&staged, batch, row), m.dtype, row_of(&m, batch, row), m.column_step,
                       m.columns);
}

static double real_of(compiled_value number)
{
    return number.kind == COMPILED_REAL ? number.real : (double)number.integer;
}

static uint64_t integer_of(compiled_value number)
{
    return number.kind == COMPILED_REAL ? (int64_t)number.real : number.integer;
}

static void multiply_integers(const struct product *p, int64_t batch)
{
    const uint64_t *b = (uint64_t *)row_of(&p->b, batch, 0);
    uint64_t alpha = integer_of(p->alpha), beta = integer_of(p->beta);
    for (int64_t i = 0; i < p->out.rows; i++) {
        const uint64_t *a = (uint64_t *)row_of(&p->a, batch, i);
        uint64_t *out = (uint64_t *)row_of(&p->out, batch, i);
        for (int64_t j = 0; j < p->out.columns; j++) {
            uint64_t sum = 0;
            for (int64_t k = 0; k < p->a.columns; k++)
                sum += a[k * p->a.column_step] * b[k * p->b.row_step + j * p->b.column_step];
            out[j] = alpha * sum + (beta != 0 ? beta * out[j] : 0);
        }
    }
}

static void multiply(const struct product *p, int64_t batch)
{
    if (p->wide == DTYPE_I64) {
        multiply_integers(p, batch);
        return;
    }
    bool flip_a = prefers_columns(p->a), flip_b = prefers_columns(p->b);
    int op_a = flip_a ? CBLAS_TRANSPOSE : CBLAS_NO_TRANSPOSE;
    int op_b = flip_b ? CBLAS_TRANSPOSE : CBLAS_NO_TRANSPOSE;
    int lda = row_major_lead(flip_a ? transposed(p->a) : p->a);
    int ldb = row_major_lead(flip_b ? transposed(p->b) : p->b);
    int m = p->out.rows, n = p->out.columns, k = p->a.columns, ldc = row_major_lead(p->out);
    double alpha = real_of(p->alpha), beta = real_of(p->beta);
    const char *a = row_of(&p->a, batch, 0), *b = row_of(&p->b, batch, 0);
    char *c = row_of(&p->out, batch, 0);
    if (p->wide == DTYPE_F32)
        ((sgemm_function *)p->blas->sgemm)(CBLAS_ROW_MAJOR, op_a, op_b, m, n, k, alpha, a, lda, b,
                                           ldb, beta, c, ldc);
    else
        ((dgemm_function *)p->blas->dgemm)(CBLAS_ROW_MAJOR, op_a, op_b, m, n, k, alpha, a, lda, b,
                                           ldb, beta, c, ldc);
}

static bool compute(const struct product *p, int64_t batches, compiled_pool *pool,
                    struct error *err)
{
    AUTO_STORAGE struct storage *a = NULL;
    AUTO_STORAGE struct storage *b = NULL;
    AUTO_STORAGE struct storage *out = NULL;
    struct product staged = *p;
    if (!stage(p->a, p->wide, pool, &staged.a, &a, err) ||
        !stage(p->b, p->wide, pool, &staged.b, &b, err) ||
        !stage(p->out, p->wide, pool, &staged.out, &out, err))
        return false;
    for (int64_t batch = 0; batch < batches; batch++) {
        if (a && (batch == 0 || p->a.batch_step != 0))
            widen(staged.a, p->a, batch);
        if (b && (batch == 0 || p->b.batch_step != 0))
            widen(staged.b, p->b, batch);
        if (real_of(p->beta) != 0)
            widen(staged.out, p->bias, batch);
        multiply(&staged, batch);
        if (out)
            narrow(staged.out, p->out, batch);
    }
    return true;
}

static compiled_value keyword_number(const compiled_call *call, const char *keyword)
{
    for (size_t i = 0; i < call->argument_count; i++) {
        if (call->arguments[i].keyword && strcmp(call->arguments[i].keyword, keyword) == 0)
            return call->arguments[i];
    }
    return (compiled_value){ .kind = COMPILED_INTEGER, .integer = 1 };
}

static bool broadcasts_to(const DLTensor *bias, const DLTensor *out)
{
    for (int position = 1; position <= bias->ndim; position++) {
        int64_t size = size_from_end(bias, position);
        if (size != 1 && size != size_from_end(out, position))
            return false;
    }
    return true;
}

static bool check_shapes(const DLTensor *a, const DLTensor *b, const DLTensor *bias,
                         const DLTensor *out, struct error *err)
{
    if (size_from_end(a, 1) != size_from_end(b, 2) || size_from_end(a, 3) != size_from_end(b, 3))
        return error_set(err, ERR_INPUT, "shapes %s and %s cannot be multiplied",
                         dimensions_text(a->shape, a->ndim).text,
                         dimensions_text(b->shape, b->ndim).text);
    if (bias && !broadcasts_to(bias, out))
        return error_set(err, ERR_INPUT, "a bias of shape %s does not broadcast to %s",
                         dimensions_text(bias->shape, bias->ndim).text,
                         dimensions_text(out->shape, out->ndim).text);
    if (size_from_end(a, 2) > INT_MAX || size_from_end(a, 1) > INT_MAX ||
        size_from_end(b, 1) > INT_MAX)
        return error_set(err, ERR_LIMIT, "CBLAS takes no size above %d", INT_MAX);
    return true;
}

/* Leaves an output whose rows are dense, and an inner size above 0: CBLAS insists on both. */
static void normalise(struct product *p)
{
    static const int64_t zero = 0;
    if (p->a.columns == 0) {
        p->a = (struct matrix){ (char *)&zero, p->a.dtype, .rows = p->a.rows, .columns = 1 };
        p->b = (struct matrix){ (char *)&zero, p->b.dtype, .rows = 1, .columns = p->b.columns };
        p->alpha = (compiled_value){ .kind = COMPILED_INTEGER };
    }
    if (prefers_columns(p->out)) {
        struct matrix a = p->a;
        p->a = transposed(p->b);
        p->b = transposed(a);
        p->bias = transposed(p->bias);
        p->out = transposed(p->out);
    }
}

bool matmul_run(const struct product_form *form, struct blas *blas, compiled_pool *pool,
                compiled_call *call, struct error *err)
{
    const DLTensor *bias = form->has_bias ? &call->arguments[0].tensor : NULL;
    const DLTensor *a = &call->arguments[form->has_bias].tensor;
    const DLTensor *b = &call->arguments[form->has_bias + 1].tensor;
    const DLTensor *out = &call->results[0].tensor;
    int64_t shape[] = { size_from_end(a, 3), size_from_end(a, 2), size_from_end(b, 1) };
    if (!compiled_call_allocate(call, 0, shape + 3 - form->rank, public_error(err)) ||
        !check_shapes(a, b, bias, out, err))
        return false;
    if (shape[0] == 0 || shape[1] == 0 || shape[2] == 0)
        return true;

    enum dtype dtype = dtype_from_dlpack(out->dtype);
    struct product p = {
        .blas = blas,
        .wide = element_wide_type(dtype),
        .a = matrix_of(a, dtype),
        .b = matrix_of(b, dtype),
        .out = matrix_of(out, dtype),
        .alpha = keyword_number(call, "alpha"),
    };
    if (bias) {
        p.bias = matrix_of(bias, dtype);
        p.beta = keyword_number(call, "beta");
    }
    normalise(&p);
    return (p.wide == DTYPE_I64 || load_blas(blas, err)) && compute(&p, shape[0], pool, err);
}
