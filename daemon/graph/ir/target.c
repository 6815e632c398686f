#include "daemon/graph/ir/target.h"

#include <string.h>

#include "daemon/graph/ir/python.h"
#include "shared/scope.h"

static const struct {
    const char *sign;
    const char *target;
    size_t operands;
} operators[] = {
    { "+", "operator.add", 2 },     { "-", "operator.sub", 2 },
    { "*", "operator.mul", 2 },     { "//", "operator.floordiv", 2 },
    { "/", "operator.truediv", 2 }, { "%", "operator.mod", 2 },
    { "**", "operator.pow", 2 },    { "<<", "operator.lshift", 2 },
    { ">>", "operator.rshift", 2 }, { "&", "operator.and_", 2 },
    { "|", "operator.or_", 2 },     { "^", "operator.xor", 2 },
    { "==", "operator.eq", 2 },     { "!=", "operator.ne", 2 },
    { "<", "operator.lt", 2 },      { "<=", "operator.le", 2 },
    { ">", "operator.gt", 2 },      { ">=", "operator.ge", 2 },
    { "-", "operator.neg", 1 },     { "+", "operator.pos", 1 },
    { "~", "operator.invert", 1 },
};

/* FX turns the dot of a module's function into an underscore. */
static const struct {
    const char *written;
    const char *meant;
} python_prefixes[] = {
    { "operator.", "operator." },   { "_operator.", "operator." },
    { "_operator_", "operator." },  { "math.", "math." },
    { "math_", "math." },           { "builtins.", "builtins." },
    { "torch.sym_", "torch.sym_" }, { "torch._sym_", "torch._sym_" },
};

size_t dotted_name_parts(const char *text)
{
    for (size_t parts = 1;; parts++, text++) {
        size_t length = python_name_length(text);
        text += length;
        if (length == 0 || *text != '.')
            return length > 0 && !*text ? parts : 0;
    }
}

static const char *python_target(struct graph *graph, const char *name)
{
    if (strcmp(name, "round") == 0 || strcmp(name, "abs") == 0)
        return arena_printf(graph->arena, "builtins.%s", name);
    for (size_t i = 0; i < COUNT_OF(python_prefixes); i++) {
        size_t length = strlen(python_prefixes[i].written);
        if (strncmp(name, python_prefixes[i].written, length) == 0 &&
            dotted_name_parts(name + length) == 1)
            return arena_printf(graph->arena, "%s%s", python_prefixes[i].meant, name + length);
    }
    return NULL;
}

bool target_is_functional_wrapper(const char *name)
{
    static const char *const wrappers[] = {
        "higher_order.auto_functionalized",
        "higher_order.auto_functionalized.default",
        "higher_order.auto_functionalized_v2",
        "higher_order.auto_functionalized_v2.default",
        NULL,
    };
    return g_strv_contains(wrappers, name);
}

const char *target_read(struct graph *graph, const char *name, struct error *err)
{
    const char *python = python_target(graph, name);
    if (python)
        return python;

    const char *op = name + (g_str_has_prefix(name, "torch.ops.") ? strlen("torch.ops.") : 0);
    size_t parts = g_str_has_prefix(op, "torch.") ? 0 : dotted_name_parts(op);
    if (g_str_has_prefix(op, "higher_order.") && !target_is_functional_wrapper(op))
        error_set(err, ERR_INPUT, "%s is not supported: a graph has no control flow", name);
    else if (parts == 2 || parts == 3)
        return parts == 3 ? op : arena_printf(graph->arena, "%s.default", op);
    else
        target_refuse(name, err);
    return NULL;
}

bool target_refuse(const char *name, struct error *err)
{
    return error_set(err, ERR_INPUT,
                     "%.200s is not an op such as aten.add.Tensor; take the graph "
                     "from torch.export or TORCH_LOGS=aot_graphs",
                     name);
}

bool target_is_op(const char *target)
{
    return strchr(target, '.') != strrchr(target, '.');
}

const char *target_of_operator(const char *sign, size_t operands)
{
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].operands == operands && strcmp(operators[i].sign, sign) == 0)
            return operators[i].target;
    }
    return NULL;
}

const char *operator_of_target(const char *target, size_t operands)
{
    for (size_t i = 0; i < COUNT_OF(operators); i++) {
        if (operators[i].operands == operands && strcmp(operators[i].target, target) == 0)
            return operators[i].sign;
    }
    return NULL;
}
