#include "daemon/graph/ir/graph.h"

#include <stdarg.h>
#include <string.h>

#include "daemon/graph/ir/trace.h"

/* What a graph shares with those that derive from it. */
struct graph_store {
    unsigned references;
    GHashTable *strings;
    GHashTable *suffixes; /* each name ever given -> the last number tried after it */
};

static struct graph *empty_graph(struct arena *arena, struct size_pool *sizes,
                                 struct graph_store *store)
{
    struct graph *graph = g_new(struct graph, 1);
    *graph = (struct graph){ .arena = arena,
                             .sizes = sizes,
                             .default_dtype = DTYPE_F32,
                             .store = store,
                             .list = g_ptr_array_new(),
                             .names = g_hash_table_new(g_str_hash, g_str_equal) };
    store->references++;
    return graph;
}

struct graph *graph_new(void)
{
    struct arena *arena = arena_new();
    struct graph_store *store = ARENA_NEW(arena, struct graph_store, 1);
    store->strings = arena_table(arena, g_str_hash, g_str_equal);
    store->suffixes = arena_table(arena, g_str_hash, g_str_equal);
    return empty_graph(arena, size_pool_new(arena), store);
}

struct graph *graph_derive(const struct graph *source)
{
    struct graph *graph = empty_graph(source->arena, source->sizes, source->store);
    graph->default_dtype = source->default_dtype;
    graph->int4_block = source->int4_block;
    graph->call_spec = source->call_spec;
    return graph;
}

void graph_free(struct graph *graph)
{
    if (!graph)
        return;
    g_ptr_array_unref(graph->list);
    g_hash_table_unref(graph->names);
    if (--graph->store->references == 0)
        arena_free(graph->arena);
    g_free(graph);
}

bool graph_set_int4_block(struct graph *graph, int64_t columns, struct error *err)
{
    graph->int4_block = (int)columns;
    return columns == 32 || columns == 64 ||
           error_set(err, ERR_INPUT, "the block of int4 weights must be 32 or 64 columns");
}

bool graph_set_default_dtype(struct graph *graph, const char *name, struct error *err)
{
    enum dtype *dtype = &graph->default_dtype;
    return (name && dtype_find(name, dtype) && dtype_is_float(*dtype) &&
            dtype_is_generated(*dtype)) ||
           error_set(err, ERR_INPUT,
                     "the default dtype must be float16, bfloat16, float32 or float64");
}

const char *graph_intern(struct graph *graph, const char *text)
{
    char *copy = g_hash_table_lookup(graph->store->strings, text);
    if (!copy) {
        copy = arena_strndup(graph->arena, text, strlen(text));
        g_hash_table_add(graph->store->strings, copy);
    }
    return copy;
}

static void release_json(void *value)
{
    json_decref(value);
}

json_t *graph_own_annotations(struct graph *graph, json_t *annotations)
{
    if (json_object_size(annotations) > 0)
        return arena_own(graph->arena, annotations, release_json);
    json_decref(annotations);
    return NULL;
}

/* "aten.add.Tensor" and "operator.add" give "add". */
static const char *name_stem(struct graph *graph, const char *target)
{
    const char *dot = strchr(target, '.');
    const char *start = dot ? dot + 1 : target;
    char *stem = arena_strndup(graph->arena, start, strcspn(start, "."));
    return g_ascii_isalpha(*stem) || *stem == '_' ? stem : "value";
}

static const char *unused_name(struct graph *graph, const char *stem)
{
    GHashTable *suffixes = graph->store->suffixes;
    void *known_stem, *last;
    if (!g_hash_table_lookup_extended(suffixes, stem, &known_stem, &last))
        return stem;

    unsigned number = GPOINTER_TO_UINT(last);
    const char *name;
    do
        name = arena_printf(graph->arena, "%s_%u", stem, ++number);
    while (g_hash_table_contains(suffixes, name));
    g_hash_table_insert(suffixes, known_stem, GUINT_TO_POINTER(number));
    return name;
}

static char *claim_name(struct graph *graph, const char *name, const char *target)
{
    if (!name)
        name = unused_name(graph, target ? name_stem(graph, target) : "input");
    else if (g_hash_table_contains(graph->names, name))
        name = unused_name(graph, name);

    void *copy;
    if (!g_hash_table_lookup_extended(graph->store->suffixes, name, &copy, NULL)) {
        copy = arena_strndup(graph->arena, name, strlen(name));
        g_hash_table_insert(graph->store->suffixes, copy, NULL);
    }
    return copy;
}

struct node *graph_add(struct graph *graph, enum node_kind kind, const char *name,
                       const char *target, const struct arg *args, size_t arg_count,
                       const struct type *type, const struct metadata *meta)
{
    if (!target && kind == NODE_OUTPUT)
        target = "output";
    char *own_name = claim_name(graph, name, target);
    struct node *node = ARENA_NEW(graph->arena, struct node, 1);
    *node = (struct node){
        .kind = kind,
        .index = graph->count,
        .name = own_name,
        .target = target ? graph_intern(graph, target) : own_name,
        .arg_count = arg_count,
        .args = arena_copy(graph->arena, args, arg_count * sizeof *args),
        .type = type,
        .meta = meta ? *meta : (struct metadata){ .seq_nr = NO_SEQ_NR },
    };
    g_hash_table_insert(graph->names, own_name, node);
    g_ptr_array_add(graph->list, node);
    graph->nodes = (struct node **)graph->list->pdata;
    graph->count++;
    return node;
}

