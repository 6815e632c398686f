/* The types of an exported program's values, and the symbols in them. */
#include "daemon/graph/read/exported_reader.h"

#include <string.h>

#include "proto/exported.h"

const struct size *exported_parse_size(struct exported_reader *reader, const char *text,
                                       struct error *err)
{
    const struct expr *expr = expr_parse(reader->scratch, &text, err);
    if (expr && !*text)
        return size_read(reader->sizes, expr, err);
    if (expr)
        error_set(err, ERR_INPUT, "unexpected '%.100s' after a size", text);
    return NULL;
}

static const struct size *replace_solved(const struct size *symbol, void *solved)
{
    const struct size *value = g_hash_table_lookup(solved, symbol);
    return value ? value : symbol;
}

const struct size *exported_solve(struct exported_reader *reader, const struct size *size)
{
    const struct size *symbol = g_hash_table_lookup(reader->new_symbols, size);
    if (symbol || g_hash_table_size(reader->solved) == 0)
        return symbol ? symbol : size;
    return size_substitute(size->pool, size, replace_solved, reader->solved);
}

/* The text of a "SymInt", or null if it is a constant. */
static const char *expression_of(const json_t *number)
{
    return json_string_value(json_object_get(json_object_get(number, "as_expr"), "expr_str"));
}

static const struct size *read_size(struct exported_reader *reader, const json_t *number)
{
    const json_t *integer = json_object_get(number, "as_int");
    if (json_is_integer(integer))
        return size_constant(reader->graph->sizes, json_integer_value(integer));
    const char *text = expression_of(number);
    const struct size *size = exported_parse_size(reader, text ? text : "", reader->err);
    return size ? exported_solve(reader, size) : NULL;
}

static bool read_sizes(struct exported_reader *reader, const json_t *array, size_t rank,
                       const struct size **sizes)
{
    if (!json_is_array(array) || json_array_size(array) != rank)
        return error_set(reader->err, ERR_INPUT, "expected as many strides as sizes");
    for (size_t d = 0; d < rank; d++) {
        if (!(sizes[d] = read_size(reader, json_array_get(array, d))))
            return false;
        if (sizes[d]->high < 0)
            return error_set(reader->err, ERR_INPUT, "a size or stride is negative");
    }
    return true;
}

static const struct type *read_tensor(struct exported_reader *reader, const json_t *meta)
{
    struct graph *graph = reader->graph;
    const struct size *sizes[GRAPH_MAX_RANK], *strides[GRAPH_MAX_RANK];
    size_t rank = json_array_size(json_object_get(meta, "sizes"));
    const char *device = exported_device(graph, json_object_get(meta, "device"));
    enum dtype dtype;
    if (rank > GRAPH_MAX_RANK) {
        error_set(reader->err, ERR_LIMIT, "a tensor has more than %d dimensions", GRAPH_MAX_RANK);
        return NULL;
    }
    if (!device || json_integer_value(json_object_get(meta, "layout")) != EXPORTED_LAYOUT_STRIDED) {
        error_set(reader->err, ERR_INPUT, "it is sparse, or is otherwise no plain tensor");
        return NULL;
    }
    if (!exported_dtype(json_object_get(meta, "dtype"), &dtype, reader->err) ||
        !read_sizes(reader, json_object_get(meta, "sizes"), rank, sizes) ||
        !read_sizes(reader, json_object_get(meta, "strides"), rank, strides))
        return NULL;

    struct type type = *type_tensor(graph, dtype, rank, sizes, strides);
    type.device = strcmp(device, "cpu") != 0 ? device : NULL;
    size_product(graph->sizes, sizes, rank); /* which must not overflow */
    return arena_copy(graph->arena, &type, sizeof type);
}

/* Only an integer's value matters, since later sizes may be written in terms of it. */
static const struct type *read_type(struct exported_reader *reader,
                                    const struct declaration *declaration)
{
    if (declaration->kind != TYPE_TENSOR && declaration->kind != TYPE_INT)
        return type_scalar(reader->graph, declaration->kind, NULL);
    json_auto_t *json = json_slice_load(declaration->text, reader->err);
    if (!json)
        return NULL;
    if (declaration->kind == TYPE_TENSOR)
        return read_tensor(reader, json);
    const struct size *value = read_size(reader, json);
    return value ? type_scalar(reader->graph, TYPE_INT, value) : NULL;
}

const struct type *exported_type(struct exported_frame *frame, const char *name)
{
    struct exported_reader *reader = frame->reader;
    const struct declaration *declaration = g_hash_table_lookup(frame->declarations, name);
    if (!declaration) {
        error_set(reader->err, ERR_INPUT, "the program gives no type for %.200s", name);
        return NULL;
    }
    const struct type *type = json_slice_lookup(reader->types, declaration->text);
    if (type && type->kind == declaration->kind)
        return type;
    type = read_type(reader, declaration);
    if (!type || !size_pool_check(reader->graph->sizes, reader->err)) {
        error_prefix(reader->err, "the type of %.200s", name);
        return NULL;
    }
    json_slice_insert(reader->types, declaration->text, type);
    return type;
}

/* This must come before any expression in them is made. */
static bool assume_nonnegative_sizes(struct exported_frame *frame, const char *name)
{
    const struct declaration *declaration = g_hash_table_lookup(frame->declarations, name);
    json_auto_t *meta = declaration ? json_slice_load(declaration->text, NULL) : NULL;
    const json_t *sizes = json_object_get(meta, "sizes");
    for (size_t d = 0; d < json_array_size(sizes); d++) {
        const char *text = expression_of(json_array_get(sizes, d));
        if (!text || !g_str_has_prefix(text, "Symbol("))
            continue;
        const struct size *size = exported_parse_size(frame->reader, text, frame->reader->err);
        if (!size)
            return error_prefix(frame->reader->err, "the type of %.200s", name);
        if (size->kind == SIZE_SYMBOL)
            size_assume_nonnegative(size);
    }
    return true;
}

