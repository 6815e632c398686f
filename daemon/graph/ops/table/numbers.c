/* Python's functions, the ops that turn tensors into numbers, and assertions. */
#include <math.h>

#include "daemon/graph/ops/operator.h"
#include "daemon/graph/ops/table/families.h"

static struct value *lower_getitem(struct lowering *lw, const struct op_call *call)
{
    return list_item(lw, ARG("a"), as_int(lw, ARG("b")));
}

static double round_constant(enum scalar_op op, double real)
{
    switch (op) {
    case SCALAR_FLOOR:
        return floor(real);
    case SCALAR_CEIL:
        return ceil(real);
    case SCALAR_ROUND:
        return nearbyint(real);
    default:
        return trunc(real);
    }
}

static struct value *lower_to_int(struct lowering *lw, const struct op_call *call)
{
    struct value *number = ARG("a");
    enum scalar_op op = call->op->def->variant;
    if (number->kind != VALUE_REAL)
        return value_size(lw, number->size);
    if (number->prim)
        return tensor_item(lw,
                           prim_cast(lw->program, compute(lw, op, number->prim, NULL), DTYPE_I64));

    double rounded = round_constant(op, number->real);
    if (!(fabs(rounded) < 0x1p63))
        fail(lw, "%g does not fit an integer", number->real);
    return value_int(lw, (int64_t)rounded);
}

static struct value *lower_sum(struct lowering *lw, const struct op_call *call)
{
    const struct value *terms = ARG("a");
    struct value *sum = value_int(lw, 0);
    for (size_t i = 0; i < terms->count; i++)
        sum = apply_operator(lw, "+", sum, terms->items[i]);
    return sum;
}

static struct value *lower_item(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, ARG("self"));
    CHECK(lw, size_eq(prim_numel(lw->program, self), constant(lw, 1)),
          "a tensor of sizes %s is not a single number", shape_text(lw, prim_shape(self)));
    return tensor_item(lw, self);
}

static struct value *lower_is_contiguous(struct lowering *lw, const struct op_call *call)
{
    struct shape shape = prim_shape(as_tensor(lw, ARG("self")));
    return value_bool(lw, tensor_has_strides(lw, ARG("self"),
                                             strides_of_format(lw, shape, ARG("memory_format"))));
}

#define OPERATOR(name) name "(Any a, Any b)"

/* Python raises an error where libm leaves the finite numbers. */
#define OF_A_REAL(name)                                         \
    "math::" name "(Scalar a); torch::_sym_" name "(Scalar a)", \
        .formula = "x = soften(a, float64); y = " name "(x);"   \
                   "require(isfinite(y) | ~isfinite(x), 'the argument is out of range'); item(y)"

