#include "daemon/graph/read/types.h"

#include <inttypes.h>
#include <string.h>

#include "shared/scope.h"

enum {
    MAX_EXPONENT = 64,
    MAX_TUPLE_DEPTH = 8,
};

struct type_reader {
    struct graph *graph;
    GHashTable *types;  /* by text */
    GHashTable *opaque; /* symbols, by the expression that each stands for */
    struct error *err;
};

/* A fraction where that is exact. Otherwise `numerator` is null. */
struct number {
    enum type_kind kind; /* TYPE_NONE after a failure */
    const struct size *numerator, *denominator;
};

static struct number evaluate(struct type_reader *reader, const struct expr *expr);

struct type_reader *type_reader_new(struct graph *graph)
{
    struct type_reader *reader = ARENA_NEW(graph->arena, struct type_reader, 1);
    reader->graph = graph;
    reader->types = arena_table(graph->arena, g_str_hash, g_str_equal);
    reader->opaque = arena_table(graph->arena, g_str_hash, g_str_equal);
    return reader;
}

static struct number whole(enum type_kind kind, const struct size *size)
{
    return (struct number){ kind, size, size_constant(size->pool, 1) };
}

static bool is_whole(struct number number)
{
    return number.numerator && size_is(number.denominator, 1);
}

static struct number inexact(enum type_kind kind)
{
    return (struct number){ .kind = kind };
}

static void write_key(GString *key, const struct expr *expr)
{
    g_string_append_printf(key, "%d %s %" PRId64 " %a(", expr->kind, expr->text ? expr->text : "",
                           expr->integer, expr->real);
    for (size_t i = 0; i < expr->count; i++)
        write_key(key, expr->items[i]);
    g_string_append_c(key, ')');
}

static struct number opaque_integer(struct type_reader *reader, const struct expr *expr)
{
    struct graph *graph = reader->graph;
    g_autoptr(GString) key = g_string_new(NULL);
    write_key(key, expr);
    const struct size *symbol = g_hash_table_lookup(reader->opaque, key->str);
    if (!symbol) {
        /* A fresh "u" name could be one that the text has yet to use. */
        size_t number = size_pool_symbol_count(graph->sizes);
        const char *name;
        do
            name = arena_printf(graph->arena, "v%zu", number++);
        while (size_find_symbol(graph->sizes, name));
        symbol = size_symbol(graph->sizes, name);
        g_hash_table_insert(reader->opaque, (char *)graph_intern(graph, key->str), (void *)symbol);
    }
    return whole(TYPE_INT, symbol);
}

static const struct size *size_gt(const struct size *a, const struct size *b)
{
    return size_lt(b, a);
}

static const struct size *size_ge(const struct size *a, const struct size *b)
{
    return size_le(b, a);
}

static const struct size *small_power(const struct size *base, const struct size *exponent)
{
    bool small =
        size_is_constant(exponent) && exponent->value >= 0 && exponent->value <= MAX_EXPONENT;
    return small ? size_power(base, exponent->value) : NULL;
}

/* Functions of whole numbers, folded from the left. A null result cannot be expressed. */
static const struct integer_function {
    const char *names[4];
    const struct size *(*apply)(const struct size *, const struct size *);
    enum type_kind kind; /* TYPE_NONE for that of the operands */
} integer_functions[] = {
    { { "//", "FloorDiv", "CleanDiv" }, size_floordiv, TYPE_INT },
    { { "CeilDiv" }, size_ceildiv, TYPE_INT },
    { { "%", "Mod", "PythonMod" }, size_mod, TYPE_NONE },
    { { "**", "PowByNatural", "Pow" }, small_power, TYPE_NONE },
    { { "Min" }, size_min, TYPE_NONE },
    { { "Max" }, size_max, TYPE_NONE },
    { { "==", "Eq", "Equality" }, size_eq, TYPE_BOOL },
    { { "!=", "Ne", "Unequality" }, size_ne, TYPE_BOOL },
    { { "<", "Lt", "StrictLessThan" }, size_lt, TYPE_BOOL },
    { { "<=", "Le", "LessThan" }, size_le, TYPE_BOOL },
    { { ">", "Gt", "StrictGreaterThan" }, size_gt, TYPE_BOOL },
    { { ">=", "Ge", "GreaterThan" }, size_ge, TYPE_BOOL },
    { { "&", "and", "And" }, size_min, TYPE_BOOL },
    { { "|", "or", "Or" }, size_max, TYPE_BOOL },
};

