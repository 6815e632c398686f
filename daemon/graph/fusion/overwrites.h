/*
 * Decides which scatters and slice assignments change their base where it lies, rather than a copy.
 *
 * The base must be read by nothing later in the program. It must be the result of another such
 * update, or else an input to which the last of the chain is written back. Prims are shown to this
 * module from last to first.
 */
#pragma once

#include "daemon/graph/fusion/anchors.h"

struct overwrites;

/* Lives in the arena of the program's graph. */
struct overwrites *overwrites_new(const struct program *program, struct fact *facts);

/* For a live prim, before its own reads. Sets `in_place` and `overwritten` in the facts. */
void overwrites_decide(struct overwrites *overwrites, const struct prim *prim);

/* Makes the user an anchor if what it reads is overwritten later. */
void overwrites_note_read(struct overwrites *overwrites, const struct prim *user,
                          const struct prim *operand);

/* What a scatter or a slice assignment is a changed copy of; null for any other prim. */
static inline const struct prim *updated_base(const struct prim *prim)
{
    if (prim->kind == PRIM_SCATTER)
        return prim->operands[0];
    return prim->patch ? prim->patch->place->layout.base : NULL;
}