const struct op_def number_ops[] = {
    { OPERATOR("operator::getitem"), .lower = lower_getitem },
    { "operator::add(Any a, Any b); operator::sub(Any a, Any b); operator::mul(Any a, Any b); "
      "operator::truediv(Any a, Any b); operator::floordiv(Any a, Any b); "
      "operator::mod(Any a, Any b); operator::pow(Any a, Any b); operator::and_(Any a, Any b); "
      "operator::or_(Any a, Any b); operator::xor(Any a, Any b); operator::lshift(Any a, Any b); "
      "operator::rshift(Any a, Any b); operator::eq(Any a, Any b); operator::ne(Any a, Any b); "
      "operator::lt(Any a, Any b); operator::le(Any a, Any b); operator::gt(Any a, Any b); "
      "operator::ge(Any a, Any b); torch::sym_min(Any a, Any b); torch::sym_max(Any a, Any b)",
      .lower = lower_operator },
    { "operator::neg(Any a)", .formula = "-a" },
    { "operator::pos(Any a)", .formula = "a" },
    { "operator::invert(Any a)", .formula = "~a" },
    { "operator::abs(Scalar a); builtins::abs(Scalar a)", .formula = "torch.sym_max(a, -a)" },
    { "operator::not_(bool a); torch::sym_not(bool a)", .formula = "not a" },
    { "torch::sym_ite(bool a, Scalar b, Scalar c)", .formula = "a * b + (not a) * c" },
    { "torch::sym_sum(Scalar[] a)", .lower = lower_sum },
    { "torch::sym_float(Scalar a)", .formula = "a * 1.0" },
    { "math::sqrt(Scalar a); torch::sym_sqrt(Scalar a); torch::_sym_sqrt(Scalar a)",
      .formula = "item(sqrt(soften(a, float64)))" },
    { OF_A_REAL("sin") },
    { OF_A_REAL("cos") },
    { OF_A_REAL("tan") },
    { OF_A_REAL("asin") },
    { OF_A_REAL("acos") },
    { OF_A_REAL("atan") },
    { OF_A_REAL("sinh") },
    { OF_A_REAL("cosh") },
    { OF_A_REAL("tanh") },
    { OF_A_REAL("log2") },
    { "math::pow(Scalar a, Scalar b)", .formula = "(a * 1.0) ** b" },
    { "math::floor(Scalar a)", .lower = lower_to_int, .variant = SCALAR_FLOOR },
    { "math::ceil(Scalar a)", .lower = lower_to_int, .variant = SCALAR_CEIL },
    { "helper::nearest(Scalar a)", .lower = lower_to_int, .variant = SCALAR_ROUND },
    { "builtins::round(Scalar a, int? ndigits=None)",
      .formula = "nearest(a) if ndigits == None else round_real(soften(a, float64), ndigits) if "
                 "is_real(a) "
                 "else a if ndigits >= 0 else round_integer(a, 10 ** -ndigits)" },
    { "helper::round_integer(SymInt a, int unit)",
      .formula = "up = a + unit // 2; (up // unit - (up % (2 * unit) == unit)) * unit" },

    /* Python rounds the exact value, so what scaling has lost decides a tie. */
    { "helper::round_real(Tensor x, int digits)",
      .formula = "require(operator.abs(digits) <= 22, 'it rounds to at most 22 digits');"
                 "ten = 10.0 ** operator.abs(digits); y = x / ten if digits < 0 else x * ten;"
                 "lost = prims.fma(-y, ten, x) if digits < 0 else prims.fma(x, ten, -y);"
                 "is_close = (abs(y - round(y)) == 0.5) & (lost != 0);"
                 "n = copysign(where(is_close, y + copysign(0.5, lost), round(y)), x);"
                 "item(where(abs(y) < 2.0 ** 53, n * ten if digits < 0 else n / ten, x))" },
    { "math::trunc(Scalar a); torch::sym_int(Scalar a)", .lower = lower_to_int,
      .variant = SCALAR_TRUNC },

    { "_local_scalar_dense(Tensor self); item(Tensor self)", .lower = lower_item },
    { "sym_size.int(Tensor self, int dim)", .formula = "self.shape[dim]" },
    { "sym_stride.int(Tensor self, int dim)", .formula = "self.strides[dim]" },
    { "sym_numel(Tensor self)", .formula = "self.numel" },
    { "sym_storage_offset(Tensor self)", .formula = "self.offset" },
    { "sym_is_contiguous(Tensor self, MemoryFormat memory_format=contiguous_format)",
      .lower = lower_is_contiguous },

    { "_assert_scalar(Scalar self, str assert_msg)", .formula = "require(self != 0, assert_msg)" },
    { "_assert_async(Tensor self); _assert_async.msg(Tensor self, str assert_msg)",
      .formula = "require(self != 0, given(assert_msg, 'an assertion failed'))" },
    { "_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, "
      "ScalarType? dtype=None, *, Device? device=None, Layout? layout=None)",
      .formula = "require_sizes(a, given(size, a.shape), 'the tensor');"
                 "require(a.dtype == given(dtype, a.dtype), 'the tensor has another type')" },
    { "sym_constrain_range(Scalar size, *, int? min=None, int? max=None)",
      .formula = "require(size >= given(min, size) and size <= given(max, size), "
                 "'a number is out of its stated range')" },
    { "sym_constrain_range_for_size(Scalar size, *, int? min=None, int? max=None)",
      .formula = "sym_constrain_range(size, min=given(min, 0), max=max)" },
    { 0 },
};
