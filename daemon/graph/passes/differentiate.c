#include "daemon/graph/passes/differentiate.h"

#include "daemon/graph/ops/declared.h"
#include "daemon/graph/ops/formula.h"
#include "daemon/graph/ops/operator.h"
#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/passes/helpers/cuts.h"
#include "daemon/graph/passes/helpers/walk.h"
#include "shared/scope.h"

enum {
    FEW_CUTS = 8 /* of one tensor: up to this many are differentiated as autograd does it */
};

/* What is known of a node of the joint graph. */
struct fact {
    bool varies;    /* it is floating or complex, and depends on an input that does */
    bool kept;      /* it stands for a node of the source, so it stays even if unused */
    bool abandoned; /* it goes, even if it has an effect */
    struct value *gradient;
    size_t cut_count, cuts_passed; /* by the forward, and by the backward so far */
    struct cut *cuts;              /* whose gradients are still to be added, if there are many */
};

/* A forward call that a gradient may have to pass through. */
struct tape_entry {
    const struct node *source;
    struct op_call call; /* `op` is null for an op with no row */
    struct value *result;
};

/* The lowering runs only to learn types. Its graph is the joint one, with unused nodes. */
struct joint {
    struct lowering lw;
    const struct graph *source;
    const struct gradient_options *options;
    bool is_split;                      /* so the forward must not fail for want of a gradient */
    size_t input_count;                 /* so far */
    struct value **outputs, **tangents; /* by output, if it is differentiable */
    struct node **map;                  /* by the index of a source node */
    GArray *gradients;    /* of struct arg: each pass's, by the position of an input */
    GArray *facts, *tape; /* the facts are by the index of a joint node */
    struct metadata meta; /* for the nodes that are being recorded */
    int64_t last_seq_nr;
    const bool *given;              /* by output: the tangents of this pass; null for all */
    const struct tape_entry *entry; /* being differentiated */
};

static struct joint *joint_of(struct lowering *lw)
{
    return (struct joint *)lw;
}

static struct fact *fact_of(struct joint *joint, const struct node *node)
{
    if (node->index >= joint->facts->len)
        g_array_set_size(joint->facts, joint->lw.graph->count);
    return &g_array_index(joint->facts, struct fact, node->index);
}

static bool is_floating(const struct value *value)
{
    return is_tensor(value) && dtype_is_float(value->prim->dtype);
}

static bool is_complex(const struct value *value)
{
    for (size_t i = 0; value->kind == VALUE_LIST && i < value->count; i++) {
        if (is_complex(value->items[i]))
            return true;
    }
    return is_tensor(value) && dtype_category(value->prim->dtype) == CATEGORY_COMPLEX;
}

static bool varies(struct joint *joint, const struct value *value)
{
    for (size_t i = 0; value->kind == VALUE_LIST && i < value->count; i++) {
        if (varies(joint, value->items[i]))
            return true;
    }
    return is_tensor(value) && value->node && fact_of(joint, value->node)->varies;
}

static bool takes_complex(struct joint *joint, const struct op_call *call)
{
    for (size_t i = 0; i < call->argument_count; i++) {
        if (is_complex(call->arguments[i].value) && varies(joint, call->arguments[i].value))
            return true;
    }
    return false;
}

static bool is_differentiated(struct joint *joint, const struct op_call *call)
{
    if (call->op && call->op->def->gradient && !*call->op->def->gradient)
        return false;
    for (size_t i = 0; i < call->argument_count; i++) {
        if (varies(joint, call->arguments[i].value))
            return true;
    }
    return false;
}

