#include "daemon/graph/passes/aliases.h"

#include <string.h>

#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/passes/copies.h"
#include "daemon/graph/passes/overlaps.h"

static bool is_as_strided(const struct tensor *view)
{
    return node_calls(view->recipe, "aten.as_strided.default");
}

/* Such as alias, or a contiguous or a cast that had nothing to do. */
static bool is_identity(const struct tensor *view)
{
    return view->source->aliases && !is_as_strided(view) &&
           type_same_layout(type_of_tensor(view), type_of_tensor(view->parent));
}

static bool is_dense(const struct type *type)
{
    if (type_is_contiguous(type))
        return true;
    const struct size *expected = size_constant(type->sizes[0]->pool, 1);
    bool placed[GRAPH_MAX_RANK] = { false };
    size_t count = 0;
    for (size_t step = 0; step < type->rank * type->rank; step++) {
        size_t dim = step % type->rank;
        if (!placed[dim] && (size_is(type->sizes[dim], 1) || type->strides[dim] == expected)) {
            expected = size_mul(expected, type->sizes[dim]);
            placed[dim] = true;
            count++;
        }
    }
    return count == type->rank;
}

void mark_scaffold(struct aliases *aliases, struct node *node, enum scaffold scaffold)
{
    g_hash_table_insert(aliases->scaffolds, node, GUINT_TO_POINTER(scaffold));
}

/* The dimension that an op such as split or unbind cuts, or -1 if that is not a literal. */
static int64_t cut_dimension(const struct tensor *pieces, const struct op *op)
{
    int position = op_parameter_index(op, "dim");
    const struct arg *dim = position < 0 ? NULL : node_arg(pieces->first, position, "dim");
    if (position < 0 || (dim && dim->kind != ARG_INT))
        return -1;
    int64_t index = dim ? dim->integer : 0;
    return index < 0 ? index + (int64_t)type_of_tensor(pieces->parent)->rank : index;
}

/* False unless the pieces cover their base once. */
static bool find_edges(struct graph *graph, struct tensor *pieces, size_t dim)
{
    const struct type *tuple = type_of_tensor(pieces);
    if (!pieces->edges) {
        pieces->edges = ARENA_NEW(graph->arena, const struct size *, tuple->count + 1);
        pieces->edges[0] = size_constant(graph->sizes, 0);
        for (size_t i = 0; i < tuple->count; i++)
            pieces->edges[i + 1] = size_add(pieces->edges[i], tuple->items[i]->sizes[dim]);
    }
    return pieces->edges[tuple->count] == type_of_tensor(pieces->parent)->sizes[dim];
}

/* Takes one result of a split for a slice of the base, so that a write to it does not cost as much
 * as all the results. */
static void bypass_tuple(struct graph *graph, struct tensor *piece)
{
    struct tensor *pieces = piece->parent;
    const struct op *op = pieces->source->aliases ? op_find(pieces->first->target) : NULL;
    int64_t dim = op ? cut_dimension(pieces, op) : -1, index = piece->first->args[1].integer;
    if (dim < 0)
        return;
    struct node recipe = { .kind = NODE_CALL, .meta = pieces->first->meta };
    struct arg args[] = { arg_none(), arg_int(dim), arg_int(index), arg_none() };
    if (op->def->write_back == WRITE_BACK_UNBIND) {
        recipe.target = "aten.select.int";
        recipe.arg_count = 3;
    } else if (op->def->write_back == WRITE_BACK_PIECES && find_edges(graph, pieces, dim)) {
        recipe.target = "aten.slice.Tensor";
        recipe.arg_count = 4;
        args[2] = arg_size(pieces->edges[index]);
        args[3] = arg_size(pieces->edges[index + 1]);
    } else {
        return;
    }
    recipe.args = arena_copy(graph->arena, args, sizeof args);
    piece->recipe = arena_copy(graph->arena, &recipe, sizeof recipe);
    piece->parent = pieces->parent;
}

struct tensor *tensor_track(struct aliases *aliases, const struct node *source, struct node *value,
                            struct tensor *parent)
{
    struct tensor *tensor = ARENA_NEW(aliases->graph->arena, struct tensor, 1);
    *tensor = (struct tensor){ .source = source,
                               .first = value,
                               .value = value,
                               .recipe = value,
                               .version = parent ? parent->version : 0,
                               .root = parent ? parent->root : tensor,
                               .parent = parent };
    if (parent && node_calls(value, "operator.getitem"))
        bypass_tuple(aliases->graph, tensor);
    return tensor;
}

void tensor_replace_root(struct tensor *root, struct node *value)
{
    copies_note_write(root);
    root->value = value;
    root->version++;
}

/* Calls `target` with the leading arguments, then those of the view after its base. */
static struct node *call_like(struct aliases *aliases, const struct tensor *view,
                              const char *target, struct node *first, struct node *second,
                              const struct metadata *meta)
{
    size_t leading = second ? 2 : 1, rest = view->recipe->arg_count - 1;
    g_autofree struct arg *args = g_new(struct arg, 2 + rest);
    args[0] = arg_node(first);
    args[1] = arg_node(second);
    memcpy(args + leading, view->recipe->args + 1, rest * sizeof *args);
    return graph_add(aliases->graph, NODE_CALL, NULL, target, args, leading + rest, NULL, meta);
}

