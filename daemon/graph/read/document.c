#include "daemon/graph/read/document.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/graph/ir/target.h"
#include "daemon/graph/read/json_stream.h"
#include "daemon/graph/read/types.h"
#include "proto/document.h"
#include "shared/scope.h"

static const char *const op_names[] = {
    [NODE_PLACEHOLDER] = "placeholder",
    [NODE_ATTRIBUTE] = "get_attr",
    [NODE_CALL] = "call_function",
    [NODE_OUTPUT] = "output",
};

/* The members of a node, with the JSON type of each. Any of them may be null. */
enum member {
    MEMBER_NAME,
    MEMBER_OP,
    MEMBER_TARGET,
    MEMBER_ARGS,
    MEMBER_KWARGS,
    MEMBER_TYPE,
    MEMBER_ALIAS_OF,
    MEMBER_ALIAS_OFFSET,
    MEMBER_FROZEN,
    MEMBER_ANNOTATIONS,
    MEMBER_STACK_TRACE,
    MEMBER_STACK_TRACE_OF,
    MEMBER_SEQ_NR,
    MEMBER_BACKWARD,
    MEMBER_REGENERATED,
    MEMBER_NO_GRAD,
    MEMBER_COUNT,
};

static const struct {
    const char *key;
    json_type type;
} members[MEMBER_COUNT] = {
    [MEMBER_NAME] = { "name", JSON_STRING },
    [MEMBER_OP] = { "op", JSON_STRING },
    [MEMBER_TARGET] = { "target", JSON_STRING },
    [MEMBER_ARGS] = { "args", JSON_ARRAY },
    [MEMBER_KWARGS] = { "kwargs", JSON_OBJECT },
    [MEMBER_TYPE] = { "type", JSON_STRING },
    [MEMBER_ALIAS_OF] = { "alias_of", JSON_STRING },
    [MEMBER_ALIAS_OFFSET] = { "alias_offset", JSON_INTEGER },
    [MEMBER_FROZEN] = { "frozen", JSON_TRUE },
    [MEMBER_ANNOTATIONS] = { "annotations", JSON_OBJECT },
    [MEMBER_STACK_TRACE] = { "stack_trace", JSON_STRING },
    [MEMBER_STACK_TRACE_OF] = { "stack_trace_of", JSON_STRING },
    [MEMBER_SEQ_NR] = { "seq_nr", JSON_INTEGER },
    [MEMBER_BACKWARD] = { "backward", JSON_TRUE },
    [MEMBER_REGENERATED] = { "regenerated", JSON_TRUE },
    [MEMBER_NO_GRAD] = { "no_grad", JSON_TRUE },
};

/* Placeholders come first, as they must in printed text. If the document has them elsewhere, it is
 * read again: once for them, and once for the others. */
enum selection {
    SELECT_ALL,
    SELECT_PLACEHOLDERS,
    SELECT_OTHERS,
};

struct reader {
    struct graph *graph;
    struct type_reader *types;
    struct arena *scratch;
    enum selection selection;
    bool out_of_order, failed;
    json_t *annotations; /* the latest */
    struct error *err;
};

const char *node_kind_name(enum node_kind kind)
{
    return op_names[kind];
}

static bool read_arg(struct reader *reader, const json_t *json, struct arg *arg);

static bool read_list(struct reader *reader, const json_t *array, struct arg *arg)
{
    size_t count = json_array_size(array);
    struct arg *items = ARENA_NEW(reader->graph->arena, struct arg, count);
    *arg = (struct arg){ .kind = ARG_LIST, .count = count, .items = items };
    for (size_t i = 0; i < count; i++) {
        if (!read_arg(reader, json_array_get(array, i), &items[i]))
            return false;
    }
    return true;
}