static struct arg arg_of(struct lowering *lw, const struct value *value)
{
    if (value->node && value->kind != VALUE_LIST && !is_constant_number(value))
        return arg_node(value->node);
    switch (value->kind) {
    case VALUE_NONE:
        return arg_none();
    case VALUE_BOOL:
        return size_is_constant(value->size) ? arg_bool(value->size->value) : arg_size(value->size);
    case VALUE_INT:
        return arg_size(value->size);
    case VALUE_LITERAL:
        return value->literal;
    case VALUE_LIST: {
        struct arg *items = ARENA_NEW(lw->arena, struct arg, value->count);
        for (size_t i = 0; i < value->count; i++)
            items[i] = arg_of(lw, value->items[i]);
        return arg_list(lw->graph, items, value->count);
    }
    default:
        if (value->prim)
            fail(lw, "its gradient needs a value that no op gives");
        return arg_float(value->real);
    }
}

/* The value, as that of a node. Each item of a tuple gets a node of its own. */
static struct value *attach(struct joint *joint, const struct value *value, struct node *node,
                            bool varying)
{
    struct lowering *lw = &joint->lw;
    struct value *attached = value_copy(lw, value);
    attached->node = node;
    fact_of(joint, node)->varies =
        varying && is_tensor(value) && (is_floating(value) || is_complex(value));
    if (value->kind != VALUE_LIST)
        return attached;

    attached->items = ARENA_NEW(lw->arena, struct value *, value->count);
    for (size_t i = 0; i < value->count; i++) {
        struct value *item = value->items[i];
        if (!is_none(item))
            item = attach(joint, item,
                          GRAPH_CALL(lw->graph, "operator.getitem", type_of(lw, item), &node->meta,
                                     arg_node(node), arg_int(i)),
                          varying);
        attached->items[i] = item;
    }
    return attached;
}

static struct value *remember(struct joint *joint, const struct op_call *call,
                              const struct value *value, struct node *node)
{
    bool varying = !joint->meta.backward && is_differentiated(joint, call);
    struct value *result = attach(joint, value, node, varying);
    for (size_t i = 1; call->op && call->op->def->saves_statistics && i < result->count; i++) {
        if (result->items[i]->node)
            fact_of(joint, result->items[i]->node)->varies = false;
    }
    if (varies(joint, result)) {
        struct tape_entry entry = { joint->lw.node, *call, result };

        /* A formula's arguments lie on its stack. */
        entry.call.arguments = arena_copy(joint->lw.arena, call->arguments,
                                          call->argument_count * sizeof *call->arguments);
        g_array_append_val(joint->tape, entry);
        if (call->op && is_cut(call))
            fact_of(joint, call->values[0]->node)->cut_count++;
    }
    return result;
}

static bool is_expanded(struct joint *joint, const struct op_call *call)
{
    const struct op *op = call->op;
    return !joint->meta.backward && !op->gradient &&
           (op->formula || op->def->lower == lower_operator) &&
           op->def->promotion != PROMOTE_TEST && is_differentiated(joint, call) &&
           !takes_complex(joint, call);
}

static struct value *trace(struct lowering *lw, const struct op_call *call)
{
    struct joint *joint = joint_of(lw);
    if (is_expanded(joint, call))
        return call_run(lw, call);

    lw->tracer = NULL;
    struct value *value = call_run(lw, call);
    lw->tracer = trace;
    bool from_data = call->op->parameter_count &&
                     (is_tensor(call->values[0]) || call->values[0]->kind == VALUE_REAL);
    bool binds_symbol =
        from_data && value->kind != VALUE_REAL && is_number(value) && value->size->unbacked;
    if (is_number(value) && !value->prim && !binds_symbol)
        return value;

    struct arg *args = ARENA_NEW(lw->arena, struct arg, call->argument_count);
    for (size_t i = 0; i < call->argument_count; i++)
        args[i] = arg_keyword(call->arguments[i].keyword, arg_of(lw, call->arguments[i].value));
    struct node *node = graph_add(lw->graph, NODE_CALL, NULL, call->op->target, args,
                                  call->argument_count, type_of(lw, value), &joint->meta);
    return remember(joint, call, value, node);
}

