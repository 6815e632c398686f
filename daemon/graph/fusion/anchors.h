/*
 * Decides which values are anchors: those computed once, by a task of their own. Every other value
 * is computed again inside each task that uses it, so what lies between anchors is a tree of
 * bounded size. An anchor needs memory only if fusion leaves one of its users in another kernel.
 */
#pragma once

#include "daemon/graph/prim/prim.h"

/* What is known of one prim. */
struct fact {
    bool live;
    bool once; /* computed before the first call, and not again */
    bool anchor;
    bool piecewise;   /* a concatenation whose operands are stored one by one */
    bool in_place;    /* an update of its base's memory, or the write-back that this makes idle */
    bool overwritten; /* the base of such an update */
    bool stored;      /* an anchor that something reads from memory */
    const struct prim *adopted; /* for a store: a value that lies in memory just as it would */
    const struct prim *memory;  /* whose buffer holds it, if it is stored */
};

/* One for each prim, in the arena of the program's graph. */
struct fact *find_anchors(const struct program *program);

/* Whether a kernel that uses the value reads it, rather than computes it. A constant is stored only
 * for the host. */
bool is_read(const struct fact *facts, const struct prim *prim);

/* A view or a widening cast. Rather than one of these, it is its operand that is kept. */
bool is_transparent(const struct prim *prim);

/* The input, host result or anchor in whose memory a value with a layout lies. */
const struct prim *base_in_memory(const struct fact *facts, const struct prim *prim);

/* The first of the inputs that share memory with this one. */
static inline const struct prim *first_alias(const struct prim *input)
{
    return input->kind == PRIM_INPUT && input->operand_count > 0 ? input->operands[0] : input;
}
