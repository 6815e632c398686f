#include "daemon/graph/ir/verify.h"

#include <string.h>

#include "daemon/graph/ir/target.h"
#include "proto/document.h"

struct verifier {
    bool *known; /* by a size's id: it has been seen, and the inputs give its backed symbols */
    const struct node *node;
    struct error *err;
};

static bool verify_size(struct verifier *verifier, const struct size *size)
{
    if (verifier->known[size->id])
        return true;
    verifier->known[size->id] = true;
    if (size->kind == SIZE_SYMBOL && !size->unbacked && !node_is_input(verifier->node))
        return node_error(verifier->node, verifier->err, "no input has the symbol %s", size->name);
    for (size_t i = 0; i < size->count; i++) {
        if (!verify_size(verifier, size->operands[i]))
            return false;
    }
    return true;
}

static bool verify_type(struct verifier *verifier, const struct type *type)
{
    bool valid = !type || !type->value || verify_size(verifier, type->value);
    for (size_t i = 0; valid && type && i < type->rank; i++)
        valid = verify_size(verifier, type->sizes[i]) &&
                (!type->strides || verify_size(verifier, type->strides[i]));
    for (size_t i = 0; valid && type && i < type->count; i++)
        valid = verify_type(verifier, type->items[i]);
    return valid;
}

static bool too_deep(const struct verifier *verifier, const char *what)
{
    error_set(verifier->err, ERR_LIMIT, "%s is nested more than %d deep", what, GRAPH_MAX_NESTING);
    return node_blame(verifier->node, verifier->err);
}

static bool verify_arg(struct verifier *verifier, const struct arg *arg, unsigned depth)
{
    if (depth > GRAPH_MAX_NESTING)
        return too_deep(verifier, "an argument");
    if (arg->kind == ARG_SIZE)
        return verify_size(verifier, arg->size);
    if (arg->kind == ARG_NODE && node_is_input(arg->node) && !arg->node->type)
        return node_error(arg->node, verifier->err,
                          "this input has no type, such as \"f32[2, 3]\"; print_readable() gives "
                          "the types of a graph that was traced with fake tensors");
    for (size_t i = 0; arg->kind == ARG_LIST && i < arg->count; i++) {
        if (!verify_arg(verifier, &arg->items[i], depth + 1))
            return false;
    }
    return true;
}

static bool verify_args(struct verifier *verifier, const struct node *node)
{
    g_autoptr(GHashTable) keywords = NULL;
    for (size_t i = 0; i < node->arg_count; i++) {
        const char *keyword = node->args[i].keyword;
        if (keywords && !keyword)
            return node_error(node, verifier->err, "a positional argument follows a keyword");
        if (keyword && !keywords)
            keywords = g_hash_table_new(g_str_hash, g_str_equal);
        if (keyword &&
            (dotted_name_parts(keyword) != 1 || !g_hash_table_add(keywords, (char *)keyword)))
            return node_error(node, verifier->err, "the keyword '%s' is repeated, or is no name",
                              keyword);
        if (!verify_arg(verifier, &node->args[i], 0))
            return false;
    }
    return true;
}

static bool is_nested_within(json_t *value, unsigned levels)
{
    const char *key;
    json_t *item;
    bool within = levels > 0;
    json_object_foreach(value, key, item)
    {
        within = within && is_nested_within(item, levels - 1);
    }
    for (size_t i = 0; within && i < json_array_size(value); i++)
        within = is_nested_within(json_array_get(value, i), levels - 1);
    return within;
}

static bool is_tensor(const struct node *node)
{
    return node->type && node->type->kind == TYPE_TENSOR;
}

static bool verify_input(const struct node *node, struct error *err)
{
    if (node->arg_count > 0)
        return node_error(node, err, "an input takes no arguments");
    if (node->type && node->type->kind == TYPE_TUPLE)
        return node_error(node, err, "an input is one tensor or number");
    const struct node *other = node->alias_of;
    if (other && !(node_is_input(other) && other->index < node->index && is_tensor(node) &&
                   is_tensor(other) && other->type->dtype == node->type->dtype))
        return node_error(node, err, "an input may alias only an earlier one of its element type");
    if (other && other->frozen != node->frozen)
        return node_error(node, err, "it aliases %s, so both or neither must be frozen",
                          other->name);
    return true;
}

static bool verify_python_call(const struct node *node, struct error *err)
{
    const struct arg *args = node->args;
    if (node_calls(node, "operator.getitem") &&
        (node->arg_count != 2 || args[0].kind != ARG_NODE || args[1].kind != ARG_INT ||
         args[1].keyword || args[1].integer < 0 || args[1].integer >= GRAPH_MAX_NODES))
        return node_error(node, err, "getitem takes a call and the position of one of its results");
    for (size_t i = 0; i < node->arg_count; i++) {
        if (args[i].kind == ARG_NODE && is_tensor(args[i].node)) {
            target_refuse("a Python operator on a tensor", err);
            return node_blame(node, err);
        }
    }
    return true;
}

static bool verify_output(const struct node *node, struct error *err)
{
    for (size_t i = 0; i < node->arg_count; i++) {
        enum arg_kind kind = node->args[i].kind;
        if (node->args[i].keyword || (kind != ARG_NODE && kind != ARG_NONE && kind != ARG_INT &&
                                      kind != ARG_FLOAT && kind != ARG_BOOL && kind != ARG_SIZE))
            return node_error(node, err, "output %zu is not a node, a number or None", i);
    }
    return true;
}

/* The printed text must read back, whatever the source of the name. */
static bool verify_name(const struct node *node, struct error *err)
{
    static const char *const reserved[] = { "None", "True", "False", "inf",    "nan", "self",
                                            "not",  "def",  "class", "return", NULL };
    if (dotted_name_parts(node->name) != 1)
        return node_error(node, err, "a name is letters, digits and underscores");
    return !g_strv_contains(reserved, node->name) || node_error(node, err, "the name is reserved");
}

static bool verify_node(struct verifier *verifier, const struct node *node, bool last)
{
    struct error *err = verifier->err;
    bool has_new_annotations =
        !verifier->node || verifier->node->meta.annotations != node->meta.annotations;
    verifier->node = node;
    if (last != (node->kind == NODE_OUTPUT))
        return node_error(node, err, "the last node, and no other, must be the output");
    if (has_new_annotations && !is_nested_within(node->meta.annotations, GRAPH_MAX_NESTING + 2))
        return too_deep(verifier, "an annotation");
    if (!verify_name(node, err) || !verify_args(verifier, node) ||
        !verify_type(verifier, node->type))
        return false;
    if (node->frozen && !(node_is_input(node) && is_tensor(node)))
        return node_error(node, err, "only an input that is a tensor can be frozen");
    if (node_is_input(node))
        return verify_input(node, err);
    if (node->alias_of)
        return node_error(node, err, "only an input can be stated to alias another");
    return last ? verify_output(node, err)
                : target_is_op(node->target) || verify_python_call(node, err);
}

bool graph_verify(struct graph *graph, struct error *err)
{
    if (graph->count == 0)
        return error_set(err, ERR_INPUT, "the graph has no nodes");
    g_autofree bool *known = g_new0(bool, size_pool_count(graph->sizes));
    struct verifier verifier = { .known = known, .err = err };
    for (size_t i = 0; i < graph->count; i++) {
        if (!verify_node(&verifier, graph->nodes[i], i + 1 == graph->count))
            return false;
    }
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (node_is_input(node) && !node->type)
            node->type = type_scalar(graph, TYPE_NONE, NULL);
    }
    return true;
}
