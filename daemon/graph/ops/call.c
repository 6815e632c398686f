#include "daemon/graph/ops/call.h"

#include <string.h>

#include "daemon/graph/ops/formula.h"
#include "daemon/graph/ops/host.h"

enum {
    MAX_CALL_DEPTH = 200
};

/* How closely arguments must fit. PyTorch takes a number for a tensor, where no overload is for
 * numbers. */
enum fit {
    FIT_EXACT,
    FIT_LOOSE,
};

static bool item_fits(enum parameter_kind kind, const struct value *value, enum fit fit)
{
    bool is_dtype = value->kind == VALUE_LITERAL && value->literal.kind == ARG_DTYPE;
    switch (kind) {
    case PARAMETER_TENSOR:
        return is_tensor(value) || (fit == FIT_LOOSE && is_number(value));
    case PARAMETER_SCALAR:
    case PARAMETER_FLOAT:
        return is_number(value);
    case PARAMETER_INT:
        return value->kind == VALUE_INT || (fit == FIT_LOOSE && value->kind == VALUE_BOOL);
    case PARAMETER_BOOL:
        return value->kind == VALUE_BOOL || (fit == FIT_LOOSE && value->kind == VALUE_INT);
    case PARAMETER_DTYPE:
        return is_dtype;
    case PARAMETER_TEXT:
        return value->kind == VALUE_LITERAL && !is_dtype;
    default:
        return true;
    }
}

static bool fits(const struct op_parameter *parameter, const struct value *value, enum fit fit)
{
    if (parameter->optional && is_none(value))
        return true;
    if (!parameter->list || (parameter->repeat && value->kind != VALUE_LIST))
        return item_fits(parameter->kind, value, fit);
    if (value->kind != VALUE_LIST)
        return false;
    for (size_t i = 0; i < value->count; i++) {
        const struct value *item = value->items[i];
        if (!(parameter->optional_items && is_none(item)) && !item_fits(parameter->kind, item, fit))
            return false;
    }
    return true;
}

static bool place_arguments(const struct op_call *call, enum fit fit, struct error *why)
{
    const struct op *op = call->op;
    for (size_t i = 0; i < call->argument_count; i++) {
        const struct argument *argument = &call->arguments[i];
        int index = argument->keyword ? op_parameter_index(op, argument->keyword) : (int)i;
        if (index < 0)
            return error_set(why, ERR_INPUT, "there is no parameter %s", argument->keyword);
        if (!argument->keyword && (i >= op->parameter_count || op->parameters[i].keyword_only))
            return error_set(why, ERR_INPUT, "there are more than %zu positional arguments", i);

        const struct op_parameter *parameter = &op->parameters[index];
        if (call->values[index])
            return error_set(why, ERR_INPUT, "%s is given twice", parameter->name);
        if (!fits(parameter, argument->value, fit))
            return error_set(why, ERR_INPUT, "%s must be %s, not %s", parameter->name,
                             parameter->type, value_description(argument->value));
        call->values[index] = argument->value;
    }
    for (size_t i = 0; i < op->parameter_count; i++) {
        if (!call->values[i] && !op->parameters[i].default_value)
            return error_set(why, ERR_INPUT, "%s is missing", op->parameters[i].name);
    }
    return true;
}

static bool bind(struct lowering *lw, struct op_call *call, const struct op *op, enum fit fit,
                 struct error *why)
{
    struct value *values[OP_MAX_PARAMETERS] = { 0 };
    struct op_call trial = *call;
    trial.op = op;
    trial.values = values;
    if (!op->any_arguments && !place_arguments(&trial, fit, why))
        return false;

