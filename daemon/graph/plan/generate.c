#include "daemon/graph/plan/generate.h"

#include "daemon/graph/fusion/schedule.h"
#include "daemon/graph/plan/units.h"
#include "daemon/graph/prim/routine.h"

struct generator {
    const struct program *program;
    const struct backend *backend;
    const struct fact *facts;
    struct planner *planner;
    struct function_set *functions;
};

/* Whether a kernel can do this with elements of a type that it has no arithmetic for. */
static bool only_moves(const struct prim *prim)
{
    switch (prim->kind) {
    case PRIM_CONSTANT:
        return prim->integer == 0 || dtype_category(prim->dtype) == CATEGORY_INTEGER;
    case PRIM_SCALAR:
        return prim->op == SCALAR_SELECT;
    case PRIM_SCATTER:
        return prim->combine == COMBINE_REPLACE;
    default:
        return prim_def(prim->kind)->only_moves;
    }
}

static bool check_types(const struct program *program, const struct body *body, struct error *err)
{
    for (size_t i = 0; i < body->traces->len; i++) {
        const struct prim *prim = g_array_index(body->traces, struct trace, i).prim;
        enum dtype dtype = prim->dtype;
        if (dtype_is_generated(dtype) && prim->operand_count > 0 && !prim_is_leaf(prim))
            dtype = prim->operands[0]->dtype;
        if (dtype_is_generated(dtype) || (only_moves(prim) && dtype_def(dtype)->size <= 8))
            continue;
        error_set(err, ERR_INPUT, "cannot generate this operation on %s",
                  dtype_def(dtype)->torch_name);
        return prim->origins ? node_blame(program->graph->nodes[prim->origins->node], err) : false;
    }
    return true;
}

static uint32_t *plan_tensors(struct planner *planner, const GPtrArray *prims)
{
    uint32_t *tensors = ARENA_NEW(planner->arena, uint32_t, prims->len);
    for (size_t i = 0; i < prims->len; i++)
        tensors[i] = plan_tensor(planner, prims->pdata[i]);
    return tensors;
}

static Pb__Step__Call *plan_call(struct planner *planner, const struct kernel_code *code)
{
    Pb__Step__Call *call = PLAN_NEW(planner, Step__Call, step__call);
    call->n_reads = code->reads->len;
    call->reads = plan_tensors(planner, code->reads);
    call->n_writes = code->writes->len;
    call->writes = plan_tensors(planner, code->writes);
    call->n_scalars = code->scalars->len;
    call->scalars = ARENA_NEW(planner->arena, uint32_t, call->n_scalars);
    for (size_t i = 0; i < call->n_scalars; i++) {
        const struct kernel_scalar *scalar = &g_array_index(code->scalars, struct kernel_scalar, i);
        call->scalars[i] =
            scalar->size ? plan_size(planner, scalar->size) : plan_number(planner, scalar->number);
    }
    call->items = plan_size(planner, code->items);
    call->work = plan_size(planner, code->work);
    call->has_grain = code->grain != NULL;
    call->grain = code->grain ? plan_size(planner, code->grain) : 0;
    call->has_scratch = !size_is(code->scratch, 0);
    call->scratch = call->has_scratch ? plan_size(planner, code->scratch) : 0;
    return call;
}

static void add_call(struct generator *generator, const struct step *step, const struct body *body,
                     const struct kernel_code *code)
{
    g_autoptr(GArray) origins = g_array_new(false, false, sizeof(uint32_t));
    for (size_t i = 0; i < body->traces->len; i++)
        collect_origins(origins, g_array_index(body->traces, struct trace, i).prim, step->region);

    Pb__Step__Call *call = plan_call(generator->planner, code);
    call->kernel = function_set_add(generator->functions, body, code, origins, step->region);
    plan_step(generator->planner, step->region, origins)->call = call;
}

static void generate_routine_call(struct generator *generator, const struct step *step)
{
    const struct backend *backend = generator->backend;
    AUTO_BODY struct body *body = body_new(generator->program->graph->sizes, &step->space);
    struct trace trace = { expr_integer(body, DTYPE_I32, 0), step->effect };
    g_array_append_val(body->traces, trace);

    struct routine_call call = *step->effect->routine;
    for (size_t i = call.operand_count; i < call.count; i++) {
        if (!generator->facts[call.tensors[i]->id].live && routine_may_omit(call.routine, i))
            call.tensors[i] = NULL;
    }
    add_call(generator, step, body, backend->write_routine_call(backend, body, &call));
}

static bool generate_kernel(struct generator *generator, const struct step *step, struct error *err)
{
    AUTO_BODY struct body *body =
        body_build(generator->program, generator->facts, &step->space,
                   (const struct task *)step->tasks->data, step->tasks->len, 0);
    if (!size_pool_check(generator->program->graph->sizes, err))
        return false;
    if (!body)
        return error_set(err, ERR_SYSTEM,
                         "internal error: a kernel's operations do not fit together");
    if (!check_types(generator->program, body, err))
        return false;

    body->runs_once = step->once;
    const struct kernel_code *code = generator->backend->write_kernel(generator->backend, body);
    if (code->writes->len > 0 || code->faults->len > 0)
        add_call(generator, step, body, code);
    return true;
}

Pb__Plan *generate_plan(const struct program *program, const struct fact *facts,
                        const GPtrArray *steps, const struct backend *backend, struct error *err)
{
    struct generator generator = { program, backend, facts,
                                   .planner = planner_new(program, facts) };
    generator.functions = function_set_new(generator.planner);

    for (size_t i = 0; i < steps->len; i++) {
        const struct step *step = steps->pdata[i];
        generator.planner->once = step->once;
        if (step->effect && step->effect->routine)
            generate_routine_call(&generator, step);
        else if (step->effect)
            plan_effect(generator.planner, step->effect);
        else if (!generate_kernel(&generator, step, err))
            return NULL;
    }
    Pb__Plan *plan = plan_finish(generator.planner);
    function_set_finish(generator.functions, backend, plan);
    return size_pool_check(program->graph->sizes, err) ? plan : NULL;
}
