/* The kinds of prim, and what passes need to know of each. Their order means nothing. */
#pragma once

#include <stdbool.h>

enum prim_kind {
    /* Memory. */
    PRIM_INPUT,
    PRIM_RESULT,
    PRIM_STORE,

    /* Values with no operand. */
    PRIM_CONSTANT,
    PRIM_SIZE,
    PRIM_NUMBER, /* a Python float that comes from the caller or the host */
    PRIM_IOTA,

    /* Elementwise. */
    PRIM_SCALAR,
    PRIM_CAST,
    PRIM_SOFT_CAST,
    PRIM_BITCAST,
    PRIM_BOUND, /* an index, which must lie below `size` */

    /* Views. */
    PRIM_PERMUTE,
    PRIM_EXPAND,
    PRIM_RESHAPE,
    PRIM_SLICE,
    PRIM_WINDOWS,
    PRIM_STRIDED, /* of memory, whose type may be another */

    PRIM_CONCAT,
    PRIM_GATHER,
    PRIM_SCATTER,
    PRIM_REDUCE,
    PRIM_PARTIAL, /* a reduction of each of shape[dim] parts, however elements are dealt */
    PRIM_SCAN,
    PRIM_CONTRACT,
    PRIM_DEPTHWISE,

    /* Effects. */
    PRIM_HOST,
    PRIM_ROUTINE,
    PRIM_ITEM,
    PRIM_CHECK,
    PRIM_REQUIRE,
    PRIM_WRITE_BACK,

    PRIM_KIND_COUNT,
};

enum prim_class {
    CLASS_MEMORY,
    CLASS_LEAF,
    CLASS_ELEMENTWISE,
    CLASS_VIEW,
    CLASS_INDEXING,  /* each element is one of an operand's, found at run time */
    CLASS_COMBINING, /* no element can be computed alone, so it always has a task of its own */
    CLASS_EFFECT,
};

struct prim_def {
    const char *name;
    enum prim_class class;
    bool only_moves;     /* so it takes types that have no arithmetic */
    bool visits_operand; /* its task runs over its first operand's elements, not its own */
    bool is_step;        /* it runs between kernels */
};

const struct prim_def *prim_def(enum prim_kind kind);