/* Lets a node that was made for the current source node take its place, unless it has one. */
static void adopt(struct joint *joint, struct value *value)
{
    const struct node *source = joint->lw.node;
    joint->lw.values[source->index] = value;
    joint->map[source->index] = value->node;
    if (!value->node || value->kind == VALUE_LIST || fact_of(joint, value->node)->kept)
        return;
    fact_of(joint, value->node)->kept = true;
    value->node->name = source->name;
    value->node->type = source->type ? source->type : value->node->type;
    value->node->meta.annotations = source->meta.annotations;
}

static bool takes_item(struct lowering *lw)
{
    return node_calls(lw->node, "operator.getitem") && lw->node->args[0].kind == ARG_NODE &&
           lw->values[lw->node->args[0].node->index]->kind == VALUE_LIST;
}

static bool gives_floats(const struct type *type)
{
    return type->kind == TYPE_TUPLE || (type->kind == TYPE_TENSOR && dtype_is_float(type->dtype));
}

static void start_forward(struct joint *joint)
{
    const struct node *source = joint->lw.node;
    joint->meta = source->meta;
    joint->meta.backward = false;
    if (source->kind == NODE_CALL && joint->meta.seq_nr == NO_SEQ_NR)
        joint->meta.seq_nr = ++joint->last_seq_nr;
    require_operands(&joint->lw);
}

/* Of a call under no_grad: nothing, but that a tensor which is overwritten keeps its history. */
static struct op_call seen_by_autograd(struct lowering *lw, const struct op_call *call)
{
    struct op_call seen = { 0 };
    bool has_own_history =
        node_calls(lw->node, "aten.view_as.default") && lw->node->meta.regenerated;
    if (call->op && (has_own_history || node_calls(lw->node, "aten.copy.default"))) {
        struct argument *old = ARENA_NEW(lw->arena, struct argument, 1);
        old->value = call->values[has_own_history];
        call_bind(lw, "aten.alias.default", old, 1, &seen);
    }
    return seen;
}

static bool views_earlier_node(const struct node *node, size_t end)
{
    while (node->index >= end && node->arg_count > 0 && node->args[0].kind == ARG_NODE) {
        const struct op *op = op_find(node->target);
        if (!node_calls(node, "operator.getitem") && !(op && op->view))
            break;
        node = node->args[0].node;
    }
    return node->index < end;
}

/* A formula may give its argument back, where the op gives a new tensor. */
static void expand_forward(struct lowering *lw)
{
    struct op_call call;
    bind_node(lw, &call);
    size_t first = lw->graph->count;
    lw->tracer = trace;
    struct value *value = call_run(lw, &call);
    if (is_tensor(value) && value->node && !takes_item(lw) && !lw->node->aliases &&
        views_earlier_node(value->node, first))
        value = CALL(lw, "clone", value);
    adopt(joint_of(lw), value);
    lw->tracer = NULL;
}

/* If the op stays whole, only a gradient that reaches it is an error. */
static bool try_to_expand(struct joint *joint)
{
    struct lowering *lw = &joint->lw;
    size_t first = lw->graph->count;
    enum escape outcome = lowering_try(lw, expand_forward);
    if (outcome == ESCAPE_NONE)
        return true;
    if (!joint->is_split)
        longjmp(*lw->escape, outcome);
    lw->tracer = NULL;
    for (size_t i = first; i < lw->graph->count; i++)
        fact_of(joint, lw->graph->nodes[i])->abandoned = true;
    return false;
}

static struct value *attach_input(struct joint *joint, const struct value *value, struct node *node)
{
    const bool *requires_grad = joint->options->requires_grad;
    size_t position = joint->input_count++;
    return attach(joint, value, node, requires_grad ? requires_grad[position] : is_floating(value));
}

