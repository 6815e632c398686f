#include "daemon/graph/prim/routine.h"

#include <string.h>

#include "daemon/graph/prim/intern.h"

/* A tensor has a letter for each dimension, and equal letters stand for equal sizes. One that may
 * be null ends with a question mark. */
static const struct {
    const char *name;
    size_t operand_count;
    const char *shapes[ROUTINE_MAX_TENSORS + 1];
} routines[] = {
    [ROUTINE_ATTENTION] = { "attention",
                            5,
                            { "bhld", "bksd", "bvse", "bhls?", "", "bhle", "bhlu?" } },
    [ROUTINE_ATTENTION_GRADIENTS] = { "attention_gradients",
                                      8,
                                      { "bhld", "bksd", "bvse", "bhls?", "", "bhle", "bhlu", "bhlu",
                                        "bhld", "bhsd", "bhse" } },
    [ROUTINE_ORDER] = { "order", 1, { "rn", "rk" } },
    [ROUTINE_LSTM] = { "lstm", 4, { "tbg", "phc", "bh", "bh", "tbh", "tbh", "tbg?" } },
    [ROUTINE_LSTM_GRADIENTS] = { "lstm_gradients",
                                 6,
                                 { "tbh", "pgc", "tbh", "tbg", "tbh", "bh", "tbg", "bh", "bh" } },
};

const char *routine_name(enum routine routine)
{
    return routines[routine].name;
}

bool routine_may_omit(enum routine routine, size_t tensor)
{
    return strchr(routines[routine].shapes[tensor], '?');
}

static bool has_contiguous_rows(const struct prim *prim)
{
    return prim->rank == 0 || prim->shape[prim->rank - 1]->high <= 1 ||
           size_is(prim->layout.strides[prim->rank - 1], 1);
}

struct prim *prim_routine(struct program *program, struct routine_call call)
{
    struct prim *operands[ROUTINE_MAX_TENSORS];
    struct prim draft = { .kind = PRIM_ROUTINE, .operands = operands };
    call.count = call.operand_count = routines[call.routine].operand_count;
    for (struct prim **tensor = call.tensors; tensor < call.tensors + call.count; tensor++) {
        if (!*tensor || routine_takes_literal(*tensor))
            continue;
        if (!has_contiguous_rows(*tensor))
            *tensor = prim_store(program, *tensor, NULL);
        operands[draft.operand_count++] = *tensor;
    }
    draft.routine = arena_copy(program->graph->arena, &call, sizeof call);
    return program_append(program, &draft);
}

struct prim *prim_routine_result(struct program *program, struct prim *routine, enum dtype dtype,
                                 struct shape shape, const struct size *const *strides)
{
    struct prim draft = { .kind = PRIM_RESULT,
                          .dtype = dtype,
                          .rank = shape.rank,
                          .shape = shape.sizes,
                          .operand_count = 1,
                          .operands = &routine,
                          .layout.strides = strides };
    return routine->routine->tensors[routine->routine->count++] = program_append(program, &draft);
}

static bool tensor_fits(const struct prim *tensor, const char *letters, const struct size **known)
{
    if (!tensor)
        return strchr(letters, '?');
    if (tensor->rank != strcspn(letters, "?") || !has_contiguous_rows(tensor))
        return false;
    for (size_t d = 0; d < tensor->rank; d++) {
        const struct size **size = &known[letters[d] - 'a'];
        if (*size && size_is(size_eq(*size, tensor->shape[d]), 0))
            return false;
        *size = tensor->shape[d];
    }
    return true;
}

bool routine_fits(const struct routine_call *call)
{
    const char *const *shapes = routines[call->routine].shapes;
    const struct size *known['z' - 'a' + 1] = { 0 };
    for (size_t i = 0; i < call->count; i++) {
        if (!shapes[i] || !tensor_fits(call->tensors[i], shapes[i], known))
            return false;
    }
    return !shapes[call->count];
}