static bool read_complex(struct reader *reader, const json_t *parts, struct arg *arg)
{
    struct arg items[2];
    for (size_t i = 0; i < COUNT_OF(items); i++) {
        const json_t *part = json_array_get(parts, i);
        items[i] = arg_float(json_number_value(part));
        if (json_array_size(parts) != 2 ||
            (!json_is_number(part) && !float_from_json(part, &items[i].real)))
            return error_set(reader->err, ERR_INPUT, "\"complex\" takes two numbers");
    }
    *arg = arg_list(reader->graph, items, COUNT_OF(items));
    arg->kind = ARG_COMPLEX;
    return true;
}

static struct node *find_node(struct reader *reader, const char *name)
{
    struct node *node = graph_find(reader->graph, name);
    if (!node)
        error_set(reader->err, ERR_INPUT, "'%s' is not defined before this", name);
    return node;
}

static bool read_size(struct reader *reader, const char *text, struct arg *arg)
{
    const struct expr *expr = expr_parse(reader->scratch, &text, reader->err);
    if (expr && *text)
        return error_set(reader->err, ERR_INPUT, "unexpected '%s' after a size", text);
    const struct size *size = expr ? size_read(reader->types, expr, reader->err) : NULL;
    if (size)
        *arg = arg_size(size);
    return size != NULL;
}

static bool read_tagged(struct reader *reader, const json_t *object, struct arg *arg)
{
    void *only = json_object_size(object) == 1 ? json_object_iter((json_t *)object) : NULL;
    const char *tag = only ? json_object_iter_key(only) : "";
    const char *text = json_string_value(json_object_iter_value(only));
    enum dtype dtype;
    if (text && strcmp(tag, "node") == 0)
        return (*arg = arg_node(find_node(reader, text))).kind == ARG_NODE;
    if (text && strcmp(tag, "size") == 0)
        return read_size(reader, text, arg);
    if (strcmp(tag, "complex") == 0)
        return read_complex(reader, json_object_iter_value(only), arg);

    if (text && strcmp(tag, "dtype") == 0 && dtype_find(text, &dtype)) {
        *arg = arg_dtype(dtype);
    } else if (text && strcmp(tag, "device") == 0) {
        *arg = arg_text(ARG_DEVICE, graph_intern(reader->graph, text));
    } else if (text && strcmp(tag, "enum") == 0 && dotted_name_parts(text) == 1 &&
               !dtype_find(text, &dtype)) {
        *arg = arg_text(ARG_ENUM, graph_intern(reader->graph, text));
    } else {
        AUTO_FREE char *dump = json_dumps(object, 0);
        return error_set(reader->err, ERR_INPUT, "%.200s is not an argument", dump);
    }
    return true;
}

static bool read_arg(struct reader *reader, const json_t *json, struct arg *arg)
{
    double real;
    if (float_from_json(json, &real))
        *arg = arg_float(real);
    else if (json_is_object(json))
        return read_tagged(reader, json, arg);
    else if (json_is_array(json))
        return read_list(reader, json, arg);
    else if (json_is_string(json))
        *arg = arg_text(ARG_STRING, graph_intern(reader->graph, json_string_value(json)));
    else if (json_is_integer(json))
        *arg = arg_int(json_integer_value(json));
    else
        *arg = json_is_boolean(json) ? arg_bool(json_is_true(json)) : arg_none();
    return true;
}

static bool read_args(struct reader *reader, const json_t *args, json_t *kwargs, struct arg *items)
{
    for (size_t i = 0; i < json_array_size(args); i++) {
        if (!read_arg(reader, json_array_get(args, i), items++))
            return false;
    }
    const char *key;
    json_t *value;
    json_object_foreach(kwargs, key, value)
    {
        if (!read_arg(reader, value, items))
            return false;
        items++->keyword = graph_intern(reader->graph, key);
    }
    return true;
}

static const char *name_of_json_type(json_type type)
{
    switch (type) {
    case JSON_OBJECT:
        return "an object";
    case JSON_ARRAY:
        return "an array";
    case JSON_STRING:
        return "a string";
    case JSON_INTEGER:
        return "an integer";
    default:
        return "true or false";
    }
}

