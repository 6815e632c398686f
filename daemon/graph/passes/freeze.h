/* Frozen inputs: those that are the same in every call, so that work on them alone runs once. */
#pragma once

#include "daemon/graph/prim/prim.h"

/* Freezes the tensor inputs whose name or path fits a pattern, in which * and ? are wildcards.
 * Fails if a pattern fits none. */
bool graph_freeze(struct graph *graph, char *const *patterns, size_t count, struct error *err);

/* In a functional graph, freezes the tensor attributes whose memory it does not change. */
void graph_freeze_attributes(struct graph *graph);

/* Fails if the program changes a frozen input. */
bool program_check_frozen(const struct program *program, struct error *err);
