/* Python's operators and numeric functions, on tensors and on numbers that may be symbolic. */
#pragma once

#include "daemon/graph/ops/call.h"

/* `symbol` is as Python writes it, or "min" or "max". `right` is null for a unary operator. */
struct value *apply_operator(struct lowering *lw, const char *symbol, struct value *left,
                             struct value *right);

/* Lowers the rows of the functions that stand for operators. */
struct value *lower_operator(struct lowering *lw, const struct op_call *call);

/* The only element of a tensor, as a number. */
struct value *tensor_item(struct lowering *lw, struct prim *tensor);
