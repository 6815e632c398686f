#include "client/run/matmul.h"

#include <limits.h>
#include <string.h>

#include "client/run/element.h"
#include "client/run/frame.h"

/* A library does about this many in the time that a kernel takes for a unit of work. */
enum {
    MULTIPLICATIONS_PER_WORK = 8
};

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

/* out = alpha * a @ b + beta * bias, in the type `wide`. Each matrix of the batch is cut into
 * row_parts * column_parts tiles, and each tile is a work item. */
struct product {
    struct blas_routine routine; /* for integers, only its operands' type is set */
    enum dtype wide;
    struct matrix a, b, bias, out;
    compiled_value alpha, beta;
    int64_t batches, row_parts, column_parts;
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

static char *element_of(const struct matrix *m, int64_t batch, int64_t row, int64_t column)
{
    int64_t offset = batch * m->batch_step + row * m->row_step + column * m->column_step;
    return m->data + offset * dtype_def(m->dtype)->size;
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

static bool suits_blas(struct matrix m, enum dtype dtype)
{
    bool aligned = (uintptr_t)m.data % dtype_def(m.dtype)->size == 0;
    return m.dtype == dtype && aligned && (row_major_lead(m) || prefers_columns(m));
}

static struct blas_matrix for_blas(struct matrix m)
{
    bool flip = prefers_columns(m);
    return (struct blas_matrix){ m.data, row_major_lead(flip ? transposed(m) : m), flip };
}

/* Takes a dense matrix of that shape from the front of the scratch memory. */
static struct matrix carve(char **scratch, enum dtype dtype, int64_t rows, int64_t columns)
{
    struct matrix m = { *scratch, dtype, rows, columns, .row_step = columns, .column_step = 1 };
    *scratch += rows * columns * dtype_def(dtype)->size;
    return m;
}

static void widen(struct matrix wide, struct matrix m)
{
    for (int64_t row = 0; row < wide.rows; row++)
        element_widen(element_of(&wide, 0, row, 0), m.dtype, element_of(&m, 0, row, 0),
                      m.column_step, wide.columns);
}

static void narrow(struct matrix wide, struct matrix m)
{
    for (int64_t row = 0; row < m.rows; row++)
        element_narrow(element_of(&wide, 0, row, 0), m.dtype, element_of(&m, 0, row, 0),
                       m.column_step, m.columns);
}

/* The copy keeps the order that the elements have in memory. */
static struct matrix wide_copy(struct matrix m, enum dtype wide, char **scratch)
{
    if (prefers_columns(m))
        return transposed(wide_copy(transposed(m), wide, scratch));
    struct matrix copy = carve(scratch, wide, m.rows, m.columns);
    widen(copy, m);
    return copy;
}

static double real_of(compiled_value number)
{
    return number.kind == COMPILED_REAL ? number.real : (double)number.integer;
}

static uint64_t integer_of(compiled_value number)
{
    return number.kind == COMPILED_REAL ? (int64_t)number.real : number.integer;
}

static void multiply_integers(const struct product *p, struct matrix a, struct matrix b,
                              struct matrix out)
{
    const uint64_t *left = (uint64_t *)a.data, *right = (uint64_t *)b.data;
    uint64_t alpha = integer_of(p->alpha), beta = integer_of(p->beta);
    for (int64_t i = 0; i < out.rows; i++) {
        uint64_t *row = (uint64_t *)element_of(&out, 0, i, 0);
        for (int64_t j = 0; j < out.columns; j++) {
            uint64_t sum = 0;
            for (int64_t k = 0; k < a.columns; k++)
                sum += left[i * a.row_step + k * a.column_step] *
                       right[k * b.row_step + j * b.column_step];
            row[j] = alpha * sum + (beta != 0 ? beta * row[j] : 0);
        }
    }
}

static bool multiply(const struct product *p, struct matrix a, struct matrix b, struct matrix out)
{
    if (p->wide == DTYPE_I64) {
        multiply_integers(p, a, b, out);
        return true;
    }
    struct gemm gemm = { out.rows,         out.columns, a.columns,   real_of(p->alpha),
                         real_of(p->beta), for_blas(a), for_blas(b), for_blas(out) };
    return p->routine.multiply(p->routine.function, &gemm);
}

struct range {
    int64_t begin, count;
};

static struct range part_of(int64_t size, int64_t part, int64_t parts)
{
    int64_t begin = size * part / parts;
    return (struct range){ begin, size * (part + 1) / parts - begin };
}

static struct matrix tile_of(struct matrix m, int64_t batch, struct range rows,
                             struct range columns)
{
    m.data = element_of(&m, batch, rows.begin, columns.begin);
    m.rows = rows.count;
    m.columns = columns.count;
    return m;
}

static bool multiply_tile(const struct product *p, int64_t item, char *scratch)
{
    int64_t batch = item / (p->row_parts * p->column_parts);
    struct range rows = part_of(p->out.rows, item / p->column_parts % p->row_parts, p->row_parts);
    struct range columns = part_of(p->out.columns, item % p->column_parts, p->column_parts);
    struct range inner = { 0, p->a.columns };
    if (rows.count == 0 || columns.count == 0)
        return true;

    struct matrix a = tile_of(p->a, batch, rows, inner), b = tile_of(p->b, batch, inner, columns);
    struct matrix out = tile_of(p->out, batch, rows, columns), sums = out;
    if (!suits_blas(p->a, p->routine.operands))
        a = wide_copy(a, p->wide, &scratch);
    if (!suits_blas(p->b, p->routine.operands))
        b = wide_copy(b, p->wide, &scratch);
    if (!suits_blas(p->out, p->wide))
        sums = carve(&scratch, p->wide, rows.count, columns.count);
    if (real_of(p->beta) != 0)
        widen(sums, tile_of(p->bias, batch, rows, columns));
    if (!multiply(p, a, b, sums))
        return false;
    if (sums.data != out.data)
        narrow(sums, out);
    return true;
}

static int product_kernel(void *const *data, const int64_t *scalars, int64_t begin, int64_t end,
                          void *scratch)
{
    (void)scalars;
    for (int64_t item = begin; item < end; item++) {
        if (!multiply_tile(data[0], item, scratch))
            return 1;
    }
    return 0;
}

/* As few tiles as the workers can share evenly, and as square as can be, because each tile reads
 * all of its rows of `a` and its columns of `b`. */
static void cut_into_tiles(struct product *p, int workers)
{
    enum {
        BATCHES_THAT_EVEN_OUT = 8
    };
    int64_t parts = 1;
    while (p->batches < BATCHES_THAT_EVEN_OUT * workers && p->batches * parts % workers != 0)
        parts++;
    int64_t least = INT64_MAX;
    for (int64_t row_parts = 1; row_parts <= parts; row_parts++) {
        int64_t reads = p->out.rows * (parts / row_parts) + p->out.columns * row_parts;
        if (parts % row_parts == 0 && reads <= least) {
            least = reads;
            p->row_parts = row_parts;
            p->column_parts = parts / row_parts;
        }
    }
}

static int64_t saturated(double number)
{
    return number < 0x1p62 ? (int64_t)number : INT64_C(1) << 62;
}

static int64_t scratch_size(const struct product *p)
{
    int64_t rows = (p->out.rows + p->row_parts - 1) / p->row_parts;
    int64_t columns = (p->out.columns + p->column_parts - 1) / p->column_parts;
    double elements = (suits_blas(p->a, p->routine.operands) ? 0 : (double)rows * p->a.columns) +
                      (suits_blas(p->b, p->routine.operands) ? 0 : (double)columns * p->a.columns) +
                      (suits_blas(p->out, p->wide) ? 0 : (double)rows * columns);
    return saturated(elements * dtype_def(p->wide)->size);
}

/* An operand that must be copied is widened on the way, and then so is the other. */
static bool choose_routine(struct product *p, struct blas *blas, struct error *err)
{
    p->routine.operands = p->wide;
    bool as_they_lie = suits_blas(p->a, p->a.dtype) && suits_blas(p->b, p->b.dtype);
    return p->wide == DTYPE_I64 ||
           blas_choose(blas, as_they_lie ? p->a.dtype : p->wide,
                       (double)p->out.rows * p->out.columns * p->a.columns, &p->routine, err);
}

static bool compute(struct product *p, struct frame *frame, struct error *err)
{
    const struct openmp *openmp = &frame->program->code->openmp;
    const struct blas *blas = &frame->program->code->blas;
    double multiplications = (double)p->batches * p->out.rows * p->out.columns * p->a.columns;
    struct launch launch = { .kernel = product_kernel, .data = (void *[]){ p }, .items = INT_MAX };
    openmp_divide(openmp, &launch, saturated(multiplications / MULTIPLICATIONS_PER_WORK),
                  frame->host->threads);
    cut_into_tiles(p, launch.workers);
    launch.items = p->batches * p->row_parts * p->column_parts;

    AUTO_STORAGE struct storage *scratch = NULL;
    if (!frame_scratch(frame, &launch, launch_divide_scratch(&launch, scratch_size(p)), &scratch,
                       err))
        return false;
    int held = blas_hold_threads(blas);
    int fault = openmp_run_library(openmp, &launch);
    blas_free_threads(blas, held);
    return fault == 0 || error_set(err, ERR_LIMIT, "the matrix library ran out of memory");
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

bool matmul_run(const struct product_form *form, struct frame *frame, compiled_call *call,
                struct error *err)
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
        .batches = shape[0],
        .row_parts = 1,
        .column_parts = 1,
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
    return choose_routine(&p, &frame->program->code->blas, err) && compute(&p, frame, err);
}
