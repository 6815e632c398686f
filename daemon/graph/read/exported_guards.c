/* Turns what the export assumed of its inputs' sizes into assertions at the start of the graph. */
#include "daemon/graph/read/exported_reader.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/graph/ir/literal.h"
#include "daemon/graph/ir/target.h"
#include "shared/scope.h"

/* Their names leave those of the program's own nodes free. */
static struct arg add_call(struct graph *graph, const char *target, const struct arg *args,
                           size_t count)
{
    return arg_node(graph_add(graph, NODE_CALL, "guard", target, args, count, NULL, NULL));
}

static struct arg add_pair(struct graph *graph, const char *target, struct arg a, struct arg b)
{
    return add_call(graph, target, (struct arg[]){ a, b }, 2);
}

static void add_assertion(struct graph *graph, struct arg condition, const char *message)
{
    add_pair(graph, "aten._assert_scalar.default", condition, arg_text(ARG_STRING, message));
}

/* One size of an input, or the value of an integer one. */
struct extent {
    struct exported_reader *reader;
    const char *text;
    const struct size *stated;
};

static void assert_bound(const struct extent *extent, const char *target, const char *words,
                         const struct size *bound)
{
    struct graph *graph = extent->reader->graph;
    struct arg size = arg_size(exported_solve(extent->reader, extent->stated));
    add_assertion(graph, add_pair(graph, target, size, arg_size(bound)),
                  arena_printf(graph->arena, "%s must be %s %s, as the model was exported",
                               extent->text, words, size_text(bound)));
}

static const struct size *replace_by(const struct size *symbol, void *value)
{
    (void)symbol;
    return value;
}

/* The size where its one symbol has this value. */
static const struct size *size_where(const struct size *size, int64_t value)
{
    return size_substitute(size->pool, size, replace_by, (void *)size_constant(size->pool, value));
}

/* `range` bounds the size itself, or else its one symbol. PyTorch traces as if no size were below
 * 2, reports that as a bound, and runs smaller ones all the same. */
static void assert_range(const struct extent *extent, const json_t *range, bool of_symbol)
{
    const struct size *size = extent->stated;
    const json_t *least = json_object_get(range, "min_val"),
                 *most = json_object_get(range, "max_val");
    int64_t low = json_integer_value(least) == 2 ? 1 : json_integer_value(least);
    int64_t high = json_integer_value(most);
    if (json_is_integer(least) && (of_symbol || low > size->low))
        assert_bound(extent, "operator.ge", "at least",
                     of_symbol ? size_where(size, low) : size_constant(size->pool, low));
    if (json_is_integer(most) && high < INT64_MAX - 1)
        assert_bound(extent, "operator.le", "at most",
                     of_symbol ? size_where(size, high) : size_constant(size->pool, high));
}

static const struct size *first_symbol(const struct size *size)
{
    const struct size *symbol = size->kind == SIZE_SYMBOL ? size : NULL;
    for (size_t i = 0; !symbol && i < size->count; i++)
        symbol = first_symbol(size->operands[i]);
    return symbol;
}

/* A size such as 2*s0 + 1 that stands in for its symbol. */
static void assert_solvable(const struct extent *extent, GHashTable *ranges)
{
    struct graph *graph = extent->reader->graph;
    const struct size *size = extent->stated, *offset = size_where(size, 0);
    const struct size *scale = size_sub(size_where(size, 1), offset);
    const struct size *rest =
        size_mod(size_sub(exported_solve(extent->reader, size), offset), scale);
    if (!size_is(rest, 0))
        add_assertion(graph, add_pair(graph, "operator.eq", arg_size(rest), arg_int(0)),
                      arena_printf(graph->arena,
                                   "%s must be of the form %s, as the model was exported",
                                   extent->text, size_text(size)));
    if (!g_hash_table_contains(ranges, size))
        assert_range(extent, g_hash_table_lookup(ranges, first_symbol(size)), true);
}

