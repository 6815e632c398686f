#include "daemon/graph/ops/formula.h"

#include <math.h>
#include <string.h>

#include "daemon/graph/ops/operator.h"

enum {
    MAX_STATEMENTS = 24,
    MAX_ADDED_NAMES = 3,
};

struct statement {
    const char *name; /* null for a bare expression */
    const struct expr *expr;
};

struct formula {
    size_t count;
    const struct statement *statements;
};

struct scope {
    struct lowering *lw;
    const struct formula *formula;
    const struct op_call *call;
    struct value **variables; /* by statement; null until it is used */
    size_t added_count;
    struct argument added[MAX_ADDED_NAMES];
};

const struct expr *formula_parse_expr(struct arena *arena, const char **cursor)
{
    struct error err;
    const char *start = *cursor;
    const struct expr *expr = expr_parse(arena, cursor, &err);
    if (!expr)
        g_error("op table: %s in \"%s\"", err.message, start);
    return expr;
}

const struct formula *formula_parse(struct arena *arena, const char *text)
{
    if (!text)
        return NULL;

    struct statement statements[MAX_STATEMENTS] = { 0 };
    struct formula *formula = ARENA_NEW(arena, struct formula, 1);
    while (*text) {
        g_assert(formula->count < MAX_STATEMENTS);
        struct statement *statement = &statements[formula->count++];
        size_t length = python_name_length(text);
        if (g_str_has_prefix(text + length, " = ")) {
            statement->name = arena_strndup(arena, text, length);
            text += length + strlen(" = ");
        }
        statement->expr = formula_parse_expr(arena, &text);
        if (*text && *text != ';')
            g_error("op table: expected ';' before \"%s\"", text);
        text = *text ? python_skip_spaces(text + 1) : text;
    }
    formula->statements = arena_copy(arena, statements, formula->count * sizeof *statements);
    return formula;
}

static struct value *evaluate(struct scope *scope, const struct expr *expr);

struct scope *scope_new(struct lowering *lw, const struct formula *formula,
                        const struct op_call *call)
{
    struct scope *scope = ARENA_NEW(lw->arena, struct scope, 1);
    *scope = (struct scope){
        .lw = lw,
        .formula = formula,
        .call = call,
        .variables = ARENA_NEW(lw->arena, struct value *, formula->count),
    };
    return scope;
}

void scope_add(struct scope *scope, const char *name, struct value *value)
{
    g_assert(scope->added_count < MAX_ADDED_NAMES);
    scope->added[scope->added_count++] = (struct argument){ name, value };
}

struct value *scope_variable(struct scope *scope, const char *name)
{
    for (size_t i = 0; i < scope->formula->count; i++) {
        const struct statement *statement = &scope->formula->statements[i];
        if (!statement->name || strcmp(statement->name, name) != 0)
            continue;
        if (!scope->variables[i])
            scope->variables[i] = evaluate(scope, statement->expr);
        return scope->variables[i];
    }
    return NULL;
}

static struct value *find_name(struct scope *scope, const char *name)
{
    if (!scope->call)
        return NULL;
    for (size_t i = 0; i < scope->added_count; i++) {
        if (!strcmp(scope->added[i].keyword, name))
            return scope->added[i].value;
    }
    int index = op_parameter_index(scope->call->op, name);
    return index >= 0 ? scope->call->values[index] : scope_variable(scope, name);
}

static struct value *evaluate_word(struct scope *scope, const char *name)
{
    struct lowering *lw = scope->lw;
    if (!strcmp(name, "None"))
        return value_none(lw);
    if (!strcmp(name, "True") || !strcmp(name, "False"))
        return value_bool(lw, name[0] == 'T');

    struct value *value = find_name(scope, name);
    if (value)
        return value;
    if (!strcmp(name, "inf") || !strcmp(name, "nan"))
        return value_real(lw, name[0] == 'i' ? INFINITY : NAN);
    if (scope->call && op_row_has_parameter(scope->call->op, name))
        return value_none(lw);
    if (g_str_has_suffix(name, "_format") || !strcmp(name, "channels_last"))
        return value_literal(lw, arg_text(ARG_ENUM, name));

    enum dtype dtype;
    if (!dtype_find(name, &dtype))
        fail(lw, "a formula uses the unknown name %s", name);
    return value_dtype(lw, dtype);
}