static bool check_view(struct aliases *aliases, const struct tensor *view)
{
    if (view->uncertain)
        return node_error(aliases->at, aliases->err,
                          "a write cannot be followed through %s (%s), which only the host can run",
                          view->source->name, view->source->target);
    if (is_as_strided(view) && !is_dense(type_of_tensor(view->root)))
        return node_error(aliases->at, aliases->err,
                          "a write cannot be followed through %s: %s has gaps or overlaps",
                          view->source->name, view->root->source->name);
    return graph_check_count(aliases->graph, aliases->err);
}

/* Ops on an element type that is not generated go to the host, so nothing infers their types. */
static struct node *typed_as(struct node *node, const struct type *type)
{
    if (node && !node->type && type->kind == TYPE_TENSOR && !dtype_is_generated(type->dtype))
        node->type = type;
    return node;
}

/* Later views count on the old strides, and an op's result may have another element type. */
static struct node *laid_out_as(struct aliases *aliases, const struct tensor *tensor,
                                struct node *value)
{
    struct node *old = tensor->value;
    if (node_calls(value, "aten.copy.default") && value->args[0].node == old)
        return value;
    struct node *copy = EMIT(aliases, "aten.copy.default", arg_node(old), arg_node(value));
    mark_scaffold(aliases, copy, SCAFFOLD_LAYOUT);
    return typed_as(copy, type_of_tensor(tensor));
}

/* Autograd keeps separate histories for a tensor and its detach, though they share memory. */
static bool is_detach(const struct tensor *view)
{
    return node_calls(view->recipe, "aten.detach.default");
}

/* `value`, whose gradient goes to the tensor's old value. */
static struct node *with_history_of(struct aliases *aliases, const struct tensor *tensor,
                                    struct node *value)
{
    struct node *copy =
        EMIT(aliases, "aten.copy.default", arg_node(tensor->value), arg_node(value));
    copy->meta.no_grad = true;
    mark_scaffold(aliases, copy, SCAFFOLD_IF_UNUSED);
    return typed_as(copy, type_of_tensor(tensor));
}

/* The same as `value`, and a view of it, but its gradient goes to the detach's own history. */
static struct node *with_own_history(struct aliases *aliases, const struct tensor *detach,
                                     struct node *value)
{
    struct node *view = GRAPH_CALL(aliases->graph, "aten.view_as.default", value->type,
                                   &value->meta, arg_node(value), arg_node(detach->history));
    view->meta.no_grad = true;
    mark_scaffold(aliases, view, SCAFFOLD_IF_UNUSED);
    return view;
}

struct node *tensor_read(struct aliases *aliases, struct tensor *tensor)
{
    copies_check(aliases, tensor->root);
    if (tensor->version == tensor->root->version)
        return tensor->value;
    g_autoptr(GPtrArray) stale = g_ptr_array_new();
    for (struct tensor *view = tensor; view->version != view->root->version; view = view->parent)
        g_ptr_array_add(stale, view);

    for (size_t i = stale->len; i-- > 0;) {
        struct tensor *view = stale->pdata[i];
        if (!check_view(aliases, view))
            return NULL;
        struct metadata meta = view->recipe->meta;
        /* Both marks would make the user's view_as into one of with_own_history()'s. */
        meta.regenerated |= !meta.no_grad || !node_calls(view->recipe, "aten.view_as.default");
        struct node *value =
            call_like(aliases, view, view->recipe->target, view->parent->value, NULL, &meta);
        value->type = view->source->type;
        mark_scaffold(aliases, value, SCAFFOLD_IF_UNUSED);
        view->value = view->history ? with_own_history(aliases, view, value) : value;
        view->version = view->root->version;
    }
    return tensor->value;
}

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
    if (is_identity(view) || node_calls(view->recipe, "aten.view.dtype"))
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
        return !is_as_strided(view) || view->parent == view->root;
    }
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

/* The value of the view's base, which is up to date, once the view holds `value`. */
static struct node *invert(struct aliases *aliases, const struct tensor *view, struct node *value)
{
    const struct type *base_type = type_of_tensor(view->parent);
    const struct metadata *meta = &aliases->at->meta;
    if (is_identity(view))
        return value;
    if (node_calls(view->recipe, "aten.view.dtype"))
        return EMIT(aliases, "aten.view.dtype", arg_node(value), arg_dtype(base_type->dtype));

    const struct op_def *def = op_find(view->recipe->target)->def;
    switch (def->write_back) {
    case WRITE_BACK_SAME:
        return call_like(aliases, view, view->recipe->target, value, NULL, meta);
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
        return call_like(aliases, view, def->scatter, view->parent->value, value, meta);
    }
}

static struct node *flattened(struct aliases *aliases, struct node *value, struct arg count)
{
    return EMIT(aliases, "aten.reshape.default", arg_node(value),
                arg_list(aliases->graph, &count, 1));
}