static void assert_extent(const struct extent *extent, GHashTable *ranges, GHashTable *seen)
{
    if (size_is_constant(extent->stated) || !g_hash_table_add(seen, (void *)extent->stated))
        return;
    assert_range(extent, g_hash_table_lookup(ranges, extent->stated), false);
    if (g_hash_table_contains(extent->reader->new_symbols, extent->stated))
        assert_solvable(extent, ranges);
}

/* The graph has its own assertions for the symbols that no input gives. */
bool exported_assert_ranges(struct exported_reader *reader, const struct exported_call *call,
                            json_t *ranges)
{
    GHashTable *by_size = arena_table(reader->scratch, NULL, NULL);
    GHashTable *seen = arena_table(reader->scratch, NULL, NULL);
    const char *key;
    json_t *range;
    json_object_foreach(ranges, key, range)
    {
        g_hash_table_insert(by_size, (void *)exported_parse_size(reader, key, NULL), range);
    }
    for (const struct exported_leaf *leaf = call->leaves; leaf < call->leaves + call->count;
         leaf++) {
        if (leaf->input && leaf->type->value) {
            const char *text = arena_printf(reader->scratch, "input %s", leaf->input->name);
            assert_extent(&(struct extent){ reader, text, leaf->type->value }, by_size, seen);
        }
        for (size_t d = 0; leaf->input && d < leaf->type->rank; d++) {
            const char *text =
                arena_printf(reader->scratch, "dimension %zu of input %s", d, leaf->input->name);
            assert_extent(&(struct extent){ reader, text, leaf->type->sizes[d] }, by_size, seen);
        }
    }
    return size_pool_check(reader->graph->sizes, reader->err);
}

/* A guard is a Python expression, such as L['x'].size()[1] % 2 == 0. */
struct guard {
    struct graph *graph;
    const struct exported_call *call;
    const struct node *input; /* the first that it names */
};

static bool append_path(const struct expr *expr, json_t *path)
{
    if (expr_is(expr, EXPR_NAME, "L"))
        return true;
    if (expr->kind == EXPR_INDEX)
        return append_path(expr->items[0], path) &&
               json_array_append_new(path, literal_to_json(expr->items[1])) == 0;
    if (expr->kind != EXPR_METHOD || expr->count != 1 || !append_path(expr->items[0], path))
        return false;
    g_auto(GStrv) names = g_strsplit(expr->text, ".", -1);
    for (char **name = names; *name; name++)
        json_array_append_new(path, json_string(*name));
    return true;
}

static const struct exported_leaf *find_leaf(struct guard *guard, const json_t *path)
{
    const struct exported_leaf *leaf = exported_find_leaf(guard->call, path);
    if (leaf && !guard->input)
        guard->input = leaf->input;
    return leaf;
}

/* Takes the last `count` steps off the path, if the first of them is this method. */
static bool take_method(json_t *path, const char *name, size_t count)
{
    size_t at = json_array_size(path) - count;
    if (g_strcmp0(json_string_value(json_array_get(path, at)), name) != 0)
        return false;
    while (json_array_size(path) > at)
        json_array_remove(path, at);
    return true;
}

static bool read_source(struct guard *guard, const struct expr *expr, struct arg *value)
{
    json_auto_t *path = json_array();
    if (!append_path(expr, path))
        return false;
    const struct exported_leaf *leaf = find_leaf(guard, path);
    if (leaf) {
        *value = leaf->value;
        return true;
    }

    size_t d = json_integer_value(json_array_get(path, json_array_size(path) - 1));
    bool is_offset = take_method(path, "storage_offset", 1);
    bool is_stride = !is_offset && take_method(path, "stride", 2);
    leaf = is_offset || is_stride || take_method(path, "size", 2) ? find_leaf(guard, path) : NULL;
    const struct type *type = leaf && leaf->input ? leaf->input->type : NULL;
    if (!type || (!is_offset && d >= type->rank))
        return false;
    const struct size *strides[GRAPH_MAX_RANK];
    type_strides(type, strides);
    *value = is_offset ? arg_int(0) : arg_size(is_stride ? strides[d] : type->sizes[d]);
    return true;
}

