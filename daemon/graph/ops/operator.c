#include "daemon/graph/ops/operator.h"

#include <math.h>
#include <string.h>

#include "daemon/graph/ops/declared.h"
#include "shared/scope.h"

enum operator_kind {
    ADD,
    SUB,
    MUL,
    TRUE_DIV,
    FLOOR_DIV,
    MOD,
    POW,
    MINIMUM,
    MAXIMUM,
    AND,
    OR,
    XOR,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    EQ,
    NE,
    LT,
    LE,
    GT,
    GE,
};

static const struct operator_def {
    const char *symbol;
    const char *function;  /* the target in a graph */
    const char *op;        /* for tensors */
    const char *reflected; /* takes the operands swapped, if the left one is a number */
} operators[] = {
    [ADD] = { "+", "operator.add", "aten.add.Tensor", "aten.add.Tensor" },
    [SUB] = { "-", "operator.sub", "aten.sub.Tensor", "aten.rsub.Scalar" },
    [MUL] = { "*", "operator.mul", "aten.mul.Tensor", "aten.mul.Tensor" },
    [TRUE_DIV] = { "/", "operator.truediv", "aten.div.Tensor", NULL },
    [FLOOR_DIV] = { "//", "operator.floordiv", "aten.floor_divide.default", NULL },
    [MOD] = { "%", "operator.mod", "remainder", NULL },
    [POW] = { "**", "operator.pow", "pow", NULL },
    [MINIMUM] = { "min", "torch.sym_min", "minimum", NULL },
    [MAXIMUM] = { "max", "torch.sym_max", "maximum", NULL },
    [AND] = { "&", "operator.and_", "bitwise_and", "bitwise_and" },
    [OR] = { "|", "operator.or_", "bitwise_or", "bitwise_or" },
    [XOR] = { "^", "operator.xor", "bitwise_xor", "bitwise_xor" },
    [SHIFT_LEFT] = { "<<", "operator.lshift", "bitwise_left_shift", NULL },
    [SHIFT_RIGHT] = { ">>", "operator.rshift", "bitwise_right_shift", NULL },
    [EQ] = { "==", "operator.eq", "eq", "eq" },
    [NE] = { "!=", "operator.ne", "ne", "ne" },
    [LT] = { "<", "operator.lt", "lt", "gt" },
    [LE] = { "<=", "operator.le", "le", "ge" },
    [GT] = { ">", "operator.gt", "gt", "lt" },
    [GE] = { ">=", "operator.ge", "ge", "le" },
};

struct value *tensor_item(struct lowering *lw, struct prim *tensor)
{
    struct prim *element = prim_reshape(lw->program, tensor, (struct shape){ 0 });
    if (dtype_is_float(generated_dtype(lw, tensor->dtype)))
        return value_runtime_real(lw, prim_cast(lw->program, element, DTYPE_F64));

    const struct size *symbol = symbol_for_result(lw);
    prim_item(lw->program, element, symbol);
    return tensor->dtype == DTYPE_BOOL ? value_condition(lw, size_ne(symbol, constant(lw, 0)))
                                       : value_size(lw, symbol);
}

static const struct size *nonzero_divisor(struct lowering *lw, const struct size *divisor)
{
    CHECK(lw, size_ne(divisor, constant(lw, 0)), "division by zero");
    return divisor;
}

/* Null where sizes cannot express the result. */
static struct value *apply_to_sizes(struct lowering *lw, enum operator_kind kind,
                                    const struct value *left, const struct value *right)
{
    const struct size *a = left->size, *b = right->size;
    bool conditions = left->kind == VALUE_BOOL && right->kind == VALUE_BOOL;
    bool small_count = size_is_constant(b) && b->value >= 0 && b->value < 63;
    switch (kind) {
    case ADD:
        return value_size(lw, size_add(a, b));
    case SUB:
        return value_size(lw, size_sub(a, b));
    case MUL:
        return value_size(lw, size_mul(a, b));
    case FLOOR_DIV:
        return value_size(lw, size_floordiv(a, nonzero_divisor(lw, b)));
    case MOD:
        return value_size(lw, size_mod(a, nonzero_divisor(lw, b)));
    case POW:
        return small_count ? value_size(lw, size_power(a, b->value)) : NULL;
    case MINIMUM:
        return value_size(lw, size_min(a, b));
    case MAXIMUM:
        return value_size(lw, size_max(a, b));
    case AND:
        return conditions ? value_condition(lw, size_min(a, b)) : NULL;
    case OR:
        return conditions ? value_condition(lw, size_max(a, b)) : NULL;
    case XOR:
        return conditions ? value_condition(lw, size_ne(a, b)) : NULL;
    case SHIFT_LEFT:
        return small_count ? value_size(lw, size_mul_int(a, INT64_C(1) << b->value)) : NULL;
    case SHIFT_RIGHT:
        return small_count ? value_size(lw, size_floordiv(a, constant(lw, INT64_C(1) << b->value)))
                           : NULL;
    case EQ:
    case NE:
        return value_condition(lw, kind == EQ ? size_eq(a, b) : size_ne(a, b));
    case LT:
    case GT:
        return value_condition(lw, kind == LT ? size_lt(a, b) : size_lt(b, a));
    case LE:
    case GE:
        return value_condition(lw, kind == LE ? size_le(a, b) : size_le(b, a));
    default:
        return NULL;
    }
}

