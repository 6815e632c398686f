/*
 * The body of a kernel: what it computes at one point of its space, as a list of expressions in
 * which operands come first and equal expressions are one. Views are gone; what is left of them is
 * the index arithmetic in addresses.
 *
 * Expressions have one of five types: f32, f64, i32, i64 and bool. Half types are held in f32, and
 * the narrow integers in i32. Only the check of an index uses u64.
 */
#pragma once

#include "daemon/graph/fusion/anchors.h"

enum {
    MAX_AXES = 32
};

/* A set of axes has a bit for each. */
typedef uint32_t axis_set;

/* The points that a kernel visits. In row-major order they match the elements of each of its
 * values, whatever shape these have. */
struct space {
    size_t count;
    const struct size *extents[MAX_AXES];
    axis_set reduced; /* the axes of a row: what the kernel's reductions or its scan run along */
    axis_set serial;  /* where the order matters, as updates may collide */

    /* The first of the kernel's contractions, whose blocks it visits, and their columns' axis. */
    const struct prim *contraction;
    axis_set columns;
};

/* offset + the sum of factor * atom. Terms are in the order of their atoms' ids. */
struct index {
    const struct size *offset;
    size_t count;
    struct index_term {
        struct expr *atom;
        const struct size *factor;
    } terms[];
};

enum expr_kind {
    /* Atoms of indices. */
    EXPR_AXIS,
    EXPR_QUOTIENT,  /* index / size */
    EXPR_REMAINDER, /* index % size */
    EXPR_INDIRECT,  /* the operand, which lies below `size` unless that is 0 */

    EXPR_CONSTANT,
    EXPR_NUMBER,    /* the value of `prim` */
    EXPR_INDEX,     /* the value of `index` */
    EXPR_NEGATIVE,  /* index < 0 */
    EXPR_LOAD,      /* prim[index]; zero where the operand, if there is one, is false */
    EXPR_ADDRESS,   /* of prim[index] */
    EXPR_DEPTHWISE, /* `prim`, from the addresses of its channel in its operands */
    EXPR_SCALAR,
    EXPR_CONVERT,
    EXPR_NARROW,  /* rounded or wrapped to `fits` */
    EXPR_BITCAST, /* from `element` to `fits` */
    EXPR_REDUCE,  /* `op` over the row */
    EXPR_SCAN,
    EXPR_PRODUCT, /* an element of the contraction `prim` of two addresses, in row `index` */

    /* Statements. */
    EXPR_STORE,   /* prim[index] = operand */
    EXPR_UPDATE,  /* prim[index] = op(prim[index], operand) */
    EXPR_PARTIAL, /* the same, in the current part of `prim` */
    EXPR_CHECK,   /* fails with `message` where the operand is true */
};

struct expr {
    enum expr_kind kind;
    uint32_t id;
    enum dtype type;
    enum dtype fits;    /* a narrower type that holds the value exactly, or else `type` */
    enum dtype element; /* in memory */
    axis_set axes;      /* that it depends on; for a store or an update, that it runs over */
    bool short_nans;    /* any NaN in it is also a bf16, so rounding cannot carry into its sign */
    bool last;          /* a store that must follow every load */

    size_t operand_count;
    struct expr *operands[3];
    enum scalar_op op;
    union {
        int64_t integer; /* a constant, or the number of an axis */
        double real;
    };
    const struct index *index;
    const struct size *size;
    const struct size *maximum; /* of a quotient or a remainder, if one is known */
    const struct prim *prim;
    const char *message;
};

/* That a prim was computed as an expression. */
struct trace {
    const struct expr *expr;
    const struct prim *prim;
};

struct body {
    struct arena *arena;
    struct size_pool *sizes;
    struct space space;
    GPtrArray *exprs; /* the axes come first */
    GHashTable *interned;
    GArray *traces;
    bool runs_once; /* so it is its time to build that counts */

    /* Set when indices would be simpler in a finer space. The body is then built again. */
    bool stale;
    struct space refined;
};

struct body *body_new(struct size_pool *sizes, const struct space *space);
void body_free(struct body *body);

static inline void body_release(struct body **body)
{
    body_free(*body);
}
#define AUTO_BODY __attribute__((cleanup(body_release)))

static inline struct expr *body_expr(const struct body *body, size_t id)
{
    return body->exprs->pdata[id];
}

static inline axis_set space_axes(const struct space *space)
{
    return (axis_set)((UINT64_C(1) << space->count) - 1);
}

static inline bool expr_is_statement(const struct expr *expr)
{
    return expr->kind >= EXPR_STORE;
}

static inline bool expr_accesses_memory(const struct expr *expr)
{
    return expr->prim && expr->index && expr->kind != EXPR_PRODUCT;
}

const struct size *space_extent(const struct space *space, struct size_pool *sizes, axis_set axes);

/* Operands, then the atoms of the index; null after the last. */
struct expr *expr_input(const struct expr *expr, size_t i);

/* What a value of `dtype` is in memory. A type with no arithmetic is an integer of its size. */
enum dtype element_type(enum dtype dtype);

/* What it is in an expression. */
enum dtype expr_type(enum dtype dtype);

/* Adds the draft, or finds its equal. Its inputs' axes are added to its own. */
struct expr *expr_intern(struct body *body, struct expr draft);

struct expr *expr_integer(struct body *body, enum dtype type, int64_t value);
struct expr *expr_real(struct body *body, enum dtype type, double value);
struct expr *expr_of_index(struct body *body, const struct index *index);
struct expr *expr_scalar(struct body *body, enum scalar_op op, struct expr *a, struct expr *b,
                         struct expr *c);

/* Both conditions; null stands for true. */
struct expr *expr_both(struct body *body, struct expr *a, struct expr *b);
struct expr *expr_convert(struct body *body, struct expr *value, enum dtype type);

/* Rounds or wraps the value to a type that is held in its own. */
struct expr *expr_narrow(struct body *body, struct expr *value, enum dtype dtype);
