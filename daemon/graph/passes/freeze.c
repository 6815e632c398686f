#include "daemon/graph/passes/freeze.h"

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
