/* Calls a host op through PyTorch's dispatcher, without Python or its lock.
 *
 * A parameter's type is a string of codes, outermost first: ? optional, [ list, T tensor, i int,
 * f float, b bool, s string, d dtype, l layout, m memory format, D device, and x for a type that
 * the shim cannot pass. Results have one code each, where [ is a list of tensors. */
#pragma once

#include "client/python/native/aten.h"

struct parameter {
    const char *name;
    const char *type;
    bool has_default;
    compiled_value default_value;
};

/* It borrows from the tuple that it was read from; compiled/_native.pyi describes that. */
struct host_op {
    PyObject *function;
    const char *name; /* "aten::sort", or null if only Python can call it */
    const char *overload;
    const char *results;
    int checks_strides; /* of its results, since its fake may misstate them */
    struct parameter *parameters;
    size_t parameter_count;
};

/* Raises on failure. The op must be cleared either way. */
bool host_op_read(struct host_op *op, const struct aten *aten, PyObject *description);
void host_op_clear(struct host_op *op);

enum host_outcome {
    HOST_DONE,
    HOST_FAILED,
    HOST_NEEDS_PYTHON, /* nothing has had an effect */
};

enum host_outcome host_op_call(const struct host_op *op, const struct aten *aten,
                               compiled_call *call, struct error *err);