static bool read_members(json_t *object, json_t *values[MEMBER_COUNT], struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        enum member member = 0;
        while (member < MEMBER_COUNT && strcmp(key, members[member].key) != 0)
            member++;
        if (member == MEMBER_COUNT)
            return error_set(err, ERR_INPUT, "unknown member \"%s\"", key);
        json_type type = members[member].type;
        if (json_is_null(value) || (json_is_false(value) && type == JSON_TRUE))
            continue;
        if (json_typeof(value) != type)
            return error_set(err, ERR_INPUT, "\"%s\" must be %s", key, name_of_json_type(type));
        values[member] = value;
    }
    return (values[MEMBER_NAME] && values[MEMBER_OP]) ||
           error_set(err, ERR_INPUT, "expected an object with \"name\" and \"op\"");
}

static struct metadata read_metadata(struct reader *reader, json_t *const values[MEMBER_COUNT])
{
    json_t *annotations = values[MEMBER_ANNOTATIONS];
    if (!json_equal(annotations, reader->annotations))
        reader->annotations = graph_own_annotations(reader->graph, json_incref(annotations));
    const char *trace = json_string_value(values[MEMBER_STACK_TRACE]);
    return (struct metadata){
        .annotations = reader->annotations,
        .stack_trace = trace ? graph_intern(reader->graph, trace) : NULL,
        .seq_nr = values[MEMBER_SEQ_NR] ? json_integer_value(values[MEMBER_SEQ_NR]) : NO_SEQ_NR,
        .backward = values[MEMBER_BACKWARD] != NULL,
        .regenerated = values[MEMBER_REGENERATED] != NULL,
        .no_grad = values[MEMBER_NO_GRAD] != NULL,
    };
}

/* Leaves `*node` as it is if the member is absent. */
static bool read_reference(struct reader *reader, const json_t *name, struct node **node)
{
    return !name || (*node = find_node(reader, json_string_value(name)));
}

static bool read_kind(const char *op, enum node_kind *kind, struct error *err)
{
    for (*kind = 0; *kind < COUNT_OF(op_names); ++*kind) {
        if (strcmp(op, op_names[*kind]) == 0)
            return true;
    }
    return error_set(err, ERR_INPUT,
                     "\"op\" must be placeholder, get_attr, call_function or output, not %s", op);
}

static bool read_node(struct reader *reader, json_t *object)
{
    struct graph *graph = reader->graph;
    struct error *err = reader->err;
    json_t *values[MEMBER_COUNT] = { 0 };
    enum node_kind kind;
    if (!read_members(object, values, err) ||
        !read_kind(json_string_value(values[MEMBER_OP]), &kind, err))
        return false;

    const char *name = json_string_value(values[MEMBER_NAME]);
    const char *target = json_string_value(values[MEMBER_TARGET]);
    if (graph_find(graph, name))
        return error_set(err, ERR_INPUT, "an earlier node has this name");
    if (kind == NODE_CALL && !(target = target_read(graph, target ? target : "(no target)", err)))
        return false;

    const char *text = json_string_value(values[MEMBER_TYPE]);
    const struct type *type = NULL;
    size_t fault;
    if (text && !(type = type_read(reader->types, text, kind != NODE_CALL, &fault, err)))
        return error_prefix(err, "type \"%.200s\", column %zu", text, fault + 1);

    size_t count = json_array_size(values[MEMBER_ARGS]) + json_object_size(values[MEMBER_KWARGS]);
    struct arg *args = ARENA_NEW(reader->scratch, struct arg, count);
    struct node *alias_of = NULL, *traced = NULL;
    if (!read_args(reader, values[MEMBER_ARGS], values[MEMBER_KWARGS], args) ||
        !read_reference(reader, values[MEMBER_ALIAS_OF], &alias_of) ||
        !read_reference(reader, values[MEMBER_STACK_TRACE_OF], &traced))
        return false;

    struct metadata meta = read_metadata(reader, values);
    meta.stack_trace = traced && !meta.stack_trace ? traced->meta.stack_trace : meta.stack_trace;
    struct node *node = graph_add(graph, kind, name, target, args, count, type, &meta);
    node->alias_of = alias_of;
    node->alias_offset = json_integer_value(values[MEMBER_ALIAS_OFFSET]);
    node->frozen = values[MEMBER_FROZEN] != NULL;
    return graph_check_count(graph, err);
}