static struct value *attribute(struct lowering *lw, struct value *value, const char *name)
{
    const struct prim *prim = as_tensor(lw, value);
    if (!strcmp(name, "shape"))
        return value_shape(lw, prim_shape(prim));
    if (!strcmp(name, "dtype"))
        return value_dtype(lw, prim->dtype);
    if (!strcmp(name, "ndim"))
        return value_int(lw, prim->rank);
    if (!strcmp(name, "numel"))
        return value_size(lw, prim_numel(lw->program, prim));
    if (!strcmp(name, "strides"))
        return value_shape(lw, (struct shape){ prim->rank, tensor_strides(lw, value) });
    if (!strcmp(name, "offset"))
        return value_size(lw, value->offset);
    if (!strcmp(name, "is_float"))
        return value_bool(lw, dtype_is_float(prim->dtype));
    if (!strcmp(name, "is_half"))
        return value_bool(lw, dtype_is_half(prim->dtype));
    fail(lw, "a formula uses the unknown attribute %s", name);
}

static struct value *evaluate_name(struct scope *scope, const char *name)
{
    const char *dot = strchr(name, '.');
    if (!dot)
        return evaluate_word(scope, name);
    const char *word = arena_strndup(scope->lw->arena, name, dot - name);
    return attribute(scope->lw, evaluate_word(scope, word), dot + 1);
}

static struct value *evaluate_call(struct scope *scope, const struct expr *expr)
{
    struct argument *arguments = ARENA_NEW(scope->lw->arena, struct argument, expr->count);
    for (size_t i = 0; i < expr->count; i++) {
        arguments[i].keyword = expr->items[i]->keyword;
        arguments[i].value = evaluate(scope, expr->items[i]);
    }
    return call_name(scope->lw, expr->text, arguments, expr->count);
}

static struct value *evaluate_binary(struct scope *scope, const struct expr *expr)
{
    struct lowering *lw = scope->lw;
    struct value *left = evaluate(scope, expr->items[0]);
    bool is_and = !strcmp(expr->text, "and");
    if (!is_and && strcmp(expr->text, "or") != 0)
        return apply_operator(lw, expr->text, left, evaluate(scope, expr->items[1]));

    if (left->kind == VALUE_BOOL && !size_is_constant(left->size))
        return apply_operator(lw, is_and ? "&" : "|", left, evaluate(scope, expr->items[1]));
    return as_truth(lw, left) == is_and ? evaluate(scope, expr->items[1]) : left;
}

static struct value *evaluate(struct scope *scope, const struct expr *expr)
{
    struct lowering *lw = scope->lw;
    switch (expr->kind) {
    case EXPR_NAME:
        return evaluate_name(scope, expr->text);
    case EXPR_INT:
        return value_int(lw, expr->integer);
    case EXPR_FLOAT:
        return value_real(lw, expr->real);
    case EXPR_STRING:
        return value_literal(lw, arg_text(ARG_STRING, expr->text));
    case EXPR_LIST:
    case EXPR_TUPLE: {
        struct value *list = value_list(lw, expr->count);
        for (size_t i = 0; i < expr->count; i++)
            list->items[i] = evaluate(scope, expr->items[i]);
        return list;
    }
    case EXPR_CALL:
        return evaluate_call(scope, expr);
    case EXPR_INDEX: {
        struct value *list = evaluate(scope, expr->items[0]);
        return list_item(lw, list, as_int(lw, evaluate(scope, expr->items[1])));
    }
    case EXPR_UNARY:
        return apply_operator(lw, expr->text, evaluate(scope, expr->items[0]), NULL);
    case EXPR_BINARY:
        return evaluate_binary(scope, expr);
    case EXPR_IF:
        return evaluate(scope, expr->items[as_truth(lw, evaluate(scope, expr->items[0])) ? 1 : 2]);
    default:
        fail(lw, "a formula cannot hold %.20s", expr->start);
    }
}

struct value *scope_run(struct scope *scope)
{
    const struct formula *formula = scope->formula;
    struct value *last = value_none(scope->lw);
    for (size_t i = 0; i < formula->count; i++) {
        if (!formula->statements[i].name)
            last = evaluate(scope, formula->statements[i].expr);
    }
    return last;
}

struct value *formula_run(struct lowering *lw, const struct formula *formula,
                          const struct op_call *call)
{
    return scope_run(scope_new(lw, formula, call));
}

struct value *formula_constant(struct lowering *lw, const struct expr *expr)
{
    return evaluate(&(struct scope){ .lw = lw }, expr);
}