    for (size_t i = 0; i < op->parameter_count; i++) {
        const struct op_parameter *parameter = &op->parameters[i];
        if (!values[i])
            values[i] = formula_constant(lw, parameter->default_value);
        if (parameter->repeat && is_number(values[i])) {
            struct value *list = value_list(lw, parameter->repeat);
            for (size_t k = 0; k < list->count; k++)
                list->items[k] = values[i];
            values[i] = list;
        }
    }
    call->op = op;
    call->values = arena_copy(lw->arena, values, op->parameter_count * sizeof *values);
    return true;
}

static bool bind_any(struct lowering *lw, struct op_call *call, const struct op *first)
{
    for (enum fit fit = FIT_EXACT; fit <= FIT_LOOSE; fit++) {
        for (const struct op *op = first; op; op = op->next_overload) {
            if (bind(lw, call, op, fit, NULL))
                return true;
        }
    }
    return false;
}

static const struct op *overloads_of_default(struct lowering *lw, const char *target)
{
    if (!g_str_has_suffix(target, ".default"))
        return NULL;
    const char *name = g_str_has_prefix(target, "aten.") ? target + strlen("aten.") : target;
    size_t length = strlen(name) - MIN(strlen(name), strlen(".default"));
    const struct op *first = op_by_name(lw->ops, arena_strndup(lw->arena, name, length));
    return first && !first->helper ? first : NULL;
}

bool call_bind(struct lowering *lw, const char *target, const struct argument *arguments,
               size_t count, struct op_call *call)
{
    struct error why;
    *call = (struct op_call){ .arguments = arguments, .argument_count = count };
    const struct op *op = op_by_target(lw->ops, target);
    if ((op && bind(lw, call, op, FIT_LOOSE, &why)) ||
        bind_any(lw, call, overloads_of_default(lw, target)))
        return true;

    /* The arguments of a host op are for the host to judge: its version may have more. */
    if (op && (!op->def->host || op->formula))
        fail(lw, "%s", why.message);
    return false;
}

struct value *call_name(struct lowering *lw, const char *name, const struct argument *arguments,
                        size_t count)
{
    struct op_call call = { .arguments = arguments, .argument_count = count };
    const struct op *first = op_by_name(lw->ops, name);
    if (!first || !bind_any(lw, &call, first)) {
        struct error why;
        const struct op *op = first ? first : op_by_target(lw->ops, name);
        if (!op)
            fail(lw, "a formula calls the unknown op %s", name);
        if (!bind(lw, &call, op, FIT_LOOSE, &why))
            fail(lw, "in %s, %s", name, why.message);
    }
    return lw->tracer && !call.op->helper ? lw->tracer(lw, &call) : call_run(lw, &call);
}

struct value *call_values(struct lowering *lw, const char *name, struct value *const *values,
                          size_t count)
{
    struct argument *arguments = ARENA_NEW(lw->arena, struct argument, count);
    for (size_t i = 0; i < count; i++)
        arguments[i].value = values[i];
    return call_name(lw, name, arguments, count);
}

struct value *call_arg(struct lowering *lw, const struct op_call *call, const char *name)
{
    int index = op_parameter_index(call->op, name);
    return index >= 0 ? call->values[index] : value_none(lw);
}

static struct value *run_definition(struct lowering *lw, const struct op_call *call)
{
    const struct op *op = call->op;
    if (op->def->lower)
        return op->def->lower(lw, call);
    return op->formula ? formula_run(lw, op->formula, call) : value_none(lw);
}

static bool is_named(const struct op_parameter *parameter, const char *const *names)
{
    return g_strv_contains(names, parameter->name);
}

static bool is_condition(const struct op *op, size_t index)
{
    static const char *const names[] = { "condition", "mask", NULL };
    return op->def->promotion == PROMOTE_SELECT && is_named(&op->parameters[index], names);
}

static bool is_operand(const struct op *op, size_t index)
{
    static const char *const names[] = { "self", "other", "exponent", "min", "max", NULL };
    const struct op_parameter *parameter = &op->parameters[index];
    return !is_condition(op, index) &&
           (parameter->kind == PARAMETER_TENSOR || is_named(parameter, names));
}

