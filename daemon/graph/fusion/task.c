#include "daemon/graph/fusion/task.h"

#include "daemon/graph/fusion/builder.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/contract.h"

struct space task_space(const struct task *task)
{
    struct space space = { 0 };
    if (task_contracts(task))
        space.contraction = task->prim;
    for (size_t d = 0; d < task->domain->rank; d++) {
        if (size_is(task->domain->shape[d], 1))
            continue;
        if (space.contraction && d == task->prim->contraction->column_dim)
            space.columns = 1U << space.count;
        space.extents[space.count++] = task->domain->shape[d];
    }
    return space;
}

static axis_set axes_of_dims(const struct index *const *point, size_t rank, uint32_t dims)
{
    axis_set axes = 0;
    for (size_t d = 0; d < rank; d++)
        if (dims >> d & 1)
            axes |= index_axes(point[d]);
    return axes;
}

/* Starts again, in a space with other rows or serial axes. */
static void mark_axes(struct body *body, axis_set reduced, axis_set serial)
{
    if (body->stale || (reduced == body->space.reduced && serial == body->space.serial))
        return;
    body->refined = body->space;
    body->refined.reduced = reduced;
    body->refined.serial = serial;
    body->stale = true;
}

static struct expr *add_write(struct builder *builder, struct expr write, const struct prim *prim,
                              const struct index *address, struct expr *value)
{
    write.element = element_type(prim->dtype);
    write.type = value->type;
    write.prim = builder->facts[prim->layout.base->id].memory;
    write.index = address;
    write.operands[0] = expr_narrow(builder->body, value, prim->dtype);

    /* Packing rounds and wraps by itself, except to bf16. */
    const struct expr *narrow = write.operands[0];
    if (write.kind == EXPR_STORE && narrow->kind == EXPR_NARROW && narrow->fits == write.element &&
        write.element != DTYPE_BF16)
        write.operands[0] = narrow->operands[0];
    return expr_intern(builder->body, write);
}

static struct expr *build_reduction(struct builder *builder, const struct prim *prim,
                                    const struct index *const *point)
{
    struct body *body = builder->body;
    axis_set row = axes_of_dims(point, prim->rank, prim->dims);
    if (body->space.reduced && body->space.reduced != row)
        builder->misfit = true;
    else
        mark_axes(body, row, prim->kind == PRIM_SCAN ? row : 0);

    struct expr *operand = evaluate(builder, prim->operands[0], point, NULL);
    struct expr draft = { .kind = EXPR_REDUCE,
                          .type = operand->type,
                          .op = combine_op(prim->combine, prim->dtype),
                          .axes = space_axes(&body->space) & ~row,
                          .operands = { operand } };
    if (prim->kind == PRIM_SCAN) {
        bool accumulates = prim->combine != COMBINE_MAX && prim->combine != COMBINE_MIN;
        draft.kind = EXPR_SCAN;
        draft.axes |= row;
        if (accumulates && dtype_is_float(prim->dtype))
            draft.type = DTYPE_F64;
        draft.operands[0] = expr_convert(body, operand, draft.type);
    }
    struct expr *result = traced(builder, prim, expr_intern(body, draft));
    return expr_narrow(body, expr_convert(body, result, operand->type), prim->dtype);
}

static void build_partial(struct builder *builder, const struct prim *prim,
                          const struct index **point)
{
    struct body *body = builder->body;
    for (const struct task *task = builder->tasks; task < builder->tasks + builder->done; task++)
        if (task->prim->kind == PRIM_PARTIAL &&
            task->prim->shape[task->prim->dim] != prim->shape[prim->dim])
            builder->misfit = true;

    struct expr *value = evaluate(builder, prim->operands[0], point, NULL);
    for (size_t d = 0; d < prim->rank; d++)
        if (prim->dims >> d & 1)
            point[d] = index_of_size(body, size_constant(body->sizes, 0));
    struct expr update = { .kind = EXPR_PARTIAL,
                           .op = combine_op(prim->combine, prim->dtype),
                           .axes = space_axes(&body->space) };
    traced(builder, prim,
           add_write(builder, update, prim, index_address(body, prim, point), value));
}

static struct expr *build_value(struct builder *builder, const struct prim *prim,
                                const struct index **point)
{
    if (prim->kind == PRIM_PARTIAL) {
        build_partial(builder, prim, point);
        return NULL;
    }
    struct expr *value = prim->kind == PRIM_CONTRACT ? build_product(builder, prim, point)
                         : prim_def(prim->kind)->visits_operand
                             ? build_reduction(builder, prim, point)
                             : evaluate_anew(builder, prim, point, NULL);
    if (builder->facts[prim->id].stored) {
        struct expr store = { .kind = EXPR_STORE, .axes = axes_of_value(builder, prim) };
        const struct index *address = index_address(builder->body, prim, point);
        traced(builder, prim, add_write(builder, store, prim, address, value));
    }
    return value;
}

