#include "daemon/graph/passes/functionalize.h"

#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/passes/helpers/aliases.h"
#include "daemon/graph/passes/helpers/copies.h"
#include "daemon/graph/passes/helpers/effects.h"
#include "daemon/graph/passes/helpers/overlaps.h"
#include "daemon/graph/passes/lower.h"
#include "shared/scope.h"

struct pass {
    struct aliases aliases;
    struct tensor **tensors; /* by source index */
    struct node **map;       /* by source index; up to date for the operands of the node at hand */
    bool failed;

    /* Of the node at hand. */
    const struct node *deferred; /* an operand whose old value will do */
    bool needs_memory;           /* its result may share memory with the other operands */
};

bool graph_has_writes(const struct graph *graph)
{
    for (size_t i = 0; i < graph->count; i++) {
        if (node_writes(graph->nodes[i]) != WRITES_NOTHING)
            return true;
    }
    return false;
}

static void refresh_operand(struct node *operand, void *context)
{
    struct pass *pass = context;
    struct tensor *tensor = pass->tensors[operand->index];
    if (pass->failed)
        return;
    struct node *value = NULL;
    if (tensor->reshaped || tensor->root->resized)
        node_error(pass->aliases.at, pass->aliases.err,
                   "an in-place op has changed the shape of %s; use that op's result",
                   operand->name);
    else if (operand == pass->deferred)
        value = tensor->value;
    else
        value = (pass->needs_memory ? tensor_read : tensor_read_elements)(&pass->aliases, tensor);
    pass->map[operand->index] = value;
    pass->failed = !value;
}

/* Unlike node_views(), this tells t_ from add_, and knows an item of a tuple of views. */
static enum view_kind views_first_argument(const struct pass *pass, const struct node *node)
{
    if (node->arg_count == 0 || node->args[0].kind != ARG_NODE)
        return VIEW_NEVER;
    if (node_calls(node, "operator.getitem"))
        return pass->tensors[node->args[0].node->index]->parent ? VIEW_SURELY : VIEW_NEVER;
    if (node_writes(node) == WRITES_NOTHING)
        return node_views(node);
    const char *pure = node->aliases ? pure_target(pass->aliases.graph->arena, node) : NULL;
    const struct op *op = pure ? op_find(pure) : NULL;
    return op && op->view ? VIEW_SURELY : VIEW_NEVER;
}

static bool refresh_operands(struct pass *pass, const struct node *node)
{
    enum view_kind view = views_first_argument(pass, node);
    const struct node *base = view == VIEW_SURELY ? node->args[0].node : NULL;
    pass->deferred = base && tensor_defers_view(pass->tensors[base->index], node) ? base : NULL;
    pass->needs_memory = node->kind == NODE_OUTPUT || node_viewed_list(node) ||
                         (view != VIEW_NEVER && !pass->deferred);
    node_visit_operands(node, refresh_operand, pass);
    return !pass->failed;
}

static struct tensor *tensor_of(const struct pass *pass, const struct arg *arg)
{
    const struct type *type = arg && arg->kind == ARG_NODE ? arg->node->type : NULL;
    return type && type->kind == TYPE_TENSOR ? pass->tensors[arg->node->index] : NULL;
}

/* The node's call with another target, and its first `count` arguments. */
static struct node *call_as(struct pass *pass, const struct node *node, const char *target,
                            size_t count)
{
    struct graph *graph = pass->aliases.graph;
    struct node *call =
        graph_add(graph, NODE_CALL, NULL, target, node->args, count, NULL, &node->meta);
    for (size_t i = 0; i < count; i++)
        call->args[i] = arg_map(graph, call->args[i], pass->map);
    return call;
}

static struct tensor *track_list_views(struct pass *pass, const struct node *node,
                                       struct node *value, const struct arg *list)
{
    struct tensor **items = ARENA_NEW(pass->aliases.graph->arena, struct tensor *, list->count);
    for (size_t i = 0; i < list->count; i++)
        items[i] =
            tensor_track_uncertain(&pass->aliases, node, value, tensor_of(pass, &list->items[i]));
    if (list->count == 1 && node->type->kind == TYPE_TENSOR)
        return items[0];
    struct tensor *tuple = tensor_track(&pass->aliases, node, value, NULL);
    tuple->items = items;
    return tuple;
}

/* The view that a getitem is part of, if any. */
static struct tensor *viewed_by_item(const struct pass *pass, const struct node *getitem)
{
    struct tensor *tuple = pass->tensors[getitem->args[0].node->index];
    int64_t index = getitem->args[1].integer;
    if (tuple->items && index < node_viewed_list(tuple->source)->count)
        tuple = tuple->items[index];
    return tuple->parent ? tuple : NULL;
}

