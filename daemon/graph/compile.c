#include "daemon/graph/compile.h"

#include "daemon/graph/cpu/target.h"
#include "daemon/graph/fusion/schedule.h"
#include "daemon/graph/ir/verify.h"
#include "daemon/graph/passes/differentiate.h"
#include "daemon/graph/passes/freeze.h"
#include "daemon/graph/passes/functionalize.h"
#include "daemon/graph/passes/lower.h"
#include "daemon/graph/passes/partition.h"
#include "daemon/graph/passes/types.h"
#include "daemon/graph/plan/generate.h"
#include "daemon/graph/prim/verify.h"
#include "daemon/graph/read/read.h"

static bool replace(struct graph **graph, struct graph *next)
{
    graph_free(*graph);
    *graph = next;
    return next != NULL;
}

static bool differentiate(struct graph **graph, const Pb__GraphSpec *spec, struct error *err)
{
    size_t count = graph_input_count(*graph);
    if (spec->n_requires_grad > 0 && spec->n_requires_grad != count)
        return error_set(err, ERR_INPUT, "requires_grad has %zu entries, but the graph %zu inputs",
                         spec->n_requires_grad, count);
    bool *requires_grad = ARENA_NEW((*graph)->arena, bool, count);
    for (size_t i = 0; i < spec->n_requires_grad; i++)
        requires_grad[i] = spec->requires_grad[i];
    struct gradient_options options = { spec->annotate_gradient_sums,
                                        spec->n_requires_grad > 0 ? requires_grad : NULL };
    if (!spec->half)
        return replace(graph, graph_differentiate(*graph, &options, err)) &&
               graph_infer_types(*graph, err);

    const struct target *target = target_find(spec->target, err);
    if (!target)
        return false;
    struct half half = { spec->half == PB__GRAPH_SPEC__HALF__BACKWARD, spec->tangents,
                         spec->n_tangents, target->backend.arithmetic };
    return replace(graph, graph_partition(*graph, &options, &half, err));
}

static bool transform(struct graph **graph, const Pb__GraphSpec *spec, struct error *err)
{
    if (!graph_complete_types(*graph, err))
        return false;
    if (graph_has_writes(*graph) && !replace(graph, graph_functionalize(*graph, err)))
        return false;
    if (spec->freeze_attributes)
        graph_freeze_attributes(*graph);
    return !(spec->joint || spec->half) || differentiate(graph, spec, err);
}

struct graph *graph_prepare(const Pb__GraphSpec *spec, enum graph_purpose purpose,
                            struct error *err)
{
    struct steering steering = { spec->n_split_on, spec->split_on, spec->n_only, spec->only };
    bool transformed =
        purpose == GRAPH_TO_COMPILE || spec->functionalize || spec->joint || spec->half;
    AUTO_GRAPH struct graph *graph = graph_read(spec, &steering, err);
    bool done = graph && graph_freeze(graph, spec->freeze, spec->n_freeze, err) &&
                graph_verify(graph, err) &&
                (transformed ? transform(&graph, spec, err) : graph_check_types(graph, err)) &&
                graph_assign_regions(graph, &steering, err);
    return done ? g_steal_pointer(&graph) : NULL;
}

Pb__Plan *program_compile(const struct program *program, const struct backend *backend,
                          struct error *err)
{
    if (!size_pool_check(program->graph->sizes, err) || !program_verify(program, err) ||
        !program_check_frozen(program, err))
        return NULL;
    struct fact *facts = find_anchors(program);
    const GPtrArray *steps = schedule(program, facts);
    return generate_plan(program, facts, steps, backend, err);
}

Pb__Plan *graph_compile(const struct graph *graph, const struct backend *backend, struct error *err)
{
    AUTO_PROGRAM struct program *program = program_new(graph);
    program->arithmetic = backend->arithmetic;
    return graph_lower(graph, program, err) ? program_compile(program, backend, err) : NULL;
}
