/* Functions that formulas of several families use. */
#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/ops/table/scalars.h"

static struct value *lower_require(struct lowering *lw, const struct op_call *call)
{
    struct value *condition = ARG("condition");
    const char *message = ARG("message")->literal.text;
    if (is_tensor(condition))
        prim_require(lw->program, value_prim(lw, condition, DTYPE_BOOL), message);
    else if (condition->kind == VALUE_BOOL)
        CHECK(lw, condition->size, "%s", message);
    else if (!as_truth(lw, condition))
        fail(lw, "%s", message);
    return value_none(lw);
}

static struct value *lower_decline(struct lowering *lw, const struct op_call *call)
{
    decline(lw, "%s", ARG("reason")->literal.text);
}

static struct value *lower_require_functionalized(struct lowering *lw, const struct op_call *call)
{
    (void)call;
    if (!lw->infers_only)
        fail(lw, "it writes to its arguments, and the graph was not functionalized");
    return value_none(lw);
}

static struct value *lower_tracing(struct lowering *lw, const struct op_call *call)
{
    (void)call;
    return value_bool(lw, lw->tracer != NULL);
}

static struct value *lower_equals(struct lowering *lw, const struct op_call *call)
{
    return value_bool(lw, values_equal(call->values[0], call->values[1]));
}

static struct value *lower_is_kind(struct lowering *lw, const struct op_call *call)
{
    return value_bool(lw, (int)call->values[0]->kind == call->op->def->variant);
}

static struct value *lower_is_constant(struct lowering *lw, const struct op_call *call)
{
    return value_bool(lw, size_is_constant(as_size(lw, ARG("size"))));
}

static struct value *lower_len(struct lowering *lw, const struct op_call *call)
{
    return value_int(lw, as_list(lw, call->values[0])->count);
}

static struct value *lower_part(struct lowering *lw, const struct op_call *call)
{
    const struct value *items = as_list(lw, ARG("items"));
    int64_t count = items->count, start = as_int(lw, ARG("start"));
    int64_t end = is_none(ARG("end")) ? count : as_int(lw, ARG("end"));
    start = CLAMP(start < 0 ? start + count : start, 0, count);
    end = CLAMP(end < 0 ? end + count : end, start, count);

    struct value *part = value_list(lw, 0);
    part->items = items->items + start;
    part->count = end - start;
    return part;
}

static struct value *lower_span(struct lowering *lw, const struct op_call *call)
{
    int64_t start = as_int(lw, ARG("start")), end = as_int(lw, ARG("end"));
    if (start < 0 || start > end || end > GRAPH_MAX_RANK)
        fail(lw, "a tensor has too few dimensions");
    struct value *list = value_list(lw, end - start);
    for (size_t i = 0; i < list->count; i++)
        list->items[i] = value_int(lw, start + i);
    return list;
}

static struct value *lower_product(struct lowering *lw, const struct op_call *call)
{
    struct shape shape = as_sizes(lw, ARG("sizes"));
    return value_size(lw, size_product(lw->graph->sizes, shape.sizes, shape.rank));
}

static struct value *lower_axis(struct lowering *lw, const struct op_call *call)
{
    return value_int(lw, as_dim(lw, ARG("dim"), as_int(lw, ARG("rank"))));
}

enum dims_query {
    DIMS_LISTED,
    DIMS_OTHERS,
    DIMS_SIZES,
    DIMS_KEPT,
};

static struct value *lower_dims(struct lowering *lw, const struct op_call *call)
{
    const struct prim *self = as_tensor(lw, ARG("self"));
    uint32_t dims = as_dims(lw, ARG("dim"), self->rank);
    enum dims_query query = call->op->def->variant;
    struct value *list = value_list(lw, self->rank);
    list->count = 0;
    for (size_t d = 0; d < self->rank; d++) {
        bool listed = dims >> d & 1;
        if (query == DIMS_KEPT)
            list->items[list->count++] = value_size(lw, listed ? constant(lw, 1) : self->shape[d]);
        else if (listed != (query == DIMS_OTHERS))
            list->items[list->count++] =
                query == DIMS_SIZES ? value_size(lw, self->shape[d]) : value_int(lw, d);
    }
    return list;
}