static void copy_forward(struct lowering *lw)
{
    struct joint *joint = joint_of(lw);
    const struct node *source = lw->node;
    start_forward(joint);

    struct op_call call = { 0 };
    if (source->kind == NODE_CALL) {
        bool bound = bind_node(lw, &call);
        bool expands = takes_item(lw) || (bound && !source->meta.no_grad && source->type &&
                                          gives_floats(source->type) && is_expanded(joint, &call));
        if (expands && try_to_expand(joint))
            return;
    }

    lower_node(lw);
    struct node *copy = joint->map[source->index] = graph_copy_node(lw->graph, source, joint->map);
    copy->meta.seq_nr = joint->meta.seq_nr;
    fact_of(joint, copy)->kept = true;
    if (source->meta.no_grad)
        call = seen_by_autograd(lw, &call);
    struct value **value = &lw->values[source->index];
    if (*value)
        *value = node_is_input(source) ? attach_input(joint, *value, copy)
                                       : remember(joint, &call, *value, copy);
}

static struct metadata backward_of(const struct node *forward)
{
    struct metadata meta = forward->meta;
    meta.backward = true;
    meta.regenerated = meta.no_grad = false;
    return meta;
}

static struct metadata sum_for(const struct joint *joint, const struct value *value)
{
    struct metadata meta = backward_of(value->node);
    if (!joint->options->annotates_sums)
        meta.annotations = NULL;
    return meta;
}

static void accumulate(struct joint *joint, const struct value *value, struct value *gradient)
{
    struct lowering *lw = &joint->lw;
    struct value *earlier = fact_of(joint, value->node)->gradient;
    if (earlier) {
        struct metadata user = joint->meta;
        joint->meta = sum_for(joint, value);
        gradient = CALL(lw, "aten.add.Tensor", earlier, gradient);
        joint->meta = user;
    }
    fact_of(joint, value->node)->gradient = gradient;
}

/* As in autograd, a gradient is summed over what was broadcast, and takes its value's type. */
static void pass_back(struct joint *joint, struct value *value, struct value *gradient)
{
    struct lowering *lw = &joint->lw;
    if (!varies(joint, value) || is_none(gradient))
        return;
    if (value->kind == VALUE_LIST) {
        for (size_t i = 0; i < value->count; i++)
            pass_back(joint, value->items[i], list_item(lw, gradient, i));
        return;
    }

    struct shape shape = prim_shape(value->prim);
    if (size_is(prim_numel(lw->program, value->prim), 0))
        gradient = CALL(lw, "zeros_like", value);
    else if (as_tensor(lw, gradient)->rank < shape.rank)
        gradient = CALL(lw, "view", gradient, value_shape(lw, shape));
    gradient = CALL(lw, "sum_to", gradient, value_shape(lw, shape));
    accumulate(joint, value, convert(lw, gradient, value->prim->dtype));
}

static struct value *gradient_of(struct joint *joint, const struct value *value)
{
    return value->node ? fact_of(joint, value->node)->gradient : NULL;
}

static bool is_reached(struct joint *joint, const struct value *result)
{
    for (size_t i = 0; result->kind == VALUE_LIST && i < result->count; i++) {
        if (gradient_of(joint, result->items[i]))
            return true;
    }
    return gradient_of(joint, result) != NULL;
}

static void add_gradients(struct joint *joint, struct scope *scope, const struct value *result)
{
    struct lowering *lw = &joint->lw;
    if (result->kind != VALUE_LIST) {
        scope_add(scope, "grad", gradient_of(joint, result));
        return;
    }
    struct value *gradients = value_list(lw, result->count);
    struct value *reached = value_list(lw, result->count);
    for (size_t i = 0; i < result->count; i++) {
        struct value *item = result->items[i], *gradient = gradient_of(joint, item);
        reached->items[i] = value_bool(lw, gradient != NULL);
        if (!gradient)
            gradient = is_floating(item) ? CALL(lw, "zeros_like", item) : value_none(lw);
        gradients->items[i] = gradient;
    }
    scope_add(scope, "grad", gradients);
    scope_add(scope, "reached", reached);
}