static enum dtype common_dtype(struct lowering *lw, const struct op_call *call)
{
    struct value *operands[OP_MAX_PARAMETERS];
    size_t count = 0;
    for (size_t i = 0; i < call->op->parameter_count; i++) {
        if (is_operand(call->op, i))
            operands[count++] = call->values[i];
        else if (is_condition(call->op, i) && as_tensor(lw, call->values[i])->dtype != DTYPE_BOOL)
            fail(lw, "the %s must be a bool tensor", call->op->parameters[i].name);
    }

    enum dtype dtype = result_type(lw, operands, count);
    enum promotion promotion = call->op->def->promotion;
    if ((promotion == PROMOTE_NUMBER && dtype == DTYPE_BOOL) ||
        (promotion == PROMOTE_BITS && dtype_is_float(dtype)) ||
        (promotion == PROMOTE_REAL && !dtype_is_float(dtype)))
        fail(lw, "it is not defined for %s", dtype_text(dtype));
    return promotion == PROMOTE_FLOAT && !dtype_is_float(dtype) ? lw->graph->default_dtype : dtype;
}

static struct prim *promoted_prim(struct lowering *lw, const struct op_call *call,
                                  const struct value *operand)
{
    if (!dtype_is_half(call->dtype) || (is_tensor(operand) && operand->prim->dtype == call->dtype))
        return value_prim(lw, operand, call->dtype);

    struct prim *wide = value_prim(lw, operand, DTYPE_F32);
    bool is_exact = call->op->def->exact_numbers && operand == call->values[1] &&
                    size_is(prim_numel(lw->program, wide), 1);
    return (is_exact ? prim_soft_cast : prim_cast)(lw->program, wide, call->dtype);
}

/* Such as a slope, which eager converts to the type that it computes in. */
static void require_settings_fit(struct lowering *lw, const struct op_call *call)
{
    enum dtype dtype = dtype_is_half(call->dtype) ? DTYPE_F32 : call->dtype;
    for (size_t i = 0; i < call->op->parameter_count; i++) {
        if (call->op->parameters[i].kind == PARAMETER_SCALAR && !is_operand(call->op, i))
            CALL(lw, "fitting", call->values[i], value_dtype(lw, dtype));
    }
}

struct prim *call_operand(struct lowering *lw, const struct op_call *call,
                          const struct value *operand)
{
    return broadcast_to(lw, promoted_prim(lw, call, operand), call->shape);
}

/* A formula sees its operands as tensors of the common type. */
static struct value **promoted_values(struct lowering *lw, const struct op_call *call)
{
    size_t count = call->op->parameter_count;
    struct value **values = arena_copy(lw->arena, call->values, count * sizeof *values);
    for (size_t i = 0; i < count; i++) {
        if (!is_operand(call->op, i) || is_none(values[i]))
            continue;
        values[i] = lw->tracer ? convert(lw, values[i], call->dtype)
                               : tensor_new(lw, promoted_prim(lw, call, values[i]), NULL);
    }
    return values;
}

static struct value *run_elementwise(struct lowering *lw, const struct op_call *given)
{
    const struct op *op = given->op;
    struct op_call call = *given;
    call.dtype = common_dtype(lw, given);
    require_settings_fit(lw, &call);
    call.shape = (struct shape){ 0 };
    for (size_t i = 0; i < op->parameter_count; i++) {
        if (is_tensor(given->values[i]))
            call.shape = shape_broadcast(lw, call.shape, prim_shape(given->values[i]->prim));
    }
    if (op->formula)
        call.values = promoted_values(lw, &call);

    enum dtype dtype = op->def->promotion == PROMOTE_TEST ? DTYPE_BOOL : call.dtype;
    struct value *result = convert(lw, run_definition(lw, &call), dtype);
    if (!shapes_equal(prim_shape(result->prim), call.shape))
        result = CALL(lw, "expand", result, value_shape(lw, call.shape));

