#include "daemon/graph/prim/winograd.h"

#include "daemon/graph/prim/layout.h"
#include "daemon/graph/prim/levels.h"

enum {
    BLOCK_COLUMNS = 64,
    CHANNEL_STEP = 16,
    FEWEST_CHANNELS = 32, /* below which the transforms cost what they save */
    FEWEST_PIXELS = 100,  /* below which reading the larger weights does */
};

static bool is_three_adjacent_taps(const struct window *window)
{
    return size_is(window->taps, 3) && size_is(window->stride, 1) && size_is(window->dilation, 1);
}

static bool gains(const struct prim *weight, struct shape shape,
                  const struct contraction *contraction)
{
    return weight->frozen && weight->dtype == DTYPE_F32 && weight->rank == 5 &&
           is_three_adjacent_taps(&contraction->windows[3]) &&
           is_three_adjacent_taps(&contraction->windows[4]) && size_is_constant(weight->shape[3]) &&
           size_is_constant(weight->shape[4]) && weight->shape[3]->value % CHANNEL_STEP == 0 &&
           MIN(weight->shape[3]->value, weight->shape[4]->value) >= FEWEST_CHANNELS &&
           size_estimate(contraction_rows(contraction, shape)) >= FEWEST_PIXELS &&
           MIN(size_estimate(shape.sizes[3]), size_estimate(shape.sizes[4])) >= 4;
}

static struct prim *combine(struct program *program, enum scalar_op op, struct prim *a,
                            struct prim *b)
{
    return prim_scalar(program, op, a, b, NULL);
}

/* Three taps a, b and c become a, (a + b + c) / 2, (a - b + c) / 2 and c. */
static struct prim *spread(struct program *program, struct prim *weight, size_t dim)
{
    struct size_pool *sizes = program->graph->sizes;
    const struct size *one = size_constant(sizes, 1);
    struct prim *taps[3];
    for (int i = 0; i < 3; i++)
        taps[i] = prim_slice(program, weight, dim, size_constant(sizes, i), one, one);
    struct prim *ends = combine(program, SCALAR_ADD, taps[0], taps[2]);
    struct prim *half = prim_real(program, DTYPE_F32, prim_shape(ends), 0.5);
    struct prim *pieces[] = {
        taps[0],
        combine(program, SCALAR_MUL, combine(program, SCALAR_ADD, ends, taps[1]), half),
        combine(program, SCALAR_MUL, combine(program, SCALAR_SUB, ends, taps[1]), half),
        taps[2],
    };
    return prim_concat(program, pieces, 4, dim);
}

struct prim *winograd_weights(struct program *program, struct prim *weight, struct shape shape,
                              const struct contraction *contraction)
{
    /* A weight that was cast stays narrow, and the routine redoes a result only from f32. */
    if (!gains(weight, shape, contraction) || narrowest(program, weight) != weight)
        return NULL;
    const struct size *width = size_constant(program->graph->sizes, BLOCK_COLUMNS);
    weight = prim_pad_to_multiple(program, weight, 4, width);
    const struct size *const *old = weight->shape;
    const struct size *sizes[] = { old[0], old[1], old[2], old[3], size_floordiv(old[4], width),
                                   width };
    weight = prim_reshape(program, weight, (struct shape){ 6, sizes });
    weight =
        prim_copy(program, prim_permute(program, weight, (size_t[]){ 0, 4, 1, 2, 3, 5 }), NULL);
    return prim_copy(program, spread(program, spread(program, weight, 2), 3), NULL);
}
