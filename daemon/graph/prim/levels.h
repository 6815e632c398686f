/* Recognises a weight that is computed from levels of 8 bits, as (level - zero point) * scale. */
#pragma once

#include "daemon/graph/prim/prim.h"

struct levels {
    struct prim *levels; /* i8, with the shape and layout of the weight */
    struct prim *scales; /* f32 [group, 2]: each group's scale and zero point, in memory's order */
};

/* For a weight [batch, depth, columns] that is dense with its depth innermost. A group is a power
 * of two of at least `least_group` levels, and lies in one column. */
bool find_levels(struct program *program, struct prim *weight, int64_t least_group,
                 struct levels *found);

/* The same numbers in the narrow type that they were cast from. */
struct prim *narrowest(struct program *program, struct prim *value);

/* The value itself if it lies in row-major order, and otherwise a copy. */
struct prim *prim_contiguous(struct program *program, struct prim *value);

/* Whether the right operand of a product has each column right after the one before. */
bool is_dense_along_depth(const struct prim *right);
