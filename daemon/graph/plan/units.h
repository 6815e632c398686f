/* The distinct functions of a graph, and the translation units that they are dealt into. */
#pragma once

#include "daemon/graph/plan/backend.h"
#include "daemon/graph/plan/plan.h"

struct function_set;

struct function_set *function_set_new(struct planner *planner);

/* The index of a kernel of the plan that has the code, and whose lines come from `origins` as the
 * body's traces say. Kernels that differ only in that share their function. */
uint32_t function_set_add(struct function_set *set, const struct body *body,
                          const struct kernel_code *code, const GArray *origins, uint32_t region);

/* Writes the units, with those of the routines last, and completes the kernels with their places in
 * them. */
void function_set_finish(struct function_set *set, const struct backend *backend, Pb__Plan *plan);