static struct value *lower_soften(struct lowering *lw, const struct op_call *call)
{
    struct value *self = ARG("self");
    return is_none(self) ? self : convert(lw, self, as_dtype(lw, ARG("dtype")));
}

static struct value *lower_common_type(struct lowering *lw, const struct op_call *call)
{
    const struct value *operands = as_list(lw, ARG("operands"));
    return value_dtype(lw, result_type(lw, operands->items, operands->count));
}

static struct value *lower_common_shape(struct lowering *lw, const struct op_call *call)
{
    return value_shape(lw, shape_broadcast(lw, as_sizes(lw, ARG("a")), as_sizes(lw, ARG("b"))));
}

static struct value *lower_same_sizes(struct lowering *lw, const struct op_call *call)
{
    struct shape shape = prim_shape(as_tensor(lw, ARG("self"))), wanted = as_sizes(lw, ARG("size"));
    const struct size *same = constant(lw, shape.rank == wanted.rank);
    for (size_t d = 0; d < MIN(shape.rank, wanted.rank); d++)
        same = size_min(same, size_eq(shape.sizes[d], wanted.sizes[d]));
    CHECK(lw, same, "%s has sizes %s, and must have %s", ARG("name")->literal.text,
          shape_text(lw, shape), shape_text(lw, wanted));
    return value_none(lw);
}

static struct value *lower_same_type(struct lowering *lw, const struct op_call *call)
{
    const struct value *self = ARG("self");
    enum dtype wanted = as_dtype(lw, ARG("dtype"));
    if (!is_none(self) && as_tensor(lw, self)->dtype != wanted)
        fail(lw, "%s is %s, and must be %s", ARG("name")->literal.text,
             dtype_text(self->prim->dtype), dtype_text(wanted));
    return value_none(lw);
}

static struct value *lower_sum_to(struct lowering *lw, const struct op_call *call)
{
    struct value *self = ARG("self");
    struct shape shape = prim_shape(as_tensor(lw, self)), wanted = as_sizes(lw, ARG("size"));
    if (shapes_equal(shape, wanted))
        return self;
    if (shape_broadcast(lw, shape, wanted).rank != shape.rank)
        fail(lw, "%s cannot be summed to %s", shape_text(lw, shape), shape_text(lw, wanted));

    size_t added = shape.rank - wanted.rank;
    struct value *dims = value_list(lw, shape.rank);
    dims->count = 0;
    for (size_t d = 0; d < shape.rank; d++) {
        if (d < added || (size_is(wanted.sizes[d - added], 1) && !size_is(shape.sizes[d], 1)))
            dims->items[dims->count++] = value_int(lw, d);
    }
    if (dims->count > 0)
        self = CALL(lw, "sum", self, dims, value_bool(lw, true));
    return shapes_equal(prim_shape(self->prim), wanted) ? self
                                                        : CALL(lw, "view", self, ARG("size"));
}

