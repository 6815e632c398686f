#include "daemon/graph/passes/helpers/inverses.h"

#include "daemon/graph/ops/table/table.h"

static bool are_literal_integers(const struct arg *list)
{
    bool literal = list && list->kind == ARG_LIST;
    for (size_t i = 0; literal && i < list->count; i++)
        literal = list->items[i].kind == ARG_INT;
    return literal;
}

/* Whether the op table's way back applies to this call of the view. */
static bool has_inverse(const struct graph *graph, const struct tensor *view)
{
    const struct op *op = op_find(view->recipe->target);
    if (view_is_identity(view) || view_is_bitcast(view))
        return true;
    switch (op ? op->def->write_back : WRITE_BACK_NONE) {
    case WRITE_BACK_NONE:
    case WRITE_BACK_PIECES:
    case WRITE_BACK_UNBIND:
        return false;
    case WRITE_BACK_PERMUTE:
        return are_literal_integers(node_arg(view->recipe, 1, "dims"));
    case WRITE_BACK_SWAPPED:
        return node_arg(view->recipe, 2, NULL) != NULL;
    case WRITE_BACK_NARROW:
        return node_arg(view->recipe, 3, NULL) && view->recipe->args[1].kind == ARG_INT &&
               arg_as_size(graph, &view->recipe->args[2]);
    default:
        /* It counts in the memory of the root, and may reach outside its own base. */
        return !view_is_as_strided(view) || view->parent == view->root;
    }
}

/* An as_strided may hold an element twice, and scattering all of it would undo a write to a part.
 */
bool inverses_exist(const struct graph *graph, const struct tensor *tensor)
{
    for (const struct tensor *view = tensor; view->parent; view = view->parent) {
        if (!has_inverse(graph, view) || (view != tensor && view_is_as_strided(view)))
            return false;
    }
    return true;
}

static struct node *unpermute(struct aliases *aliases, const struct tensor *view,
                              struct node *value)
{
    const struct arg *dims = node_arg(view->recipe, 1, "dims");
    struct arg inverse[GRAPH_MAX_RANK];
    for (int64_t i = 0; i < dims->count; i++)
        inverse[(dims->items[i].integer + dims->count) % dims->count] = arg_int(i);
    return EMIT(aliases, "aten.permute.default", arg_node(value),
                arg_list(aliases->graph, inverse, dims->count));
}

static struct node *unnarrow(struct aliases *aliases, const struct tensor *view, struct node *base,
                             struct node *value)
{
    const struct type *type = type_of_tensor(view);
    const struct arg *args = view->recipe->args;
    size_t dim = (args[1].integer + type->rank) % type->rank;
    const struct size *start = size_from_end(arg_as_size(aliases->graph, &args[2]),
                                             type_of_tensor(view->parent)->sizes[dim]);
    return EMIT(aliases, "aten.slice_scatter.default", arg_node(base), arg_node(value), args[1],
                arg_size(start), arg_size(size_add(start, type->sizes[dim])));
}

struct node *inverse_call(struct aliases *aliases, const struct tensor *view, struct node *value)
{
    const struct type *base_type = type_of_tensor(view->parent);
    const struct metadata *meta = &aliases->at->meta;
    if (view_is_identity(view))
        return value;
    if (view_is_bitcast(view))
        return EMIT(aliases, "aten.view.dtype", arg_node(value), arg_dtype(base_type->dtype));

    const struct op_def *def = op_find(view->recipe->target)->def;
    switch (def->write_back) {
    case WRITE_BACK_SAME:
        return view_call(aliases, view, view->recipe->target, value, NULL, meta);
    case WRITE_BACK_RESHAPE:
        return EMIT(aliases, "aten.reshape.default", arg_node(value), sizes_of(aliases, base_type));
    case WRITE_BACK_PERMUTE:
        return unpermute(aliases, view, value);
    case WRITE_BACK_SWAPPED:
        return EMIT(aliases, view->recipe->target, arg_node(value), view->recipe->args[2],
                    view->recipe->args[1]);
    case WRITE_BACK_NARROW:
        return unnarrow(aliases, view, view->parent->value, value);
    default:
        return view_call(aliases, view, def->scatter, view->parent->value, value, meta);
    }
}