static bool is_one_of(const char *name, const char *const *names)
{
    return g_strv_contains(names, name);
}
#define IS_ONE_OF(name, ...) is_one_of(name, (const char *const[]){ __VA_ARGS__, NULL })

static struct number combine_fractions(char sign, struct number a, struct number b)
{
    enum type_kind kind = a.kind == TYPE_FLOAT || b.kind == TYPE_FLOAT ? TYPE_FLOAT : TYPE_INT;
    if (!a.numerator || !b.numerator)
        return inexact(kind);
    if (sign == '/')
        b = (struct number){ b.kind, b.denominator, b.numerator };
    const struct size *denominator = size_mul(a.denominator, b.denominator);
    if (sign == '*' || sign == '/')
        return (struct number){ kind, size_mul(a.numerator, b.numerator), denominator };
    const struct size *left = size_mul(a.numerator, b.denominator);
    const struct size *right = size_mul(b.numerator, a.denominator);
    return (struct number){ kind, (sign == '+' ? size_add : size_sub)(left, right), denominator };
}

static struct number combine(const char *name, struct number a, struct number b)
{
    if (IS_ONE_OF(name, "+", "-", "*", "/"))
        return combine_fractions(*name, a, b);
    if (IS_ONE_OF(name, "Add", "Mul", "Rational"))
        return combine_fractions(*name == 'A' ? '+' : *name == 'M' ? '*' : '/', a, b);
    if (strcmp(name, "IntTrueDiv") == 0) {
        a.kind = TYPE_FLOAT;
        return combine_fractions('/', a, b);
    }

    enum type_kind kind = a.kind == TYPE_FLOAT || b.kind == TYPE_FLOAT ? TYPE_FLOAT : TYPE_INT;
    for (size_t i = 0; i < COUNT_OF(integer_functions); i++) {
        const struct integer_function *function = &integer_functions[i];
        if (!is_one_of(name, function->names))
            continue;
        kind = function->kind != TYPE_NONE ? function->kind : kind;
        const struct size *size =
            is_whole(a) && is_whole(b) ? function->apply(a.numerator, b.numerator) : NULL;
        return size ? whole(kind, size) : inexact(kind);
    }
    return inexact(IS_ONE_OF(name, "FloatTrueDiv", "FloatPow", "RoundDecimal") ? TYPE_FLOAT
                                                                               : TYPE_INT);
}

static struct number transform(const char *name, struct number a)
{
    const struct size *top = a.numerator, *bottom = a.denominator;
    if (IS_ONE_OF(name, "+", "Identity", "Integer"))
        return (struct number){ a.kind == TYPE_BOOL ? TYPE_INT : a.kind, top, bottom };
    if (strcmp(name, "-") == 0)
        return (struct number){ a.kind == TYPE_BOOL ? TYPE_INT : a.kind,
                                top ? size_mul_int(top, -1) : NULL, bottom };
    if (IS_ONE_OF(name, "~", "not", "Not"))
        return is_whole(a) ? whole(TYPE_BOOL, size_not(top)) : inexact(TYPE_BOOL);
    if (strcmp(name, "Truth") == 0)
        return is_whole(a) ? whole(TYPE_BOOL, top) : inexact(TYPE_BOOL);
    if (strcmp(name, "Abs") == 0)
        return is_whole(a) ? whole(a.kind, size_max(top, size_mul_int(top, -1))) : inexact(a.kind);

    bool positive = top && top->low >= 0 && bottom->low >= 0;
    if (top &&
        (IS_ONE_OF(name, "FloorToInt", "floor") || (positive && strcmp(name, "TruncToInt") == 0)))
        return whole(TYPE_INT, size_floordiv(top, bottom));
    if (top && IS_ONE_OF(name, "CeilToInt", "ceiling"))
        return whole(TYPE_INT, size_ceildiv(top, bottom));
    bool real = g_str_has_suffix(name, "ToFloat") || g_str_has_prefix(name, "OpaqueUnaryFn") ||
                IS_ONE_OF(name, "sqrt", "log", "exp");
    return inexact(real ? TYPE_FLOAT : TYPE_INT);
}

static struct number evaluate_name(struct size_pool *pool, const char *name)
{
    if (IS_ONE_OF(name, "True", "False", "true", "false"))
        return whole(TYPE_BOOL, size_constant(pool, g_ascii_toupper(*name) == 'T'));
    if (g_str_has_prefix(name, "zf") || g_str_has_prefix(name, "zuf") ||
        IS_ONE_OF(name, "oo", "inf", "nan"))
        return inexact(TYPE_FLOAT);
    return whole(TYPE_INT, size_symbol(pool, name));
}

