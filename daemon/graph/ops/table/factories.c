/* Ops that make a tensor from sizes and numbers, or copy one whole. Devices are ignored. */
#include "daemon/graph/ops/table/families.h"

static struct shape checked_shape(struct lowering *lw, const struct value *sizes)
{
    struct shape shape = as_sizes(lw, sizes);
    for (size_t d = 0; d < shape.rank; d++)
        CHECK(lw, size_le(constant(lw, 0), shape.sizes[d]), "%s is not a shape",
              shape_text(lw, shape));
    return shape;
}

static struct prim *number_prim(struct lowering *lw, const struct value *number, enum dtype dtype)
{
    /* Zero bits can be stored in any type. */
    if (!dtype_is_generated(dtype) && values_equal(number, value_int(lw, 0)) &&
        dtype_def(dtype)->size == 1)
        return prim_bitcast(lw->program, value_prim(lw, number, DTYPE_U8), dtype);
    return dtype_is_half(dtype) ? prim_cast(lw->program, value_prim(lw, number, DTYPE_F32), dtype)
                                : value_prim(lw, number, dtype);
}

/* Eager lets a single element of a half type overflow. */
static void require_fill_fits(struct lowering *lw, struct value *number, enum dtype dtype,
                              struct shape shape)
{
    if (!dtype_is_half(dtype) ||
        !size_is(size_product(lw->graph->sizes, shape.sizes, shape.rank), 1))
        CALL(lw, "fitting", number, value_dtype(lw, dtype));
}

/* Fills with the variant, unless the op takes a value. Memory that eager leaves unset is 0. */
static struct value *lower_full(struct lowering *lw, const struct op_call *call)
{
    struct value *self = ARG("self"), *number = ARG("fill_value");
    enum dtype dtype = lw->graph->default_dtype;
    if (!is_none(ARG("dtype")))
        dtype = as_dtype(lw, ARG("dtype"));
    else if (!is_none(self))
        dtype = as_tensor(lw, self)->dtype;
    else if (!is_none(number))
        dtype = result_type(lw, &number, 1);
    if (!is_none(ARG("layout")) && !is_text(ARG("layout"), "strided"))
        decline(lw, "only the host makes tensors that are not strided");

    struct shape shape =
        is_none(ARG("size")) ? prim_shape(as_tensor(lw, self)) : checked_shape(lw, ARG("size"));
    number = is_none(number) ? value_int(lw, call->op->def->variant) : number;
    require_fill_fits(lw, number, dtype, shape);
    struct prim *prim = broadcast_to(lw, number_prim(lw, number, dtype), shape);
    if (is_none(ARG("stride")))
        return tensor_new(lw, prim, NULL);

    struct shape strides = as_sizes(lw, ARG("stride"));
    if (strides.rank != shape.rank)
        fail(lw, "there are %zu sizes and %zu strides", shape.rank, strides.rank);
    if (strides_are_dense(lw, shape, strides.sizes))
        return tensor_new(lw, prim, strides.sizes);
    const struct size *span = strides_span(lw, shape, strides.sizes);
    struct prim *cells =
        broadcast_to(lw, number_prim(lw, number, dtype), (struct shape){ 1, &span });
    return tensor_view(lw, tensor_new(lw, cells, NULL), prim, strides.sizes, constant(lw, 0));
}

static struct value *lower_iota(struct lowering *lw, const struct op_call *call)
{
    const struct size *length = as_size(lw, ARG("length"));
    return tensor_new(lw, prim_iota(lw->program, (struct shape){ 1, &length }, 0), NULL);
}