/* Updates can collide only along the dimensions that are not simply carried to the base. */
static void build_scatter(struct builder *builder, const struct task *task,
                          const struct index *const *point)
{
    struct body *body = builder->body;
    const struct prim *scatter = task->prim;
    uint32_t carried = 0;
    for (size_t d = 0; d < scatter->rank; d++)
        if (scatter->operands[1 + d]->kind == PRIM_IOTA)
            carried |= 1U << scatter->operands[1 + d]->dim;
    mark_axes(body, 0, axes_of_dims(point, task->domain->rank, ~carried));

    const struct index *target[GRAPH_MAX_RANK];
    evaluate_indices(builder, scatter, point, NULL, target);
    struct expr *value = evaluate(builder, task->domain, point, NULL);
    struct expr write = { .kind = EXPR_STORE, .axes = space_axes(&body->space) };
    if (scatter->combine != COMBINE_REPLACE) {
        write.kind = EXPR_UPDATE;
        write.op = combine_op(scatter->combine, scatter->dtype);
    }
    traced(builder, scatter,
           add_write(builder, write, scatter, index_address(body, scatter, target), value));
}

/* The kernel may read the input only at the element that it is about to change. */
static void check_reads(struct builder *builder, const struct expr *store)
{
    for (size_t id = 0; id < builder->body->exprs->len; id++) {
        const struct expr *expr = body_expr(builder->body, id);
        if (expr->kind == EXPR_LOAD && first_alias(expr->prim) == first_alias(store->prim) &&
            (expr->prim != store->prim || expr->element != store->element ||
             !index_equal(expr->index, store->index)))
            builder->misfit = true;
    }
}

static void build_copy(struct builder *builder, const struct task *task,
                       const struct index *const *point)
{
    struct body *body = builder->body;
    bool write_back = task->kind == TASK_WRITE_BACK;
    const struct prim *target = write_back                 ? task->prim->operands[0]
                                : task->kind == TASK_PATCH ? task->prim->patch->place
                                                           : task->prim;
    struct expr *value = evaluate(builder, task->domain, point, NULL);
    const struct index *address = index_address(body, target, point);
    if (task->offset)
        address = index_map(body, address, size_constant(body->sizes, 1), task->offset);

    struct expr draft = { .kind = EXPR_STORE,
                          .axes = axes_of_value(builder, task->domain),
                          .last = write_back };
    struct expr *store =
        traced(builder, task->prim, add_write(builder, draft, target, address, value));
    if (write_back)
        check_reads(builder, store);
}

static bool place_task(struct builder *builder, const struct task *task, const struct index **point)
{
    struct body *body = builder->body;
    const struct space *space = &body->space;
    axis_set axes = space_axes(space);
    const struct size *count = prim_numel(builder->program, task->domain);
    if (count != builder->point_count) {
        axes &= ~space->reduced;
        bool reduces = task->kind == TASK_VALUE && task->domain != task->prim;
        if (reduces || count != space_extent(space, body->sizes, axes))
            return false;
    }
    index_unflatten(body, index_position(body, axes), prim_shape(task->domain), point);
    for (size_t d = 0; d < task->domain->rank; d++)
        if (!index_is_affine(point[d]))
            return false;
    return true;
}

static struct expr *build_task(struct builder *builder, const struct task *task)
{
    const struct index *point[GRAPH_MAX_RANK];
    if (!place_task(builder, task, point)) {
        builder->misfit = true;
    } else if (task->kind == TASK_VALUE) {
        return build_value(builder, task->prim, point);
    } else if (task->kind == TASK_SCATTER) {
        build_scatter(builder, task, point);
    } else if (task->kind == TASK_REQUIRE) {
        struct expr *holds = evaluate(builder, task->domain, point, NULL);
        add_check(builder, task->prim, expr_scalar(builder->body, SCALAR_NOT, holds, NULL, NULL),
                  task->prim->message);
    } else {
        build_copy(builder, task, point);
    }
    return NULL;
}

struct body *body_build(const struct program *program, const struct fact *facts,
                        const struct space *space, const struct task *tasks, size_t count,
                        size_t first)
{
    struct space current = *space;
    for (;;) {
        struct body *body = body_new(program->graph->sizes, &current);
        struct builder builder = {
            .program = program,
            .facts = facts,
            .body = body,
            .point_count = space_extent(&current, body->sizes, space_axes(&current)),
            .tasks = tasks,
            .done = first,
            .values = ARENA_NEW(body->arena, struct expr *, count),
        };
        for (; builder.done < count && !body->stale && !builder.misfit; builder.done++)
            builder.values[builder.done] = build_task(&builder, &tasks[builder.done]);
        if (!body->stale && !builder.misfit && fits_blocks(body) &&
            suits_depthwise(&current, tasks, count))
            return body;

        bool again = body->stale;
        current = body->refined;
        body_free(body);
        if (!again)
            return NULL;
    }
}