static void track(struct pass *pass, const struct node *node, struct node *value)
{
    const struct arg *list = node->type ? node_viewed_list(node) : NULL;
    if (list) {
        pass->tensors[node->index] = track_list_views(pass, node, value, list);
        return;
    }
    struct tensor *base = tensor_of(pass, node_arg(node, 0, NULL));
    enum view_kind view = base ? node_views(node) : VIEW_NEVER;
    struct tensor *parent = view == VIEW_NEVER ? NULL : base;
    if (node_calls(node, "operator.getitem"))
        parent = viewed_by_item(pass, node);

    struct tensor *tensor = (view == VIEW_PERHAPS ? tensor_track_uncertain : tensor_track)(
        &pass->aliases, node, value, parent);
    pass->tensors[node->index] = tensor;
    if (base && !parent)
        copies_track(&pass->aliases, tensor, base);
}

/* A distant view's elements have no gaps, so a reshape that copies the view might not copy them. */
static void copy_in_advance(struct pass *pass, const struct node *node)
{
    const struct tensor *base = tensor_of(pass, node_arg(node, 0, NULL));
    struct node **operand = base ? &pass->map[node->args[0].node->index] : NULL;
    if (base && *operand == base->elements && copies_only_if_needed(node, type_of_tensor(base)))
        *operand = EMIT(&pass->aliases, "aten.clone.default", arg_node(*operand),
                        arg_keyword("memory_format", arg_text(ARG_ENUM, "contiguous_format")));
}

static bool copy_node(struct pass *pass, const struct node *node)
{
    copy_in_advance(pass, node);
    struct node *copy = graph_copy_node(pass->aliases.graph, node, pass->map);
    pass->map[node->index] = copy;
    track(pass, node, copy);
    if (node->alias_of && !overlaps_add(&pass->aliases, pass->tensors[node->index],
                                        pass->tensors[node->alias_of->index], node->alias_offset))
        return node_error(node, pass->aliases.err,
                          "it aliases %s, and must come before that changes", node->alias_of->name);
    return true;
}

static bool refuse_write(struct pass *pass, const struct node *node)
{
    return node_error(node, pass->aliases.err,
                      "%s changes its arguments, and has no known pure form; call one, or take the "
                      "graph from TORCH_LOGS=aot_graphs",
                      node->target);
}

/* An op such as t_ writes no element: its result is a view that takes the tensor's place. */
static bool reshape_in_place(struct pass *pass, const struct node *node, const char *pure,
                             struct tensor *self)
{
    bool unchanged = type_same_layout(node->type, self->source->type) &&
                     !node_calls(node, "aten.as_strided_.default");
    if (!unchanged && node_is_input(self->source))
        return node_error(node, pass->aliases.err,
                          "it changes the shape of the input %s, which cannot be written back",
                          self->source->name);
    size_t count = node_calls(node, "aten.requires_grad_.default") ? 1 : node->arg_count;
    struct node *view = call_as(pass, node, pure, count);
    view->type = node->type;
    view->aliases = true;
    view->meta.no_grad = false;
    self->reshaped = !unchanged;
    pass->tensors[node->index] = tensor_track(&pass->aliases, node, view, self);
    return true;
}

/* The result is a new tensor, so nothing else may go on sharing the old one's memory. */
static bool resize(struct pass *pass, const struct node *node, const char *pure,
                   struct tensor *self)
{
    if (type_same_layout(node->type, self->source->type) && !node_arg(node, 2, "memory_format")) {
        pass->tensors[node->index] = self;
        return true;
    }
    if (self->parent || node_is_input(self->source))
        return node_error(node, pass->aliases.err, "it resizes %s, which is an input or a view",
                          self->source->name);
    self->resized = true;
    pass->tensors[node->index] =
        tensor_track(&pass->aliases, node, call_as(pass, node, pure, node->arg_count), NULL);
    return true;
}

/* The host gives a list of new tensors for the list that an op such as _foreach_add_ changes. */
static bool write_each(struct pass *pass, const struct node *node, const char *pure)
{
    struct graph *graph = pass->aliases.graph;
    const struct arg *list = node_arg(node, 0, NULL);
    if (!list || list->kind != ARG_LIST)
        return refuse_write(pass, node);
    const struct type **types = ARENA_NEW(graph->arena, const struct type *, list->count);
    for (size_t i = 0; i < list->count; i++) {
        if (!tensor_of(pass, &list->items[i]))
            return refuse_write(pass, node);
        types[i] = list->items[i].node->type;
    }
    struct node *results = call_as(pass, node, pure, node->arg_count);
    results->type = type_tuple(graph, types, list->count);
    pass->tensors[node->index] = tensor_track(&pass->aliases, node, results, NULL);
    for (size_t i = 0; i < list->count; i++) {
        struct node *value =
            EMIT(&pass->aliases, "operator.getitem", arg_node(results), arg_int(i));
        if (!tensor_write(&pass->aliases, tensor_of(pass, &list->items[i]), value))
            return false;
    }
    return true;
}

