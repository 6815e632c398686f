/* Writes the C for one loop nest. The text names no buffer, symbolic size or node, so kernels that
 * do the same thing in different parts of a graph have the same text. */
#pragma once

#include "daemon/graph/passes/fusion/nest.h"

/* One of the call's scalars: a size, or else a PRIM_NUMBER. */
struct kernel_scalar {
    const struct size *size;
    const struct prim *number;
};

struct kernel_line {
    size_t line; /* in `text`, from 0 */
    const struct expr *expr;
};

struct kernel_code {
    const char *text; /* the function's statements */
    size_t line_count;
    GPtrArray *reads, *writes; /* of prims */
    GArray *scalars;
    GArray *lines;
    GPtrArray *faults; /* of EXPR_CHECK */
    const struct size *items, *work, *scratch;
};

/* Lives in the arena of the nest's body. */
const struct kernel_code *write_kernel(const struct nest *nest);
