/* The calls of an exported program. Each names all its results, where FX has a getitem for each. */
#include "daemon/graph/read/exported_reader.h"

#include <string.h>

#include "daemon/graph/ir/target.h"
#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/read/wrappers.h"
#include "shared/scope.h"

enum {
    KIND_POSITIONAL = 1,
    KIND_KEYWORD = 2,
};

struct call {
    struct exported_frame *frame;
    const char *name; /* or null */
    struct exported_labels labels;
    struct json_slice inputs;
    const json_t *outputs;
    bool gives_tuple; /* even of one result */
};

static bool declare(struct exported_frame *frame, enum type_kind kind, struct json_slice table)
{
    struct exported_reader *reader = frame->reader;
    if (!table.start)
        return true;
    g_autoptr(GArray) members = json_slice_members(table, reader->err);
    for (size_t i = 0; members && i < members->len; i += 2) {
        const struct json_slice *member = &g_array_index(members, struct json_slice, i);
        const char *name = json_string_value(exported_load(reader, member[0]));
        if (!name)
            return error_set(reader->err, ERR_INPUT, "expected the name of a value");
        struct declaration declaration = { kind, member[1] };
        g_hash_table_insert(frame->declarations, (char *)name,
                            arena_copy(reader->scratch, &declaration, sizeof declaration));
    }
    return members != NULL;
}

bool exported_frame_open(struct exported_frame *frame, struct json_slice graph)
{
    enum {
        INPUTS,
        OUTPUTS,
        NODES,
        TENSORS,
        INTS,
        BOOLS,
        FLOATS
    };
    static const char *const keys[] = {
        [INPUTS] = "inputs",
        [OUTPUTS] = "outputs",
        [NODES] = "nodes",
        [TENSORS] = "tensor_values",
        [INTS] = "sym_int_values",
        [BOOLS] = "sym_bool_values",
        [FLOATS] = "sym_float_values",
        NULL,
    };
    struct exported_reader *reader = frame->reader;
    struct json_slice parts[COUNT_OF(keys)];
    frame->declarations = arena_table(reader->scratch, g_str_hash, g_str_equal);
    frame->values = arena_table(reader->scratch, g_str_hash, g_str_equal);
    if (!json_slice_pick(graph, keys, parts, reader->err) ||
        !(frame->inputs = exported_load(reader, parts[INPUTS])) ||
        !(frame->outputs = exported_load(reader, parts[OUTPUTS])) ||
        !declare(frame, TYPE_TENSOR, parts[TENSORS]) || !declare(frame, TYPE_INT, parts[INTS]) ||
        !declare(frame, TYPE_BOOL, parts[BOOLS]) || !declare(frame, TYPE_FLOAT, parts[FLOATS]))
        return error_prefix(reader->err, "\"graph\"");
    frame->nodes = parts[NODES];
    return (json_is_array(frame->inputs) && json_is_array(frame->outputs)) ||
           error_set(reader->err, ERR_INPUT, "a graph needs \"inputs\" and \"outputs\"");
}

/* Of a "TensorArgument" or an "Argument". */
static const char *result_name(const json_t *result)
{
    const char *name = json_string_value(json_object_get(result, "name"));
    return name ? name : exported_name(result);
}

/* The list of results that this stands for, or null if it is a single one. */
static const json_t *result_items(const json_t *result)
{
    const json_t *items = json_is_array(result) ? result : json_object_get(result, "as_tensors");
    return json_is_array(items) ? items : NULL;
}

/* PyTorch makes up a name for a result that has no getitem. */
static bool is_unused(const struct call *call, const char *name)
{
    return call->name && g_str_has_prefix(name, call->name) &&
           g_str_has_prefix(name + strlen(call->name), "_unused_");
}

/* The type of an item that is unused or None stays unknown, as in printed text: ATen's kernels need
 * not give what their fake ones do for it. */
