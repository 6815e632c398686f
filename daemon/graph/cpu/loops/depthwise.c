#include "daemon/graph/cpu/loops/depthwise.h"

#include "daemon/graph/cpu/loops/choices.h"

enum {
    MOST_COLUMNS = 14,
    MOST_TAPS = 7,
    CHANNEL_STEP = 64, /* the most that one step of a vector loop takes */
    MOST_CHANNELS = 256,
    ITEM_SUMS = 4096,
    TRANSPOSED_RUNS = 4,
};

static int64_t ceil_div(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

/* Of the fewest parts that are no longer than `most`, and as nearly equal as they can be. */
static int64_t even_part(const struct size *length, int64_t most)
{
    return size_is_constant(length) ? ceil_div(length->value, ceil_div(length->value, most)) : most;
}

struct run depthwise_run(const struct nest *nest)
{
    const struct prim *prim = nest->depthwise->prim;
    int64_t width = prim->operands[1]->shape[1]->value;
    int64_t taps = prim->sliding[1].dilation == 1 ? MOST_TAPS : 1;
    while (width % taps)
        taps--;
    int64_t registers = nest->vector_bytes == 64 ? 32 : 16;
    int64_t room = MIN(registers - taps - 2, MOST_COLUMNS);
    int64_t lanes = (int64_t)(nest->vector_bytes / dtype_def(prim->dtype)->size);
    while (lanes > prim->shape[DIM_CHANNELS]->value)
        lanes /= 2;
    return (struct run){ lanes, even_part(prim->shape[DIM_COLUMNS], room), taps };
}

size_t depthwise_axis(const struct nest *nest, enum image_dim dim)
{
    const struct size *const *shape = nest->depthwise->prim->shape;
    size_t axis = 0;
    for (size_t d = 0; d < dim; d++)
        axis += !size_is(shape[d], 1);
    return size_is(shape[dim], 1) ? NO_AXIS : axis;
}

size_t depthwise_cost(const struct nest *nest)
{
    const struct prim *weights = nest->depthwise->prim->operands[1];
    return weights->shape[0]->value * weights->shape[1]->value / 4;
}

static int64_t channel_block(const struct size *channels, int64_t lanes)
{
    int64_t block = ceil_div(even_part(channels, MOST_CHANNELS), CHANNEL_STEP) * CHANNEL_STEP;
    while ((channels->value - 1) % block + 1 < lanes)
        block += CHANNEL_STEP;
    return MIN(block, channels->value);
}

static void cut_dim(struct nest *nest, enum image_dim dim, int64_t block)
{
    if (depthwise_axis(nest, dim) != NO_AXIS)
        set_block(nest, depthwise_axis(nest, dim), block);
}

void cut_depthwise(struct nest *nest)
{
    const struct size *const *shape = nest->depthwise->prim->shape;
    struct run run = depthwise_run(nest);
    int64_t channels = channel_block(shape[DIM_CHANNELS], run.lanes);
    int64_t runs = MAX(ITEM_SUMS / (channels * run.columns), 1);
    int64_t rows = even_part(shape[DIM_ROWS], runs);
    if (nest->tile_axis != NO_AXIS) {
        rows = 1;
        runs = MAX(runs, TRANSPOSED_RUNS);
    }
    cut_dim(nest, DIM_CHANNELS, channels);
    cut_dim(nest, DIM_ROWS, rows);
    cut_dim(nest, DIM_COLUMNS, runs / rows * run.columns);
}