    struct value *fresh = tensor_new(
        lw, result->prim, strides_following(lw, call.shape, given->values, op->parameter_count));
    fresh->node = result->node;
    return fresh;
}

static bool has_complex_operand(const struct op_call *call)
{
    for (size_t i = 0; i < call->op->parameter_count; i++) {
        const struct value *value = call->values[i];
        if (is_tensor(value) && dtype_category(value->prim->dtype) == CATEGORY_COMPLEX)
            return true;
    }
    return false;
}

static struct value *run_complex(struct lowering *lw, const struct op_call *call)
{
    struct prim *result = as_tensor(lw, formula_run(lw, call->op->if_complex, call));
    return tensor_new(
        lw, result,
        strides_following(lw, prim_shape(result), call->values, call->op->parameter_count));
}

static bool suggests_channels_last(struct lowering *lw, const struct value *value)
{
    if (value->kind != VALUE_LIST)
        return is_tensor(value) && tensor_is_channels_last(lw, value);
    for (size_t i = 0; i < value->count; i++) {
        if (!suggests_channels_last(lw, value->items[i]))
            return false;
    }
    return value->count > 0;
}

static const struct size *const *result_strides(struct lowering *lw, const struct op_call *call,
                                                struct value *result)
{
    struct shape shape = prim_shape(result->prim);
    const struct value *format = call_arg(lw, call, "memory_format");
    if (!is_none(format) && !is_text(format, "preserve_format"))
        return strides_of_format(lw, shape, format);

    struct value *const *first = &call->values[0];
    switch (call->op->def->layout) {
    case LAYOUT_PRESERVED:
        return is_tensor(*first) && (*first)->prim->rank == shape.rank
                   ? strides_following(lw, shape, first, 1)
                   : NULL;
    case LAYOUT_KEPT:
        return strides_overlap(lw, shape, (*first)->strides)
                   ? strides_following(lw, shape, first, 1)
                   : (*first)->strides;
    case LAYOUT_SUGGESTED:
        return shape.rank >= 4 && suggests_channels_last(lw, *first)
                   ? strides_channels_last(lw, shape)
                   : NULL;
    case LAYOUT_OWN:
        return result->strides;
    default:
        return NULL;
    }
}

/* Whatever its definition returned, the results of an op that is no view alias nothing. */
static struct value *with_own_storage(struct lowering *lw, const struct op_call *call,
                                      struct value *result, bool follows_rule)
{
    if (result->kind == VALUE_LIST) {
        struct value *list = value_list(lw, result->count);
        for (size_t i = 0; i < list->count; i++)
            list->items[i] = with_own_storage(lw, call, result->items[i],
                                              i == 0 || call->op->def->layout == LAYOUT_OWN);
        list->node = result->node;
        return list;
    }
    if (!is_tensor(result))
        return result;
    struct value *fresh =
        tensor_new(lw, result->prim, follows_rule ? result_strides(lw, call, result) : NULL);
    fresh->node = result->node;
    return fresh;
}

struct value *call_run(struct lowering *lw, const struct op_call *call)
{
    const struct op *op = call->op;
    if (++lw->depth > MAX_CALL_DEPTH)
        fail(lw, "its arguments are too long");

    struct value *result;
    if (op->if_complex && has_complex_operand(call)) {
        result = run_complex(lw, call);
    } else if (op->def->promotion != PROMOTE_NONE) {
        result = run_elementwise(lw, call);
    } else {
        result = run_definition(lw, call);
        bool is_python =
            !g_str_has_prefix(op->target, "aten.") && !g_str_has_prefix(op->target, "prims.");
        if (op->def->host && is_none(result))
            result = host_run_row(lw, call);
        else if (!op->view && !op->views_items && !op->def->gives_parts && !is_python)
            result = with_own_storage(lw, call, result, true);
    }
    lw->depth--;
    return result;
}