static bool read_result_type(const struct call *call, const json_t *result, unsigned depth,
                             bool types_unused, const struct type **type)
{
    struct exported_reader *reader = call->frame->reader;
    const json_t *items = result_items(result);
    const char *name = result_name(result);
    *type = NULL;
    if (items && depth > 1)
        return error_set(reader->err, ERR_INPUT, "its results are lists of lists");
    if (items) {
        size_t count = json_array_size(items);
        const struct type **types = ARENA_NEW(reader->scratch, const struct type *, count);
        for (size_t i = 0; i < count; i++) {
            if (!read_result_type(call, json_array_get(items, i), depth + 1, types_unused,
                                  &types[i]))
                return false;
        }
        *type = type_tuple(reader->graph, types, count);
        return true;
    }
    if (!name || (!types_unused && is_unused(call, name)))
        return true;
    if (!(*type = exported_type(call->frame, name)))
        return false;
    if (reader->ignores_strides && (*type)->strides) {
        struct type *bare = arena_copy(reader->graph->arena, *type, sizeof **type);
        bare->strides = NULL;
        *type = bare;
    }
    return true;
}

static void bind_results(const struct call *call, const json_t *result, struct node *node)
{
    const json_t *items = result_items(result);
    if (!items && result_name(result))
        exported_bind(call->frame, result_name(result), arg_node(node));
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i);
        struct arg args[] = { arg_node(node), arg_int(i) };
        if (node->type->items[i])
            bind_results(call, item,
                         graph_add(call->frame->reader->graph, NODE_CALL, result_name(item),
                                   "operator.getitem", args, COUNT_OF(args), node->type->items[i],
                                   &call->labels.meta));
    }
}

/* Of a "NamedArgument". */
static bool read_input(struct exported_frame *frame, const json_t *input, struct arg *arg)
{
    json_int_t kind = json_integer_value(json_object_get(input, "kind"));
    const char *name = json_string_value(json_object_get(input, "name"));
    if (!name || (kind != KIND_POSITIONAL && kind != KIND_KEYWORD))
        return error_set(frame->reader->err, ERR_INPUT, "an argument lacks its name or its kind");
    if (!exported_read_arg(frame, json_object_get(input, "arg"), arg))
        return *name && error_prefix(frame->reader->err, "argument %.100s", name);
    arg->keyword = kind == KIND_KEYWORD ? graph_intern(frame->reader->graph, name) : NULL;
    return true;
}

static struct arg *read_inputs(const struct call *call, size_t *count)
{
    struct exported_reader *reader = call->frame->reader;
    json_auto_t *inputs = json_slice_load(call->inputs, reader->err);
    if (inputs && !json_is_array(inputs))
        error_set(reader->err, ERR_INPUT, "\"inputs\" must be an array");
    *count = json_array_size(inputs);
    struct arg *args = ARENA_NEW(reader->scratch, struct arg, *count + 1);
    for (size_t i = 0; i < *count; i++) {
        if (!read_input(call->frame, json_array_get(inputs, i), &args[i]))
            return NULL;
    }
    return json_is_array(inputs) ? args : NULL;
}

static bool add_call(const struct call *call, const char *target, const struct arg *args,
                     size_t count)
{
    struct graph *graph = call->frame->reader->graph;
    size_t result_count = json_array_size(call->outputs);
    const json_t *result =
        result_count > 1 || call->gives_tuple ? call->outputs : json_array_get(call->outputs, 0);

    /* The gradient of a host op may read a result that the graph does not, such as a mask. */
    const struct op *op = op_find(target);
    const struct type *type;
    if (!read_result_type(call, result, 0, op && op->def->host && op->gradient, &type))
        return false;
    type = type ? type : type_scalar(graph, TYPE_NONE, NULL);
    const char *name = call->name ? call->name : result_name(result);
    bind_results(call, result,
                 graph_add(graph, NODE_CALL, name, target, args, count, type, &call->labels.meta));
    return graph_check_count(graph, call->frame->reader->err);
}

