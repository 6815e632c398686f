/*
 * The rows that define ops, and their index by name. The rows themselves are under table/.
 *
 * `add_.Tensor` and `view_copy.default` have no rows: they are twins of `add.Tensor` and
 * `view.default`.
 */
#pragma once

#include "daemon/graph/ir/arena.h"

struct expr;
struct formula;
struct lowering;
struct op_call;
struct value;

/* How the operands of an elementwise op are brought to one type, and what it returns. The operands
 * are its tensors and the numbers that stand for one. */
enum promotion {
    PROMOTE_NONE,   /* not elementwise: the op takes its arguments as they come */
    PROMOTE_COMMON, /* to the common type */
    PROMOTE_NUMBER, /* the same, but bool is refused */
    PROMOTE_BITS,   /* the same, but floating types are refused */
    PROMOTE_REAL,   /* the same, but only floating types are taken */
    PROMOTE_FLOAT,  /* integers become the default floating type */
    PROMOTE_TEST,   /* to the common type; the result is bool */
    PROMOTE_SELECT, /* to the common type, but for a bool named `condition` or `mask` */
};

/* Eager's strides for the result of an op that is neither elementwise nor a view. An argument
 * `memory_format` overrides it. */
enum layout_rule {
    LAYOUT_CONTIGUOUS,
    LAYOUT_PRESERVED, /* in the order of the first argument */
    LAYOUT_KEPT,      /* the first argument's own, with any gaps */
    LAYOUT_SUGGESTED, /* channels last if the first argument is */
    LAYOUT_OWN,       /* as the definition leaves it */
};

/* How a change to a view is carried to its base. */
enum write_back {
    WRITE_BACK_NONE,    /* not a view, or one that cannot be written through */
    WRITE_BACK_SAME,    /* the op undoes itself: call it with the same arguments */
    WRITE_BACK_RESHAPE, /* the elements keep their order: reshape to the base's sizes */
    WRITE_BACK_PERMUTE, /* permute by the inverse of argument 1 */
    WRITE_BACK_SWAPPED, /* the same op undoes it, with arguments 1 and 2 swapped */
    WRITE_BACK_NARROW,  /* it is the slice that `dim`, `start` and `length` give */
    WRITE_BACK_SCATTER, /* call `scatter` with the base, the view, then the other arguments */
    WRITE_BACK_PIECES,  /* the results are consecutive slices along the argument `dim` */
    WRITE_BACK_UNBIND,  /* result i is `select` of i along the argument `dim` */
};

struct op_def {
    /*
     * The overloads that share this row, separated by "; ", as PyTorch prints them but without
     * results and without the namespace aten. A parameter that only the others have is None.
     * The namespace `helper` holds functions for formulas, which no graph can call.
     */
    const char *schemas;

    enum promotion promotion;
    enum layout_rule layout;

    /* One of these two defines a generated op. formula.h describes the language. */
    const char *formula;
    struct value *(*lower)(struct lowering *lw, const struct op_call *call);
    int variant;        /* tells apart the rows that share a `lower` */
    bool exact_numbers; /* a second operand of one element is not rounded to half precision */

    bool gives_parts; /* its results are views of one new tensor */

    /* Of a host op, which runs unless a definition gives something other than None. */
    bool effectful;
    bool any_layout;   /* it is as fast on any dense layout, so kernels may choose */
    const char *host;  /* its group in the manual */
    const char *types; /* a formula for tensors like its results, if those can be inferred */

    /* Of an elementwise op: its formula where an operand is complex. */
    const char *if_complex;

    /*
     * Assigns the gradient of each differentiable argument NAME to d_NAME, given `grad` and
     * `result`; of several results, `reached` tells those whose gradient is not just zeros. Without
     * one, a formula is differentiated through the ops that it calls.
     */
    const char *gradient;
    bool saves_statistics; /* its results after the first are not differentiated */

    /* Its results after the first may be stated in another floating type, since devices and
     * versions differ in whether they keep them in half precision. */
    bool varying_types;

    bool never_copies; /* eager gives a view or an error, whatever strides we assume */
    enum write_back write_back;
    const char *scatter; /* a target */
};

enum parameter_kind {
    PARAMETER_ANY,
    PARAMETER_TENSOR,
    PARAMETER_SCALAR,
    PARAMETER_INT,
    PARAMETER_FLOAT,
    PARAMETER_BOOL,
    PARAMETER_DTYPE,
    PARAMETER_TEXT, /* a string, device, layout or memory format */
};

struct op_parameter {
    const char *name;
    const char *type; /* as the schema writes it */
    const struct expr *default_value;
    enum parameter_kind kind; /* of the items, if it is a list */
    bool list;
    size_t repeat; /* int[2] also takes one int */
    bool optional, optional_items;
    bool keyword_only;
    bool written; /* Tensor(a!) */
};

struct op {
    const char *target; /* "aten.add.Tensor" */
    const struct op_def *def;
    const struct op_parameter *parameters;
    size_t parameter_count;
    const struct op *next_overload;

    bool helper;
    bool twin;
    bool any_arguments; /* the schema says "(...)" */

    /* The results may alias the first argument. Whether `reshape` or `to` does depends on types. */
    bool view;
    bool views_items; /* they may alias the tensors of a list, as `Tensor(a)[]` says */

    /* For an in-place op, which writes its first argument and returns it: the pure twin. */
    const struct op *functional;

    const struct formula *formula, *if_complex, *types, *gradient;
};

struct op_index {
    struct arena *arena;
    GPtrArray *ops; /* in the order of the rows, helpers and twins included */
    GHashTable *by_target, *by_name;
};

/* Each family is a list of rows that ends with an empty one. */
const struct op_index *op_index_new(const struct op_def *const *families, size_t count);

/* Null for a target with no row. */
const struct op *op_by_target(const struct op_index *index, const char *target);

/* The first overload of "add" or "operator.add", or a helper. Null if there is none. */
const struct op *op_by_name(const struct op_index *index, const char *name);

/* The position of a parameter, or -1. */
int op_parameter_index(const struct op *op, const char *name);

/* Whether any overload of the op's row has the parameter. */
bool op_row_has_parameter(const struct op *op, const char *name);
