/* Matrix products, which the shim can write into the pool's memory, and the convolutions that are
 * one: those cost oneDNN several times as much to set up. */
#include "client/python/native/operator.h"
#include "client/run/layout.h"

/* Below these, oneDNN's cost for each call outweighs its speed. Work counts multiplications. */
enum {
    ONEDNN_LEAST_SIDE = 2,
    ONEDNN_LEAST_WORK_EACH = 1 << 15,
    ONEDNN_LEAST_WORK = 1 << 21,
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

/* Each matrix has no gaps, row by row or column by column, and there is none between them. */
static bool is_dense(const DLTensor *tensor)
{
    const int64_t *shape = tensor->shape + tensor->ndim - 2;
    const int64_t *strides = tensor->strides + tensor->ndim - 2;
    return ((strides[0] == shape[1] && strides[1] == 1) ||
            (strides[0] == 1 && strides[1] == shape[0])) &&
           (tensor->ndim == 2 || tensor->strides[0] == shape[0] * shape[1]);
}

/* PyTorch copies an operand with gaps for oneDNN, which is too dear for a weight. */
static bool suits_onednn(const struct multiplication *m)
{
    const DLTensor *a = &m->a.tensor, *b = &m->b.tensor;
    int64_t rows = a->shape[a->ndim - 2], depth = a->shape[a->ndim - 1];
    int64_t columns = b->shape[b->ndim - 1], batch = a->ndim == 3 ? a->shape[0] : 1;
    double each = (double)rows * (double)depth * (double)columns;
    return is_dense(b) && m->beta == 1 && m->alpha == 1 &&
           dtype_from_dlpack(a->dtype) == DTYPE_F32 && rows >= ONEDNN_LEAST_SIDE &&
           depth >= ONEDNN_LEAST_SIDE && columns >= ONEDNN_LEAST_SIDE &&
           each >= ONEDNN_LEAST_WORK_EACH && each * (double)batch >= ONEDNN_LEAST_WORK;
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

static void multiply_in_onednn(int64_t begin, int64_t end, void *context)
{
    (void)begin, (void)end;
    const struct operands *operands = context;
    operands->aten->onednn_matmul(operands->a, operands->b, operands->out, operands->bias ? 1 : 0,
                                  1);
}

/* A loop of one item runs on this thread, where the shim catches what it throws. */
static aten_status run_onednn(struct operands *operands)
{
    const struct aten *aten = operands->aten;
    aten_status status = operands->bias ? aten->copy(operands->out, operands->bias, false) : 0;
    return status ? status : aten->parallel_for(0, 1, 1, multiply_in_onednn, operands);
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
    bool in_onednn = op->prefers_onednn && aten->onednn_matmul && suits_onednn(&m);
    return (in_onednn ? run_onednn(&operands) : run_blas(&operands, &m)) == 0;
}