/* Only the host knows what an op without a row gives; it is taken to be like what it replaces. */
static bool write_result(struct pass *pass, const struct node *node, struct tensor *written,
                         struct node *value)
{
    const struct type *type = written->source->type;
    const struct op *op = op_find(value->target);
    if (!op || op->def->host || !dtype_is_generated(type->dtype))
        value->type = type_tensor(pass->aliases.graph, type->dtype, type->rank, type->sizes, NULL);
    if (node_calls(value, "aten.copy.default"))
        mark_scaffold(&pass->aliases, value, SCAFFOLD_IF_UNUSED);
    pass->tensors[node->index] = written;
    return tensor_write(&pass->aliases, written, value);
}

/* Dropout's masks must be eager's. Some builds of PyTorch draw them in the order of memory, and
 * bernoulli.p forgets that order, but native_dropout fills a mask that lies as its input does. */
static struct node *draw_mask(struct pass *pass, const struct node *node, const char *pure,
                              const struct type *type)
{
    struct aliases *aliases = &pass->aliases;
    struct arg self = arg_node(pass->map[node->args[0].node->index]);
    const struct arg *given = node_arg(node, 1, "p");
    struct arg p = given ? *given : arg_float(0.5); /* the pure form has no default */
    const struct type *rows =
        type_tensor(aliases->graph, type->dtype, type->rank, type->sizes, NULL);
    if (p.kind != ARG_FLOAT || !dtype_is_float(type->dtype) || type_same_layout(type, rows))
        return given ? call_as(pass, node, pure, node->arg_count) : EMIT(aliases, pure, self, p);
    struct node *drawn =
        EMIT(aliases, "aten.native_dropout.default", self, arg_float(1 - p.real), arg_bool(true));
    struct node *mask = EMIT(aliases, "operator.getitem", arg_node(drawn), arg_int(1));
    return EMIT(aliases, "aten.copy.default", self, arg_node(mask));
}

static bool rewrite_in_place(struct pass *pass, const struct node *node, const char *pure)
{
    struct tensor *self = tensor_of(pass, node_arg(node, 0, NULL));
    if (!self)
        return refuse_write(pass, node);
    if (node_calls(node, "aten.resize_.default"))
        return resize(pass, node, pure, self);
    if (node->type && views_first_argument(pass, node) == VIEW_SURELY)
        return reshape_in_place(pass, node, pure, self);
    if (node_calls(node, "aten.bernoulli_.float"))
        return write_result(pass, node, self, draw_mask(pass, node, pure, self->source->type));
    return write_result(pass, node, self, call_as(pass, node, pure, node->arg_count));
}

static bool rewrite_out(struct pass *pass, const struct node *node, const char *pure)
{
    struct tensor *written = tensor_of(pass, &node->args[node->arg_count - 1]);
    if (!written || !pure || !type_same_layout(node->type, written->source->type))
        return refuse_write(pass, node);
    return write_result(pass, node, written, call_as(pass, node, pure, node->arg_count - 1));
}

/* In training the result does not depend on the running statistics, so one call gives it and
 * another gives them. */
static bool rewrite_batch_norm(struct pass *pass, const struct node *node)
{
    struct node *update =
        call_as(pass, node, "aten._native_batch_norm_legit_functional.default", NORM_ARGUMENTS);
    copy_node(pass, node);
    struct node *norm = pass->map[node->index];
    if (node_calls(node, "aten._native_batch_norm_legit.default"))
        norm->target = "aten.native_batch_norm.default";

    for (size_t i = NORM_RUNNING_MEAN; i < NORM_TRAINING; i++) {
        struct tensor *statistic = tensor_of(pass, node_arg(node, i, NULL));
        if (!statistic)
            return refuse_write(pass, node);
        norm->args[i] = arg_none();
        if (!tensor_write(&pass->aliases, statistic,
                          EMIT(&pass->aliases, "operator.getitem", arg_node(update), arg_int(i))))
            return false;
    }
    return true;
}