static const char *target_of(struct graph *graph, const struct expr *expr)
{
    static const char *const words[][2] = {
        { "and", "operator.and_" }, { "or", "operator.or_" },   { "not", "torch.sym_not" },
        { "max", "torch.sym_max" }, { "min", "torch.sym_min" },
    };
    if (expr->kind == EXPR_IF)
        return "torch.sym_ite";
    if (expr->kind != EXPR_CALL && expr->kind != EXPR_UNARY && expr->kind != EXPR_BINARY)
        return NULL;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (strcmp(expr->text, words[i][0]) == 0)
            return words[i][1];
    }
    const char *target = expr->kind == EXPR_CALL ? target_read(graph, expr->text, NULL)
                                                 : target_of_operator(expr->text, expr->count);
    return target && !target_is_op(target) ? target : NULL;
}

/* Calls of Python's operators, rather than sizes, since a guard may compute with floats. */
static bool evaluate(struct guard *guard, const struct expr *expr, struct arg *value)
{
    double real;
    if (expr->kind == EXPR_INDEX || expr->kind == EXPR_METHOD)
        return read_source(guard, expr, value);
    if (expr->kind == EXPR_INT) {
        *value = arg_int(expr->integer);
    } else if (literal_float(expr, &real) ||
               (expr->kind == EXPR_NAME && g_str_has_prefix(expr->text, "math.") &&
                nonfinite_value(expr->text + strlen("math."), &real))) {
        *value = arg_float(real);
    } else if (expr_is(expr, EXPR_NAME, "True") || expr_is(expr, EXPR_NAME, "False")) {
        *value = arg_bool(*expr->text == 'T');
    } else {
        const char *target = target_of(guard->graph, expr);
        g_autofree struct arg *args = g_new0(struct arg, expr->count + 1);
        for (size_t i = 0; target && i < expr->count; i++) {
            if (!evaluate(guard, expr->items[i], &args[i]))
                return false;
        }
        if (!target)
            return false;
        size_t count = expr->count;
        bool folds = expr_is(expr, EXPR_CALL, "max") || expr_is(expr, EXPR_CALL, "min");
        for (; folds && count > 2; count--)
            args[count - 2] = add_call(guard->graph, target, args + count - 2, 2);
        *value = add_call(guard->graph, target, args, count);
    }
    return true;
}

/* Such as L['x']._base.size()[1] != L['x'].size()[1], which says that the example had gaps. An
 * input has none, and allows every view that the example did. */
static bool denies_contiguity(const struct expr *expr, const char *text)
{
    return expr_is(expr, EXPR_BINARY, "!=") &&
           (strstr(text, "._base.size()[") || strstr(text, ".stride()["));
}

bool exported_assert_guards(struct exported_reader *reader, const struct exported_call *call,
                            const json_t *guards)
{
    struct graph *graph = reader->graph;
    GHashTable *seen = arena_table(reader->scratch, g_str_hash, g_str_equal);
    for (size_t i = 0; i < json_array_size(guards); i++) {
        const char *text = json_string_value(json_array_get(guards, i));
        text = text ? text : "";
        if (!g_hash_table_add(seen, (char *)text))
            continue;
        const char *at = text;
        const struct expr *expr = expr_parse(reader->scratch, &at, NULL);
        if (expr && reader->ignores_strides && denies_contiguity(expr, text))
            continue;
        struct guard guard = { graph, call, NULL };
        struct arg condition;
        if (!expr || *at || !evaluate(&guard, expr, &condition))
            return error_set(reader->err, ERR_INPUT,
                             "the model was exported on a condition that cannot be checked: %s",
                             text);
        add_assertion(graph, condition,
                      arena_printf(graph->arena, "input %s: the model was exported only for %s",
                                   guard.input ? guard.input->name : "sizes", text));
        if (!graph_check_count(graph, reader->err))
            return false;
    }
    return true;
}