/* Of a Piecewise, all that matters is that it is an integer. */
static struct number evaluate_operation(struct type_reader *reader, const struct expr *expr)
{
    if (expr->count == 0 || strcmp(expr->text, "Piecewise") == 0)
        return inexact(TYPE_INT);
    const struct expr *first = expr->items[0];
    if (first->kind == EXPR_STRING && strcmp(expr->text, "Float") == 0)
        return inexact(TYPE_FLOAT);
    if (first->kind == EXPR_STRING && strcmp(expr->text, "Symbol") == 0 && *first->text &&
        !first->text[python_name_length(first->text)])
        return evaluate_name(reader->graph->sizes, first->text);
    struct number result = evaluate(reader, first);
    if (expr->count == 1 && result.kind != TYPE_NONE)
        return transform(expr->text, result);
    for (size_t i = 1; i < expr->count && result.kind != TYPE_NONE; i++) {
        struct number next = evaluate(reader, expr->items[i]);
        result = next.kind == TYPE_NONE ? next : combine(expr->text, result, next);
    }
    return result;
}

static struct number evaluate(struct type_reader *reader, const struct expr *expr)
{
    switch (expr->kind) {
    case EXPR_INT:
        return whole(TYPE_INT, size_constant(reader->graph->sizes, expr->integer));
    case EXPR_FLOAT:
        return inexact(TYPE_FLOAT);
    case EXPR_NAME:
        return evaluate_name(reader->graph->sizes, expr->text);
    case EXPR_CALL:
    case EXPR_UNARY:
    case EXPR_BINARY: {
        struct number result = evaluate_operation(reader, expr);
        return result.kind == TYPE_INT && !result.numerator ? opaque_integer(reader, expr) : result;
    }
    default:
        error_set(reader->err, ERR_INPUT, "expected a number or a symbolic expression");
        return inexact(TYPE_NONE);
    }
}

/* SymPy writes s0/2 only where it knows that to be whole. */
static const struct size *value_of(struct number number)
{
    if (number.kind == TYPE_FLOAT || !number.numerator)
        return NULL;
    return is_whole(number) ? number.numerator
                            : size_floordiv(number.numerator, number.denominator);
}

const struct size *size_read(struct type_reader *reader, const struct expr *expr, struct error *err)
{
    reader->err = err;
    struct number number = evaluate(reader, expr);
    const struct size *size = value_of(number);
    if (!size && number.kind != TYPE_NONE)
        error_set(err, ERR_INPUT, "a size must be an integer");
    return size && size_pool_check(size->pool, err) ? size : NULL;
}

struct cursor {
    struct type_reader *reader;
    struct arena *scratch;
    const char *at;
    bool of_input;
    struct error *err;
};

static bool accept(struct cursor *cursor, char mark)
{
    cursor->at = python_skip_spaces(cursor->at);
    bool found = *cursor->at == mark;
    cursor->at += found;
    return found;
}

static bool expect(struct cursor *cursor, char mark)
{
    return accept(cursor, mark) ||
           error_set(cursor->err, ERR_INPUT, "expected '%c' in the type", mark);
}

/* After the opening bracket. */
static bool read_sizes(struct cursor *cursor, const struct size **sizes, size_t *rank)
{
    for (*rank = 0; !accept(cursor, ']'); ++*rank) {
        if (*rank > 0 && !expect(cursor, ','))
            return false;
        if (*rank == GRAPH_MAX_RANK)
            return error_set(cursor->err, ERR_LIMIT, "a tensor has more than %d dimensions",
                             GRAPH_MAX_RANK);
        const struct expr *expr = expr_parse(cursor->scratch, &cursor->at, cursor->err);
        if (!expr)
            return false;
        sizes[*rank] = size_read(cursor->reader, expr, cursor->err);
        if (!sizes[*rank] || sizes[*rank]->high < 0) {
            cursor->at = expr->start;
            return sizes[*rank] &&
                   error_set(cursor->err, ERR_INPUT, "a size or stride is negative");
        }
    }
    return true;
}

