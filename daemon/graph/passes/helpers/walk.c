#include "daemon/graph/passes/helpers/walk.h"

#include <string.h>

#include "daemon/graph/ops/declared.h"
#include "daemon/graph/ops/host.h"
#include "daemon/graph/ops/table/table.h"

void lowering_init(struct lowering *lw, const struct graph *graph, struct program *program,
                   struct error *err)
{
    struct arena *arena = arena_new();
    *lw = (struct lowering){
        .ops = op_table(),
        .arena = arena,
        .graph = graph_derive(graph),
        .program = program,
        .values = ARENA_NEW(arena, struct value *, graph->count),
        .symbols = arena_table(arena, NULL, NULL),
        .checked = arena_table(arena, NULL, NULL),
        .err = err,
    };
}

static void release_program(void *program)
{
    program_free(program);
}

void lowering_init_for_types(struct lowering *lw, const struct graph *graph, struct error *err)
{
    lowering_init(lw, graph, NULL, err);
    lw->infers_only = true;

    /* Prims go to their graph's arena, and these need not outlive the lowering. */
    struct graph *scratch = arena_copy(lw->arena, graph, sizeof *graph);
    scratch->arena = lw->arena;
    lw->program = arena_own(lw->arena, program_new(scratch), release_program);
}

void lowering_clear(struct lowering *lw)
{
    graph_free(lw->graph);
    arena_free(lw->arena);
}

bool lowering_step(struct lowering *lw, const struct node *node, void (*step)(struct lowering *lw))
{
    lw->node = node;
    program_at(lw->program, node);
    bool done = lowering_try(lw, step) == ESCAPE_NONE;
    if (size_pool_check(lw->graph->sizes, lw->err) && done)
        return true;
    if (node->kind == NODE_CALL)
        error_prefix(lw->err, "%s", node->target);
    return node_blame(node, lw->err);
}

struct value *value_of_arg(struct lowering *lw, const struct arg *arg)
{
    switch (arg->kind) {
    case ARG_NONE:
        return value_none(lw);
    case ARG_BOOL:
        return value_bool(lw, arg->integer);
    case ARG_INT:
        return value_int(lw, arg->integer);
    case ARG_FLOAT:
        return value_real(lw, arg->real);
    case ARG_SIZE:
        return value_size(lw, resolve_size(lw, arg->size));
    case ARG_NODE:
        return lw->values[arg->node->index];
    case ARG_LIST: {
        struct value *list = value_list(lw, arg->count);
        for (size_t i = 0; i < arg->count; i++)
            list->items[i] = value_of_arg(lw, &arg->items[i]);
        return list;
    }
    default:
        return value_literal(lw, *arg);
    }
}

static const struct argument *node_arguments(struct lowering *lw)
{
    const struct node *node = lw->node;
    struct argument *arguments = ARENA_NEW(lw->arena, struct argument, node->arg_count);
    for (size_t i = 0; i < node->arg_count; i++)
        arguments[i] = (struct argument){ node->args[i].keyword, value_of_arg(lw, &node->args[i]) };
    return arguments;
}

bool bind_node(struct lowering *lw, struct op_call *call)
{
    for (size_t i = 0; i < lw->node->arg_count; i++) {
        if (lw->node->args[i].kind == ARG_COMPLEX)
            return false;
    }
    return call_bind(lw, lw->node->target, node_arguments(lw), lw->node->arg_count, call);
}

bool is_write_back(const struct node *node)
{
    return node_calls(node, "aten.copy_.default");
}

static struct value *run_in_place(struct lowering *lw, const struct op_call *call)
{
    struct value *self = call->values[0], *result = call_run(lw, call);
    if (call->op->view || node_calls(lw->node, "aten.resize_.default"))
        return result;

    const struct prim *target = as_tensor(lw, self);
    bool takes_its_type = op_parameter_index(call->op, "dtype") >= 0; /* as cumsum_ does */
    if (dtype_category(as_tensor(lw, result)->dtype) > dtype_category(target->dtype) &&
        !takes_its_type)
        fail(lw, "a result of type %s cannot be written to %s", dtype_text(result->prim->dtype),
             dtype_text(target->dtype));
    struct prim *written = broadcast_to(lw, result->prim, prim_shape(target));
    if (lw->infers_only)
        return self;
    if (!is_write_back(lw->node))
        fail(lw, "it writes to its argument, and the graph was not functionalized");
    prim_write_back(lw->program, tensor_memory(lw, self), written);
    return self;
}

