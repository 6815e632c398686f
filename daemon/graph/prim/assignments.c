/* An assignment to a slice is a concatenation whose other pieces lie in place. These find them. */
#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/layout.h"

static bool lie_together(const struct prim *a, const struct prim *b)
{
    return a->layout.base == b->layout.base && a->layout.offset == b->layout.offset &&
           layout_has_strides(a, b->layout.strides);
}

/* The only piece of a concatenation that is not in its place in `*target`, which becomes that
 * place. Null if there are several. */
static struct prim *changed_piece(struct program *program, const struct prim *concat,
                                  struct prim **target)
{
    const struct size *start = size_constant(program->graph->sizes, 0);
    const struct size *step = size_constant(program->graph->sizes, 1);
    struct prim *whole = *target;
    struct prim *changed = NULL;
    for (size_t i = 0; i < concat->operand_count; i++) {
        struct prim *piece = concat->operands[i];
        const struct size *length = piece->shape[concat->dim];
        struct prim *place = prim_slice(program, whole, concat->dim, start, step, length);
        start = size_add(start, length);
        if (lie_together(piece, place))
            continue;
        if (changed)
            return NULL;
        changed = piece;
        *target = place;
    }
    return changed;
}

struct patch patch_between(struct program *program, struct prim *before, struct prim *after)
{
    struct patch patch = { before, after };
    struct prim *target = before;
    struct prim *part = after;
    for (;;) {
        if (part->kind == PRIM_RESHAPE) {
            part = part->operands[0];
            target = prim_reshape(program, target, prim_shape(part));
        }
        part = part->kind == PRIM_CONCAT ? changed_piece(program, part, &target) : NULL;
        if (!part || target->layout.base != before->layout.base)
            return patch;
        patch = (struct patch){ target, part };
    }
}

void recognise_assignment(struct program *program, struct prim *concat)
{
    struct prim *ends[] = { concat->operands[0], concat->operands[concat->operand_count - 1] };
    for (size_t i = 0; i < G_N_ELEMENTS(ends) && !concat->patch; i++) {
        struct prim *base = ends[i]->layout.base;
        if (base->dtype != concat->dtype || !shape_equal(prim_shape(base), prim_shape(concat)))
            continue;
        struct patch patch = patch_between(program, base, concat);
        if (patch.value != concat)
            concat->patch = arena_copy(program->graph->arena, &patch, sizeof patch);
    }
}