static struct prim *cast(struct lowering *lw, struct prim *prim, enum dtype dtype)
{
    if (prim->dtype == dtype)
        return prim;
    if (dtype_category(prim->dtype) == CATEGORY_COMPLEX ||
        dtype_category(dtype) == CATEGORY_COMPLEX)
        decline(lw, "only the host converts complex numbers");
    enum dtype via = !dtype_is_float(dtype) ? DTYPE_I64 : dtype == DTYPE_F64 ? dtype : DTYPE_F32;
    if (!dtype_is_generated(prim->dtype))
        prim = CALL(lw, "decoded", tensor_new(lw, prim, NULL), value_dtype(lw, via))->prim;
    if (!dtype_is_generated(dtype))
        return CALL(lw, "encoded", tensor_new(lw, prim, NULL), value_dtype(lw, dtype))->prim;
    return prim_cast(lw->program, prim, dtype);
}

static struct value *lower_to_copy(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, call->values[0]);
    enum dtype dtype = is_none(ARG("dtype")) ? self->dtype : as_dtype(lw, ARG("dtype"));
    return tensor_new(lw, cast(lw, self, dtype), NULL);
}

static struct value *lower_copy(struct lowering *lw, const struct op_call *call)
{
    const struct prim *self = as_tensor(lw, ARG("self"));
    struct value *source = call->values[1];
    if (is_number(ARG("value")))
        require_fill_fits(lw, source, self->dtype, prim_shape(self));
    struct prim *prim = is_number(source) ? number_prim(lw, source, self->dtype)
                                          : cast(lw, as_tensor(lw, source), self->dtype);
    return tensor_new(lw, broadcast_to(lw, prim, prim_shape(self)), NULL);
}

#define FILLS(number) .lower = lower_full, .variant = (number), NO_GRADIENT
#define SIZED "SymInt[] size, *, " OPTIONS
#define WINDOW(name)                                  \
    name "(int window_length, *, " OPTIONS "); " name \
         ".periodic(int window_length, bool periodic, *, " OPTIONS ")"
#define LIKE "Tensor self, *, " OPTIONS ", " FORMAT