static void differentiate_cut(struct joint *joint, const struct op_call *call)
{
    struct lowering *lw = &joint->lw;
    struct value *self = call->values[0], *gradient = gradient_of(joint, joint->entry->result);
    struct fact *fact = fact_of(joint, self->node);
    if (gradient)
        fact->cuts =
            arena_copy(lw->arena, &(struct cut){ call, gradient, fact->cuts }, sizeof *fact->cuts);
    if (++fact->cuts_passed < fact->cut_count)
        return;
    const struct cut *cuts = fact->cuts;
    joint->meta = sum_for(joint, self);
    for (size_t dim = 0; cuts && dim < self->prim->rank; dim++)
        pass_back(joint, self, gradient_from_cuts(lw, cuts, dim));
}

static void differentiate_entry(struct lowering *lw)
{
    struct joint *joint = joint_of(lw);
    const struct op_call *call = &joint->entry->call;
    struct value *result = joint->entry->result;
    if (is_reached(joint, result) && (is_complex(result) || takes_complex(joint, call)))
        fail(lw, "a gradient cannot pass through complex numbers");
    if (call->op && is_cut(call) && fact_of(joint, call->values[0]->node)->cut_count > FEW_CUTS) {
        differentiate_cut(joint, call);
        return;
    }
    joint->meta = backward_of(result->node);
    if (!is_reached(joint, result))
        return;
    if (!call->op || !call->op->gradient)
        fail(lw, "no gradient is known for this op");

    struct scope *scope = scope_new(lw, call->op->gradient, call);
    add_gradients(joint, scope, result);
    scope_add(scope, "result", result);
    scope_run(scope);
    for (size_t i = 0; i < call->op->parameter_count; i++) {
        if (!varies(joint, call->values[i]))
            continue;
        const char *name = arena_printf(lw->arena, "d_%s", call->op->parameters[i].name);
        struct value *passed = scope_variable(scope, name);
        if (passed)
            pass_back(joint, call->values[i], passed);
    }
}

static void add_tangents(struct lowering *lw)
{
    struct joint *joint = joint_of(lw);
    const struct node *output = lw->node;
    require_operands(lw);
    size_t count = 0;
    for (size_t i = 0; i < output->arg_count; i++) {
        struct value *value = value_of_arg(lw, &output->args[i]);
        if (!is_tensor(value) || !varies(joint, value))
            continue;
        const struct prim *prim = value->prim;
        const char *name = arena_printf(lw->arena, "tangents_%zu", ++count);
        struct node *node =
            graph_add(lw->graph, NODE_PLACEHOLDER, name, name, NULL, 0,
                      type_tensor(lw->graph, prim->dtype, prim->rank, prim->shape, NULL), NULL);
        fact_of(joint, node)->kept = true;
        program_at(lw->program, node);
        struct value *tangent = tensor_new(lw, program_input(lw->program).value, NULL);
        joint->outputs[i] = value;
        joint->tangents[i] = attach(joint, tangent, node, false);
    }
}

static void start_backward(struct lowering *lw)
{
    struct joint *joint = joint_of(lw);
    for (size_t i = 0; i < joint->facts->len; i++) {
        struct fact *fact = &g_array_index(joint->facts, struct fact, i);
        fact->gradient = NULL;
        fact->cuts = NULL;
        fact->cuts_passed = 0;
    }
    bool has_tangent = false;
    for (size_t i = 0; i < lw->node->arg_count; i++) {
        if (joint->tangents[i] && (!joint->given || joint->given[i])) {
            accumulate(joint, joint->outputs[i], joint->tangents[i]);
            has_tangent = true;
        }
    }
    if (!has_tangent)
        fail(lw, "there is nothing to differentiate: no output depends on a floating input");
}

/* The writes to inputs come last, since the backward reads what the inputs held. Until then, the
 * value that is written stands for the changed input. */
static void postpone_write(struct lowering *lw)
{
    struct joint *joint = joint_of(lw);
    struct op_call call;
    start_forward(joint);
    bind_node(lw, &call);
    struct value *input = call.values[0], *value = call.values[1];
    if (!is_tensor(value) || value->prim->dtype != as_tensor(lw, input)->dtype ||
        !shapes_equal(prim_shape(value->prim), prim_shape(input->prim))) {
        lw->tracer = trace;
        value = CALL(lw, "copy", input, value);
        lw->tracer = NULL;
    }
    lw->values[lw->node->index] = value;
    joint->map[lw->node->index] = value->node;
}

