/* Turns one element of a value into an expression, by carrying its indices down to memory. */
#include "daemon/graph/fusion/builder.h"
#include "daemon/graph/fusion/index.h"
#include "daemon/graph/prim/layout.h"

static const struct size *constant(const struct builder *builder, int64_t value)
{
    return size_constant(builder->body->sizes, value);
}

struct expr *traced(struct builder *builder, const struct prim *prim, struct expr *expr)
{
    struct trace trace = { expr, prim };
    g_array_append_val(builder->body->traces, trace);
    return expr;
}

axis_set axes_of_value(const struct builder *builder, const struct prim *prim)
{
    const struct space *space = &builder->body->space;
    bool per_row =
        prim->kind == PRIM_REDUCE || prim_numel(builder->program, prim) != builder->point_count;
    return space_axes(space) & (per_row ? ~space->reduced : ~0U);
}

void add_check(struct builder *builder, const struct prim *prim, struct expr *failed,
               const char *message)
{
    struct expr check = { .kind = EXPR_CHECK, .operands = { failed }, .message = message };
    traced(builder, prim, expr_intern(builder->body, check));
}

/* Null where it is certain that `position` is below `limit`; `*never` where it cannot be. */
static struct expr *is_before(struct builder *builder, const struct index *position,
                              const struct size *limit, bool *never)
{
    struct body *body = builder->body;
    const struct index *distance =
        index_map(body, position, constant(builder, 1), size_mul_int(limit, -1));
    const struct size *low;
    const struct size *high;
    bool bounded = index_bounds(body, distance, &low, &high);
    *never = bounded && low->low >= 0;
    if (*never || (bounded && high->high < 0))
        return NULL;
    return expr_intern(
        body, (struct expr){ .kind = EXPR_NEGATIVE, .type = DTYPE_BOOL, .index = distance });
}

/* Adds to the guard that a size is not 0, unless that is settled already. */
static struct expr *unless_empty(struct builder *builder, const struct size *size,
                                 struct expr *guard)
{
    bool never;
    const struct index *zero = index_of_size(builder->body, constant(builder, 0));
    return expr_both(builder->body, guard, is_before(builder, zero, size, &never));
}

static struct expr *load(struct builder *builder, const struct prim *prim,
                         const struct index *const *point, struct expr *guard)
{
    struct body *body = builder->body;
    bool in_range = true;
    for (size_t d = 0; guard && d < prim->rank; d++)
        in_range &= size_is(prim->shape[d], 1) || index_is_below(body, point[d], prim->shape[d]);
    guard = in_range ? NULL : guard;

    /* The load is moved out of the loop over a repeated dimension, which may have no elements. */
    for (size_t d = 0; d < prim->rank; d++)
        if (size_is(prim->layout.strides[d], 0))
            guard = unless_empty(builder, prim->shape[d], guard);

    const struct prim *base = base_in_memory(builder->facts, prim);
    return expr_intern(body, (struct expr){ .kind = EXPR_LOAD,
                                            .type = expr_type(prim->dtype),
                                            .fits = element_type(prim->dtype),
                                            .element = element_type(prim->dtype),
                                            .operands = { guard },
                                            .prim = builder->facts[base->id].memory,
                                            .index = index_address(body, prim, point) });
}

const struct task *task_that_writes(const struct builder *builder, const struct prim *prim)
{
    for (size_t i = 0; i < builder->done; i++)
        if (builder->tasks[i].prim == prim)
            return &builder->tasks[i];
    return NULL;
}

static bool is_computed_here(struct builder *builder, const struct prim *prim,
                             const struct index *const *point)
{
    struct body *body = builder->body;
    for (size_t d = 0; d < prim->rank; d++)
        if (!index_is_affine(point[d]))
            return false;
    return index_equal(index_flatten(body, point, prim_shape(prim)),
                       index_position(body, axes_of_value(builder, prim)));
}

static struct expr *read_value(struct builder *builder, const struct prim *prim,
                               const struct index *const *point, struct expr *guard)
{
    const struct task *task = task_that_writes(builder, base_in_memory(builder->facts, prim));
    if (!task)
        return load(builder, prim, point, guard);
    if (task->prim != prim || !task_is_forwarded(task) || !is_computed_here(builder, prim, point))
        builder->misfit = true;
    struct expr *value = builder->values[task - builder->tasks];
    return value && !builder->misfit ? value : load(builder, prim, point, guard);
}

struct expr *evaluate_address(struct builder *builder, const struct prim *prim,
                              const struct index *address)
{
    const struct prim *base = base_in_memory(builder->facts, prim);
    builder->misfit |= task_that_writes(builder, base) != NULL;
    struct expr draft = { .kind = EXPR_ADDRESS,
                          .type = expr_type(prim->dtype),
                          .element = prim->dtype,
                          .prim = builder->facts[base->id].memory,
                          .index = address };
    struct expr *expr = expr_intern(builder->body, draft);
    for (; prim_is_view(prim) && prim != base; prim = prim->operands[0])
        traced(builder, prim, expr);
    return expr;
}

