/* What planning asks of a code generator. Fusion and planning know nothing else of a target. */
#pragma once

#include "daemon/graph/prim/prim.h"

struct body;
struct expr;
struct routine_call;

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
    const struct size *grain; /* may be null */
};

struct backend {
    struct arithmetic arithmetic;

    /* The code lives in the body's arena. Its text names no buffer, symbolic size or node, so
     * kernels that do the same thing in different parts of a graph share a function. */
    const struct kernel_code *(*write_kernel)(const struct backend *backend,
                                              const struct body *body);

    /* The same for a kernel that only calls a routine. The body's one expression stands for it. */
    const struct kernel_code *(*write_routine_call)(const struct backend *backend,
                                                    const struct body *body,
                                                    const struct routine_call *call);

    /* Appends what must come before these functions in a translation unit. Adds the names of the
     * routines that they call to `routines`, unless it has them. */
    void (*write_preamble)(const struct backend *backend, GString *unit, const char *functions,
                           GPtrArray *routines);

    /* The same for the whole unit of a routine. It is the same in every graph, so is built once. */
    void (*write_routine)(const struct backend *backend, GString *unit, const char *name,
                          GPtrArray *routines);
};
