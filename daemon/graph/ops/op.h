/*
 * The op table: everything that the compiler knows of an ATen op stands in its one row, in the file
 * of its family. An op with no row is a host op.
 *
 * In-place ops have no rows: `add_.Tensor` is found as the twin of `add.Tensor`. The table is read
 * on first use and never changes; what it returns lives as long as the process.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct lowering;
struct value;
struct op_call;

/* How the operands of an elementwise op are brought to one type and shape, and what it returns. */
enum promotion {
    PROMOTE_NONE,   /* the op takes its arguments as they come */
    PROMOTE_COMMON, /* to the common type */
    PROMOTE_NUMBER, /* the same, but bool is refused */
    PROMOTE_BITS,   /* the same, but floating types are refused */
    PROMOTE_REAL,   /* the same, but only floating types are taken */
    PROMOTE_FLOAT,  /* integers become the default floating type */
    PROMOTE_TEST,   /* to the common type, rounded; the result is bool */
};

/* How a change to a view is carried to its base. */
enum write_back {
    WRITE_BACK_NONE,    /* not a view, or one that cannot be written through */
    WRITE_BACK_SAME,    /* the op undoes itself: call it with the same arguments */
    WRITE_BACK_RESHAPE, /* the elements keep their order: reshape to the base's sizes */
    WRITE_BACK_PERMUTE, /* permute by the inverse of argument 1 */
    WRITE_BACK_SCATTER, /* call `scatter` with the base, the view, then the other arguments */
    WRITE_BACK_PIECES,  /* the results are consecutive slices along the argument `dim` */
    WRITE_BACK_UNBIND,  /* result i is `select` of i along the argument `dim` */
};

struct op_def {
    /* As PyTorch prints it, without the namespace if that is aten. */
    const char *schema;
    enum promotion promotion;

    /* One of these two defines a generated op; a row with neither describes a host op. */
    const char *formula;
    struct value *(*lower)(struct lowering *lowering, const struct op_call *call);
    int variant; /* tells apart the rows that share a `lower` */

    /*
     * Assigns the gradient of each differentiable argument NAME to d_NAME, given `grad` and
     * `result`. Without one, a formula is differentiated through the ops that it calls.
     */
    const char *gradient;

    enum write_back write_back;
    const char *scatter; /* a target */
};

struct op_parameter {
    const char *name;
    const char *type;          /* "Tensor?[]", without alias marks */
    const char *default_value; /* as the schema writes it, or null */
    bool keyword_only;
    bool written; /* Tensor(a!) */
};

struct op {
    const char *target; /* "aten.add.Tensor" */
    const struct op_def *def;
    const struct op_parameter *parameters;
    size_t parameter_count;

    /* The results may alias the first argument. Whether `reshape` or `to` does depends on types. */
    bool view;

    /* For an in-place op, which writes its first argument and returns it: the pure twin. */
    const struct op *functional;
};

/* Null for a target with no row. */
const struct op *op_find(const char *target);

/* The position of a parameter, or -1. */
int op_parameter_index(const struct op *op, const char *name);