/* After a fault the rest is only parsed, since a version that explains it may follow. */
static void visit_node(json_t *object, size_t index, void *context)
{
    struct reader *reader = context;
    const struct graph *graph = reader->graph;
    const char *op = json_string_value(json_object_get(object, "op"));
    bool placeholder = g_strcmp0(op, op_names[NODE_PLACEHOLDER]) == 0;
    if (reader->selection == (placeholder ? SELECT_OTHERS : SELECT_PLACEHOLDERS))
        return;
    reader->out_of_order |=
        placeholder && graph->count > 0 && graph->nodes[graph->count - 1]->kind != NODE_PLACEHOLDER;
    if (reader->failed || reader->out_of_order || read_node(reader, object))
        return;
    const char *name = json_string_value(json_object_get(object, "name"));
    error_prefix(reader->err, "nodes[%zu] (%.100s)", index, name ? name : "no name");
    reader->failed = true;
}

static bool check_header(const json_t *document, struct error *err)
{
    const json_t *version = json_object_get(document, "version");
    if (json_is_integer(version) && json_integer_value(version) != GRAPH_DOCUMENT_VERSION)
        return error_set(err, ERR_VERSION,
                         "the graph document has version %" JSON_INTEGER_FORMAT
                         ", and this compiled reads version %d; upgrade compiled",
                         json_integer_value(version), GRAPH_DOCUMENT_VERSION);
    return (json_is_integer(version) && json_is_array(json_object_get(document, "nodes"))) ||
           error_set(err, ERR_INPUT, "a graph document needs \"version\": %d and a \"nodes\" array",
                     GRAPH_DOCUMENT_VERSION);
}

static bool read_selection(struct reader *reader, enum selection selection, const char *text,
                           size_t size)
{
    reader->selection = selection;
    struct json_stream stream = { "nodes", visit_node, reader };
    json_auto_t *header = json_stream_load(&stream, text, size, reader->err);
    if (!header || !check_header(header, reader->err) || reader->failed)
        return false;
    const json_t *block = json_object_get(header, "int4_block");
    if (block && !graph_set_int4_block(reader->graph, json_integer_value(block), reader->err))
        return false;
    const json_t *call_spec = json_object_get(header, "call_spec");
    if (call_spec && !json_is_string(call_spec))
        return error_set(reader->err, ERR_INPUT, "\"call_spec\" must be a string");
    if (call_spec)
        reader->graph->call_spec = graph_intern(reader->graph, json_string_value(call_spec));
    const json_t *dtype = json_object_get(header, "default_dtype");
    return !dtype || graph_set_default_dtype(reader->graph, json_string_value(dtype), reader->err);
}

static struct graph *read_graph(const char *text, size_t size, bool in_order, struct error *err)
{
    AUTO_GRAPH struct graph *graph = graph_new();
    AUTO_ARENA struct arena *scratch = arena_new();
    struct reader reader = { graph, type_reader_new(graph), scratch, .err = err };
    bool done = in_order ? read_selection(&reader, SELECT_ALL, text, size)
                         : read_selection(&reader, SELECT_PLACEHOLDERS, text, size) &&
                               read_selection(&reader, SELECT_OTHERS, text, size);
    if (done && reader.out_of_order)
        return read_graph(text, size, false, err);
    return done ? g_steal_pointer(&graph) : NULL;
}

struct graph *document_read(const char *text, size_t size, struct error *err)
{
    return read_graph(text, size, true, err);
}
