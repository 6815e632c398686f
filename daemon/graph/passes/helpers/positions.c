#include "daemon/graph/passes/helpers/positions.h"

static struct arg element_count(struct aliases *aliases, const struct tensor *root)
{
    const struct type *type = type_of_tensor(root);
    return arg_size(size_product(aliases->graph->sizes, type->sizes, type->rank));
}

static struct arg list_of(struct aliases *aliases, struct arg item)
{
    return arg_list(aliases->graph, &item, 1);
}

/* In row-major order, but laid out as the root is, since views count on its strides. */
static struct node *element_numbers(struct aliases *aliases, const struct tensor *root)
{
    const struct type *type = type_of_tensor(root);
    const struct metadata *meta = &aliases->at->meta;
    struct arg integers = arg_keyword("dtype", arg_dtype(DTYPE_I64));
    struct node *numbers =
        SCAFFOLD(aliases, meta, "aten.arange.default", element_count(aliases, root), integers);
    numbers =
        SCAFFOLD(aliases, meta, "aten.view.default", arg_node(numbers), sizes_of(aliases, type));
    if (type_is_contiguous(type))
        return numbers;
    struct node *layout =
        SCAFFOLD(aliases, meta, "aten.empty_like.default", arg_node(root->first), integers);
    return SCAFFOLD(aliases, meta, "aten.copy.default", arg_node(layout), arg_node(numbers));
}

bool positions_find(struct aliases *aliases, struct tensor *view)
{
    struct tensor *root = view->root;
    if (!root->positions)
        root->positions = element_numbers(aliases, root);
    g_autoptr(GPtrArray) path = g_ptr_array_new();
    for (; !view->positions; view = view->parent)
        g_ptr_array_add(path, view);

    for (size_t i = path->len; i-- > 0;) {
        view = path->pdata[i];
        if (!keeps_elements(root, type_of_tensor(view)))
            return node_error(
                aliases->at, aliases->err,
                "a write cannot be followed through %s, which changes the element type",
                view->source->name);
        view->positions = view->parent->positions;
        if (view_is_identity(view) || view_is_bitcast(view))
            continue;
        view->positions = view_call(aliases, view, view->recipe->target, view->positions, NULL,
                                    &aliases->at->meta);
        mark_scaffold(aliases, view->positions, SCAFFOLD_IF_UNUSED);
    }
    return true;
}

static struct node *flattened(struct aliases *aliases, const struct tensor *root,
                              struct node *whole, const struct metadata *meta)
{
    return SCAFFOLD(aliases, meta, "aten.reshape.default", arg_node(whole),
                    list_of(aliases, element_count(aliases, root)));
}

struct node *positions_take(struct aliases *aliases, const struct tensor *view, struct node *whole,
                            const struct metadata *meta)
{
    struct node *flat = flattened(aliases, view->root, whole, meta);
    struct node *taken = SCAFFOLD(aliases, meta, "aten.index.Tensor", arg_node(flat),
                                  list_of(aliases, arg_node(view->positions)));

    /* An op's result follows the order of its operands' strides, unless the graph states them, as
     * it does for the host's. */
    if (!dtype_is_generated(type_of_tensor(view)->dtype))
        return taken;
    struct node *layout = SCAFFOLD(aliases, meta, "aten.empty_like.default", arg_node(view->first));
    struct node *copy =
        SCAFFOLD(aliases, meta, "aten.copy.default", arg_node(layout), arg_node(taken));
    return mark_scaffold(aliases, copy, SCAFFOLD_LAYOUT);
}

struct node *positions_put(struct aliases *aliases, const struct tensor *view, struct node *whole,
                           struct node *value)
{
    const struct metadata *meta = &aliases->at->meta;
    struct node *flat = flattened(aliases, view->root, whole, meta);
    flat = SCAFFOLD(aliases, meta, "aten.index_put.default", arg_node(flat),
                    list_of(aliases, arg_node(view->positions)), arg_node(value));
    return SCAFFOLD(aliases, meta, "aten.reshape.default", arg_node(flat),
                    sizes_of(aliases, type_of_tensor(view->root)));
}