static bool read_effect(const struct call *call)
{
    size_t count;
    const struct arg *args = read_inputs(call, &count);
    const char *token = exported_name(json_array_get(call->outputs, 0));
    if (!args)
        return false;
    if (count < 2 || args[1].kind != ARG_STRING || !token)
        return error_set(call->frame->reader->err, ERR_INPUT, "expected a token and an op");
    struct exported_reader *reader = call->frame->reader;
    const char *target = target_read(reader->graph, args[1].text, reader->err);
    exported_bind(call->frame, token, arg_none());

    json_auto_t *results = json_copy((json_t *)call->outputs);
    json_array_remove(results, 0);
    struct call wrapped = *call;
    wrapped.outputs = results;
    wrapped.gives_tuple = false;
    return target && add_call(&wrapped, target, args + 2, count - 2);
}

/* Opens the graph that a "NamedArgument" holds, which may be most of the text. */
static bool open_nested(const struct call *call, struct json_slice input,
                        struct exported_frame *nested)
{
    struct exported_reader *reader = nested->reader;
    struct json_slice argument, choice, parts[2];
    if (nested->depth > MAX_INLINE_DEPTH)
        return error_set(reader->err, ERR_LIMIT, "nested graphs go over %d deep", MAX_INLINE_DEPTH);
    if (!json_slice_pick(input, (const char *[]){ "arg", NULL }, &argument, reader->err) ||
        !json_slice_pick(argument, (const char *[]){ "as_graph", NULL }, &choice, reader->err) ||
        !json_slice_pick(choice, (const char *[]){ "name", "graph", NULL }, parts, reader->err))
        return error_prefix(reader->err, "its nested graph");

    /* A name means one graph only among those of one caller. */
    const char *name = json_string_value(exported_load(reader, parts[0]));
    char *key =
        arena_printf(reader->scratch, "%p %s", (void *)call->frame->values, name ? name : "");
    void *first_scope = nested->scope;
    if (g_hash_table_lookup_extended(reader->first_scopes, key, NULL, &first_scope))
        nested->module = call->labels.module;
    else
        g_hash_table_insert(reader->first_scopes, key, first_scope);
    nested->first_scope = first_scope;
    return exported_frame_open(nested, parts[1]);
}

static bool bind_each(struct exported_frame *frame, const json_t *names, const struct arg *values,
                      size_t count)
{
    if (json_array_size(names) != count)
        return error_set(frame->reader->err, ERR_INPUT,
                         "the nested graph and its call differ in their number of values");
    for (size_t i = 0; i < count; i++) {
        const char *name = result_name(json_array_get(names, i));
        if (name)
            exported_bind(frame, name, values[i]);
    }
    return true;
}

static bool return_results(const struct call *call, struct exported_frame *nested)
{
    size_t count = json_array_size(nested->outputs);
    struct arg *results = ARENA_NEW(nested->reader->scratch, struct arg, count);
    for (size_t i = 0; i < count; i++) {
        if (!exported_read_arg(nested, json_array_get(nested->outputs, i), &results[i]))
            return false;
    }
    const json_t *first = json_array_get(call->outputs, 0);
    if (count == 0 && !result_name(first))
        return true;
    return bind_each(call->frame, result_items(first) ? result_items(first) : call->outputs,
                     results, count);
}

static bool enter_wrapper(const struct call *call, const struct wrapper *wrapper,
                          struct exported_frame *nested)
{
    struct exported_reader *reader = nested->reader;
    g_autoptr(GArray) inputs = json_slice_items(call->inputs, reader->err);
    if (!inputs)
        return false;
    struct arg *args = ARENA_NEW(reader->scratch, struct arg, inputs->len);
    size_t count = 0;
    for (; count < inputs->len; count++) {
        if (count == wrapper->graph)
            continue;
        json_auto_t *input =
            json_slice_load(g_array_index(inputs, struct json_slice, count), reader->err);
        if (json_integer_value(json_object_get(input, "kind")) == KIND_KEYWORD)
            break;
        if (!input || !read_input(call->frame, input, &args[count]))
            return false;
    }
    if (count < wrapper->first_operand)
        return error_set(reader->err, ERR_INPUT, "%s lacks an argument", wrapper->name);
    return wrapper_enter(wrapper, args, &nested->no_grad, reader->err) &&
           open_nested(call, g_array_index(inputs, struct json_slice, wrapper->graph), nested) &&
           bind_each(nested, nested->inputs, args + wrapper->first_operand,
                     count - wrapper->first_operand);
}

