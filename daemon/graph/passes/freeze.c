#include "daemon/graph/passes/freeze.h"

#include "daemon/graph/passes/helpers/walk.h"

static bool fits(const struct node *node, const char *pattern)
{
    return node_is_input(node) && node->type && node->type->kind == TYPE_TENSOR &&
           (g_pattern_match_simple(pattern, node->name) ||
            (node->target && g_pattern_match_simple(pattern, node->target)));
}

bool graph_freeze(struct graph *graph, char *const *patterns, size_t count, struct error *err)
{
    for (size_t p = 0; p < count; p++) {
        const char *pattern = patterns[p];
        if (!g_utf8_validate(pattern, -1, NULL))
            return error_set(err, ERR_INPUT, "freeze: a pattern is not UTF-8");
        bool found = false;
        for (size_t i = 0; i < graph->count; i++) {
            if (fits(graph->nodes[i], pattern))
                found = graph->nodes[i]->frozen = true;
        }
        if (!found)
            return error_set(err, ERR_INPUT, "freeze: no tensor input is named %s", pattern);
    }
    return true;
}

static const struct node *first_alias(const struct node *input)
{
    while (input->alias_of)
        input = input->alias_of;
    return input;
}

/* Inputs that share memory are frozen together or not at all. */
void graph_freeze_attributes(struct graph *graph)
{
    g_autofree bool *varies = g_new0(bool, graph->count);
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (is_write_back(node))
            varies[first_alias(node->args[0].node)->index] = true;
        else if (node->kind == NODE_PLACEHOLDER)
            varies[first_alias(node)->index] = true;
    }
    for (size_t i = 0; i < graph->count; i++) {
        struct node *node = graph->nodes[i];
        if (node->kind == NODE_ATTRIBUTE && node->type->kind == TYPE_TENSOR)
            node->frozen |= !varies[first_alias(node)->index];
    }
}

bool program_check_frozen(const struct program *program, struct error *err)
{
    for (size_t id = 0; id < program->prims->len; id++) {
        const struct prim *prim = program->prims->pdata[id];
        if (prim->kind != PRIM_WRITE_BACK)
            continue;
        const struct prim *memory = prim->operands[0]->layout.base;
        const struct node *input = program->graph->nodes[memory->origins->node];
        if (input->frozen)
            return node_error(input, err, "the graph changes this input, so it cannot be frozen");
    }
    return true;
}