static struct value *apply_to_reals(struct lowering *lw, enum operator_kind kind, double a,
                                    double b)
{
    switch (kind) {
    case ADD:
        return value_real(lw, a + b);
    case SUB:
        return value_real(lw, a - b);
    case MUL:
        return value_real(lw, a * b);
    case TRUE_DIV:
        return value_real(lw, a / b);
    case POW:
        return value_real(lw, pow(a, b));
    case MINIMUM:
    case MAXIMUM:
        return value_real(lw, kind == MINIMUM ? fmin(a, b) : fmax(a, b));
    case EQ:
    case NE:
        return value_bool(lw, (a == b) == (kind == EQ));
    case LT:
    case GT:
        return value_bool(lw, kind == LT ? a < b : a > b);
    case LE:
    case GE:
        return value_bool(lw, kind == LE ? a <= b : a >= b);
    default:
        return NULL;
    }
}

static struct value *apply_to_numbers(struct lowering *lw, enum operator_kind kind,
                                      struct value *left, struct value *right)
{
    bool real = left->kind == VALUE_REAL || right->kind == VALUE_REAL || kind == TRUE_DIV;
    struct value *result = NULL;
    if (!real)
        result = apply_to_sizes(lw, kind, left, right);
    else if (is_constant_number(left) && is_constant_number(right))
        result = apply_to_reals(lw, kind, as_real(lw, left), as_real(lw, right));
    if (result)
        return result;

    /* A kernel computes the rest. */
    enum dtype dtype = real ? DTYPE_F64 : DTYPE_I64;
    result = CALL(lw, operators[kind].op, convert(lw, left, dtype), convert(lw, right, dtype));
    return tensor_item(lw, result->prim);
}

static struct value *apply_to_lists(struct lowering *lw, enum operator_kind kind,
                                    const struct value *left, const struct value *right)
{
    size_t own = as_list(lw, left)->count;
    if (kind == ADD) {
        struct value *list = value_list(lw, own + as_list(lw, right)->count);
        for (size_t i = 0; i < list->count; i++)
            list->items[i] = i < own ? left->items[i] : right->items[i - own];
        return list;
    }
    int64_t times = as_int(lw, right);
    if (kind != MUL || times > GRAPH_MAX_NODES / (int64_t)MAX(own, 1))
        fail(lw, "this operator is not defined for a list");
    struct value *list = value_list(lw, own * MAX(times, 0));
    for (size_t i = 0; i < list->count; i++)
        list->items[i] = left->items[i % own];
    return list;
}

static struct value *apply(struct lowering *lw, enum operator_kind kind, struct value *left,
                           struct value *right)
{
    const struct operator_def *def = &operators[kind];
    if (is_number(left) && is_number(right))
        return lw->tracer ? CALL(lw, def->function, left, right)
                          : apply_to_numbers(lw, kind, left, right);
    if (is_number(left) && is_tensor(right) && def->reflected)
        return CALL(lw, def->reflected, right, left);
    if ((is_tensor(left) || is_number(left)) && (is_tensor(right) || is_number(right)))
        return CALL(lw, def->op, left, right);
    if (kind == EQ || kind == NE)
        return value_bool(lw, values_equal(left, right) == (kind == EQ));
    return apply_to_lists(lw, kind, left, right);
}

static struct value *apply_unary(struct lowering *lw, const char *symbol, struct value *operand)
{
    if (!strcmp(symbol, "not")) {
        return operand->kind == VALUE_BOOL ? value_condition(lw, size_not(operand->size))
                                           : value_bool(lw, !as_truth(lw, operand));
    }
    if (is_tensor(operand))
        return CALL(lw, *symbol == '-' ? "neg" : "bitwise_not", operand);
    return *symbol == '-' ? apply(lw, MUL, operand, value_int(lw, -1))
                          : apply(lw, SUB, value_int(lw, -1), operand);
}

struct value *apply_operator(struct lowering *lw, const char *symbol, struct value *left,
                             struct value *right)
{
    if (!right)
        return apply_unary(lw, symbol, left);
    for (enum operator_kind kind = 0; kind < COUNT_OF(operators); kind++) {
        if (!strcmp(operators[kind].symbol, symbol))
            return apply(lw, kind, left, right);
    }
    fail(lw, "a formula uses the unknown operator %s", symbol);
}

struct value *lower_operator(struct lowering *lw, const struct op_call *call)
{
    enum operator_kind kind = 0;
    while (strcmp(operators[kind].function, call->op->target) != 0)
        kind++;
    return apply(lw, kind, call->values[0], call->values[1]);
}
