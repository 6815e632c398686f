/*
 * The loops of a kernel, and the place of each expression in them.
 *
 * The axes outside the rows are cut into blocks, and a work item is one block of each. Inside an
 * item come loops over the blocks, and inside those one or more passes over a row: a pass computes
 * the reductions that the next one needs. One axis is the vector axis. An expression that varies
 * along it is a vector; any other is a scalar.
 */
#pragma once

#include "daemon/graph/cpu/loops/grid.h"
#include "daemon/graph/fusion/expr.h"

enum {
    NO_AXIS = MAX_AXES,
    WHOLE_AXIS = 0, /* a block */
    LONGEST_SHUFFLED_STRIDE = 8,
};

struct role {
    bool live;
    bool varies;
    bool tiled;       /* an access that goes through a transposed copy of the item's elements */
    bool needs_block; /* depends on a product, which even with no axis is known only in an item */
    bool cached;      /* computed in its first pass, and kept for the others */
    uint8_t stage;    /* how many passes must come before it */
    uint32_t passes;  /* a bit for each that needs it, if it depends on the place in the row */
};

struct nest {
    const struct body *body;
    struct role *roles; /* by the id of an expression */

    /* Axes that act as one are merged, so only some of the space's remain. */
    axis_set axes;
    axis_set reduced;
    const struct size *extents[MAX_AXES];
    int64_t blocks[MAX_AXES];
    size_t order[MAX_AXES]; /* outermost first; those of a row come last */
    size_t outer_count, count;

    size_t vector_bytes; /* of the target */
    size_t lanes;
    size_t vector_axis;
    size_t tile_axis;
    size_t strands; /* whole vectors that one step of its main loop computes; 0 if it has none */
    bool has_tail;  /* the last vector may be only partly used */
    size_t pass_count;
    size_t idlest_pass; /* after the first, the one that computes most and so leaves memory idle */
    size_t idlest_cost;
    const struct size *parts; /* of the partial reductions, or null */
    const struct grid *grid;  /* of the products, or null; its blocks are then the items' */
    const struct expr *depthwise;
};

/* Lives in the body's arena. */
struct nest *nest_build(const struct body *body, size_t vector_bytes);

/* How many blocks an axis has, and how many items there are. */
const struct size *nest_block_count(const struct nest *nest, size_t axis);
const struct size *nest_item_count(const struct nest *nest);

/* How often the body of the loop over an axis runs, at most. */
const struct size *nest_trip_count(const struct nest *nest, size_t axis);

/* The cost of the whole kernel, in float additions. */
const struct size *nest_work(const struct nest *nest);

/* Whether a second loop, of single vectors, must take what the main loop leaves. */
bool nest_has_rest(const struct nest *nest);

/* Whether an address, or another index, moves along an axis other than by a fixed step. */
bool index_is_irregular(const struct index *index, size_t axis);

/* The stride of an access whose lanes are shuffled out of, or into, whole vectors; or else 0. */
int64_t shuffled_stride(const struct expr *access, size_t axis);

static inline axis_set axis_bit(size_t axis)
{
    return axis < MAX_AXES ? 1U << axis : 0;
}

static inline size_t first_pass(const struct role *role)
{
    return __builtin_ctz(role->passes);
}