/* The views from the root down to `tensor`, taken of `value` instead. */
static struct node *viewed_like(struct aliases *aliases, const struct tensor *tensor,
                                struct node *value)
{
    g_autoptr(GPtrArray) path = g_ptr_array_new();
    for (; tensor->parent; tensor = tensor->parent)
        g_ptr_array_add(path, (void *)tensor);
    for (size_t i = path->len; i-- > 0;) {
        const struct tensor *view = path->pdata[i];
        const struct type *viewed = type_of_tensor(view);
        if (viewed->kind == TYPE_TENSOR && viewed->dtype != type_of_tensor(tensor)->dtype) {
            node_error(aliases->at, aliases->err,
                       "a write cannot be followed through %s, which changes the element type",
                       view->source->name);
            return NULL;
        }
        if (!is_identity(view))
            value = call_like(aliases, view, view->recipe->target, value, NULL, &aliases->at->meta);
    }
    return value;
}

/* `whole`, a value of the root, once the view holds `value`. Works for any views: the same views
 * of the root's element numbers say where each value goes. */
static struct node *put_by_position(struct aliases *aliases, const struct tensor *view,
                                    struct node *whole, struct node *value)
{
    const struct tensor *root = view->root;
    const struct type *type = type_of_tensor(root);
    struct arg count = arg_size(size_product(aliases->graph->sizes, type->sizes, type->rank));
    struct arg integers = arg_keyword("dtype", arg_dtype(DTYPE_I64));

    struct node *positions = EMIT(aliases, "aten.arange.default", count, integers);
    positions = EMIT(aliases, "aten.view.default", arg_node(positions), sizes_of(aliases, type));
    if (!type_is_contiguous(type)) {
        struct node *layout =
            EMIT(aliases, "aten.empty_like.default", arg_node(root->value), integers);
        positions = EMIT(aliases, "aten.copy.default", arg_node(layout), arg_node(positions));
    }
    positions = viewed_like(aliases, view, positions);
    if (!positions)
        return NULL;

    struct arg indices = arg_list(aliases->graph, (struct arg[]){ arg_node(positions) }, 1);
    struct node *flat = flattened(aliases, whole, count);
    flat = EMIT(aliases, "aten.index_put.default", arg_node(flat), indices, arg_node(value));
    return EMIT(aliases, "aten.reshape.default", arg_node(flat), sizes_of(aliases, type));
}

static bool overlaps_itself(const struct type *type)
{
    for (size_t i = 0; type->strides && i < type->rank; i++) {
        if (size_is(type->strides[i], 0) && type->sizes[i]->high > 1)
            return !type_is_contiguous(type);
    }
    return false;
}

/* The root's value once `tensor` holds `value`. The write joins the history of `detached`, if any.
 */
static struct node *write_by_inverses(struct aliases *aliases, struct tensor *tensor,
                                      struct tensor *detached, struct node *value)
{
    for (struct tensor *view = tensor; view->parent; view = view->parent) {
        if (view == detached)
            view->history = value;
        value = typed_as(invert(aliases, view, value), type_of_tensor(view->parent));
    }
    return value;
}

/* The same for any views. The detach's history takes a trip through the root's memory. */
static struct node *write_by_position(struct aliases *aliases, struct tensor *tensor,
                                      struct tensor *detached, struct node *value)
{
    struct tensor *root = tensor->root;
    struct node *whole = root->value;
    if (detached)
        whole = put_by_position(aliases, detached, whole, detached->value);
    whole = whole ? put_by_position(aliases, tensor, whole, value) : NULL;
    if (whole && detached)
        detached->history = viewed_like(aliases, detached, laid_out_as(aliases, root, whole));
    return whole;
}

bool tensor_write(struct aliases *aliases, struct tensor *tensor, struct node *value)
{
    struct tensor *root = tensor->root;
    if (overlaps_itself(type_of_tensor(tensor)) || overlaps_itself(type_of_tensor(root)))
        return node_error(aliases->at, aliases->err,
                          "it writes to a tensor in which several elements share one place in "
                          "memory; clone that first");

    bool invertible = true;
    struct tensor *detached = NULL; /* the one whose history the write joins, if not the root */
    for (struct tensor *view = tensor; view != root; view = view->parent) {
        if (!check_view(aliases, view))
            return false;
        invertible &= has_inverse(aliases->graph, view);
        if (!detached && is_detach(view))
            detached = view;
    }
    if (!tensor_read(aliases, tensor))
        return false;

    bool no_grad = aliases->at->meta.no_grad;
    bool joins_history = detached && !no_grad && dtype_is_float(type_of_tensor(detached)->dtype);
    value = (invertible ? write_by_inverses : write_by_position)(
        aliases, tensor, joins_history ? detached : NULL, laid_out_as(aliases, tensor, value));
    if (!value)
        return false;

    bool unseen = (detached || no_grad) && dtype_is_float(type_of_tensor(root)->dtype);
    tensor_replace_root(root, (unseen ? with_history_of : laid_out_as)(aliases, root, value));
    root->last_write = aliases->at;
    overlaps_follow(aliases, root);
    return graph_check_count(aliases->graph, aliases->err);
}