static void reshape_point(struct body *body, const struct prim *view,
                          const struct index *const *point, const struct index **source_point)
{
    const struct prim *source = view->operands[0];
    struct reshape_run runs[2 * GRAPH_MAX_RANK];
    size_t count = reshape_runs(prim_shape(source), prim_shape(view), runs);
    for (const struct reshape_run *run = runs; run < runs + count; run++) {
        if (run->from_begin == run->from_end)
            continue;
        struct shape from = { run->from_end - run->from_begin, &source->shape[run->from_begin] };
        struct shape to = { run->to_end - run->to_begin, NULL };
        if (to.rank > 0)
            to.sizes = &view->shape[run->to_begin];
        index_unflatten(body, index_flatten(body, point + run->to_begin, to), from,
                        source_point + run->from_begin);
    }
}

static struct expr *evaluate_view(struct builder *builder, const struct prim *view,
                                  const struct index *const *point, struct expr *guard)
{
    const struct prim *source = view->operands[0];
    const struct index *moved[GRAPH_MAX_RANK] = { NULL };
    const struct index *zero = index_of_size(builder->body, constant(builder, 0));
    for (size_t d = 0; d < source->rank && view->kind != PRIM_RESHAPE; d++) {
        size_t own = view->kind == PRIM_EXPAND ? d + view->rank - source->rank : d;
        if (view->kind == PRIM_PERMUTE)
            moved[view->order[d]] = point[d];
        else
            moved[d] = size_is(source->shape[d], 1) ? zero : point[own];
    }
    if (view->kind == PRIM_SLICE)
        moved[view->dim] = index_map(builder->body, point[view->dim], view->step, view->size);
    if (view->kind == PRIM_WINDOWS)
        moved[view->dim] =
            index_add(builder->body, index_add(builder->body, zero, point[view->dim], view->step),
                      point[source->rank], view->size);
    if (view->kind == PRIM_RESHAPE)
        reshape_point(builder->body, view, point, moved);
    return evaluate(builder, source, moved, guard);
}

/* The point is counted from the start of piece `i`. */
static struct expr *evaluate_pieces(struct builder *builder, const struct prim *concat, size_t i,
                                    const struct index *const *point, struct expr *guard)
{
    struct body *body = builder->body;
    const struct prim *piece = concat->operands[i];
    const struct size *length = piece->shape[concat->dim];
    bool never = false;
    struct expr *inside = i + 1 < concat->operand_count
                              ? is_before(builder, point[concat->dim], length, &never)
                              : NULL;
    if (!inside && !never)
        return evaluate(builder, piece, point, guard);

    const struct index *beyond[GRAPH_MAX_RANK];
    for (size_t d = 0; d < concat->rank; d++)
        beyond[d] = point[d];
    beyond[concat->dim] =
        index_map(body, point[concat->dim], constant(builder, 1), size_mul_int(length, -1));
    if (never)
        return evaluate_pieces(builder, concat, i + 1, beyond, guard);

    struct expr *here = evaluate(builder, piece, point, expr_both(body, guard, inside));
    struct expr *outside = expr_scalar(body, SCALAR_NOT, inside, NULL, NULL);
    struct expr *later =
        evaluate_pieces(builder, concat, i + 1, beyond, expr_both(body, guard, outside));
    return expr_scalar(body, SCALAR_SELECT, inside, here, later);
}

static struct expr *evaluate_bound(struct builder *builder, const struct prim *bound,
                                   struct expr *index, struct expr *guard)
{
    struct body *body = builder->body;
    if (index->kind == EXPR_INDEX && index_is_below(body, index->index, bound->size))
        return index;
    struct expr *zero = expr_integer(body, DTYPE_I64, 0);
    struct expr *limit = expr_of_index(body, index_of_size(body, bound->size));
    struct expr *outside = expr_scalar(body, SCALAR_LE, expr_convert(body, limit, DTYPE_U64),
                                       expr_convert(body, index, DTYPE_U64), NULL);
    add_check(builder, bound, expr_both(body, guard, outside), "index out of range");
    return expr_scalar(body, SCALAR_SELECT, outside, zero, index);
}

void evaluate_indices(struct builder *builder, const struct prim *prim,
                      const struct index *const *point, struct expr *guard,
                      const struct index **target)
{
    struct body *body = builder->body;
    const struct prim *source = prim->operands[0];
    for (size_t d = 0; d < source->rank; d++) {
        struct expr *index = evaluate(builder, prim->operands[1 + d], point, guard);
        struct expr indirect = { .kind = EXPR_INDIRECT,
                                 .type = DTYPE_I64,
                                 .operands = { index },
                                 .size = source->shape[d] };
        if (index->kind == EXPR_CONSTANT)
            target[d] = index_of_size(body, constant(builder, index->integer));
        else if (index->kind == EXPR_INDEX)
            target[d] = index->index;
        else
            target[d] = index_of_atom(body, expr_intern(body, indirect));
    }
}

