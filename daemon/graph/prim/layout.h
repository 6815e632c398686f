/* Shapes and strides. Every value gets its layout when it is made: a computed one is dense, with
 * its dimensions in the order of the memory that it is computed from. */
#pragma once

#include "daemon/graph/prim/prim.h"

/* A guess at the value, for choices that affect only speed. */
double size_estimate(const struct size *size);

bool shape_equal(struct shape a, struct shape b);

/* Dimensions that a reshape regroups among themselves. The ends are exclusive. */
struct reshape_run {
    size_t from_begin, from_end;
    size_t to_begin, to_end;
};

/* The runs, innermost first. There are at most from.rank + to.rank. */
size_t reshape_runs(struct shape from, struct shape to, struct reshape_run *runs);

/* Completes prim->layout, whose strides and offset are kept if they are set. */
void layout_assign(struct program *program, struct prim *prim);

/* Whether the strides agree in every dimension where they matter. */
bool layout_has_strides(const struct prim *prim, const struct size *const *strides);

bool layout_is_contiguous(const struct prim *prim);

/* The dimension that is contiguous in memory, or the nearest to it; the rank if there is none. */
size_t layout_innermost(const struct prim *prim);
