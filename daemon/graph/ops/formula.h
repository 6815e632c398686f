/*
 * Formulas: the Python expressions in which rows of the op table define ops and gradients.
 *
 *     x = widen(self); require(x.ndim > 0, 'a message'); exp(x - amax(x, dim, True))
 *
 * A formula runs its bare expressions in order, and gives the last. An assignment is evaluated when
 * its name is first used, so each name is assigned once. A call goes to the first overload of that
 * name that takes its arguments. Operators work on tensors and numbers; lists have `+`, `*` and
 * indexing. None, 0 and [] are false. A tensor has `shape`, `dtype`, `ndim`, `numel`, `strides`,
 * `offset`, `is_float` and `is_half`.
 */
#pragma once

#include "daemon/graph/ir/python.h"
#include "daemon/graph/ops/call.h"

/* The texts are our own, so these two abort on a syntax error. A null text gives null. */
const struct formula *formula_parse(struct arena *arena, const char *text);
const struct expr *formula_parse_expr(struct arena *arena, const char **cursor);

/* The names that a formula sees: a call's parameters, its own variables, and any added. */
struct scope;

struct scope *scope_new(struct lowering *lw, const struct formula *formula,
                        const struct op_call *call);
void scope_add(struct scope *scope, const char *name, struct value *value);

struct value *scope_run(struct scope *scope);

/* Null unless the formula assigns to the name. */
struct value *scope_variable(struct scope *scope, const char *name);

struct value *formula_run(struct lowering *lw, const struct formula *formula,
                          const struct op_call *call);

/* Of an expression that names no variable. */
struct value *formula_constant(struct lowering *lw, const struct expr *expr);
