/*
 * Routines: computations that loops over elements cannot express, and that each back end writes in
 * its own way. A call reads its operands from memory and may have several results. It is pure, and
 * nothing is fused into it.
 *
 * Operands and results have at most 4 dimensions. The last is contiguous; other strides are free.
 */
#pragma once

#include "daemon/graph/prim/prim.h"

enum {
    ROUTINE_MAX_TENSORS = 12,
};

enum routine {
    /*
     * query [B, H, L, D], key [B, Hk, S, D], value [B, Hv, S, E], mask [B, H, L, S] or null, scale
     * -> output [B, H, L, E], log-sum-exp [B, H, L, 1] or null
     *
     * Hk and Hv divide H. The scale is a 0-d f64. The mask is added to the scores; it and the
     * log-sum-exp have the type that the query is computed in. With the setting, query i sees only
     * the keys up to i. A query that sees no key gives zeros.
     */
    ROUTINE_ATTENTION,

    /*
     * The same five, the output's gradient, the log-sum-exp, and each row's sum of the output times
     * its gradient -> the gradients of the query, key [B, H, S, D] and value [B, H, S, E]
     *
     * The last two are for each head of the query, and have the type of the log-sum-exp.
     */
    ROUTINE_ATTENTION_GRADIENTS,

    /* i32 or i64 keys [R, N] -> i64 [R, K]: where each row's K least keys are, in rising order.
     * Equal keys keep their order. */
    ROUTINE_ORDER,

    /*
     * inputs [T, B, 4H], weight, first hidden and cell states [B, H]
     * -> hidden and cell states [T, B, H], gates [T, B, 4H] or null
     *
     * At each step, the gates are the activations of the inputs plus the hidden state times the
     * weight [H, 4H]. That lies as [panels, H, columns], and a panel's row has PANEL_BYTES.
     */
    ROUTINE_LSTM,

    /*
     * The hidden states' gradient, the weight [4H, H] in panels, the cell states' gradient, the
     * gates, the cell states, the first cell state
     * -> the gradients of the inputs, and of the first hidden and cell states
     */
    ROUTINE_LSTM_GRADIENTS,
};

struct routine_call {
    enum routine routine;
    int64_t setting;
    size_t operand_count, count;
    struct prim *tensors[ROUTINE_MAX_TENSORS]; /* the operands, then the results */
};

/* The call holds such an operand itself, so it needs no memory. */
static inline bool routine_takes_literal(const struct prim *operand)
{
    return operand->kind == PRIM_CONSTANT && operand->rank == 0 && operand->dtype == DTYPE_F64;
}

/* Takes a call with its operands, and copies those whose last dimension is not contiguous. */
struct prim *prim_routine(struct program *program, struct routine_call call);

/* Adds the call's next result; contiguous if `strides` is null. */
struct prim *prim_routine_result(struct program *program, struct prim *routine, enum dtype dtype,
                                 struct shape shape, const struct size *const *strides);

const char *routine_name(enum routine routine);

/* Whether the tensor at that position may be null. A result that may is left out if it is unused.
 */
bool routine_may_omit(enum routine routine, size_t tensor);

/* Whether the call has the tensors that its routine takes and gives. */
bool routine_fits(const struct routine_call *call);
