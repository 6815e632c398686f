#include "client/run/offsets.h"

#include <string.h>

static void remove_gap(struct offsets *offsets, struct gap *gap)
{
    memmove(gap, gap + 1, (offsets->gaps + --offsets->gap_count - gap) * sizeof *gap);
}

/* The smallest gap that fits; or else the span grows, from a gap at its end if it has one. */
size_t offsets_take(struct offsets *offsets, size_t size)
{
    struct gap *best = NULL, *end = offsets->gaps + offsets->gap_count;
    for (struct gap *gap = offsets->gaps; gap < end; gap++) {
        if (gap->size >= size && (!best || gap->size < best->size))
            best = gap;
    }
    if (!best) {
        size_t offset = offsets->size;
        if (offsets->gap_count > 0 && end[-1].offset + end[-1].size == offset)
            offset = offsets->gaps[--offsets->gap_count].offset;
        offsets->size = offset + size;
        return offset;
    }
    size_t offset = best->offset;
    *best = (struct gap){ offset + size, best->size - size };
    if (best->size == 0)
        remove_gap(offsets, best);
    return offset;
}

void offsets_give_back(struct offsets *offsets, size_t offset, size_t size)
{
    struct gap *gap = offsets->gaps + offsets->gap_count++;
    for (; gap > offsets->gaps && gap[-1].offset > offset; gap--)
        gap[0] = gap[-1];
    *gap = (struct gap){ offset, size };
    if (gap + 1 < offsets->gaps + offsets->gap_count && offset + size == gap[1].offset) {
        gap->size += gap[1].size;
        remove_gap(offsets, gap + 1);
    }
    if (gap > offsets->gaps && gap[-1].offset + gap[-1].size == offset) {
        gap[-1].size += gap->size;
        remove_gap(offsets, gap);
    }
}
