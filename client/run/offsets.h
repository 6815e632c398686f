/* Places blocks in one span of memory, reusing the room of those that have been given back. It only
 * counts, and touches no memory. */
#pragma once

#include <stddef.h>

struct gap {
    size_t offset, size;
};

struct offsets {
    struct gap
        *gaps; /* in order; the caller gives room for one more than the blocks held at once */
    size_t gap_count;
    size_t size; /* of the span so far */
};

size_t offsets_take(struct offsets *offsets, size_t size);
void offsets_give_back(struct offsets *offsets, size_t offset, size_t size);
