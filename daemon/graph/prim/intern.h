/* What the constructors of prims share. A draft is a prim on the stack, with its defining fields
 * set; its arrays may be temporary. */
#pragma once

#include "daemon/graph/prim/prim.h"

/* A draft with the type and shape of `like`. */
static inline struct prim draft_like(enum prim_kind kind, const struct prim *like,
                                     struct prim *const *operands, size_t count)
{
    return (struct prim){ .kind = kind,
                          .dtype = like->dtype,
                          .rank = like->rank,
                          .shape = like->shape,
                          .operand_count = count,
                          .operands = operands };
}

/* Appends the draft as a new prim. */
struct prim *program_append(struct program *program, const struct prim *draft);

/* An equal prim of the current region, or else a new one. An empty value becomes a constant. */
struct prim *program_intern(struct program *program, const struct prim *draft);

/* Returns `prim`, which stands for the current node too. */
struct prim *program_reuse(struct program *program, struct prim *prim);

/* Adds the origins of a prim that `prim` replaces. */
void program_inherit(struct program *program, struct prim *prim, const struct prim *replaced);

/* A constant or size, in another shape. */
struct prim *prim_refill(struct program *program, const struct prim *uniform, struct shape shape);

/* An index that is checked against `size` when it is used. */
struct prim *prim_bound(struct program *program, struct prim *index, const struct size *size);

/* The smallest part of `before` that is known to hold all in which `after` differs from it. */
struct patch patch_between(struct program *program, struct prim *before, struct prim *after);

/* Sets the patch of a concatenation, if it has one. */
void recognise_assignment(struct program *program, struct prim *concat);

static inline bool prim_is_uniform(const struct prim *prim)
{
    return prim->kind == PRIM_CONSTANT || prim->kind == PRIM_SIZE;
}
