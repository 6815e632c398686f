#include "daemon/graph/prim/layout.h"

#include <math.h>

enum {
    TYPICAL_SIZE = 512,
    MAX_VIEW_DEPTH = 64, /* a longer chain can be cut, which bounds recursion */
};

static double estimate_operation(const struct size *size)
{
    double left = size_estimate(size->operands[0]);
    double right = size_estimate(size->operands[1]);
    switch (size->kind) {
    case SIZE_FLOORDIV:
        return right == 0 ? left : left / right;
    case SIZE_MOD:
        return right / 2;
    case SIZE_MINIMUM:
        return fmin(left, right);
    case SIZE_MAXIMUM:
        return fmax(left, right);
    default:
        return 1;
    }
}

double size_estimate(const struct size *size)
{
    if (size->kind == SIZE_CONSTANT)
        return (double)size->value;
    if (size->kind == SIZE_SYMBOL)
        return TYPICAL_SIZE;
    if (size->kind != SIZE_ADD && size->kind != SIZE_MUL)
        return estimate_operation(size);

    double result = size_estimate(size->operands[0]);
    for (size_t i = 1; i < size->count; i++) {
        double operand = size_estimate(size->operands[i]);
        result = size->kind == SIZE_ADD ? result + operand : result * operand;
    }
    return result;
}

bool shape_equal(struct shape a, struct shape b)
{
    if (a.rank != b.rank)
        return false;
    for (size_t d = 0; d < a.rank; d++)
        if (a.sizes[d] != b.sizes[d])
            return false;
    return true;
}

size_t reshape_runs(struct shape from, struct shape to, struct reshape_run *runs)
{
    size_t count = 0;
    size_t i = from.rank;
    size_t j = to.rank;
    while (i > 0 || j > 0) {
        struct reshape_run *run = &runs[count++];
        run->from_end = i;
        run->to_end = j;
        const struct size *taken = size_constant((i > 0 ? from : to).sizes[0]->pool, 1);
        const struct size *given = taken;
        do {
            if (i > 0 && (j == 0 || size_estimate(taken) <= size_estimate(given)))
                taken = size_mul(taken, from.sizes[--i]);
            else
                given = size_mul(given, to.sizes[--j]);
        } while (taken != given && (i > 0 || j > 0));
        run->from_begin = i;
        run->to_begin = j;
    }
    return count;
}

static bool reshape_strides(const struct prim *view, const struct size **strides)
{
    const struct prim *source = view->operands[0];
    struct reshape_run runs[2 * GRAPH_MAX_RANK];
    size_t count = reshape_runs(prim_shape(source), prim_shape(view), runs);

    for (const struct reshape_run *run = runs; run < runs + count; run++) {
        const struct size *stride = NULL;
        const struct size *expected = NULL;
        for (size_t d = run->from_end; d-- > run->from_begin;) {
            if (size_is(source->shape[d], 1))
                continue;
            if (expected && source->layout.strides[d] != expected)
                return false;
            stride = stride ? stride : source->layout.strides[d];
            expected = size_mul(source->layout.strides[d], source->shape[d]);
        }
        for (size_t d = run->to_end; d-- > run->to_begin;) {
            strides[d] = stride ? stride : size_constant(view->shape[d]->pool, 1);
            stride = size_mul(strides[d], view->shape[d]);
        }
    }
    return true;
}

static void expand_strides(const struct prim *view, const struct size **strides)
{
    const struct prim *source = view->operands[0];
    size_t added = view->rank - source->rank;
    for (size_t d = 0; d < view->rank; d++) {
        bool kept = d >= added && source->shape[d - added] == view->shape[d];
        strides[d] =
            kept ? source->layout.strides[d - added] : size_constant(view->shape[d]->pool, 0);
    }
}

/* False if strides cannot express the view. No host takes negative ones. */
static bool place_view(struct prim *view, const struct size **strides)
{
    struct layout layout = view->operands[0]->layout;
    if (++layout.depth > MAX_VIEW_DEPTH || (view->kind == PRIM_SLICE && view->step->high < 0) ||
        (view->kind == PRIM_RESHAPE && !reshape_strides(view, strides)))
        return false;

    if (view->kind == PRIM_EXPAND)
        expand_strides(view, strides);
    if (view->kind == PRIM_PERMUTE)
        for (size_t d = 0; d < view->rank; d++)
            strides[d] = layout.strides[view->order[d]];
    if (view->kind == PRIM_WINDOWS) {
        for (size_t d = 0; d + 1 < view->rank; d++)
            strides[d] = layout.strides[d];
        strides[view->rank - 1] = size_mul(strides[view->dim], view->size);
        strides[view->dim] = size_mul(strides[view->dim], view->step);
    }
    if (view->kind == PRIM_SLICE) {
        for (size_t d = 0; d < view->rank; d++)
            strides[d] = layout.strides[d];
        layout.offset = size_add(layout.offset, size_mul(view->size, strides[view->dim]));
        strides[view->dim] = size_mul(strides[view->dim], view->step);
    }
    layout.strides = strides;
    view->layout = layout;
    return true;
}

