#include "daemon/graph/passes/lower.h"

#include "daemon/graph/ops/declared.h"
#include "daemon/graph/ops/host.h"
#include "daemon/graph/ops/table/table.h"
#include "daemon/graph/passes/helpers/walk.h"
#include "shared/scope.h"

static void infer_node(struct lowering *lw)
{
    struct node *node = (struct node *)lw->node;
    if (node->kind == NODE_OUTPUT) {
        require_operands(lw);
        return;
    }
    lower_node(lw);
    const struct value *value = lw->values[node->index];
    if (node->kind != NODE_CALL || !value)
        return;

    node->aliases = lw->aliases;
    const struct type *stated = node->type;
    if (!stated || (stated->kind == TYPE_TUPLE && op_find(node->target)))
        node->type = type_of(lw, value);
    else if (stated->kind == TYPE_TENSOR && !stated->strides &&
             !tensor_has_strides(lw, value, NULL))
        node->type =
            type_tensor(lw->graph, stated->dtype, stated->rank, stated->sizes, value->strides);
}

bool graph_infer_types(struct graph *graph, struct error *err)
{
    CLEANUP(lowering_clear) struct lowering lw;
    lowering_init_for_types(&lw, graph, err);
    for (size_t i = 0; i < graph->count; i++) {
        if (!lowering_step(&lw, graph->nodes[i], infer_node))
            return false;
    }
    return true;
}

/* A number is read when the run ends, by which time an input that it came from may have changed. */
static struct value *real_output(struct lowering *lw, const struct value *real)
{
    struct prim *prim = value_prim(lw, real, DTYPE_F64);
    if (prim->layout.base->kind == PRIM_INPUT)
        prim = prim_store(lw->program, prim, NULL);
    return value_runtime_real(lw, prim);
}

static void lower_outputs(struct lowering *lw)
{
    require_operands(lw);
    for (size_t i = 0; i < lw->node->arg_count; i++) {
        struct value *value = value_of_arg(lw, &lw->node->args[i]);
        if (value->kind == VALUE_LIST || value->kind == VALUE_LITERAL)
            fail(lw, "output %zu must be a tensor, a number or None", i);
        if (value->kind == VALUE_REAL)
            value = real_output(lw, value);
        program_output(lw->program, port_of(lw, value));
    }
}

/* Stores an output at once, so that the store lies in the node's own region. */
static void lower_and_store(struct lowering *lw)
{
    lower_node(lw);
    const struct value *value = lw->values[lw->node->index];
    if (value && is_tensor(value))
        tensor_memory(lw, value);
}

bool graph_lower(const struct graph *graph, struct program *program, struct error *err)
{
    CLEANUP(lowering_clear) struct lowering lw;
    lowering_init(&lw, graph, program, err);
    const struct node *output = graph_output(graph);
    bool *is_output = ARENA_NEW(lw.arena, bool, graph->count);
    node_mark_operands(output, is_output);

    for (size_t i = 0; i < output->index; i++) {
        if (!lowering_step(&lw, graph->nodes[i], is_output[i] ? lower_and_store : lower_node))
            return false;
    }
    return lowering_step(&lw, output, lower_outputs);
}