const struct op_def factory_ops[] = {
    { "empty.memory_format(" SIZED ", " FORMAT "); zeros(" SIZED "); "
      "new_empty(Tensor self, " SIZED "); new_zeros(Tensor self, " SIZED "); "
      "full(SymInt[] size, Scalar fill_value, *, " OPTIONS "); "
      "new_full(Tensor self, SymInt[] size, Scalar fill_value, *, " OPTIONS ")",
      FILLS(0) },
    { "ones(" SIZED "); new_ones(Tensor self, " SIZED ")", FILLS(1) },
    { "empty_like(" LIKE "); zeros_like(" LIKE "); "
      "full_like(Tensor self, Scalar fill_value, *, " OPTIONS ", " FORMAT ")",
      .layout = LAYOUT_PRESERVED, FILLS(0) },
    { "ones_like(" LIKE ")", .layout = LAYOUT_PRESERVED, FILLS(1) },
    { "empty_strided(SymInt[] size, SymInt[] stride, *, " OPTIONS "); "
      "new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, " OPTIONS ")",
      .layout = LAYOUT_OWN, FILLS(0) },
    { "empty_permuted(SymInt[] size, int[] physical_layout, *, " OPTIONS ")", .layout = LAYOUT_OWN,
      .formula = "laid = clone(permute(empty(size, dtype=dtype), physical_layout), "
                 "memory_format=contiguous_format);"
                 "movedim(laid, span(0, len(size)), physical_layout)" },
    { "helper::or_default(ScalarType? dtype)", .formula = "given(dtype, common_type([1.0]))" },
    { "scalar_tensor(Scalar s, *, " OPTIONS ")",
      .formula = "full([], s, dtype=or_default(dtype))" },

    { "helper::counting(SymInt length)", .lower = lower_iota },

    /* Floating elements are computed in f64, as eager's are. */
    { "arange(Scalar end, *, " OPTIONS "); arange.start(Scalar start, Scalar end, *, " OPTIONS "); "
      "arange.start_step(Scalar start, Scalar end, Scalar step=1, *, " OPTIONS ")",
      .formula = "wanted = given(dtype, common_type([start, end, step, 0]));"
                 "whole = wanted == int64; first = given(start, 0); by = given(step, 1);"
                 "a = math.trunc(first) if whole else first; b = math.trunc(end) if whole else end;"
                 "d = math.trunc(by) if whole else by; exact = not is_real(a + b + d);"
                 "require(wanted != bool, 'it is not defined for b8');"
                 "require(d != 0, 'the step must not be 0');"
                 "require((b - a) * d >= 0, 'the step leads away from the end');"
                 "i = counting(-((a - b) // d) if exact else math.ceil((b - a) / d));"
                 "cast(scaled(i if exact else cast(i, float64), d) + a, wanted)" },
    { "prims::iota(SymInt length, *, SymInt start, SymInt step, ScalarType dtype, Device device, "
      "bool requires_grad)",
      .formula = "cast(scaled(arange(length), step) + start, dtype)" },
    { "linspace(Scalar start, Scalar end, int steps, *, " OPTIONS ")",
      .formula =
          "wanted = or_default(dtype); i = arange(steps, dtype=float64);"
          "a = cast(full([], start, dtype=wanted), float64);"
          "b = cast(full([], end, dtype=wanted), float64);"
          "by = (b - a) / torch.sym_max(steps - 1, 1);"
          "cast(where(i < torch.sym_max(steps // 2, 1), a + by * i, b - by * (steps - 1 - i)), "
          "wanted)" },
    { "logspace(Scalar start, Scalar end, int steps, float base=10.0, *, " OPTIONS ")",
      .formula = "cast(base ** linspace(start, end, steps, dtype=float64), or_default(dtype))" },
    { "helper::cosine_window(SymInt n, bool? periodic, float[] terms, ScalarType? dtype)",
      .formula = "require(n >= 0, 'the length is negative');"
                 "x = arange(n, dtype=float64) * 6.283185307179586 / "
                 "torch.sym_max(n - 1 + given(periodic, True), 1);"
                 "window = terms[0] - terms[1] * cos(x) + terms[2] * cos(2 * x);"
                 "out = cast(where(full([], n == 1), 1, window), or_default(dtype));"
                 "require_float(out); out" },
    { WINDOW("hann_window"),
      .formula = "cosine_window(window_length, periodic, [0.5, 0.5, 0], dtype)" },
    { WINDOW("hamming_window"),
      .formula = "cosine_window(window_length, periodic, [0.54, 0.46, 0], dtype)" },
    { WINDOW("blackman_window"),
      .formula = "cosine_window(window_length, periodic, [0.42, 0.5, 0.08], dtype)" },
    { "eye(SymInt n, *, " OPTIONS "); eye.m(SymInt n, SymInt m, *, " OPTIONS ")",
      .formula = "cast(unsqueeze(arange(n), 1) == arange(given(m, n)), or_default(dtype))" },

    { "_to_copy(Tensor self, *, " OPTIONS ", bool non_blocking=False, " FORMAT "); "
      "clone(Tensor self, *, " FORMAT ")",
      .layout = LAYOUT_PRESERVED, .lower = lower_to_copy, .gradient = "d_self = grad" },
    { "prims::convert_element_type(Tensor a, ScalarType dtype)", .layout = LAYOUT_PRESERVED,
      .lower = lower_to_copy, .gradient = "d_a = grad" },
    { "copy(Tensor self, Tensor src, bool non_blocking=False)", .layout = LAYOUT_KEPT,
      .lower = lower_copy, .gradient = "d_self = zeros_like(self); d_src = grad" },
    { UNARY("zero"), .layout = LAYOUT_PRESERVED, .formula = "fill(self, 0)" },
    { "fill.Scalar(Tensor self, Scalar value); fill.Tensor(Tensor self, Tensor value)",
      .layout = LAYOUT_PRESERVED, .lower = lower_copy,
      .gradient = "d_self = zeros_like(self); d_value = grad" },
    { 0 },
};