const struct op_def helper_ops[] = {
    /* A condition that is symbolic, or a tensor, is checked at run time. */
    { "helper::require(Any condition, str message)", .lower = lower_require },
    { "helper::require_sizes(Tensor self, SymInt[] size, str name)", .lower = lower_same_sizes },
    { "helper::require_type(Tensor? self, ScalarType dtype, str name)", .lower = lower_same_type },
    { "helper::require_float(Tensor self)",
      .formula = "require(self.is_float, 'it needs a floating type')" },
    { "helper::refuse_bool(Tensor self)",
      .formula = "require(self.dtype != bool, 'it is not defined for b8')" },
    { "helper::require_functionalized()", .lower = lower_require_functionalized },
    { "helper::leave_to_host(str reason)", .lower = lower_decline },
    /* Whether the formula is being expanded into nodes, to be differentiated. */
    { "helper::tracing()", .lower = lower_tracing },

    /* False, unlike ==, where only the run would tell. */
    { "helper::equals(Any a, Any b)", .lower = lower_equals },
    { "helper::known(bool condition)", .formula = "equals(condition, True)" },

    { "helper::is_constant(SymInt size)", .lower = lower_is_constant },
    { "helper::is_tensor(Any a)", .lower = lower_is_kind, .variant = VALUE_TENSOR },
    { "helper::is_real(Any a)", .lower = lower_is_kind, .variant = VALUE_REAL },
    { "helper::given(Any a, Any otherwise)", .formula = "otherwise if equals(a, None) else a" },

    { "helper::len(Any items)", .lower = lower_len },
    { "helper::part(Any items, int start, int? end=None)", .lower = lower_part },
    { "helper::span(int start, int end)", .lower = lower_span },
    { "helper::product(SymInt[] sizes)", .lower = lower_product },
    { "helper::total(Any items)",
      .formula = "([items[0]] + scan('add', items[0], part(items, 1)))[-1]" },
    { "helper::replace(Any items, int at, Any by)",
      .formula = "i = axis(at, len(items)); part(items, 0, i) + by + part(items, i + 1)" },

    /* In these, a `dim` that is None or empty stands for all. */
    { "helper::axis(int dim, int rank)", .lower = lower_axis },
    { "helper::axes(Tensor self, Any dim)", .lower = lower_dims, .variant = DIMS_LISTED },
    { "helper::other_axes(Tensor self, Any dim)", .lower = lower_dims, .variant = DIMS_OTHERS },
    { "helper::sizes_at(Tensor self, Any dim)", .lower = lower_dims, .variant = DIMS_SIZES },
    { "helper::kept_shape(Tensor self, Any dim)", .lower = lower_dims, .variant = DIMS_KEPT },
    { "helper::extent(Tensor self, Any dim)", .formula = "product(sizes_at(self, dim))" },

    /* A reduction's result, with its reduced dimensions put back. */
    { "helper::unreduce(Tensor reduced, Tensor self, Any dim)",
      .formula = "shape = kept_shape(self, dim);"
                 "reduced if equals(reduced.shape, shape) else reshape(reduced, shape)" },

    /* A vector, or each element's position, shaped to broadcast along a dimension of `self`. */
    { "helper::along(Tensor? vector, Tensor self, int dim)",
      .formula = "vector and view(vector, replace([1] * self.ndim, dim, [vector.numel]) "
                 "if self.ndim else [])" },
    { "helper::position(Tensor self, int dim)",
      .formula = "along(arange(extent(self, dim)), self, dim)" },

    /* Conversions that need not round: to the type that eager computes in, and back. */
    { "helper::soften(Any self, ScalarType dtype)", .lower = lower_soften },
    { "helper::widen(Tensor? self)",
      .formula = "soften(self, float32) if self and self.is_half else self" },
    { "helper::cast(Tensor self, ScalarType? dtype)",
      .formula =
          "self if given(dtype, self.dtype) == self.dtype else _to_copy(self, dtype=dtype)" },
    { "helper::as_tensor(Any a, Tensor like)",
      .formula = "a if is_tensor(a) else soften(a, like.dtype)" },
    { "helper::common_type(Any operands)", .lower = lower_common_type },
    { "helper::common_shape(SymInt[] a, SymInt[] b)", .lower = lower_common_shape },

    { "helper::least(ScalarType dtype)", .lower = lower_limit, .variant = -1 },
    { "helper::greatest(ScalarType dtype)", .lower = lower_limit, .variant = 1 },

    /* The number or 0-d tensor, unless the type cannot hold it. */
    { "helper::fitting(Any number, ScalarType dtype)", .lower = lower_fitting },
    { "helper::require_fit(Any number, ScalarType dtype)",
      .formula = "x = soften(number, float64); top = greatest(dtype);"
                 "wraps = dtype == uint8 and is_tensor(number) and not number.is_float;"
                 "require(~isfinite(x) | (abs(x) <= top) if dtype == float16 else "
                 "(x >= (-top if wraps else least(dtype))) & (x < top + 1), "
                 "'a value overflows the type of the tensor')" },

    /* A number or tensor as a half type would hold it. For any other type, as it is. */
    { "helper::rounded(Any self, ScalarType dtype)", .lower = lower_rounded },

    { "helper::scaled(Any a, Scalar factor)", .formula = "a if equals(factor, 1) else a * factor" },
    { "helper::sum_to(Tensor self, SymInt[] size)", .lower = lower_sum_to },
    { 0 },
};
