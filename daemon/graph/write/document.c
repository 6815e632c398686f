#include "daemon/graph/write/document.h"

#include "daemon/graph/read/document.h"
#include "proto/document.h"

static json_t *arg_to_json(const struct arg *arg);

static json_t *items_to_json(const struct arg *items, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < count && !items[i].keyword; i++)
        json_array_append_new(array, arg_to_json(&items[i]));
    return array;
}

static json_t *arg_to_json(const struct arg *arg)
{
    switch (arg->kind) {
    case ARG_BOOL:
        return json_boolean(arg->integer);
    case ARG_INT:
        return json_integer(arg->integer);
    case ARG_FLOAT:
        return float_to_json(arg->real);
    case ARG_STRING:
        return json_string(arg->text);
    case ARG_NODE:
        return json_pack("{ss}", "node", arg->node->name);
    case ARG_LIST:
        return items_to_json(arg->items, arg->count);
    case ARG_COMPLEX:
        return json_pack("{so}", "complex", items_to_json(arg->items, arg->count));
    case ARG_SIZE:
        return json_pack("{ss}", "size", size_text(arg->size));
    case ARG_DTYPE:
        return json_pack("{ss}", "dtype", dtype_def(arg->dtype)->torch_name);
    case ARG_DEVICE:
    case ARG_ENUM:
        return json_pack("{ss}", arg->kind == ARG_DEVICE ? "device" : "enum", arg->text);
    default:
        return json_null();
    }
}

static json_t *keywords_to_json(const struct node *node)
{
    json_t *object = NULL;
    for (size_t i = 0; i < node->arg_count; i++) {
        if (node->args[i].keyword) {
            object = object ? object : json_object();
            json_object_set_new(object, node->args[i].keyword, arg_to_json(&node->args[i]));
        }
    }
    return object;
}

/* All but the stack trace. */
static json_t *node_to_json(const struct graph *graph, const struct node *node)
{
    const struct metadata *meta = &node->meta;
    const struct {
        const char *key;
        json_t *value;
    } members[] = {
        { "name", json_string(node->name) },
        { "op", json_string(node_kind_name(node->kind)) },
        { "target", json_string(node->target) },
        { "args", node_is_input(node) ? NULL : items_to_json(node->args, node->arg_count) },
        { "kwargs", keywords_to_json(node) },
        { "type", node->type ? json_string(type_text(graph, node->type)) : NULL },
        { "alias_of", node->alias_of ? json_string(node->alias_of->name) : NULL },
        { "alias_offset", node->alias_of ? json_integer(node->alias_offset) : NULL },
        { "frozen", node->frozen ? json_true() : NULL },
        { "annotations", meta->annotations ? json_incref(meta->annotations) : json_object() },
        { "seq_nr", meta->seq_nr == NO_SEQ_NR ? json_null() : json_integer(meta->seq_nr) },
        { "backward", meta->backward ? json_true() : NULL },
        { "regenerated", meta->regenerated ? json_true() : NULL },
        { "no_grad", meta->no_grad ? json_true() : NULL },
    };
    json_t *object = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(members); i++) {
        if (members[i].value)
            json_object_set_new_nocheck(object, members[i].key, members[i].value);
    }
    return object;
}

/* Traces are most of a document, and nodes share them: each is escaped once. */
static const char *trace_as_json(GHashTable *escaped, const char *trace)
{
    char *text = g_hash_table_lookup(escaped, trace);
    if (!text) {
        json_auto_t *value = trace ? json_string(trace) : json_null();
        text = json_dumps(value, JSON_ENCODE_ANY);
        g_hash_table_insert(escaped, (char *)trace, text);
    }
    return text;
}

static int append_json(const char *text, size_t size, void *out)
{
    g_string_append_len(out, text, size);
    return 0;
}

char *document_write(const struct graph *graph)
{
    g_autoptr(GHashTable) escaped = g_hash_table_new_full(NULL, NULL, NULL, free);
    GString *out = g_string_new(NULL);
    g_string_printf(out, "{\"version\": %d, ", GRAPH_DOCUMENT_VERSION);
    if (graph->default_dtype != DTYPE_F32)
        g_string_append_printf(out, "\"default_dtype\": \"%s\", ",
                               dtype_def(graph->default_dtype)->torch_name);
    if (graph->int4_block)
        g_string_append_printf(out, "\"int4_block\": %d, ", graph->int4_block);
    if (graph->call_spec) {
        json_auto_t *member = json_pack("{ss}", "call_spec", graph->call_spec);
        json_dump_callback(member, append_json, out, JSON_EMBED);
        g_string_append(out, ", ");
    }
    g_string_append(out, "\"nodes\": [");
    for (size_t i = 0; i < graph->count; i++) {
        json_auto_t *node = node_to_json(graph, graph->nodes[i]);
        g_string_append(out, i > 0 ? ",\n  {" : "\n  {");
        json_dump_callback(node, append_json, out, JSON_EMBED);
        g_string_append(out, ", \"stack_trace\": ");
        g_string_append(out, trace_as_json(escaped, graph->nodes[i]->meta.stack_trace));
        g_string_append_c(out, '}');
    }
    return g_string_free(g_string_append(out, "\n]}\n"), false);
}
