/* The graph builder writes the nodes of the JSON document as it goes. */
#include <compiled_graph.h>

#include <string.h>

#include "client/lib/client.h"
#include "proto/document.h"
#include "shared/memory.h"

enum kind {
    KIND_UNSET,
    KIND_NONE,
    KIND_BOOL,
    KIND_INT,
    KIND_FLOAT,
    KIND_STRING,
    KIND_SIZE,
    KIND_DTYPE,
    KIND_DEVICE,
    KIND_ENUM,
    KIND_LIST, /* `integer` items at `data` */
    KIND_INTS,
    KIND_NODE, /* node `integer` of the graph at `data` */
};

struct compiled_graph {
    json_t *nodes;
    json_t *scopes; /* all the annotations in force in each; the first is empty */
    json_t *names;  /* each name -> the last number tried after it */
    int64_t calls;  /* so far, which is the next seq_nr */
    bool ended;
    struct error mistake;
};

compiled_arg compiled_none(void)
{
    return (compiled_arg){ .kind = KIND_NONE };
}

compiled_arg compiled_bool(bool value)
{
    return (compiled_arg){ .kind = KIND_BOOL, .integer = value };
}

compiled_arg compiled_int(int64_t value)
{
    return (compiled_arg){ .kind = KIND_INT, .integer = value };
}

compiled_arg compiled_float(double value)
{
    return (compiled_arg){ .kind = KIND_FLOAT, .real = value };
}

compiled_arg compiled_string(const char *text)
{
    return (compiled_arg){ .kind = KIND_STRING, .data = text };
}

compiled_arg compiled_size(const char *expression)
{
    return (compiled_arg){ .kind = KIND_SIZE, .data = expression };
}

compiled_arg compiled_dtype(const char *name)
{
    return (compiled_arg){ .kind = KIND_DTYPE, .data = name };
}

compiled_arg compiled_device(const char *name)
{
    return (compiled_arg){ .kind = KIND_DEVICE, .data = name };
}

compiled_arg compiled_enum(const char *name)
{
    return (compiled_arg){ .kind = KIND_ENUM, .data = name };
}

compiled_arg compiled_list(const compiled_arg *items, size_t count)
{
    return (compiled_arg){ .kind = KIND_LIST, .integer = count, .data = items };
}

compiled_arg compiled_ints(const int64_t *items, size_t count)
{
    return (compiled_arg){ .kind = KIND_INTS, .integer = count, .data = items };
}

compiled_arg compiled_keyword(const char *keyword, compiled_arg value)
{
    value.keyword = keyword;
    return value;
}

compiled_graph *compiled_graph_new(void)
{
    compiled_graph *graph = calloc(1, sizeof *graph);
    if (!graph)
        return NULL;
    graph->nodes = json_array();
    graph->scopes = json_pack("[{}]");
    graph->names = json_pack("{si}", "output", 0);
    if (graph->nodes && graph->scopes && graph->names)
        return graph;
    compiled_graph_free(graph);
    return NULL;
}

void compiled_graph_free(compiled_graph *graph)
{
    if (!graph)
        return;
    json_decref(graph->nodes);
    json_decref(graph->scopes);
    json_decref(graph->names);
    free(graph);
}

static bool has_failed(const compiled_graph *graph)
{
    return !graph || graph->mistake.code != ERR_NONE;
}

/* Keeps the first mistake. */
static bool check(compiled_graph *graph, bool holds, const char *otherwise)
{
    if (!holds && !has_failed(graph))
        error_set(&graph->mistake, ERR_USAGE, "%s", otherwise);
    return holds;
}

/* Jansson fails for these two, and does not say for which. */
static const char bad_text[] = "a text is NULL or not UTF-8, or the process is " OUT_OF_MEMORY;

static json_t *node_of(compiled_graph *graph, compiled_arg arg)
{
    bool own = arg.kind == KIND_NODE && arg.data == graph;
    json_t *node = own ? json_array_get(graph->nodes, arg.integer) : NULL;
    check(graph, node, "an argument is not a node of this graph");
    return node;
}

static json_t *arg_to_json(compiled_graph *graph, compiled_arg arg, unsigned depth);

static json_t *list_to_json(compiled_graph *graph, compiled_arg list, unsigned depth)
{
    if (!check(graph, depth < GRAPH_MAX_NESTING, "a list is nested too deeply") ||
        !check(graph, list.data || list.integer == 0, "a list's items are NULL"))
        return NULL;
    json_auto_t *array = json_array();
    for (int64_t i = 0; list.data && i < list.integer; i++) {
        compiled_arg item = list.kind == KIND_INTS ? compiled_int(((const int64_t *)list.data)[i])
                                                   : ((const compiled_arg *)list.data)[i];
        if (json_array_append_new(array, arg_to_json(graph, item, depth + 1)) != 0)
            return NULL;
    }
    return json_incref(array);
}

