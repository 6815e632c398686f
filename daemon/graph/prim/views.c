/* Prims that only move elements. */
#include "daemon/graph/prim/intern.h"
#include "daemon/graph/prim/layout.h"

static struct prim draft_view(enum prim_kind kind, struct prim *const *value, struct shape shape)
{
    struct prim draft = draft_like(kind, *value, value, 1);
    draft.rank = shape.rank;
    draft.shape = shape.sizes;
    return draft;
}

static struct prim *view(struct program *program, const struct prim *draft)
{
    const struct prim *value = draft->operands[0];
    if (prim_is_uniform(value))
        return prim_refill(program, value, prim_shape(draft));
    return program_intern(program, draft);
}

/* The shape of `value`, with another size along `dim`. */
static struct shape resized(const struct prim *value, size_t dim, const struct size *size,
                            const struct size **sizes)
{
    for (size_t d = 0; d < value->rank; d++)
        sizes[d] = d == dim ? size : value->shape[d];
    return (struct shape){ value->rank, sizes };
}

struct prim *prim_permute(struct program *program, struct prim *value, const size_t *order)
{
    const struct size *sizes[GRAPH_MAX_RANK];
    struct prim draft = draft_view(PRIM_PERMUTE, &value, (struct shape){ value->rank, sizes });
    bool moves = false;
    for (size_t d = 0; d < value->rank; d++) {
        sizes[d] = value->shape[order[d]];
        draft.order[d] = order[d];
        moves |= order[d] != d;
    }
    return moves ? view(program, &draft) : program_reuse(program, value);
}

/* Two expansions in a row are one, and so are two reshapes. */
static struct prim *absorbing_view(struct program *program, enum prim_kind kind, struct prim *value,
                                   struct shape shape)
{
    if (shape_equal(prim_shape(value), shape))
        return kind == PRIM_EXPAND ? value : program_reuse(program, value);
    if (value->kind == kind) {
        struct prim *result = absorbing_view(program, kind, value->operands[0], shape);
        program_inherit(program, result, value);
        return result;
    }
    struct prim draft = draft_view(kind, &value, shape);
    return view(program, &draft);
}

struct prim *prim_expand(struct program *program, struct prim *value, struct shape shape)
{
    return absorbing_view(program, PRIM_EXPAND, value, shape);
}

struct prim *prim_reshape(struct program *program, struct prim *value, struct shape shape)
{
    return absorbing_view(program, PRIM_RESHAPE, value, shape);
}

struct prim *prim_slice(struct program *program, struct prim *value, size_t dim,
                        const struct size *start, const struct size *step,
                        const struct size *length)
{
    if (length == value->shape[dim] && size_is(start, 0) && size_is(step, 1))
        return program_reuse(program, value);
    const struct size *sizes[GRAPH_MAX_RANK];
    struct prim draft = draft_view(PRIM_SLICE, &value, resized(value, dim, length, sizes));
    draft.dim = dim;
    draft.size = start;
    draft.step = size_is(length, 1) ? length : step;
    return view(program, &draft);
}

struct prim *prim_windows(struct program *program, struct prim *value, size_t dim,
                          const struct size *count, const struct size *step,
                          const struct size *length, const struct size *dilation)
{
    const struct size *sizes[GRAPH_MAX_RANK];
    struct prim draft = draft_view(PRIM_WINDOWS, &value, resized(value, dim, count, sizes));
    sizes[draft.rank++] = length;
    draft.dim = dim;
    draft.size = dilation;
    draft.step = step;
    return view(program, &draft);
}

struct prim *prim_strided(struct program *program, struct prim *value, struct shape shape,
                          const struct size *const *strides, const struct size *offset)
{
    if (prim_is_uniform(value))
        return prim_refill(program, value, shape);
    if (!prim_is_memory(value))
        value = prim_store(program, value, NULL);
    return prim_reinterpret(program, value, value->dtype, shape, strides, offset);
}

struct prim *prim_reinterpret(struct program *program, struct prim *memory, enum dtype dtype,
                              struct shape shape, const struct size *const *strides,
                              const struct size *offset)
{
    struct prim draft = draft_view(PRIM_STRIDED, &memory, shape);
    draft.dtype = dtype;
    const struct size *none[1] = { NULL };
    draft.layout = (struct layout){ .strides = shape.rank ? strides : none, .offset = offset };
    return program_intern(program, &draft);
}

struct prim *prim_concat(struct program *program, struct prim *const *values, size_t count,
                         size_t dim)
{
    g_autofree struct prim **pieces = g_new(struct prim *, count);
    size_t piece_count = 0;
    const struct size *length = size_constant(program->graph->sizes, 0);
    for (size_t i = 0; i < count; i++)
        if (!size_is(values[i]->shape[dim], 0)) {
            pieces[piece_count++] = values[i];
            length = size_add(length, values[i]->shape[dim]);
        }
    if (piece_count <= 1)
        return program_reuse(program, piece_count ? pieces[0] : values[0]);

    const struct size *sizes[GRAPH_MAX_RANK];
    struct prim draft = draft_view(PRIM_CONCAT, pieces, resized(pieces[0], dim, length, sizes));
    draft.operand_count = piece_count;
    draft.dim = dim;
    struct prim *concat = program_intern(program, &draft);
    if (concat->kind == PRIM_CONCAT)
        recognise_assignment(program, concat);
    return concat;
}

struct prim *prim_pad(struct program *program, struct prim *value, size_t dim,
                      const struct size *before, const struct size *after, struct prim *fill)
{
    const struct size *sizes[GRAPH_MAX_RANK];
    struct prim *pieces[] = { NULL, value, NULL };
    pieces[0] = prim_expand(program, fill, resized(value, dim, before, sizes));
    pieces[2] = prim_expand(program, fill, resized(value, dim, after, sizes));
    return prim_concat(program, pieces, 3, dim);
}

struct prim *prim_pad_to_multiple(struct program *program, struct prim *value, size_t dim,
                                  const struct size *unit)
{
    const struct size *padded = size_mul(size_ceildiv(value->shape[dim], unit), unit);
    return prim_pad(program, value, dim, size_constant(unit->pool, 0),
                    size_sub(padded, value->shape[dim]),
                    prim_integer(program, value->dtype, (struct shape){ 0 }, 0));
}