struct node *graph_copy_node(struct graph *graph, const struct node *node, struct node *const *map)
{
    struct node *copy = graph_add(graph, node->kind, node->name, node->target, node->args,
                                  node->arg_count, node->type, &node->meta);
    for (size_t i = 0; i < copy->arg_count; i++)
        copy->args[i] = arg_map(graph, copy->args[i], map);
    copy->alias_of = node->alias_of ? map[node->alias_of->index] : NULL;
    copy->frozen = node->frozen;
    copy->alias_offset = node->alias_offset;
    copy->aliases = node->aliases;
    copy->steering = node->steering;
    copy->region = node->region;
    copy->left_to_host = node->left_to_host;
    return copy;
}

bool graph_check_count(const struct graph *graph, struct error *err)
{
    return graph->count <= GRAPH_MAX_NODES ||
           error_set(err, ERR_LIMIT, "the graph has more than %d nodes", GRAPH_MAX_NODES);
}

struct node *graph_find(const struct graph *graph, const char *name)
{
    return g_hash_table_lookup(graph->names, name);
}

struct node *graph_output(const struct graph *graph)
{
    return graph->nodes[graph->count - 1];
}

bool node_is_input(const struct node *node)
{
    return node->kind == NODE_PLACEHOLDER || node->kind == NODE_ATTRIBUTE;
}

bool node_calls(const struct node *node, const char *target)
{
    return node->kind == NODE_CALL && strcmp(node->target, target) == 0;
}

const struct arg *node_arg(const struct node *node, size_t position, const char *keyword)
{
    if (position < node->arg_count && !node->args[position].keyword)
        return &node->args[position];
    for (size_t i = 0; keyword && i < node->arg_count; i++) {
        if (g_strcmp0(node->args[i].keyword, keyword) == 0)
            return &node->args[i];
    }
    return NULL;
}

static void visit_args(const struct arg *args, size_t count, node_visitor *visit, void *context)
{
    for (size_t i = 0; i < count; i++) {
        if (args[i].kind == ARG_NODE)
            visit(args[i].node, context);
        else if (args[i].kind == ARG_LIST)
            visit_args(args[i].items, args[i].count, visit, context);
    }
}

void node_visit_operands(const struct node *node, node_visitor *visit, void *context)
{
    visit_args(node->args, node->arg_count, visit, context);
}

static void mark_operand(struct node *operand, void *marks)
{
    ((bool *)marks)[operand->index] = true;
}

void node_mark_operands(const struct node *node, bool *marks)
{
    node_visit_operands(node, mark_operand, marks);
}

bool node_blame(const struct node *node, struct error *err)
{
    AUTO_TRACE_FRAME struct trace_frame frame = { 0 };
    if (node->meta.line == 0 && trace_user_frame(node->meta.stack_trace, &frame))
        return error_prefix(err, "%.300s:%u: node %s", frame.file, frame.line, node->name);
    if (node->meta.line == 0)
        return error_prefix(err, "node %s", node->name);
    return error_prefix(err, "line %u, column %u: node %s", node->meta.line, node->meta.column,
                        node->name);
}

bool node_error(const struct node *node, struct error *err, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    error_set(err, ERR_INPUT, "%s", message);
    return node_blame(node, err);
}

struct arg arg_list(struct graph *graph, const struct arg *items, size_t count)
{
    return (struct arg){ .kind = ARG_LIST,
                         .count = count,
                         .items = arena_copy(graph->arena, items, count * sizeof *items) };
}

struct arg arg_sizes(struct graph *graph, const struct size *const *sizes, size_t count)
{
    struct arg *items = ARENA_NEW(graph->arena, struct arg, count);
    for (size_t i = 0; i < count; i++)
        items[i] = arg_size(sizes[i]);
    return (struct arg){ .kind = ARG_LIST, .count = count, .items = items };
}

struct arg arg_none(void)
{
    return (struct arg){ .kind = ARG_NONE };
}

struct arg arg_bool(bool value)
{
    return (struct arg){ .kind = ARG_BOOL, .integer = value };
}

struct arg arg_int(int64_t value)
{
    return (struct arg){ .kind = ARG_INT, .integer = value };
}

struct arg arg_float(double value)
{
    return (struct arg){ .kind = ARG_FLOAT, .real = value };
}

struct arg arg_node(struct node *node)
{
    return (struct arg){ .kind = node ? ARG_NODE : ARG_NONE, .node = node };
}

struct arg arg_size(const struct size *size)
{
    return size_is_constant(size) ? arg_int(size->value)
                                  : (struct arg){ .kind = ARG_SIZE, .size = size };
}

struct arg arg_dtype(enum dtype dtype)
{
    return (struct arg){ .kind = ARG_DTYPE, .dtype = dtype };
}

struct arg arg_text(enum arg_kind kind, const char *text)
{
    return (struct arg){ .kind = kind, .text = text };
}

struct arg arg_keyword(const char *keyword, struct arg arg)
{
    arg.keyword = keyword;
    return arg;
}

struct arg arg_map(struct graph *graph, struct arg arg, struct node *const *map)
{
    if (arg.kind == ARG_NODE)
        return arg_keyword(arg.keyword, arg_node(map[arg.node->index]));
    if (arg.kind == ARG_LIST) {
        struct arg *items = ARENA_NEW(graph->arena, struct arg, arg.count);
        for (size_t i = 0; i < arg.count; i++)
            items[i] = arg_map(graph, arg.items[i], map);
        arg.items = items;
    }
    return arg;
}

const struct size *arg_as_size(const struct graph *graph, const struct arg *arg)
{
    if (arg->kind == ARG_INT)
        return size_constant(graph->sizes, arg->integer);
    if (arg->kind == ARG_SIZE)
        return arg->size;
    const struct type *type = arg->kind == ARG_NODE ? arg->node->type : NULL;
    return type && type->kind == TYPE_INT ? type->value : NULL;
}
