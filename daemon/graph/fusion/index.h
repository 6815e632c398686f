/*
 * Index arithmetic. An index is linear in the axes wherever that can be arranged: a division that
 * would be linear in a finer space asks for one, by making the body stale. Indices never change,
 * and live as long as their body.
 */
#pragma once

#include "daemon/graph/fusion/expr.h"

const struct index *index_of_size(struct body *body, const struct size *value);
const struct index *index_of_atom(struct body *body, struct expr *atom);

/* a + b * factor */
const struct index *index_add(struct body *body, const struct index *a, const struct index *b,
                              const struct size *factor);

/* index * factor + offset */
const struct index *index_map(struct body *body, const struct index *index,
                              const struct size *factor, const struct size *offset);

bool index_equal(const struct index *a, const struct index *b);

/* Whether its atoms are all axes. */
bool index_is_affine(const struct index *index);
axis_set index_axes(const struct index *index);

/* Null if the axis is not one of its atoms. */
const struct size *index_factor(const struct index *index, size_t axis);

/* Inclusive. False if they are unknown. */
bool index_bounds(const struct body *body, const struct index *index, const struct size **low,
                  const struct size **high);

/* Whether 0 <= index < limit is certain. */
bool index_is_below(const struct body *body, const struct index *index, const struct size *limit);

/* The row-major position among the points of some axes. */
const struct index *index_position(struct body *body, axis_set axes);

/* Between a row-major position and one index for each dimension. */
const struct index *index_flatten(struct body *body, const struct index *const *point,
                                  struct shape shape);
void index_unflatten(struct body *body, const struct index *position, struct shape shape,
                     const struct index **point);

/* Of an element, in the memory of its layout's base. */
const struct index *index_address(struct body *body, const struct prim *prim,
                                  const struct index *const *point);