static json_t *arg_to_json(compiled_graph *graph, compiled_arg arg, unsigned depth)
{
    static const char *const tags[] = {
        [KIND_SIZE] = "size", [KIND_DTYPE] = "dtype", [KIND_DEVICE] = "device", [KIND_ENUM] = "enum"
    };
    switch (arg.kind) {
    case KIND_NONE:
        return json_null();
    case KIND_BOOL:
        return json_boolean(arg.integer);
    case KIND_INT:
        return json_integer(arg.integer);
    case KIND_FLOAT:
        return float_to_json(arg.real);
    case KIND_STRING:
        return json_string(arg.data);
    case KIND_SIZE:
    case KIND_DTYPE:
    case KIND_DEVICE:
    case KIND_ENUM:
        return json_pack("{ss}", tags[arg.kind], arg.data);
    case KIND_LIST:
    case KIND_INTS:
        return list_to_json(graph, arg, depth);
    default:
        return json_pack("{sO}", "node", json_object_get(node_of(graph, arg), "name"));
    }
}

static bool set_args(compiled_graph *graph, json_t *node, const compiled_arg *args, size_t count)
{
    json_auto_t *positional = json_array(), *keywords = json_object();
    for (size_t i = 0; i < count; i++) {
        const char *keyword = args[i].keyword;
        bool in_order =
            keyword ? !json_object_get(keywords, keyword) : json_object_size(keywords) == 0;
        if (!check(graph, in_order, "a keyword is repeated, or comes before a positional argument"))
            return false;
        json_t *value = arg_to_json(graph, args[i], 0);
        if (keyword ? json_object_set_new(keywords, keyword, value)
                    : json_array_append_new(positional, value))
            return false;
    }
    return json_object_set(node, "args", positional) == 0 &&
           (json_object_size(keywords) == 0 || json_object_set(node, "kwargs", keywords) == 0);
}

static json_t *trace_of(compiled_site site)
{
    if (!site.file)
        return json_null();
    return json_sprintf("  File \"%s\", line %d, in %s\n    %s\n", site.file, site.line,
                        site.function ? site.function : "<unknown>", site.code ? site.code : "");
}

static json_t *annotations_in_force(const compiled_graph *graph)
{
    return json_array_get(graph->scopes, json_array_size(graph->scopes) - 1);
}

/* Takes `node`, which has its name and op, or is null if those were not texts. */
static compiled_arg add_node(compiled_graph *graph, compiled_site site, json_t *node,
                             const compiled_arg *args, size_t count)
{
    __attribute__((unused)) json_auto_t *owned = node;
    bool added = check(graph, !graph->ended, "the graph already has its output") &&
                 check(graph, args || count == 0, "the arguments are NULL") &&
                 check(graph,
                       node && set_args(graph, node, args, count) &&
                           json_object_set(node, "annotations", annotations_in_force(graph)) == 0 &&
                           json_object_set_new(node, "stack_trace", trace_of(site)) == 0 &&
                           json_array_append(graph->nodes, node) == 0,
                       bad_text);
    if (added)
        return (compiled_arg){ .kind = KIND_NODE,
                               .integer = json_array_size(graph->nodes) - 1,
                               .data = graph };
    if (site.file)
        error_prefix(&graph->mistake, "%s:%d", site.file, site.line);
    return (compiled_arg){ .kind = KIND_UNSET };
}

/* "aten.add.Tensor" gives add, then add_1, as in FX. */
static json_t *claim_name(compiled_graph *graph, const char *target)
{
    const char *path = strncmp(target, "torch.ops.", strlen("torch.ops.")) == 0
                           ? target + strlen("torch.ops.")
                           : target;
    const char *start = strchr(path, '.') ? strchr(path, '.') + 1 : path;
    json_auto_t *stem = json_stringn(start, strcspn(start, "."));
    json_t *name = json_incref(stem);
    json_t *last = json_object_get(graph->names, json_string_value(stem));
    while (json_object_get(graph->names, json_string_value(name))) {
        json_integer_set(last, json_integer_value(last) + 1);
        json_decref(name);
        name = json_sprintf("%s_%" JSON_INTEGER_FORMAT, json_string_value(stem),
                            json_integer_value(last));
    }
    if (json_object_set_new(graph->names, json_string_value(name), json_integer(0)) != 0)
        json_decref(TAKE(name));
    return name;
}