static bool rewrite(struct pass *pass, const struct node *node)
{
    struct arena *arena = pass->aliases.graph->arena;
    pass->aliases.at = node;
    if (!refresh_operands(pass, node))
        return false;
    switch (node_writes(node)) {
    case WRITES_NOTHING:
        return copy_node(pass, node);
    case WRITES_SELF:
        return rewrite_in_place(pass, node, pure_target(arena, node));
    case WRITES_EACH:
        return write_each(pass, node, pure_target(arena, node));
    case WRITES_OUT:
        return rewrite_out(pass, node, pure_target(arena, node));
    case WRITES_STATISTICS:
        return rewrite_batch_norm(pass, node);
    default:
        return refuse_write(pass, node);
    }
}

/* Such a value could be changed by an earlier write-back before its own has read it. */
static bool may_view_an_input(const struct node *node)
{
    while (node->kind == NODE_CALL && node->arg_count > 0 && node->args[0].kind == ARG_NODE &&
           (node->aliases || node->meta.regenerated || node_calls(node, "operator.getitem")))
        node = node->args[0].node;
    return node_is_input(node);
}

/* From here on, a changed input and its views stand for the caller's memory again. */
static void write_back(struct pass *pass, struct tensor *input)
{
    struct node *value = input->value, *memory = input->first;
    if (input->last_write) {
        const struct arg *copied = node_arg(value, 1, "src");
        if (node_calls(value, "aten.copy.default") && !value->meta.no_grad && copied &&
            copied->kind == ARG_NODE && !may_view_an_input(copied->node))
            value = copied->node;
        const struct node *write = input->last_write;
        struct arg args[] = { arg_node(input->first), arg_node(value) };
        memory =
            graph_add(pass->aliases.graph, NODE_CALL,
                      node_calls(write, "aten.copy_.default") ? write->name : NULL,
                      "aten.copy_.default", args, COUNT_OF(args), input->first->type, &write->meta);
        memory->meta.no_grad = false;
    }
    tensor_replace_root(input, memory);
}

static bool rewrite_all(struct pass *pass, const struct graph *source)
{
    const struct node *output = graph_output(source);
    for (size_t i = 0; i < output->index; i++) {
        if (!rewrite(pass, source->nodes[i]))
            return false;
    }

    pass->aliases.at = output;
    if (!refresh_operands(pass, output))
        return false;
    for (size_t i = 0; i < output->index; i++) {
        if (node_is_input(source->nodes[i]))
            copies_check(&pass->aliases, pass->tensors[i]);
    }
    for (size_t i = 0; i < output->index; i++) {
        struct tensor *tensor = pass->tensors[i];
        if (tensor->parent && tensor->root->version > 0)
            mark_scaffold(&pass->aliases, tensor->first, SCAFFOLD_IF_UNUSED);
        if (node_is_input(source->nodes[i]) && tensor->version > 0)
            write_back(pass, tensor);
    }
    return rewrite(pass, output);
}

static struct graph *without_scaffolds(const struct graph *graph, GHashTable *scaffolds)
{
    g_autofree bool *used = g_new0(bool, graph->count);
    g_autofree bool *needless = g_new0(bool, graph->count);
    for (size_t i = graph->count; i-- > 0;) {
        const struct node *node = graph->nodes[i];
        enum scaffold scaffold = GPOINTER_TO_UINT(g_hash_table_lookup(scaffolds, node));
        used[i] |= scaffold == SCAFFOLD_NONE;
        needless[i] =
            scaffold == SCAFFOLD_LAYOUT && type_same_layout(node->type, node->args[1].node->type);
        if (used[i] && needless[i])
            used[node->args[1].node->index] = true;
        else if (used[i])
            node_mark_operands(node, used);
    }

    struct graph *result = graph_derive(graph);
    g_autofree struct node **map = g_new0(struct node *, graph->count);
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (used[i])
            map[i] =
                needless[i] ? map[node->args[1].node->index] : graph_copy_node(result, node, map);
    }
    return result;
}

struct graph *graph_functionalize(const struct graph *source, struct error *err)
{
    AUTO_GRAPH struct graph *graph = graph_derive(source);
    g_autoptr(GHashTable) scaffolds = g_hash_table_new(NULL, NULL);
    g_autofree struct tensor **tensors = g_new0(struct tensor *, source->count);
    g_autofree struct node **map = g_new0(struct node *, source->count);
    struct pass pass = {
        .aliases = { .graph = graph, .scaffolds = scaffolds, .err = err },
        .tensors = tensors,
        .map = map,
    };
    if (!rewrite_all(&pass, source) || !graph_infer_types(graph, err))
        return NULL;
    return without_scaffolds(graph, scaffolds);
}
