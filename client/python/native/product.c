/* Matrix products, which the shim can write into the pool's memory, and the convolutions that are
 * one: those cost oneDNN several times as much to set up. */
#include "client/python/native/operator.h"
#include "client/run/layout.h"

/* Below these, oneDNN's cost for each call outweighs its speed. */
enum {
    LINEAR_LEAST_SIDE = 2,
    LINEAR_LEAST_MULTIPLICATIONS = 1 << 21,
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

/* oneDNN has fast kernels only for a weight without gaps. */
static bool suits_linear(const struct multiplication *m)
{
    const DLTensor *a = &m->a.tensor, *b = &m->b.tensor, *bias = &m->bias.tensor;
    int64_t rows = a->shape[0], depth = b->shape[0], columns = b->shape[1];
    bool dense = (b->strides[0] == columns && b->strides[1] == 1) ||
                 (b->strides[0] == 1 && b->strides[1] == depth);
    bool plain_bias = m->bias.kind == COMPILED_NONE ||
                      (bias->ndim == 1 && bias->shape[0] == columns && bias->strides[0] == 1);
    return dense && plain_bias && m->beta == 1 && m->alpha == 1 &&
           dtype_from_dlpack(a->dtype) == DTYPE_F32 && rows >= LINEAR_LEAST_SIDE &&
           depth >= LINEAR_LEAST_SIDE && columns >= LINEAR_LEAST_SIDE &&
           (double)rows * (double)depth * (double)columns >= LINEAR_LEAST_MULTIPLICATIONS;
}

static bool run_linear(const struct host_op *linear, const struct aten *aten, compiled_call *call,
                       const struct multiplication *m)
{
    compiled_value operands[] = {
        m->a,
        m->b,
        m->bias,
        { COMPILED_STRING, .text = "none" }, /* the activation, its scalars and its algorithm */
        { .kind = COMPILED_LIST },
        { .kind = COMPILED_NONE },
    };
    const DLTensor *b = &m->b.tensor, planned = call->results[0].tensor;
    operands[1].tensor.shape = (int64_t[]){ b->shape[1], b->shape[0] };
    operands[1].tensor.strides = (int64_t[]){ b->strides[1], b->strides[0] };
    for (size_t i = 0; i < COUNT_OF(operands); i++)
        operands[i].keyword = NULL;
    compiled_call inner = *call;
    inner.arguments = operands;
    inner.argument_count = COUNT_OF(operands);
    if (host_op_call(linear, aten, &inner, NULL) != HOST_DONE)
        return false;
    if (m->of_images) {
        void *data = call->results[0].tensor.data;
        call->results[0].tensor = planned;
        call->results[0].tensor.data = data;
    }
    return true;
}

static bool run_blas(const struct aten *aten, compiled_call *call, struct multiplication *m)
{
    if (!compiled_call_allocate(call, 0, NULL, NULL))
        return false;
    compiled_value result = as_matrix(m, 2, call->results[0]);
    aten_tensor *out = aten_view(aten, &result);
    aten_tensor *a = aten_view(aten, &m->a), *b = aten_view(aten, &m->b);
    aten_tensor *bias = m->bias.kind == COMPILED_TENSOR ? aten_view(aten, &m->bias) : NULL;
    aten_status status = bias ? aten->addmm(out, bias, a, b, m->beta, m->alpha)
                              : (m->a.tensor.ndim == 3 ? aten->bmm : aten->mm)(out, a, b);
    aten_tensor *const tensors[] = { out, bias, a, b };
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        aten->delete_tensor(tensors[i]);
    return status == 0;
}

bool product_run(const struct host_op *op, const struct aten *aten, compiled_call *call,
                 const compiled_value *const *arguments)
{
    struct multiplication m = { .beta = 1, .alpha = 1 };
    if (call->result_count != 1 || call->results[0].kind != COMPILED_TENSOR ||
        !op->product->read(&m, arguments, &call->results[0].tensor))
        return false;
    return (op->linear && suits_linear(&m) && run_linear(op->linear, aten, call, &m)) ||
           run_blas(aten, call, &m);
}
