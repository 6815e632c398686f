/* An exported program as a whole: its version, and the signature that tells its inputs and outputs
 * apart. The text is mostly metadata that is repeated or of no use here, so it is read in slices.
 */
#include "daemon/graph/read/exported.h"

#include <string.h>
#include <zlib.h>

#include "daemon/graph/ir/target.h"
#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/read/exported_reader.h"
#include "proto/document.h"
#include "proto/exported.h"
#include "shared/scope.h"

struct program_reader {
    struct exported_frame frame;
    const json_t *input_specs, *output_specs;
    struct exported_call call;
    GHashTable *attributes; /* by their paths */
};

static const char *string_member(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* The path of a weight that an input or output stands for, or null. */
static const char *weight_path(const json_t *spec)
{
    static const char *const keys[] = { "parameter_name", "buffer_name", "tensor_constant_name" };
    const char *path = NULL;
    for (size_t i = 0; !path && i < COUNT_OF(keys); i++)
        path = string_member(spec, keys[i]);
    return path;
}

/* The export makes its names lower case, among other changes. */
static void restore_names(const struct exported_call *call, struct exported_leaf *leaves)
{
    const json_t *names = json_object_get(call->signature, "forward_arg_names");
    for (size_t i = 0; i < json_array_size(names); i++) {
        json_t *name = json_array_get(names, i);
        json_auto_t *path = json_pack("[O]", name);
        const struct exported_leaf *leaf = exported_find_leaf(call, path);
        if (leaf && json_is_string(name) && dotted_name_parts(json_string_value(name)) == 1)
            leaves[leaf - leaves].name = json_string_value(name);
    }
}

static bool read_arguments(struct program_reader *program)
{
    struct exported_frame *frame = &program->frame;
    size_t room = json_array_size(program->input_specs), count = 0;
    struct exported_leaf *leaves = ARENA_NEW(frame->reader->scratch, struct exported_leaf, room);
    const char **names = ARENA_NEW(frame->reader->scratch, const char *, room);
    for (size_t i = 0; i < room; i++) {
        const char *tag;
        const json_t *spec = exported_choice(json_array_get(program->input_specs, i), &tag);
        if (strcmp(tag, "user_input") == 0) {
            if (!(names[count++] = exported_name(json_object_get(spec, "arg"))))
                return error_set(frame->reader->err, ERR_INPUT,
                                 "an argument of forward is neither a tensor nor a number");
        } else if (strcmp(tag, "constant_input") == 0) {
            struct arg *value = &leaves[count++].value;
            if (!exported_read_arg(frame, json_object_get(spec, "value"), value))
                return false;
            if (string_member(spec, "name"))
                exported_bind(frame, string_member(spec, "name"), *value);
        }
    }
    program->call.leaves = leaves;
    program->call.count = count;
    restore_names(&program->call, leaves);
    return exported_add_placeholders(frame, names, leaves, count);
}

static bool read_attributes(struct program_reader *program)
{
    struct exported_frame *frame = &program->frame;
    struct exported_reader *reader = frame->reader;
    for (size_t i = 0; i < json_array_size(program->input_specs); i++) {
        const char *tag;
        const json_t *spec = exported_choice(json_array_get(program->input_specs, i), &tag);
        if (strcmp(tag, "user_input") == 0 || strcmp(tag, "constant_input") == 0)
            continue;
        const char *name = string_member(json_object_get(spec, "arg"), "name");
        const char *path = weight_path(spec);
        if (name && strcmp(tag, "token") == 0) {
            exported_bind(frame, name, arg_none());
            continue;
        }
        if (!name || !path)
            return error_set(reader->err, ERR_INPUT, "input %.200s is a \"%.50s\", and no tensor",
                             name ? name : "", tag);
        const struct type *type = exported_type(frame, name);
        if (!type)
            return false;
        struct node *node =
            graph_add(reader->graph, NODE_ATTRIBUTE, name, path, NULL, 0, type, NULL);
        g_hash_table_insert(program->attributes, (char *)path, node);
        exported_bind(frame, name, arg_node(node));
    }
    return graph_check_count(reader->graph, reader->err);
}

/* Sets `*changed` to the input that an output is the new value of, or to null. */
static bool read_changed(struct program_reader *program, const char *tag, const json_t *spec,
                         struct node **changed)
{
    *changed = NULL;
    if (!g_str_has_suffix(tag, "_mutation"))
        return true;
    const char *path = weight_path(spec), *name = string_member(spec, "user_input_name");
    const struct arg *value = name ? g_hash_table_lookup(program->frame.values, name) : NULL;
    if (path)
        *changed = g_hash_table_lookup(program->attributes, path);
    else if (value && value->kind == ARG_NODE && node_is_input(value->node))
        *changed = value->node;
    return *changed || error_set(program->frame.reader->err, ERR_INPUT,
                                 "it is the new value of %.200s, which is no input",
                                 path   ? path
                                 : name ? name
                                        : "nothing");
}

static bool may_view_first_argument(const struct node *node)
{
    if (node->arg_count == 0 || node->args[0].kind != ARG_NODE)
        return false;
    const struct op *op = op_find(node->target);
    return !op || op->view || node_calls(node, "operator.getitem");
}

/* In a graph without writes an input means its old value to the end, so what may be a view of a
 * changed one is copied before the write-backs. */
static struct arg before_write_backs(struct graph *graph, struct arg value, GHashTable *changed)
{
    const struct node *base = value.kind == ARG_NODE ? value.node : NULL;
    while (base && may_view_first_argument(base))
        base = base->args[0].node;
    if (!base || !g_hash_table_contains(changed, base))
        return value;
    return arg_node(GRAPH_CALL(graph, "aten.clone.default", NULL, &value.node->meta, value));
}

static bool read_outputs(struct program_reader *program)
{
    struct exported_frame *frame = &program->frame;
    struct exported_reader *reader = frame->reader;
    size_t count = json_array_size(frame->outputs), kept = 0, result_count = 0;
    if (json_array_size(program->output_specs) != count)
        return error_set(reader->err, ERR_INPUT,
                         "the signature and the graph differ in their outputs");
    struct arg *values = ARENA_NEW(reader->scratch, struct arg, count);
    struct node **targets = ARENA_NEW(reader->scratch, struct node *, count);
    GHashTable *changed = arena_table(reader->scratch, NULL, NULL);
    for (size_t i = 0; i < count; i++) {
        const char *tag;
        const json_t *spec = exported_choice(json_array_get(program->output_specs, i), &tag);
        if (strcmp(tag, "token") == 0)
            continue;
        if (!exported_read_arg(frame, json_array_get(frame->outputs, i), &values[kept]) ||
            !read_changed(program, tag, spec, &targets[kept]))
            return error_prefix(reader->err, "output %zu", i);
        g_hash_table_add(changed, targets[kept++]);
    }

    for (size_t i = 0; i < kept; i++)
        values[i] = before_write_backs(reader->graph, values[i], changed);
    for (size_t i = 0; i < kept; i++) {
        if (targets[i])
            GRAPH_CALL(reader->graph, "aten.copy_.default", NULL,
                       values[i].kind == ARG_NODE ? &values[i].node->meta : NULL,
                       arg_node(targets[i]), values[i]);
        else
            values[result_count++] = values[i];
    }
    graph_add(reader->graph, NODE_OUTPUT, "output", NULL, values, result_count, NULL, NULL);
    return true;
}

static json_t *constant_to_json(const struct arg *value)
{
    switch (value->kind) {
    case ARG_BOOL:
        return json_boolean(value->integer);
    case ARG_INT:
        return json_integer(value->integer);
    case ARG_FLOAT:
        return float_to_json(value->real);
    case ARG_STRING:
        return json_string(value->text);
    default:
        return json_null();
    }
}

static void set_call_spec(struct graph *graph, const struct exported_call *call)
{
    json_t *constants = json_object();
    for (size_t i = 0; i < call->count; i++) {
        g_autofree char *position = g_strdup_printf("%zu", i);
        if (!call->leaves[i].input)
            json_object_set_new(constants, position, constant_to_json(&call->leaves[i].value));
    }
    json_auto_t *spec =
        json_pack("{sO?sO?sO?so}", "in_spec", json_object_get(call->signature, "in_spec"),
                  "out_spec", json_object_get(call->signature, "out_spec"), "forward_arg_names",
                  json_object_get(call->signature, "forward_arg_names"), "constants", constants);
    AUTO_FREE char *text = json_dumps(spec, 0);
    graph->call_spec = graph_intern(graph, text);
}

static bool check_version(const json_t *version, struct error *err)
{
    const json_t *major = json_object_get(version, "major");
    if (!json_is_integer(major))
        return error_set(err, ERR_INPUT, "this is no exported program: it has no schema version");
    if (json_integer_value(major) == EXPORTED_SCHEMA_MAJOR)
        return true;
    return error_set(err, ERR_VERSION,
                     "the exported program has schema version %" JSON_INTEGER_FORMAT
                     ".%" JSON_INTEGER_FORMAT ", and this compiled reads version %d; %s",
                     json_integer_value(major),
                     json_integer_value(json_object_get(version, "minor")), EXPORTED_SCHEMA_MAJOR,
                     json_integer_value(major) > EXPORTED_SCHEMA_MAJOR
                         ? "upgrade compiled"
                         : "export the model again with a newer PyTorch");
}

static bool open_module(struct program_reader *program, struct json_slice module)
{
    enum {
        GRAPH,
        SIGNATURE,
        CALLS,
        NAMED_TUPLES
    };
    static const char *const keys[] = {
        [GRAPH] = "graph",
        [SIGNATURE] = "signature",
        [CALLS] = "module_call_graph",
        [NAMED_TUPLES] = "treespec_namedtuple_fields",
        NULL,
    };
    struct exported_reader *reader = program->frame.reader;
    struct json_slice parts[COUNT_OF(keys)];
    const json_t *signature, *calls;
    if (!json_slice_pick(module, keys, parts, reader->err) ||
        !(signature = exported_load(reader, parts[SIGNATURE])) ||
        !(calls = exported_load(reader, parts[CALLS])) ||
        !(program->call.named_tuples = exported_load(reader, parts[NAMED_TUPLES])))
        return error_prefix(reader->err, "\"graph_module\"");
    program->input_specs = json_object_get(signature, "input_specs");
    program->output_specs = json_object_get(signature, "output_specs");
    program->call.signature = json_object_get(json_array_get(calls, 0), "signature");
    return exported_frame_open(&program->frame, parts[GRAPH]);
}

static struct graph *read_program(struct exported_reader *reader, struct json_slice text)
{
    enum {
        VERSION,
        RANGES,
        GUARDS,
        SHARED_WEIGHTS,
        MODULE
    };
    static const char *const keys[] = {
        [VERSION] = "schema_version", [RANGES] = "range_constraints",
        [GUARDS] = "guards_code",     [SHARED_WEIGHTS] = EXPORTED_SHARED_WEIGHTS,
        [MODULE] = "graph_module",    NULL,
    };
    struct json_slice parts[COUNT_OF(keys)];
    json_t *values[MODULE];
    bool done = json_slice_pick(text, keys, parts, reader->err) ||
                error_prefix(reader->err, "this is no exported program");
    for (size_t i = 0; done && i < MODULE; i++)
        done = (values[i] = exported_load(reader, parts[i])) ||
               error_prefix(reader->err, "\"%s\"", keys[i]);

    struct program_reader program = {
        .frame = { .reader = reader },
        .attributes = arena_table(reader->scratch, g_str_hash, g_str_equal),
    };
    if (!done || !check_version(values[VERSION], reader->err) ||
        !open_module(&program, parts[MODULE]) || !read_arguments(&program) ||
        !read_attributes(&program) ||
        !exported_assert_ranges(reader, &program.call, values[RANGES]) ||
        !exported_assert_guards(reader, &program.call, values[GUARDS]) ||
        !exported_read_nodes(&program.frame) || !read_outputs(&program))
        return NULL;
    set_call_spec(reader->graph, &program.call);
    return exported_settle_weights(reader->graph, values[SHARED_WEIGHTS]);
}

static bool is_gzip(struct json_slice text)
{
    return text.size > 2 + sizeof(uint32_t) && memcmp(text.start, "\x1f\x8b", 2) == 0;
}

/* Gzip ends in the size of what it holds. */
static bool inflate_text(struct arena *arena, struct json_slice *text, struct error *err)
{
    uint32_t size;
    memcpy(&size, text->start + text->size - sizeof size, sizeof size);
    size = GUINT32_FROM_LE(size);
    char *plain = size <= EXPORTED_MAX_SIZE ? g_try_malloc(size + 1) : NULL;
    if (!plain)
        return error_set(err, ERR_LIMIT, "the exported program is too long: %u MB", size >> 20);
    z_stream stream = { .next_in = (Bytef *)text->start,
                        .avail_in = text->size,
                        .next_out = arena_own(arena, plain, g_free),
                        .avail_out = size };
    bool done = inflateInit2(&stream, MAX_WBITS + 16) == Z_OK &&
                inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.total_out == size;
    inflateEnd(&stream);
    *text = (struct json_slice){ plain, size };
    return done || error_set(err, ERR_INPUT, "the exported program cannot be inflated");
}

static GHashTable *slice_table(struct arena *arena)
{
    return arena_own(arena, json_slice_table_new(), (GDestroyNotify)g_hash_table_unref);
}

struct graph *exported_read(const char *text, size_t size, struct error *err)
{
    AUTO_GRAPH struct graph *graph = graph_new();
    AUTO_ARENA struct arena *scratch = arena_new();
    struct json_slice whole = { text, size };
    if (is_gzip(whole) && !inflate_text(scratch, &whole, err))
        return NULL;
    struct exported_reader reader = {
        .graph = graph,
        .sizes = type_reader_new(graph),
        .scratch = scratch,
        .err = err,
        .types = slice_table(scratch),
        .traces = slice_table(scratch),
        .modules = slice_table(scratch),
        .customs = slice_table(scratch),
        .annotations = arena_table(scratch, g_str_hash, g_str_equal),
        .first_scopes = arena_table(scratch, g_str_hash, g_str_equal),
        .solved = arena_table(scratch, NULL, NULL),
        .new_symbols = arena_table(scratch, NULL, NULL),
    };
    return read_program(&reader, whole);
}
