#include "daemon/graph/compile.h"

#include "daemon/graph/codegen/generate.h"
#include "daemon/graph/passes/lower.h"

static Pb__Region *region_new(struct arena *arena, const json_t *steering)
{
    Pb__Region *region = ARENA_NEW(arena, Pb__Region, 1);
    pb__region__init(region);
    region->steering =
        steering ? arena_own(arena, json_dumps(steering, JSON_SORT_KEYS), free) : "{}";
    return region;
}

/* A graph without calls still has a region. */
static void add_regions(const struct graph *graph, Pb__Plan *plan)
{
    plan->regions = ARENA_NEW(graph->arena, Pb__Region *, graph->count);
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->kind == NODE_CALL && node->region == plan->n_regions)
            plan->regions[plan->n_regions++] = region_new(graph->arena, node->steering);
    }
    if (plan->n_regions == 0)
        plan->regions[plan->n_regions++] = region_new(graph->arena, NULL);
}

Pb__Plan *graph_compile(const struct graph *graph, const struct target *target, struct error *err)
{
    AUTO_PROGRAM struct program *program = program_new(graph);
    Pb__Plan *plan = graph_lower(graph, program, err) ? generate_plan(program, target, err) : NULL;
    if (plan)
        add_regions(graph, plan);
    return plan;
}