static bool is_broadcast(const struct prim *prim)
{
    for (size_t d = 0; d < prim->rank; d++)
        if (size_is(prim->layout.strides[d], 0) && !size_is(prim->shape[d], 1))
            return true;
    return false;
}

/* The operand whose order of dimensions a computed value follows. */
static const struct prim *leading_operand(const struct prim *prim)
{
    if ((prim_is_view(prim) && prim->kind != PRIM_SLICE) || prim->kind == PRIM_GATHER ||
        prim->kind == PRIM_STORE)
        return NULL;
    size_t count = prim->kind == PRIM_SCATTER ? 1 : prim->operand_count;
    for (size_t i = 0; i < count; i++) {
        const struct prim *operand = prim->operands[i];
        if (operand->layout.inherited && operand->rank == prim->rank && !is_broadcast(operand))
            return operand;
    }
    return NULL;
}

static double pace(const struct prim *prim, size_t dim)
{
    return fabs(size_estimate(prim->layout.strides[dim]));
}

/* Outermost first. A dimension of size 1 has no stride to go by, and stays where it is. */
static void order_dimensions(const struct prim *leader, size_t rank, size_t *order)
{
    for (size_t d = 0; d < rank; d++)
        order[d] = d;
    if (!leader)
        return;
    for (size_t i = 0; i < rank; i++)
        for (size_t j = i + 1; j < rank && !size_is(leader->shape[order[i]], 1); j++)
            if (!size_is(leader->shape[order[j]], 1) &&
                pace(leader, order[j]) > pace(leader, order[i])) {
                size_t outer = order[j];
                order[j] = order[i];
                order[i] = outer;
            }
}

/* Of a gather, the dimension that it carries along and that is innermost in its source, as the
 * channels of an image may be. Otherwise the rank. */
static size_t carried_innermost(const struct prim *prim)
{
    if (prim->kind != PRIM_GATHER || !prim->operands[0]->layout.inherited)
        return prim->rank;
    size_t dim = layout_innermost(prim->operands[0]);
    if (dim == 0 || dim + 1 >= prim->operands[0]->rank)
        return prim->rank;
    const struct prim *index = prim->operands[1 + dim];
    return index->kind == PRIM_IOTA && index->dim == dim ? dim : prim->rank;
}

static void place_densely(struct program *program, struct prim *prim, const struct size **strides)
{
    const struct prim *leader = leading_operand(prim);
    size_t order[GRAPH_MAX_RANK];
    order_dimensions(leader, prim->rank, order);
    size_t innermost = carried_innermost(prim);
    for (size_t i = innermost; i < prim->rank; i++)
        order[i] = i + 1 < prim->rank ? i + 1 : innermost;

    /* Each part of a partial reduction is one block of memory. */
    size_t outermost = prim->kind == PRIM_PARTIAL ? prim->dim : prim->rank;
    const struct size *stride = size_constant(program->graph->sizes, 1);
    for (size_t i = prim->rank; i-- > 0;)
        if (order[i] != outermost) {
            strides[order[i]] = stride;
            stride = size_mul(stride, prim->shape[order[i]]);
        }
    if (outermost < prim->rank)
        strides[outermost] = stride;
    prim->layout.inherited = leader != NULL || innermost < prim->rank;
}

void layout_assign(struct program *program, struct prim *prim)
{
    const struct size **strides = ARENA_NEW(program->graph->arena, const struct size *, prim->rank);
    struct layout *layout = &prim->layout;
    if (layout->strides) {
        for (size_t d = 0; d < prim->rank; d++)
            strides[d] = layout->strides[d];
    } else if (prim_is_view(prim) && place_view(prim, strides)) {
        return;
    } else {
        place_densely(program, prim, strides);
    }
    layout->strides = strides;
    layout->base = prim->kind == PRIM_STRIDED ? prim->operands[0] : prim;
    layout->inherited |= prim_is_memory(layout->base);
    if (!layout->offset)
        layout->offset = size_constant(program->graph->sizes, 0);
}

bool layout_has_strides(const struct prim *prim, const struct size *const *strides)
{
    for (size_t d = 0; d < prim->rank; d++)
        if (prim->layout.strides[d] != strides[d] && !size_is(prim->shape[d], 1))
            return false;
    return true;
}

bool layout_is_contiguous(const struct prim *prim)
{
    const struct size *stride = size_constant(prim->layout.offset->pool, 1);
    for (size_t d = prim->rank; d-- > 0; stride = size_mul(stride, prim->shape[d]))
        if (prim->layout.strides[d] != stride && !size_is(prim->shape[d], 1))
            return false;
    return true;
}

size_t layout_innermost(const struct prim *prim)
{
    size_t best = prim->rank;
    for (size_t d = 0; d < prim->rank; d++) {
        bool moves = !size_is(prim->shape[d], 1) && !size_is(prim->layout.strides[d], 0);
        if (moves && (best == prim->rank || pace(prim, d) <= pace(prim, best)))
            best = d;
    }
    return best;
}