static bool run_forward(struct joint *joint)
{
    const struct graph *source = joint->source;
    for (size_t i = 0; i < source->count; i++)
        joint->last_seq_nr = MAX(joint->last_seq_nr, source->nodes[i]->meta.seq_nr);
    for (size_t i = 0; i + 1 < source->count; i++) {
        const struct node *node = source->nodes[i];
        if (!lowering_step(&joint->lw, node, is_write_back(node) ? postpone_write : copy_forward))
            return false;
    }
    return lowering_step(&joint->lw, graph_output(source), add_tangents);
}

/* A lenient pass goes on past an op that has no gradient, and fails only at the end. */
static bool run_backward(struct joint *joint, const bool *given, bool lenient)
{
    joint->given = given;
    joint->lw.tracer = trace;
    bool complete = lowering_step(&joint->lw, graph_output(joint->source), start_backward);
    for (size_t i = joint->tape->len; (complete || lenient) && i-- > 0;) {
        joint->entry = &g_array_index(joint->tape, struct tape_entry, i);
        joint->lw.tracer = trace;
        complete &= lowering_step(&joint->lw, joint->entry->source, differentiate_entry);
    }
    return complete;
}

static void collect_gradients(struct joint *joint)
{
    for (size_t i = 0; i < joint->source->count; i++) {
        if (!node_is_input(joint->source->nodes[i]))
            continue;
        const struct value *gradient = fact_of(joint, joint->map[i])->gradient;
        struct arg arg = arg_node(gradient ? gradient->node : NULL);
        g_array_append_val(joint->gradients, arg);
    }
}

static void add_output(struct joint *joint)
{
    const struct graph *source = joint->source;
    struct graph *graph = joint->lw.graph;
    bool has_written = false; /* only views follow, which must be of the input itself */
    for (size_t i = 0; i + 1 < source->count; i++) {
        has_written |= is_write_back(source->nodes[i]);
        if (has_written && !node_is_input(source->nodes[i])) {
            joint->map[i] = graph_copy_node(graph, source->nodes[i], joint->map);
            fact_of(joint, joint->map[i])->kept = true;
        }
    }

    const struct node *output = graph_output(source);
    GArray *args = arena_array(joint->lw.arena, sizeof(struct arg));
    for (size_t i = 0; i < output->arg_count; i++) {
        struct arg arg = arg_map(graph, output->args[i], joint->map);
        g_array_append_val(args, arg);
    }
    g_array_append_vals(args, joint->gradients->data, joint->gradients->len);
    struct node *node = graph_add(graph, NODE_OUTPUT, output->name, output->target,
                                  (const struct arg *)args->data, args->len, NULL, &output->meta);
    fact_of(joint, node)->kept = true;
}

static bool has_effect(const struct node *node)
{
    const struct op *op = op_find(node->target);
    return !op || op->def->effectful || node->type->kind == TYPE_NONE ||
           (node->type->value && node->type->value->unbacked);
}

/* Drops what was recorded in vain, and puts the placeholders first. `map` is by the index of a
 * node of the draft. */
static struct graph *tidy(struct joint *joint, struct node **map)
{
    const struct graph *draft = joint->lw.graph;
    bool *live = ARENA_NEW(joint->lw.arena, bool, draft->count);
    for (size_t i = draft->count; i-- > 0;) {
        const struct node *node = draft->nodes[i];
        const struct fact *fact = fact_of(joint, node);
        live[i] = live[i] || fact->kept || (has_effect(node) && !fact->abandoned);
        if (live[i])
            node_mark_operands(node, live);
    }

    struct graph *graph = graph_derive(joint->source);
    for (size_t i = 0; i < draft->count; i++) {
        if (node_is_input(draft->nodes[i]))
            map[i] = graph_copy_node(graph, draft->nodes[i], map);
    }
    for (size_t i = 0; i < draft->count; i++) {
        if (live[i] && !map[i])
            map[i] = graph_copy_node(graph, draft->nodes[i], map);
    }
    return graph;
}

