/* Calls of ops: choosing the overload, binding arguments, promoting, and running the row. */
#pragma once

#include "daemon/graph/ops/op.h"
#include "daemon/graph/ops/tensor.h"

enum {
    OP_MAX_PARAMETERS = 20
};

struct argument {
    const char *keyword; /* null if it is positional */
    struct value *value;
};

struct op_call {
    const struct op *op;
    const struct argument *arguments; /* as they were given */
    size_t argument_count;
    struct value **values; /* by parameter, with defaults filled in */
    bool is_typed_node;    /* the call is a node whose type is stated, not a step of a formula */

    /* While an elementwise op runs: the type and shape that its operands are brought to. */
    enum dtype dtype;
    struct shape shape;
};

/* Binds to the target or, if that is how an op without an overload is written, to any of its name.
 * Returns false if the table has no such op. The arguments must outlive the call. */
bool call_bind(struct lowering *lw, const char *target, const struct argument *arguments,
               size_t count, struct op_call *call);

/* Runs the row itself: only the ops that it calls are traced. */
struct value *call_run(struct lowering *lw, const struct op_call *call);

struct value *call_name(struct lowering *lw, const char *name, const struct argument *arguments,
                        size_t count);
struct value *call_values(struct lowering *lw, const char *name, struct value *const *values,
                          size_t count);

/* CALL(lw, "unsqueeze", x, value_int(lw, 0)). A whole target names one overload. */
#define CALL(lw, name, ...)                                       \
    call_values(lw, name, (struct value *const[]){ __VA_ARGS__ }, \
                sizeof((struct value *const[]){ __VA_ARGS__ }) / sizeof(struct value *))

/* None if this overload has no such parameter. */
struct value *call_arg(struct lowering *lw, const struct op_call *call, const char *name);

/* An operand of an elementwise op, in the common type and shape. */
struct prim *call_operand(struct lowering *lw, const struct op_call *call,
                          const struct value *operand);
