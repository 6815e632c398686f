#include "daemon/graph/prim/depthwise.h"

#include "daemon/graph/prim/intern.h"

static void channels_last(const struct size *const *shape, const struct size **strides)
{
    strides[DIM_CHANNELS] = size_constant(shape[0]->pool, 1);
    strides[DIM_COLUMNS] = shape[DIM_CHANNELS];
    strides[DIM_ROWS] = size_mul(strides[DIM_COLUMNS], shape[DIM_COLUMNS]);
    strides[DIM_BATCH] = size_mul(strides[DIM_ROWS], shape[DIM_ROWS]);
}

static bool is_zero(const struct prim *prim)
{
    return prim->kind == PRIM_CONSTANT && prim->real == 0;
}

/* Zeros that a model has joined to the image's edges become padding, which needs no copy. */
static struct prim *without_margins(const struct program *program, struct prim *image,
                                    struct sliding *sliding)
{
    if (image->kind != PRIM_CONCAT || image->dim < DIM_ROWS ||
        image->region != program->origin->region)
        return image;
    const struct size *margin = image->operands[0]->shape[image->dim];
    bool before = is_zero(image->operands[0]) && size_is_constant(margin);
    bool after = is_zero(image->operands[image->operand_count - 1]);
    if (image->operand_count != 1U + before + after)
        return image;
    sliding[image->dim - DIM_ROWS].padding += before ? margin->value : 0;
    return without_margins(program, image->operands[before], sliding);
}

struct prim *prim_depthwise(struct program *program, struct prim *image, struct prim *weights,
                            const struct sliding sliding[2], const struct size *const counts[2])
{
    const struct size *sizes[] = { image->shape[DIM_BATCH], image->shape[DIM_CHANNELS], counts[0],
                                   counts[1] };
    if (size_is(prim_numel(program, image), 0) || size_is(size_mul(counts[0], counts[1]), 0))
        return prim_integer(program, weights->dtype, (struct shape){ IMAGE_RANK, sizes }, 0);

    struct sliding *own = arena_copy(program->graph->arena, sliding, 2 * sizeof *sliding);
    struct prim *operands[] = { without_margins(program, image, own),
                                prim_copy(program, weights, NULL) };
    const struct size *strides[IMAGE_RANK];
    const struct layout *given = &operands[0]->layout;
    if (!size_is(given->strides[DIM_CHANNELS], 1) || prim_is_leaf(given->base)) {
        channels_last(operands[0]->shape, strides);
        operands[0] = prim_copy(program, operands[0], strides);
    }

    struct prim draft = draft_like(PRIM_DEPTHWISE, weights, operands, G_N_ELEMENTS(operands));
    draft.rank = IMAGE_RANK;
    draft.shape = sizes;
    draft.sliding = own;
    channels_last(sizes, strides);
    draft.layout = (struct layout){ .strides = strides, .inherited = true };
    struct prim *sums = program_append(program, &draft);
    if (image->kind == PRIM_CONCAT)
        program_inherit(program, sums, image);
    return sums;
}