static void joint_init(struct joint *joint, const struct graph *graph,
                       const struct gradient_options *options, struct error *err)
{
    *joint = (struct joint){ .source = graph, .options = options, .last_seq_nr = NO_SEQ_NR };
    lowering_init_for_types(&joint->lw, graph, err);
    struct arena *arena = joint->lw.arena;
    joint->map = ARENA_NEW(arena, struct node *, graph->count);
    joint->outputs = ARENA_NEW(arena, struct value *, graph_output(graph)->arg_count);
    joint->tangents = ARENA_NEW(arena, struct value *, graph_output(graph)->arg_count);
    joint->facts = g_array_new(false, true, sizeof(struct fact));
    joint->tape = arena_array(arena, sizeof(struct tape_entry));
    joint->gradients = arena_array(arena, sizeof(struct arg));
}

static void joint_clear(struct joint *joint)
{
    g_array_unref(joint->facts);
    lowering_clear(&joint->lw);
}

struct graph *graph_differentiate(const struct graph *graph, const struct gradient_options *options,
                                  struct error *err)
{
    CLEANUP(joint_clear) struct joint joint;
    joint_init(&joint, graph, options, err);
    if (!run_forward(&joint) || !run_backward(&joint, NULL, false))
        return NULL;
    collect_gradients(&joint);
    add_output(&joint);
    return tidy(&joint, ARENA_NEW(joint.lw.arena, struct node *, joint.lw.graph->count));
}

/* Returns whether that is every tangent. */
static bool choose_tangents(const struct joint *joint, const bool *given, bool *chosen)
{
    size_t count = graph_output(joint->source)->arg_count;
    bool has_loss = false, are_all = true;
    for (size_t i = 0; i < count; i++)
        has_loss |= joint->tangents[i] && joint->tangents[i]->prim->rank == 0;
    for (size_t i = 0; i < count; i++) {
        if (joint->tangents[i]) {
            chosen[i] = given ? given[i] : !has_loss || joint->tangents[i]->prim->rank == 0;
            are_all &= chosen[i];
        }
    }
    return are_all;
}

bool graph_differentiate_for_split(const struct graph *graph,
                                   const struct gradient_options *options, const bool *given,
                                   bool wants_backward, struct joint_graph *result,
                                   struct error *err)
{
    CLEANUP(joint_clear) struct joint joint;
    joint_init(&joint, graph, options, err);
    joint.is_split = true;
    if (!run_forward(&joint))
        return false;
    size_t outputs = graph_output(graph)->arg_count;
    *result = (struct joint_graph){ .tangents = ARENA_NEW(graph->arena, struct node *, outputs),
                                    .given = ARENA_NEW(graph->arena, bool, outputs) };
    bool are_all = choose_tangents(&joint, given, result->given);
    bool complete = run_backward(&joint, NULL, true);
    collect_gradients(&joint);

    size_t second = joint.lw.graph->count;
    bool runs_again = wants_backward && !(are_all && complete);
    if (runs_again && !run_backward(&joint, result->given, false))
        return false;
    if (runs_again)
        collect_gradients(&joint);
    add_output(&joint);

    struct node **map = ARENA_NEW(joint.lw.arena, struct node *, joint.lw.graph->count);
    result->graph = tidy(&joint, map);
    for (size_t i = 0; i < outputs; i++)
        result->tangents[i] = joint.tangents[i] ? map[joint.tangents[i]->node->index] : NULL;
    while (!map[second])
        second++;
    const struct node *output = graph_output(result->graph);
    const struct arg *gradients = output->args + outputs;
    result->wanted = result->all = (struct backward_pass){ 0, map[second]->index, gradients };
    if (runs_again)
        result->wanted =
            (struct backward_pass){ result->all.end, output->index, gradients + joint.input_count };
    return true;
}
