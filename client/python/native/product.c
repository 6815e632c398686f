/* Matrix products, which the shim can write into the pool's memory, and the convolutions that are
 * one: those cost oneDNN several times as much to set up. */
#include "client/python/native/gemm.h"
#include "client/python/native/operator.h"
#include "client/run/layout.h"

#include <sys/param.h>

/* Below these, gemm.c gains nothing on BLAS. Work counts multiplications. */
enum {
    GEMM_LEAST_SIDE = 2,
    GEMM_LEAST_WORK_EACH = 1 << 15,
    GEMM_LEAST_WORK = 1 << 21,
};

/* out = beta * bias + alpha * a @ b */
struct multiplication {
    compiled_value a, b;
    compiled_value bias; /* may be None */
    double beta, alpha;
    int64_t shapes[3][2], strides[3][2]; /* for images, of a, b and out as matrices */
    bool of_images;
};

struct product {
    const char *name;

    /* False if the call is no plain product. */
    bool (*read)(struct multiplication *m, const compiled_value *const *arguments,
                 const DLTensor *result);
};

static bool read_mm(struct multiplication *m, const compiled_value *const *arguments,
                    const DLTensor *result)
{
    (void)result;
    m->a = *arguments[0];
    m->b = *arguments[1];
    return true;
}

static bool read_addmm(struct multiplication *m, const compiled_value *const *arguments,
                       const DLTensor *result)
{
    m->bias = *arguments[0];
    m->beta = real_of(arguments[3]);
    m->alpha = real_of(arguments[4]);
    return is_number(arguments[3]) && is_number(arguments[4]) && read_mm(m, arguments + 1, result);
}

static bool all_equal(const compiled_value *list, int64_t wanted)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].integer != wanted)
            return false;
    }
    return list->kind == COMPILED_LIST;
}

static bool is_channels_last(const DLTensor *image)
{
    static const int order[] = { 1, 3, 2, 0 };
    int64_t stride = 1;
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        int64_t size = image->shape[order[i]];
        if (size < 1 || (size > 1 && image->strides[order[i]] != stride))
            return false;
        stride *= size;
    }
    return true;
}

static compiled_value as_matrix(struct multiplication *m, size_t which, compiled_value value)
{
    if (m->of_images) {
        value.tensor.ndim = 2;
        value.tensor.shape = m->shapes[which];
        value.tensor.strides = m->strides[which];
    }
    return value;
}

static bool read_convolution(struct multiplication *m, const compiled_value *const *arguments,
                             const DLTensor *result)
{
    enum {
        IMAGE,
        WEIGHT,
        BIAS,
        STRIDE,
        PADDING,
        DILATION,
        TRANSPOSED,
        OUTPUT_PADDING,
        GROUPS
    };
    const DLTensor *image = &arguments[IMAGE]->tensor, *weight = &arguments[WEIGHT]->tensor;
    if (image->ndim != 4 || weight->ndim != 4 || dtype_from_dlpack(image->dtype) != DTYPE_F32 ||
        weight->shape[2] != 1 || weight->shape[3] != 1 || !all_equal(arguments[STRIDE], 1) ||
        !all_equal(arguments[PADDING], 0) || arguments[TRANSPOSED]->integer ||
        arguments[GROUPS]->integer != 1 || !is_channels_last(image) || !is_channels_last(result))
        return false;
    int64_t pixels = image->shape[0] * image->shape[2] * image->shape[3];
    int64_t in = image->shape[1], out = weight->shape[0];
    *m = (struct multiplication){
        .bias = *arguments[BIAS],
        .beta = 1,
        .alpha = 1,
        .shapes = { { pixels, in }, { weight->shape[1], out }, { pixels, out } },
        .strides = { { in, 1 }, { weight->strides[1], weight->strides[0] }, { out, 1 } },
        .of_images = true,
    };
    m->a = as_matrix(m, 0, *arguments[IMAGE]);
    m->b = as_matrix(m, 1, *arguments[WEIGHT]);
    return true;
}

