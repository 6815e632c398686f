#include "daemon/graph/passes/helpers/aliases.h"

#include <string.h>

#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/passes/helpers/copies.h"
#include "daemon/graph/passes/helpers/inverses.h"
#include "daemon/graph/passes/helpers/overlaps.h"
#include "daemon/graph/passes/helpers/positions.h"

/* Up to this depth a view is read and written through its ancestors, which costs nothing at run
 * time. Models stay below it, unless they loop. */
enum {
    NEAR_DEPTH = 8
};

bool view_is_as_strided(const struct tensor *view)
{
    return node_calls(view->recipe, "aten.as_strided.default");
}

bool view_is_identity(const struct tensor *view)
{
    return view->source->aliases && !view_is_as_strided(view) &&
           type_same_layout(type_of_tensor(view), type_of_tensor(view->parent));
}

bool view_is_bitcast(const struct tensor *view)
{
    return node_calls(view->recipe, "aten.view.dtype");
}

/* Autograd keeps separate histories for a tensor and its detach, though they share memory. */
static bool is_detach(const struct tensor *view)
{
    return node_calls(view->recipe, "aten.detach.default") || view_is_bitcast(view);
}

static bool stops_gradient(const struct tensor *view)
{
    return is_detach(view) || view->recipe->meta.no_grad;
}

bool keeps_elements(const struct tensor *root, const struct type *viewed)
{
    enum dtype dtype = type_of_tensor(root)->dtype;
    return viewed->kind != TYPE_TENSOR || viewed->dtype == dtype ||
           (dtype_is_generated(viewed->dtype) &&
            dtype_def(viewed->dtype)->size == dtype_def(dtype)->size);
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

struct node *mark_scaffold(struct aliases *aliases, struct node *node, enum scaffold scaffold)
{
    g_hash_table_insert(aliases->scaffolds, node, GUINT_TO_POINTER(scaffold));
    return node;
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

/* Of the view's nearer ancestors, the farthest that has the same elements in the same order. A view
 * other than as_strided lies within its base, so one with an ancestor's strides and sizes has its
 * offset too. */
static struct tensor *equal_ancestor(const struct tensor *view)
{
    struct tensor *equal = NULL;
    const struct tensor *below = view;
    for (size_t i = 0; i < 2 * (size_t)NEAR_DEPTH && below->parent; i++, below = below->parent) {
        if (!below->source->aliases || view_is_as_strided(below) || stops_gradient(below))
            break;
        if (type_same_layout(type_of_tensor(view), type_of_tensor(below->parent)))
            equal = below->parent;
    }
    return equal;
}

/* A loop that reshapes or permutes a tensor back and forth then stays near the root. */
static void bypass_cycle(struct graph *graph, struct tensor *view)
{
    struct tensor *equal = equal_ancestor(view);
    if (!equal)
        return;
    struct node recipe = { .kind = NODE_CALL,
                           .target = "aten.alias.default",
                           .args = ARENA_NEW(graph->arena, struct arg, 1),
                           .arg_count = 1,
                           .meta = view->recipe->meta };
    view->recipe = arena_copy(graph->arena, &recipe, sizeof recipe);
    view->parent = equal;
}

static bool reaches_gaps(const struct tensor *root, const struct node *view)
{
    return node_calls(view, "aten.as_strided.default") && !is_dense(type_of_tensor(root));
}

static bool keeps_positions(const struct tensor *base, const struct node *view)
{
    return base->by_position && view->type && keeps_elements(base->root, view->type) &&
           !reaches_gaps(base->root, view);
}

static bool is_distant(const struct tensor *tensor)
{
    return tensor->depth > NEAR_DEPTH && tensor->by_position;
}

static void attach_view(struct graph *graph, struct tensor *view)
{
    if (node_calls(view->first, "operator.getitem"))
        bypass_tuple(graph, view);
    if (view->parent->depth >= NEAR_DEPTH && view->parent->by_position)
        bypass_cycle(graph, view);
    const struct tensor *parent = view->parent;
    view->depth = parent->depth + 1;
    view->cut = stops_gradient(view) ? view : parent->cut;
    view->detach = is_detach(view) ? view : parent->detach;
    view->by_position = !view->uncertain && keeps_positions(parent, view->first);
}

static struct tensor *tensor_new(struct aliases *aliases, const struct node *source,
                                 struct node *value, struct tensor *parent, bool uncertain)
{
    struct tensor *tensor = ARENA_NEW(aliases->graph->arena, struct tensor, 1);
    *tensor = (struct tensor){ .source = source,
                               .first = value,
                               .value = value,
                               .recipe = value,
                               .version = parent ? parent->version : 0,
                               .root = parent ? parent->root : tensor,
                               .parent = parent,
                               .uncertain = uncertain };
    const struct type *type = source->type;
    if (parent)
        attach_view(aliases->graph, tensor);
    else
        tensor->by_position = type && type->kind == TYPE_TENSOR;
    return tensor;
}

struct tensor *tensor_track(struct aliases *aliases, const struct node *source, struct node *value,
                            struct tensor *parent)
{
    return tensor_new(aliases, source, value, parent, false);
}

struct tensor *tensor_track_uncertain(struct aliases *aliases, const struct node *source,
                                      struct node *value, struct tensor *parent)
{
    return tensor_new(aliases, source, value, parent, true);
}

/* Making a tuple again for the sake of one item would cost as much as all of them. */
bool tensor_defers_view(const struct tensor *base, const struct node *view)
{
    return (is_distant(base) || type_of_tensor(base)->kind == TYPE_TUPLE) &&
           keeps_positions(base, view);
}

void tensor_replace_root(struct tensor *root, struct node *value)
{
    copies_note_write(root);
    root->value = value;
    root->version++;
}

struct node *view_call(struct aliases *aliases, const struct tensor *view, const char *target,
                       struct node *first, struct node *second, const struct metadata *meta)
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
    if (reaches_gaps(view->root, view->recipe))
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
            view_call(aliases, view, view->recipe->target, view->parent->value, NULL, &meta);
        value->type = view->source->type;
        mark_scaffold(aliases, value, SCAFFOLD_IF_UNUSED);
        view->value = view->history ? with_own_history(aliases, view, value) : value;
        view->version = view->root->version;
    }
    return tensor->value;
}

