#include "daemon/graph/prim/verify.h"

#include "daemon/graph/prim/contract.h"
#include "daemon/graph/prim/print.h"
#include "daemon/graph/prim/routine.h"

static bool sizes_agree(const struct size *a, const struct size *b)
{
    return a == b || !size_is_constant(a) || !size_is_constant(b);
}

static bool shapes_agree_outside(const struct prim *a, const struct prim *b, uint32_t dims)
{
    for (size_t d = 0; a->rank == b->rank && d < a->rank; d++) {
        if (!(dims >> d & 1) && !sizes_agree(a->shape[d], b->shape[d]))
            return false;
    }
    return a->rank == b->rank;
}

static bool operands_have_shape(const struct prim *prim, size_t first, const struct prim *model,
                                uint32_t free_dims)
{
    for (size_t i = first; i < prim->operand_count; i++) {
        if (!shapes_agree_outside(prim->operands[i], model, free_dims))
            return false;
    }
    return true;
}

static bool operands_have_type(const struct prim *prim, size_t first, size_t end, enum dtype dtype)
{
    while (first < end && prim->operands[first]->dtype == dtype)
        first++;
    return first >= end;
}

static bool is_permutation(const struct prim *prim)
{
    const struct prim *value = prim->operands[0];
    uint32_t seen = 0;
    for (size_t d = 0; d < prim->rank; d++) {
        if (prim->order[d] >= value->rank ||
            !sizes_agree(prim->shape[d], value->shape[prim->order[d]]))
            return false;
        seen |= 1U << prim->order[d];
    }
    return (size_t)__builtin_popcount(seen) == value->rank;
}

static bool is_broadcast(const struct prim *prim)
{
    const struct prim *value = prim->operands[0];
    for (size_t d = 1; d <= value->rank && d <= prim->rank; d++) {
        const struct size *size = value->shape[value->rank - d];
        if (!size_is(size, 1) && !sizes_agree(size, prim->shape[prim->rank - d]))
            return false;
    }
    return value->rank <= prim->rank;
}

static bool lies_within_operand(const struct prim *slice)
{
    const struct size *length = slice->shape[slice->dim];
    const struct size *limit = slice->operands[0]->shape[slice->dim];
    if (!size_is_constant(length) || !size_is_constant(slice->size) ||
        !size_is_constant(slice->step))
        return true;
    int64_t first = slice->size->value;
    __int128 last = first + (__int128)(length->value - 1) * slice->step->value;
    return MIN(first, last) >= 0 && MAX(first, last) < limit->high;
}

static bool contracts_like_depths(const struct prim *prim)
{
    const struct contraction *contraction = prim->contraction;
    const struct prim *left = prim->operands[0], *right = prim->operands[1];
    const struct size *depth = left->shape[contraction->column_dim];
    uint32_t free_dims = 1U << contraction->column_dim;
    for (size_t d = 0; d < prim->rank; d++) {
        if (contraction->windows[d].taps) {
            depth = size_mul(depth, contraction->windows[d].taps);
            free_dims |= 1U << d;
        }
    }
    if (!shapes_agree_outside(left, prim, free_dims) ||
        !sizes_agree(right->shape[0], prim->shape[contraction->batch_dim]))
        return false;
    if (contraction_has_nibbles(prim))
        return sizes_agree(right->shape[2], depth) &&
               sizes_agree(prim->operands[2]->shape[1], prim->shape[contraction->column_dim]);
    if (contraction_has_panels(prim))
        return sizes_agree(right->shape[2], size_ceildiv(depth, right->shape[4]));
    return sizes_agree(right->shape[1], depth) &&
           sizes_agree(right->shape[2], prim->shape[contraction->column_dim]);
}