static const struct type *read_tensor(struct cursor *cursor, enum dtype dtype)
{
    const struct size *sizes[GRAPH_MAX_RANK], *strides[GRAPH_MAX_RANK];
    size_t rank, stride_count;
    if (!expect(cursor, '[') || !read_sizes(cursor, sizes, &rank))
        return NULL;
    for (size_t i = 0; cursor->of_input && i < rank; i++) {
        if (sizes[i]->kind == SIZE_SYMBOL)
            size_assume_nonnegative(sizes[i]);
    }

    bool strided = accept(cursor, '[');
    if (strided && !read_sizes(cursor, strides, &stride_count))
        return NULL;
    if (strided && stride_count != rank) {
        error_set(cursor->err, ERR_INPUT, "%zu sizes, but %zu strides", rank, stride_count);
        return NULL;
    }

    struct graph *graph = cursor->reader->graph;
    struct type type = *type_tensor(graph, dtype, rank, sizes, strided ? strides : NULL);
    size_product(graph->sizes, sizes, rank);
    size_t length = strspn(cursor->at, G_CSET_a_2_z G_CSET_DIGITS ":");
    const char *device = arena_strndup(cursor->scratch, cursor->at, length);
    cursor->at += length;
    if (length > 0 && strcmp(device, "cpu") != 0)
        type.device = graph_intern(graph, device);
    return arena_copy(graph->arena, &type, sizeof type);
}

static const struct type *read_symbolic(struct cursor *cursor)
{
    if (!expect(cursor, '('))
        return NULL;
    const struct expr *expr = expr_parse(cursor->scratch, &cursor->at, cursor->err);
    if (!expr || !expect(cursor, ')'))
        return NULL;
    cursor->reader->err = cursor->err;
    struct number number = evaluate(cursor->reader, expr);
    if (number.kind == TYPE_NONE) {
        cursor->at = expr->start;
        return NULL;
    }
    return type_scalar(cursor->reader->graph, number.kind, value_of(number));
}

static const struct type *read_type(struct cursor *cursor, unsigned depth);

static const struct type *read_tuple(struct cursor *cursor, unsigned depth)
{
    g_autoptr(GPtrArray) items = g_ptr_array_new();
    while (!accept(cursor, ')')) {
        if (items->len > 0 && !expect(cursor, ','))
            return NULL;
        cursor->at = python_skip_spaces(cursor->at);
        bool unknown = strncmp(cursor->at, "Any", strlen("Any")) == 0;
        cursor->at += unknown ? strlen("Any") : 0;
        const struct type *item = unknown ? NULL : read_type(cursor, depth + 1);
        if (!item && !unknown)
            return NULL;
        g_ptr_array_add(items, (void *)item);
    }
    return type_tuple(cursor->reader->graph, (const struct type **)items->pdata, items->len);
}

static const struct type *read_type(struct cursor *cursor, unsigned depth)
{
    static const char *const plain_names[] = {
        [TYPE_NONE] = "None", [TYPE_INT] = "int", [TYPE_BOOL] = "bool", [TYPE_FLOAT] = "float"
    };
    if (depth < MAX_TUPLE_DEPTH && accept(cursor, '('))
        return read_tuple(cursor, depth);

    const char *start = cursor->at;
    const char *name = arena_strndup(cursor->scratch, start, python_name_length(start));
    cursor->at += strlen(name);
    enum dtype dtype;
    if (*cursor->at == '[' && dtype_find(name, &dtype))
        return read_tensor(cursor, dtype);
    if (strcmp(name, "Sym") == 0)
        return read_symbolic(cursor);
    for (enum type_kind kind = 0; kind < COUNT_OF(plain_names); kind++) {
        if (g_strcmp0(name, plain_names[kind]) == 0)
            return type_scalar(cursor->reader->graph, kind, NULL);
    }

    if (*cursor->at == '(' && *name)
        error_set(cursor->err, ERR_INPUT,
                  "a %s is no plain tensor; take the graph from "
                  "TORCH_LOGS=aot_graphs, which has none",
                  name);
    else if (*cursor->at == '[')
        error_set(cursor->err, ERR_INPUT, "unknown element type '%s'", name);
    else
        error_set(cursor->err, ERR_INPUT, "expected a type such as f32[2, 3] or Sym(s0)");
    cursor->at = start;
    return NULL;
}

const struct type *type_read(struct type_reader *reader, const char *text, bool of_input,
                             size_t *fault, struct error *err)
{
    const struct type *type = of_input ? NULL : g_hash_table_lookup(reader->types, text);
    if (type)
        return type;

    AUTO_ARENA struct arena *scratch = arena_new();
    struct cursor cursor = { reader, scratch, text, of_input, err };
    type = read_type(&cursor, 0);
    if (type && *python_skip_spaces(cursor.at)) {
        error_set(err, ERR_INPUT, "unexpected text after the type");
        type = NULL;
    }
    *fault = type ? 0 : cursor.at - text;
    if (!type || !size_pool_check(reader->graph->sizes, err))
        return NULL;
    g_hash_table_insert(reader->types, (char *)graph_intern(reader->graph, text), (void *)type);
    return type;
}