struct trial {
    const struct size *symbol, *value;
};

static const struct size *replace_tried(const struct size *symbol, void *context)
{
    const struct trial *trial = context;
    return symbol == trial->symbol ? trial->value : symbol;
}

static const struct size *size_at(const struct size *size, const struct size *symbol, int64_t value)
{
    struct trial trial = { symbol, size_constant(size->pool, value) };
    return size_substitute(size->pool, size, replace_tried, &trial);
}

static const struct size *unknown_symbol(const struct size *size, GHashTable *known)
{
    if (size->kind == SIZE_SYMBOL)
        return g_hash_table_contains(known, size) ? NULL : size;
    const struct size *symbol = NULL;
    for (size_t i = 0; !symbol && i < size->count; i++)
        symbol = unknown_symbol(size->operands[i], known);
    return symbol;
}

/* A run takes a symbol from an input that has it as a size. Where an input has only 2*s0 + 1, that
 * becomes a new symbol, from which s0 is computed. */
static bool solve(struct exported_reader *reader, const struct size *size, GHashTable *known)
{
    const struct size *symbol = unknown_symbol(size, known);
    if (!symbol)
        return true;
    const struct size *offset = size_at(size, symbol, 0);
    const struct size *scale = size_sub(size_at(size, symbol, 1), offset);
    if (!size_is_constant(scale) || scale->value <= 0 || !size_is_constant(offset) ||
        size != size_add(size_mul(scale, symbol), offset))
        return error_set(reader->err, ERR_INPUT, "%s cannot be found from its size %s",
                         symbol->name, size_text(size));

    struct size_pool *pool = size->pool;
    const char *name;
    size_t number = 0;
    do
        name = arena_printf(reader->scratch, "s%zu", number++);
    while (size_find_symbol(pool, name));
    const struct size *whole = size_symbol(pool, name);
    size_assume_nonnegative(whole);
    g_hash_table_insert(reader->new_symbols, (void *)size, (void *)whole);
    g_hash_table_insert(reader->solved, (void *)symbol,
                        (void *)size_floordiv(size_sub(whole, offset), scale));
    g_hash_table_add(known, (void *)symbol);
    return true;
}

static size_t given_sizes(const struct type *type, const struct size *const **sizes)
{
    *sizes = type && type->value ? &type->value : type ? type->sizes : NULL;
    return !type ? 0 : type->value ? 1 : type->rank;
}

static bool solve_inputs(struct exported_reader *reader, const char *const *names,
                         const struct exported_leaf *leaves, size_t count)
{
    GHashTable *known = arena_table(reader->scratch, NULL, NULL);
    const struct size *const *sizes;
    for (size_t i = 0; i < count; i++) {
        for (size_t d = 0, rank = given_sizes(leaves[i].type, &sizes); d < rank; d++)
            g_hash_table_add(known, (void *)sizes[d]);
    }
    for (size_t i = 0; i < count; i++) {
        for (size_t d = 0, rank = given_sizes(leaves[i].type, &sizes); d < rank; d++) {
            if (!solve(reader, sizes[d], known))
                return error_prefix(reader->err, "input %.200s", names[i]);
        }
    }
    g_hash_table_remove_all(reader->types);
    return true;
}

/* Whether it is contiguous in some order of its dimensions. */
static bool is_dense(const struct type *type)
{
    bool placed[GRAPH_MAX_RANK] = { 0 };
    const struct size *extent = type->rank > 0 ? size_constant(type->sizes[0]->pool, 1) : NULL;
    for (size_t left = type->rank; left > 0; left--) {
        size_t d = 0;
        while (d < type->rank &&
               (placed[d] || !(type->strides[d] == extent || size_is(type->sizes[d], 1))))
            d++;
        if (d == type->rank)
            return false;
        placed[d] = true;
        extent = size_mul(extent, type->sizes[d]);
    }
    return true;
}

/* An example that was a slice or a broadcast does not mean that every input will be one. */
static const struct type *input_type(struct exported_reader *reader, const struct type *stated,
                                     const struct type *solved)
{
    if (stated->kind != TYPE_TENSOR || (!type_is_contiguous(stated) && is_dense(stated)))
        return solved;
    reader->ignores_strides |= !type_is_contiguous(stated);
    struct type *type = arena_copy(reader->graph->arena, solved, sizeof *solved);
    type->strides = NULL;
    return type;
}

bool exported_add_placeholders(struct exported_frame *frame, const char *const *names,
                               struct exported_leaf *leaves, size_t count)
{
    struct exported_reader *reader = frame->reader;
    for (size_t i = 0; i < count; i++) {
        if (names[i] && !assume_nonnegative_sizes(frame, names[i]))
            return false;
    }
    for (size_t i = 0; i < count; i++) {
        if (names[i] && !(leaves[i].type = exported_type(frame, names[i])))
            return false;
    }
    if (!solve_inputs(reader, names, leaves, count))
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!names[i])
            continue;
        const struct type *type = exported_type(frame, names[i]);
        if (!type)
            return false;
        leaves[i].input = graph_add(reader->graph, NODE_PLACEHOLDER, leaves[i].name ?: names[i],
                                    NULL, NULL, 0, input_type(reader, leaves[i].type, type), NULL);
        leaves[i].value = arg_node(leaves[i].input);
        exported_bind(frame, names[i], leaves[i].value);
    }
    return true;
}