static bool shares_storage(const struct value *value, const struct value *base)
{
    if (value->kind == VALUE_LIST)
        return value->count > 0 && shares_storage(value->items[0], base);
    return is_tensor(value) && is_tensor(base) && value->storage == base->storage;
}

static bool is_left_to_host(const struct node *node)
{
    const struct type *type = node->type;
    return node->left_to_host && type && (type->kind == TYPE_TENSOR || type->kind == TYPE_TUPLE) &&
           !is_write_back(node) && !node_calls(node, "operator.getitem");
}

static void lower_by_row(struct lowering *lw)
{
    const struct node *node = lw->node;
    struct op_call call;
    if (!bind_node(lw, &call) || (is_left_to_host(node) && !call.op->view))
        decline(lw, "it is left to the host");
    call.is_typed_node = node->type && !call.op->functional;

    struct value *value = call.op->functional ? run_in_place(lw, &call) : call_run(lw, &call);

    /* A view computes nothing, so there is nothing to leave to the host. */
    if (is_left_to_host(node) && !shares_storage(value, call.values[0]))
        decline(lw, "it copies");
    lw->values[node->index] = value;
}

static bool writes_first_argument(const struct node *node)
{
    const char *overload = strrchr(node->target, '.');
    return overload && overload - node->target > 2 && overload[-1] == '_' && overload[-2] != '_' &&
           node->arg_count > 0 && node->args[0].kind == ARG_NODE;
}

static struct value *lower_on_host(struct lowering *lw)
{
    const struct node *node = lw->node;
    const struct argument *arguments = node_arguments(lw);
    if (lw->infers_only && writes_first_argument(node))
        return arguments[0].value;

    const struct op *op = op_find(node->target);
    struct value *result = host_call(lw, node->target, arguments, node->arg_count,
                                     resolve_type(lw, node->type), op && !op->def->effectful);
    return node->type ? result : NULL;
}

static void require_type(struct node *operand, void *context)
{
    struct lowering *lw = context;
    if (!lw->values[operand->index])
        fail(lw, "the type of %s must be stated, because only the host can run its %s",
             operand->name, operand->target);
}

static struct value *retype_statistic(struct lowering *lw, struct value *value)
{
    const struct node *node = lw->node;
    bool differs = is_tensor(value) && node->type && node->type->kind == TYPE_TENSOR &&
                   node->type->dtype != value->prim->dtype;
    if (!differs || !node_calls(node, "operator.getitem") || node->args[1].integer == 0 ||
        !dtype_is_float(node->type->dtype))
        return value;
    const struct node *tuple = node->args[0].node;
    const struct op *op = tuple->kind == NODE_CALL ? op_find(tuple->target) : NULL;
    return op && op->def->varying_types ? convert(lw, value, node->type->dtype) : value;
}

static bool aliases_first_argument(const struct lowering *lw)
{
    const struct node *node = lw->node;
    const struct value *value = lw->values[node->index];
    return value && node->arg_count > 0 && node->args[0].kind == ARG_NODE &&
           shares_storage(value, lw->values[node->args[0].node->index]);
}

/* An item of `broadcast_tensors` and its kin may be the very tensor that was passed. */
static bool takes_viewed_item(const struct node *node)
{
    if (!node_calls(node, "operator.getitem") || node->args[0].kind != ARG_NODE)
        return false;
    const struct node *list = node->args[0].node;
    const struct op *op = list->kind == NODE_CALL ? op_find(list->target) : NULL;
    return op && op->views_items;
}

static struct value *lower_input(struct lowering *lw)
{
    resolve_type(lw, lw->node->type);
    struct port port = program_input(lw->program);
    return value_of_port(lw, &port);
}

void require_operands(struct lowering *lw)
{
    node_visit_operands(lw->node, require_type, lw);
}

void lower_node(struct lowering *lw)
{
    const struct node *node = lw->node;
    struct value **value = &lw->values[node->index];
    if (node_is_input(node)) {
        *value = lower_input(lw);
        return;
    }

    require_operands(lw);
    switch (lowering_try(lw, lower_by_row)) {
    case ESCAPE_NONE:
        lw->aliases = aliases_first_argument(lw) || takes_viewed_item(node);
        *value = conform(lw, retype_statistic(lw, *value), node->type);
        break;
    case ESCAPE_DECLINED:
        *value = lower_on_host(lw);
        lw->aliases = aliases_first_argument(lw);
        break;
    case ESCAPE_FAILED:
        longjmp(*lw->escape, ESCAPE_FAILED);
    }
}
