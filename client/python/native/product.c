/* Matrix products, which the shim can write into the pool's memory. */
#include "client/python/native/operator.h"
#include "client/run/layout.h"

/* Below these, oneDNN's cost for each call outweighs its speed. */
enum {
    LINEAR_LEAST_SIDE = 8,
    LINEAR_LEAST_MULTIPLICATIONS = 1 << 21,
};

struct product {
    const char *name;
    bool has_bias; /* which comes first; then beta and alpha follow the matrices */
    bool batched;
};

static const struct product products[] = {
    { .name = "aten::mm" },
    { .name = "aten::bmm", .batched = true },
    { .name = "aten::addmm", .has_bias = true },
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
static bool suits_linear(const DLTensor *a, const DLTensor *b)
{
    int64_t m = a->shape[0], k = b->shape[0], n = b->shape[1];
    bool dense =
        (b->strides[0] == n && b->strides[1] == 1) || (b->strides[0] == 1 && b->strides[1] == k);
    return dense && dtype_from_dlpack(a->dtype) == DTYPE_F32 && m >= LINEAR_LEAST_SIDE &&
           k >= LINEAR_LEAST_SIDE && n >= LINEAR_LEAST_SIDE &&
           (double)m * (double)k * (double)n >= LINEAR_LEAST_MULTIPLICATIONS;
}

static bool is_plain_bias(const compiled_value *const *arguments)
{
    const DLTensor *bias = &arguments[0]->tensor;
    return bias->ndim == 1 && bias->shape[0] == arguments[2]->tensor.shape[1] &&
           bias->strides[0] == 1 && real_of(arguments[3]) == 1 && real_of(arguments[4]) == 1;
}

static bool run_linear(const struct host_op *op, const struct aten *aten, compiled_call *call,
                       const compiled_value *const *arguments)
{
    bool has_bias = op->product->has_bias;
    const compiled_value *a = arguments[has_bias], *b = arguments[has_bias + 1];
    if (!suits_linear(&a->tensor, &b->tensor) || (has_bias && !is_plain_bias(arguments)))
        return false;
    compiled_value operands[] = {
        *a,
        *b,
        has_bias ? *arguments[0] : (compiled_value){ .kind = COMPILED_NONE },
        { COMPILED_STRING, .text = "none" }, /* the activation, its scalars and its algorithm */
        { .kind = COMPILED_LIST },
        { .kind = COMPILED_NONE },
    };
    operands[1].tensor.shape = (int64_t[]){ b->tensor.shape[1], b->tensor.shape[0] };
    operands[1].tensor.strides = (int64_t[]){ b->tensor.strides[1], b->tensor.strides[0] };
    for (size_t i = 0; i < COUNT_OF(operands); i++)
        operands[i].keyword = NULL;
    compiled_call linear = *call;
    linear.arguments = operands;
    linear.argument_count = COUNT_OF(operands);
    return host_op_call(op->linear, aten, &linear, NULL) == HOST_DONE;
}

bool product_run(const struct host_op *op, const struct aten *aten, compiled_call *call,
                 const compiled_value *const *arguments)
{
    bool has_bias = op->product->has_bias;
    if (has_bias && !(is_number(arguments[3]) && is_number(arguments[4])))
        return false;
    if (op->linear && run_linear(op, aten, call, arguments))
        return true;
    if (!compiled_call_allocate(call, 0, NULL, NULL))
        return false;
    aten_tensor *out = aten_view(aten, &call->results[0]);
    aten_tensor *bias = has_bias ? aten_view(aten, arguments[0]) : NULL;
    aten_tensor *a = aten_view(aten, arguments[has_bias]);
    aten_tensor *b = aten_view(aten, arguments[has_bias + 1]);
    aten_status status =
        has_bias ? aten->addmm(out, bias, a, b, real_of(arguments[3]), real_of(arguments[4]))
                 : (op->product->batched ? aten->bmm : aten->mm)(out, a, b);
    aten_tensor *const tensors[] = { out, bias, a, b };
    for (size_t i = 0; i < COUNT_OF(tensors); i++)
        aten->delete_tensor(tensors[i]);
    return status == 0;
}
