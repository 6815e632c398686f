/*
 * Decides which values are computed once, and which of those are kept for every call to read.
 *
 * Only a graph with frozen inputs has such values. A kernel runs either once or in every call, so
 * the two kinds of value never share a kernel or a buffer.
 */
#pragma once

#include "daemon/graph/fusion/anchors.h"

/* Sets `once` in the facts, before anything else is known. */
void find_once(const struct program *program, struct fact *facts);

/* For a live prim whose operands have been decided. If it runs in every call, makes anchors of the
 * work on weights that it would otherwise repeat. */
void keep_frozen_operands(const struct program *program, struct fact *facts,
                          const struct prim *user);
