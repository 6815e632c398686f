/* The steps of nest_build(), each of which fills in part of the nest. */
#pragma once

#include "daemon/graph/cpu/loops/nest.h"

enum {
    TILED_COST = 6,     /* of an access, with its share of the transposing */
    UNROLLED_STEPS = 4, /* of a loop that is too long to be unrolled whole */
};

/* The next live expression from `*id` on, or null. */
const struct expr *next_live(const struct nest *nest, size_t *id);

#define FOR_EACH_LIVE(expr, nest) for (size_t cursor = 0; ((expr) = next_live(nest, &cursor));)

static inline bool is_in(axis_set axes, size_t axis)
{
    return axes & axis_bit(axis);
}

const struct size *nest_point_count(const struct nest *nest);
const struct size *nest_row_length(const struct nest *nest);

/* Whether a step along the axis leads, in some access, between the lanes of a vector. */
bool is_interleaved(const struct nest *nest, size_t axis);

/* Roughly, in vector instructions, with memory taken to be contiguous. */
size_t expr_cost(const struct expr *expr);

/* Whether that is certain. */
bool is_multiple(const struct size *size, size_t of);

/* Sets the vector axis, the lanes, the tail, the tile axis, and what varies and is tiled. */
void choose_vectors(struct nest *nest);

/* The whole axis, if that is no longer. */
void set_block(struct nest *nest, size_t axis, int64_t block);

/* Sets the blocks, and may swap the two innermost loops. */
void choose_blocks(struct nest *nest);

/* Sets the stages, the passes, and what is cached. */
void choose_passes(struct nest *nest);

void choose_strands(struct nest *nest);

/* How often the C compiler should repeat the body of a pass's innermost loop. */
size_t unroll_count(const struct nest *nest, int pass);