static struct expr *evaluate_gather(struct builder *builder, const struct prim *gather,
                                    const struct index *const *point, struct expr *guard)
{
    const struct prim *source = gather->operands[0];
    const struct index *target[GRAPH_MAX_RANK];
    evaluate_indices(builder, gather, point, guard, target);

    /* A bad index is replaced by 0, which an empty source does not have either. */
    guard = unless_empty(builder, prim_numel(builder->program, source), guard);
    return evaluate(builder, source, target, guard);
}

static struct expr *evaluate_scalar(struct builder *builder, const struct prim *prim,
                                    const struct index *const *point, struct expr *guard)
{
    struct body *body = builder->body;
    const struct scalar_def *def = scalar_def(prim->op);
    struct expr *x[3] = { NULL };
    for (size_t i = 0; i < prim->operand_count; i++) {
        for (size_t earlier = 0; earlier < i; earlier++)
            if (prim->operands[earlier] == prim->operands[i])
                x[i] = x[earlier];
        if (!x[i])
            x[i] = evaluate(builder, prim->operands[i], point, guard);
    }
    if (dtype_is_float(prim->dtype))
        return expr_scalar(body, prim->op, x[0], x[1], x[2]);

    if (def->divides && x[1] && (x[1]->kind != EXPR_CONSTANT || x[1]->integer == 0)) {
        struct expr *by_zero =
            expr_scalar(body, SCALAR_EQ, x[1], expr_integer(body, x[1]->type, 0), NULL);
        add_check(builder, prim, expr_both(body, guard, by_zero), "integer division by zero");
    }
    return expr_narrow(body, expr_scalar(body, prim->op, x[0], x[1], x[2]), prim->dtype);
}

static struct expr *cast(struct body *body, struct expr *value, enum dtype dtype)
{
    return expr_narrow(body, expr_convert(body, value, expr_type(dtype)), dtype);
}

static struct expr *evaluate_unary(struct builder *builder, const struct prim *prim,
                                   const struct index *const *point, struct expr *guard)
{
    struct body *body = builder->body;
    const struct prim *operand = prim->operands[0];
    struct expr *value = evaluate(builder, operand, point, guard);
    if (prim->kind == PRIM_BOUND)
        return evaluate_bound(builder, prim, value, guard);
    value = expr_narrow(body, value, operand->dtype);
    if (prim->kind != PRIM_BITCAST)
        return cast(body, value, prim->dtype);
    if (element_type(prim->dtype) == element_type(operand->dtype))
        return value;
    return expr_intern(body, (struct expr){ .kind = EXPR_BITCAST,
                                            .type = expr_type(prim->dtype),
                                            .fits = element_type(prim->dtype),
                                            .element = element_type(operand->dtype),
                                            .operands = { value } });
}

static struct expr *evaluate_leaf(struct builder *builder, const struct prim *prim,
                                  const struct index *const *point)
{
    struct body *body = builder->body;
    enum dtype type = expr_type(prim->dtype);
    if (prim->kind == PRIM_IOTA)
        return expr_of_index(body, point[prim->dim]);
    if (prim->kind == PRIM_NUMBER)
        return expr_intern(body, (struct expr){ .kind = EXPR_NUMBER, .type = type, .prim = prim });
    if (prim->kind == PRIM_CONSTANT)
        return dtype_is_float(type) ? expr_real(body, type, prim->real)
                                    : expr_integer(body, type, prim->integer);
    struct expr *size = expr_of_index(body, index_of_size(body, prim->size));
    return dtype_is_float(type) ? expr_convert(body, size, type) : cast(body, size, prim->dtype);
}

static struct expr *compute(struct builder *builder, const struct prim *prim,
                            const struct index *const *point, struct expr *guard)
{
    if (prim_is_leaf(prim))
        return evaluate_leaf(builder, prim, point);
    if (prim_is_view(prim))
        return evaluate_view(builder, prim, point, guard);
    if (prim->kind == PRIM_SCALAR)
        return evaluate_scalar(builder, prim, point, guard);
    if (prim->kind == PRIM_CONCAT)
        return evaluate_pieces(builder, prim, 0, point, guard);
    if (prim->kind == PRIM_GATHER)
        return evaluate_gather(builder, prim, point, guard);
    if (prim->kind == PRIM_DEPTHWISE)
        return evaluate_depthwise(builder, prim, point);
    return evaluate_unary(builder, prim, point, guard);
}

struct expr *evaluate_anew(struct builder *builder, const struct prim *prim,
                           const struct index *const *point, struct expr *guard)
{
    return traced(builder, prim, compute(builder, prim, point, guard));
}

struct expr *evaluate(struct builder *builder, const struct prim *prim,
                      const struct index *const *point, struct expr *guard)
{
    if (is_read(builder->facts, prim))
        return read_value(builder, prim, point, guard);
    return evaluate_anew(builder, prim, point, guard);
}