static const struct product products[] = {
    { "aten::mm", read_mm },
    { "aten::bmm", read_mm },
    { "aten::addmm", read_addmm },
    { "aten::convolution", read_convolution },
};

const struct product *product_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(products); i++) {
        if (strcmp(name, products[i].name) == 0)
            return &products[i];
    }
    return NULL;
}

static struct matrices matrices_of(const DLTensor *tensor)
{
    const int64_t *strides = tensor->strides + tensor->ndim - 2;
    return (struct matrices){ (float *)tensor_first_element(tensor),
                              tensor->ndim == 3 ? tensor->strides[0] : 0, strides[0], strides[1] };
}

static struct gemm gemm_of(const struct multiplication *m, const DLTensor *out)
{
    const DLTensor *a = &m->a.tensor;
    return (struct gemm){
        .batch = a->ndim == 3 ? a->shape[0] : 1,
        .rows = a->shape[a->ndim - 2],
        .depth = a->shape[a->ndim - 1],
        .columns = out->shape[out->ndim - 1],
        .a = matrices_of(a),
        .b = matrices_of(&m->b.tensor),
        .out = matrices_of(out),
        .adds = m->bias.kind == COMPILED_TENSOR,
    };
}

/* ATen's own checks are skipped, so the operands must be seen to fit. */
static bool suits_gemm(const struct multiplication *m, const struct gemm *gemm)
{
    const DLTensor *a = &m->a.tensor, *b = &m->b.tensor;
    double each = (double)gemm->rows * (double)gemm->depth * (double)gemm->columns;
    return dtype_from_dlpack(a->dtype) == DTYPE_F32 && dtype_from_dlpack(b->dtype) == DTYPE_F32 &&
           b->shape[b->ndim - 2] == gemm->depth && m->beta == 1 && m->alpha == 1 &&
           MIN(gemm->rows, MIN(gemm->depth, gemm->columns)) >= GEMM_LEAST_SIDE &&
           each >= GEMM_LEAST_WORK_EACH && each * (double)gemm->batch >= GEMM_LEAST_WORK;
}

struct operands {
    const struct aten *aten;
    aten_tensor *a, *b, *bias, *out;
};

static void release_operands(struct operands *operands)
{
    aten_tensor *const tensors[] = { operands->a, operands->b, operands->bias, operands->out };
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        operands->aten->delete_tensor(tensors[i]);
}

static aten_status run_blas(const struct operands *operands, const struct multiplication *m)
{
    const struct aten *aten = operands->aten;
    if (operands->bias)
        return aten->addmm(operands->out, operands->bias, operands->a, operands->b, m->beta,
                           m->alpha);
    return (m->a.tensor.ndim == 3 ? aten->bmm : aten->mm)(operands->out, operands->a, operands->b);
}

bool product_run(const struct host_op *op, const struct aten *aten, compiled_call *call,
                 const compiled_value *const *arguments)
{
    struct multiplication m = { .beta = 1, .alpha = 1 };
    if (call->result_count != 1 || call->results[0].kind != COMPILED_TENSOR ||
        !op->product->read(&m, arguments, &call->results[0].tensor) ||
        !compiled_call_allocate(call, 0, NULL, NULL))
        return false;
    compiled_value result = as_matrix(&m, 2, call->results[0]);
    CLEANUP(release_operands)
    struct operands operands = {
        .aten = aten,
        .a = aten_view(aten, &m.a),
        .b = aten_view(aten, &m.b),
        .bias = m.bias.kind == COMPILED_TENSOR ? aten_view(aten, &m.bias) : NULL,
        .out = aten_view(aten, &result),
    };
    if (!operands.a || !operands.b || !operands.out ||
        (m.bias.kind == COMPILED_TENSOR && !operands.bias))
        return false;
    struct gemm gemm = gemm_of(&m, &result.tensor);
    if (op->avoids_blas && suits_gemm(&m, &gemm) &&
        (!gemm.adds || aten->copy(operands.out, operands.bias, false) == 0) &&
        gemm_multiply(aten, &gemm))
        return true;
    return run_blas(&operands, &m) == 0;
}