/* `value`, which has the element type of `from`, with that of `to`. */
static struct node *bitcast(struct aliases *aliases, struct node *value, const struct tensor *from,
                            const struct tensor *to, const struct metadata *meta)
{
    enum dtype dtype = type_of_tensor(to)->dtype;
    return dtype == type_of_tensor(from)->dtype
               ? value
               : SCAFFOLD(aliases, meta, "aten.view.dtype", arg_node(value), arg_dtype(dtype));
}

/* The gradient of a view under a detach goes to what was written into that detach, if anything. */
static struct node *take_by_position(struct aliases *aliases, struct tensor *view)
{
    struct tensor *cut = view->cut;
    struct metadata meta = view->recipe->meta;
    meta.regenerated = true;
    struct node *whole = bitcast(aliases, view->root->value, view->root, view, &meta);
    if (!positions_find(aliases, view))
        return NULL;
    if (!cut || !cut->history) {
        meta.no_grad = cut != NULL;
        return positions_take(aliases, view, whole, &meta);
    }
    struct node *untracked = SCAFFOLD(aliases, &meta, "aten.detach.default", arg_node(whole));
    if (cut == view)
        return with_own_history(aliases, cut, positions_take(aliases, view, untracked, &meta));
    struct node *seen = tensor_read_elements(aliases, cut);
    if (!seen)
        return NULL;
    return positions_take(aliases, view, positions_put(aliases, cut, untracked, seen), &meta);
}

struct node *tensor_read_elements(struct aliases *aliases, struct tensor *tensor)
{
    unsigned version = tensor->root->version;
    if (!is_distant(tensor) || tensor->version == version ||
        type_of_tensor(tensor)->kind == TYPE_TUPLE)
        return tensor_read(aliases, tensor);
    copies_check(aliases, tensor->root);
    if (tensor->elements_version != version) {
        tensor->elements = take_by_position(aliases, tensor);
        tensor->elements_version = version;
    }
    return graph_check_count(aliases->graph, aliases->err) ? tensor->elements : NULL;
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
        value = typed_as(inverse_call(aliases, view, value), type_of_tensor(view->parent));
    }
    return value;
}

/* The same for any views. The detach's history takes a trip through the root's memory. */
static struct node *write_by_position(struct aliases *aliases, struct tensor *tensor,
                                      struct tensor *detached, struct node *value)
{
    const struct metadata *meta = &aliases->at->meta;
    if (!positions_find(aliases, tensor))
        return NULL;
    struct node *whole = bitcast(aliases, tensor->root->value, tensor->root, tensor, meta);
    if (detached) {
        struct node *seen = tensor_read_elements(aliases, detached);
        if (!seen)
            return NULL;
        whole = positions_put(aliases, detached, whole, seen);
    }
    whole = positions_put(aliases, tensor, whole, value);
    if (detached)
        detached->history = positions_take(aliases, detached, whole, meta);
    return bitcast(aliases, whole, tensor, tensor->root, meta);
}

/* Brings the views on the way to the root up to date, as their inverses need. */
static bool prepare_way(struct aliases *aliases, struct tensor *tensor)
{
    for (const struct tensor *view = tensor; view->parent; view = view->parent) {
        if (!check_view(aliases, view))
            return false;
    }
    return tensor_read(aliases, tensor) != NULL;
}

bool tensor_write(struct aliases *aliases, struct tensor *tensor, struct node *value)
{
    struct tensor *root = tensor->root;
    if (overlaps_itself(type_of_tensor(tensor)) || overlaps_itself(type_of_tensor(root)))
        return node_error(aliases->at, aliases->err,
                          "it writes to a tensor in which several elements share one place in "
                          "memory; clone that first");

    if (!is_distant(tensor) && !prepare_way(aliases, tensor))
        return false;

    bool invertible = !is_distant(tensor) && inverses_exist(aliases->graph, tensor);
    struct tensor *detached = tensor->detach; /* whose history the write joins, if not the root's */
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
