/* Prims as text, for errors and for debugging. Nothing reads it back.
 *
 *     %3: f32[8, 1] = reduce sum %2 over 1 */
#pragma once

#include "daemon/graph/prim/prim.h"

/* Without a line end. */
void prim_write(GString *text, const struct prim *prim);

/* A line for each prim, and one for the outputs. Free it with g_free(). */
char *program_text(const struct program *program);
