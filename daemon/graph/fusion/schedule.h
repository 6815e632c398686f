/*
 * Puts tasks into kernels, and kernels and effects in order.
 *
 * A task joins a kernel whose values it uses, or else one that reads what it reads. A kernel that
 * nothing depends on yet may be put off until the task's other inputs are ready; any other keeps
 * its place, and takes only tasks that could run there. So does one that reads what is
 * overwritten later. No cycle can form. Nothing is fused
 * across regions, or across a step that binds or checks a size.
 */
#pragma once

#include "daemon/graph/fusion/task.h"

/* A kernel, or else an effect. */
struct step {
    const struct prim *effect; /* a host op, a routine, an item or a check */
    GArray *tasks;
    struct space space;
    uint32_t region;
    bool once; /* it runs before the first call, and not again */

    /* Private. */
    size_t time;
    size_t epoch;
    size_t weight;
    bool pinned; /* something depends on it */
    bool closed; /* takes no more tasks */
    struct step *merged_into;
    GPtrArray *inputs;
};

/* The steps in order, in the arena of the program's graph. Completes `stored` in the facts. */
GPtrArray *schedule(const struct program *program, struct fact *facts);