static bool read_op(const struct call *call, const char *name)
{
    struct exported_reader *reader = call->frame->reader;
    if (strcmp(name, WITH_EFFECTS) == 0)
        return read_effect(call);
    const char *target = target_read(reader->graph, name, reader->err);
    if (!g_str_has_prefix(name, "torch.ops.") && (!target || target_is_op(target)))
        return error_set(reader->err, ERR_INPUT,
                         "%.200s is not an op; the exported program's run_decompositions() may "
                         "replace it by ops",
                         name);
    size_t count;
    const struct arg *args = target ? read_inputs(call, &count) : NULL;
    return args && add_call(call, target, args, count);
}

static bool blame(const struct call *call, size_t index)
{
    g_autofree char *number = g_strdup_printf("%zu", index);
    struct node node = { .name = call->name ? call->name : number, .meta = call->labels.meta };
    return node_blame(&node, call->frame->reader->err);
}

static bool inline_call(const struct call *call, const struct wrapper *wrapper, size_t index)
{
    const struct exported_frame *frame = call->frame;
    struct exported_frame nested = { .reader = frame->reader,
                                     .depth = frame->depth + 1,
                                     .scope = call->labels.custom,
                                     .module = frame->module,
                                     .no_grad = frame->no_grad };
    if (!enter_wrapper(call, wrapper, &nested))
        return blame(call, index);
    return exported_read_nodes(&nested) && (return_results(call, &nested) || blame(call, index));
}

static bool read_node(struct exported_frame *frame, struct json_slice text, size_t index)
{
    enum {
        NAME,
        TARGET,
        INPUTS,
        OUTPUTS,
        METADATA,
        IS_SINGLE
    };
    static const char *const keys[] = {
        [NAME] = "name",
        [TARGET] = "target",
        [INPUTS] = "inputs",
        [OUTPUTS] = "outputs",
        [METADATA] = "metadata",
        [IS_SINGLE] = "is_hop_single_tensor_return",
        NULL,
    };
    struct error *err = frame->reader->err;
    struct json_slice parts[COUNT_OF(keys)];
    struct call call = { .frame = frame };
    if (!json_slice_pick(text, keys, parts, err))
        return blame(&call, index);
    json_auto_t *name = json_slice_load(parts[NAME], NULL);
    json_auto_t *target = json_slice_load(parts[TARGET], NULL);
    json_auto_t *outputs = json_slice_load(parts[OUTPUTS], NULL);
    json_auto_t *is_single = json_slice_load(parts[IS_SINGLE], NULL);
    call.name = json_string_value(name);
    call.inputs = parts[INPUTS];
    call.outputs = outputs;
    call.gives_tuple = json_is_false(is_single) && exported_name(json_array_get(outputs, 0));
    if (!exported_read_labels(frame, parts[METADATA], &call.labels))
        return blame(&call, index);
    if (!json_is_string(target) || !json_is_array(outputs)) {
        error_set(err, ERR_INPUT, "a node needs a \"target\" and \"outputs\"");
        return blame(&call, index);
    }

    const struct wrapper *wrapper = wrapper_find(json_string_value(target));
    if (wrapper)
        return inline_call(&call, wrapper, index);
    return read_op(&call, json_string_value(target)) || blame(&call, index);
}

bool exported_read_nodes(struct exported_frame *frame)
{
    g_autoptr(GArray) nodes = json_slice_items(frame->nodes, frame->reader->err);
    if (!nodes)
        return error_prefix(frame->reader->err, "\"nodes\"");
    for (size_t i = 0; i < nodes->len; i++) {
        if (!read_node(frame, g_array_index(nodes, struct json_slice, i), i))
            return false;
    }
    return true;
}
