/* How the targets of calls are written. */
#pragma once

#include "daemon/graph/ir/graph.h"

/* The target that a name stands for: "torch.ops.aten.sin" is "aten.sin.default", and "math_ceil"
 * is "math.ceil". Fails for what is neither an op nor a function of Python numbers. */
const char *target_read(struct graph *graph, const char *name, struct error *err);

/* The error for a call that PyTorch has not yet traced down to ops. Returns false. */
bool target_refuse(const char *name, struct error *err);

/* As opposed to a Python function. */
bool target_is_op(const char *target);

/* Between "operator.add" and "+", with that many operands. Null if there is no such operator. */
const char *target_of_operator(const char *sign, size_t operands);
const char *operator_of_target(const char *target, size_t operands);

/* How many identifiers, joined by dots, the text is made of; 0 if it is anything else. */
size_t dotted_name_parts(const char *text);

/* Whether this is auto_functionalized: a pure op that runs the one it names on copies of the
 * tensors which that changes, and returns them too. */
bool target_is_functional_wrapper(const char *name);
