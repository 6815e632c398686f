/* Tasks, which are what fusion puts together, and the body that a list of them makes. */
#pragma once

#include "daemon/graph/fusion/expr.h"

struct task {
    enum task_kind {
        TASK_VALUE,   /* computes an anchor */
        TASK_PIECE,   /* fills part of one: an operand of a concatenation, or a scatter's base */
        TASK_PATCH,   /* assigns to a slice in place */
        TASK_SCATTER, /* applies the updates */
        TASK_REQUIRE,
        TASK_WRITE_BACK,
    } kind;
    const struct prim *prim;
    const struct prim *domain; /* the value whose elements it visits */
    const struct size *offset; /* of a piece, in the memory of `prim` */
};

/* Whether other tasks of the same kernel can use its value. */
static inline bool task_is_forwarded(const struct task *task)
{
    return task->kind == TASK_VALUE && task->prim->kind != PRIM_PARTIAL;
}

static inline bool task_contracts(const struct task *task)
{
    return task->kind == TASK_VALUE && task->prim->kind == PRIM_CONTRACT;
}

struct space task_space(const struct task *task);

/*
 * The body of a kernel that does the tasks, in `space` or a refinement of it. Null if they cannot
 * share a kernel: each must visit either every point or every row, and use the others' values only
 * where those are computed. The tasks before `first` are known to fit, and are left out.
 */
struct body *body_build(const struct program *program, const struct fact *facts,
                        const struct space *space, const struct task *tasks, size_t count,
                        size_t first);