static bool has_right_shape(const struct program *program, const struct prim *prim)
{
    const struct prim *const *operands = (const struct prim *const *)prim->operands;
    switch (prim->kind) {
    case PRIM_IOTA:
        return prim->dim < prim->rank;
    case PRIM_PERMUTE:
        return is_permutation(prim);
    case PRIM_EXPAND:
        return is_broadcast(prim);
    case PRIM_RESHAPE:
        return sizes_agree(prim_numel(program, prim), prim_numel(program, operands[0]));
    case PRIM_SLICE:
        return operands_have_shape(prim, 0, prim, 1U << prim->dim) && lies_within_operand(prim);
    case PRIM_WINDOWS:
        return prim->rank == operands[0]->rank + 1 && prim->dim < operands[0]->rank;
    case PRIM_DEPTHWISE:
        return shapes_agree_outside(operands[0], prim, ~3U) && operands[1]->rank == 3 &&
               operands[1]->shape[2] == prim->shape[1];
    case PRIM_CONCAT:
        return operands_have_shape(prim, 0, prim, 1U << prim->dim);
    case PRIM_GATHER:
        return operands_have_shape(prim, 1, prim, 0);
    case PRIM_SCATTER:
        return operands_have_shape(prim, 1, operands[prim->operand_count - 1], 0);
    case PRIM_REDUCE:
    case PRIM_PARTIAL:
        return operands_have_shape(prim, 0, prim, prim->dims);
    case PRIM_CONTRACT:
        return contracts_like_depths(prim);
    case PRIM_ROUTINE:
        return routine_fits(prim->routine);
    case PRIM_WRITE_BACK:
        return operands_have_shape(prim, 0, prim, 0);
    default:
        return prim_def(prim->kind)->class != CLASS_ELEMENTWISE ||
               operands_have_shape(prim, 0, prim, 0);
    }
}

static bool has_right_types(const struct prim *prim)
{
    const struct prim *const *operands = (const struct prim *const *)prim->operands;
    size_t count = prim->operand_count;
    bool selects = prim->op == SCALAR_SELECT;
    switch (prim->kind) {
    case PRIM_SCALAR:
        return operands_have_type(prim, 0, selects, DTYPE_BOOL) &&
               operands_have_type(prim, selects, count, operands[count - 1]->dtype);
    case PRIM_BITCAST:
        return dtype_def(prim->dtype)->size == dtype_def(operands[0]->dtype)->size;
    case PRIM_BOUND:
        return prim->dtype == DTYPE_I64;
    case PRIM_GATHER:
        return operands_have_type(prim, 1, count, DTYPE_I64);
    case PRIM_SCATTER:
        return operands_have_type(prim, 1, count - 1, DTYPE_I64) &&
               operands[count - 1]->dtype == prim->dtype;
    case PRIM_REQUIRE:
        return prim->dtype == DTYPE_BOOL;
    case PRIM_CONCAT:
    case PRIM_WRITE_BACK:
        return operands_have_type(prim, 0, count, prim->dtype);
    default:
        return true;
    }
}

/* Null if it keeps the rules. */
static const char *fault_of(const struct program *program, const struct prim *prim)
{
    for (size_t i = 0; i < prim->operand_count; i++) {
        const struct prim *operand = prim->operands[i];
        if (operand->id >= prim->id || program->prims->pdata[operand->id] != operand)
            return "an operand is not an earlier prim";
    }
    if (!has_right_types(prim))
        return "its types do not fit";
    if (!has_right_shape(program, prim))
        return "its shapes do not fit";
    if (prim->kind == PRIM_STRIDED && !prim_is_memory(prim->operands[0]))
        return "it views what is not in memory";
    if (prim->kind == PRIM_WRITE_BACK && prim->operands[0]->layout.base->kind != PRIM_INPUT)
        return "it writes what is not an input";
    return NULL;
}

bool program_verify(const struct program *program, struct error *err)
{
    for (size_t id = 0; id < program->prims->len; id++) {
        const struct prim *prim = program->prims->pdata[id];
        const char *fault = fault_of(program, prim);
        if (!fault)
            continue;
        g_autoptr(GString) text = g_string_new(NULL);
        prim_write(text, prim);
        error_set(err, ERR_SYSTEM, "internal error: %s: %s", text->str, fault);
        return node_blame(program->graph->nodes[prim->maker], err);
    }
    return true;
}