compiled_arg compiled_graph_input(compiled_graph *graph, compiled_site site, const char *name,
                                  const char *type)
{
    if (has_failed(graph))
        return (compiled_arg){ .kind = KIND_UNSET };
    bool fresh = check(graph, !json_object_get(graph->names, name), "another node has this name");
    fresh = fresh && json_object_set_new(graph->names, name, json_integer(0)) == 0;
    json_t *node = json_pack("{ssssss}", "name", name, "op", "placeholder", "type", type);
    if (!fresh)
        json_decref(TAKE(node));
    return add_node(graph, site, node, NULL, 0);
}

compiled_arg compiled_graph_call(compiled_graph *graph, compiled_site site, const char *target,
                                 const compiled_arg *args, size_t count)
{
    if (has_failed(graph))
        return (compiled_arg){ .kind = KIND_UNSET };
    json_t *node =
        target ? json_pack("{sosssssI}", "name", claim_name(graph, target), "op", "call_function",
                           "target", target, "seq_nr", (json_int_t)graph->calls++)
               : NULL;
    return add_node(graph, site, node, args, count);
}

void compiled_graph_output(compiled_graph *graph, compiled_site site, const compiled_arg *outputs,
                           size_t count)
{
    if (has_failed(graph))
        return;
    add_node(graph, site, json_pack("{ssss}", "name", "output", "op", "output"), outputs, count);
    graph->ended = true;
}

compiled_arg compiled_graph_typed(compiled_graph *graph, compiled_arg node, const char *type)
{
    if (!has_failed(graph))
        check(graph, json_object_set_new(node_of(graph, node), "type", json_string(type)) == 0,
              bad_text);
    return node;
}

void compiled_graph_alias(compiled_graph *graph, compiled_arg input, compiled_arg earlier,
                          int64_t offset)
{
    if (has_failed(graph))
        return;
    json_auto_t *alias =
        json_pack("{sOsI}", "alias_of", json_object_get(node_of(graph, earlier), "name"),
                  "alias_offset", (json_int_t)offset);
    check(graph, json_object_update(node_of(graph, input), alias) == 0, bad_text);
}

compiled_arg compiled_graph_frozen(compiled_graph *graph, compiled_arg input)
{
    if (!has_failed(graph))
        check(graph, json_object_set_new(node_of(graph, input), "frozen", json_true()) == 0,
              bad_text);
    return input;
}

/* Nodes share the object of their scope, so it is never changed. */
static void enter(compiled_graph *graph, json_t *added)
{
    json_auto_t *all = json_copy(annotations_in_force(graph));
    check(graph, json_object_update(all, added) == 0 && json_array_append(graph->scopes, all) == 0,
          bad_text);
}

void compiled_graph_enter(compiled_graph *graph, const char *annotations)
{
    if (has_failed(graph))
        return;
    json_error_t fault;
    errno = 0;
    json_auto_t *added = json_loads(annotations, JSON_REJECT_DUPLICATES, &fault);
    if (errno == ENOMEM)
        error_no_memory(&graph->mistake);
    else if (json_is_object(added))
        enter(graph, added);
    else
        error_set(&graph->mistake, ERR_USAGE, "the annotations %.200s are no JSON object%s%s",
                  annotations ? annotations : "NULL", added ? "" : ": ", added ? "" : fault.text);
}

void compiled_graph_enter_key(compiled_graph *graph, const char *key, compiled_arg value)
{
    if (has_failed(graph))
        return;
    json_auto_t *added = json_object();
    if (check(graph, json_object_set_new(added, key, arg_to_json(graph, value, 0)) == 0, bad_text))
        enter(graph, added);
}

void compiled_graph_leave(compiled_graph *graph)
{
    if (has_failed(graph))
        return;
    size_t depth = json_array_size(graph->scopes);
    if (check(graph, depth > 1, "a scope was left that was never entered"))
        json_array_remove(graph->scopes, depth - 1);
}

char *compiled_graph_document(const compiled_graph *graph, compiled_error *error)
{
    struct error *err = own_error(error);
    char *text = NULL;
    if (graph && has_failed(graph)) {
        error_set(err, graph->mistake.code, "%s", graph->mistake.message);
    } else if (graph && !graph->ended) {
        error_set(err, ERR_USAGE, "the graph has no output yet");
    } else {
        json_auto_t *document = json_pack("{sisO}", "version", GRAPH_DOCUMENT_VERSION, "nodes",
                                          graph ? graph->nodes : NULL);
        errno = 0; /* Jansson can skip what it has no room for, and still succeed */
        if (!(text = json_dumps(document, 0)) || errno == ENOMEM) {
            free(TAKE(text));
            error_no_memory(err);
        }
    }
    return text;
}
