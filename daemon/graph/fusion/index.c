#include "daemon/graph/fusion/index.h"

static struct index *index_new(struct body *body, const struct size *offset, size_t capacity)
{
    struct index *index =
        arena_alloc(body->arena, sizeof *index + capacity * sizeof(struct index_term));
    index->offset = offset;
    return index;
}

static void append(struct index *index, struct expr *atom, const struct size *factor)
{
    if (!size_is(factor, 0))
        index->terms[index->count++] = (struct index_term){ atom, factor };
}

static const struct size *constant(const struct body *body, int64_t value)
{
    return size_constant(body->sizes, value);
}

const struct index *index_of_size(struct body *body, const struct size *value)
{
    return index_new(body, value, 0);
}

const struct index *index_of_atom(struct body *body, struct expr *atom)
{
    struct index *index = index_new(body, constant(body, 0), 1);
    append(index, atom, constant(body, 1));
    return index;
}

const struct index *index_add(struct body *body, const struct index *a, const struct index *b,
                              const struct size *factor)
{
    struct index *sum =
        index_new(body, size_add(a->offset, size_mul(b->offset, factor)), a->count + b->count);
    size_t i = 0;
    for (const struct index_term *term = b->terms; term < b->terms + b->count; term++) {
        for (; i < a->count && a->terms[i].atom->id < term->atom->id; i++)
            append(sum, a->terms[i].atom, a->terms[i].factor);
        const struct size *total = size_mul(term->factor, factor);
        if (i < a->count && a->terms[i].atom == term->atom)
            total = size_add(total, a->terms[i++].factor);
        append(sum, term->atom, total);
    }
    for (; i < a->count; i++)
        append(sum, a->terms[i].atom, a->terms[i].factor);
    return sum;
}

const struct index *index_map(struct body *body, const struct index *index,
                              const struct size *factor, const struct size *offset)
{
    return index_add(body, index_of_size(body, offset), index, factor);
}

bool index_equal(const struct index *a, const struct index *b)
{
    if (a->offset != b->offset || a->count != b->count)
        return false;
    for (size_t i = 0; i < a->count; i++)
        if (a->terms[i].atom != b->terms[i].atom || a->terms[i].factor != b->terms[i].factor)
            return false;
    return true;
}

bool index_is_affine(const struct index *index)
{
    return index->count == 0 || index->terms[index->count - 1].atom->kind == EXPR_AXIS;
}

axis_set index_axes(const struct index *index)
{
    axis_set axes = 0;
    for (size_t i = 0; i < index->count; i++)
        axes |= index->terms[i].atom->axes;
    return axes;
}

const struct size *index_factor(const struct index *index, size_t axis)
{
    for (size_t i = 0; i < index->count; i++)
        if (index->terms[i].atom->kind == EXPR_AXIS && index->terms[i].atom->id == axis)
            return index->terms[i].factor;
    return NULL;
}

/* No atom is negative where its value is used. Null if there is no known bound. */
static const struct size *atom_maximum(const struct body *body, const struct expr *atom)
{
    switch (atom->kind) {
    case EXPR_AXIS:
        return size_add_int(body->space.extents[atom->id], -1);
    case EXPR_INDIRECT:
        return size_add_int(size_max(atom->size, constant(body, 1)), -1);
    default:
        return atom->maximum;
    }
}

bool index_bounds(const struct body *body, const struct index *index, const struct size **low,
                  const struct size **high)
{
    *low = *high = index->offset;
    for (const struct index_term *term = index->terms; term < index->terms + index->count; term++) {
        const struct size *maximum = atom_maximum(body, term->atom);
        if (!maximum || (term->factor->low < 0 && term->factor->high > 0))
            return false;
        const struct size **bound = term->factor->low < 0 ? low : high;
        *bound = size_add(*bound, size_mul(maximum, term->factor));
    }
    return true;
}

bool index_is_below(const struct body *body, const struct index *index, const struct size *limit)
{
    const struct size *low;
    const struct size *high;
    return index_bounds(body, index, &low, &high) && low->low >= 0 &&
           size_sub(limit, high)->low > 0;
}

const struct index *index_position(struct body *body, axis_set axes)
{
    const struct index *position = index_of_size(body, constant(body, 0));
    for (size_t axis = 0; axis < body->space.count; axis++)
        if (axes >> axis & 1)
            position = index_add(body, index_of_atom(body, body_expr(body, axis)), position,
                                 body->space.extents[axis]);
    return position;
}

static axis_set with_axis_doubled(axis_set axes, size_t axis)
{
    axis_set through = (2U << axis) - 1;
    return (axes & through) | (axes >> axis << (axis + 1));
}

/* Asks for an axis to be split where its steps reach the divisor. */
static void request_split(struct body *body, const struct index *rest, const struct size *divisor)
{
    const struct space *space = &body->space;
    for (size_t i = 0; i < rest->count && !body->stale && space->count < MAX_AXES - 1; i++) {
        const struct size *factor = rest->terms[i].factor;
        size_t axis = rest->terms[i].atom->id;
        if (rest->terms[i].atom->kind != EXPR_AXIS)
            continue;
        const struct size *inner =
            size_divide_exactly(divisor, factor->high < 0 ? size_mul_int(factor, -1) : factor);
        const struct size *outer = inner ? size_divide_exactly(space->extents[axis], inner) : NULL;
        if (!outer || size_is(outer, 1) || size_is(inner, 1) || inner->low < 0)
            continue;

        struct space *finer = &body->refined;
        *finer = (struct space){ .count = space->count + 1,
                                 .reduced = with_axis_doubled(space->reduced, axis),
                                 .serial = with_axis_doubled(space->serial, axis),
                                 .contraction = space->contraction,
                                 .columns = with_axis_doubled(space->columns, axis) };
        for (size_t a = 0; a < space->count; a++)
            finer->extents[a + (a > axis)] = space->extents[a];
        finer->extents[axis] = outer;
        finer->extents[axis + 1] = inner;
        body->stale = true;
    }
}

static const struct index *division_atom(struct body *body, enum expr_kind kind,
                                         const struct index *index, const struct size *divisor)
{
    /* A divisor of zero means an empty tensor, whose indices may be computed but are not used. */
    struct expr draft = { .kind = kind,
                          .type = DTYPE_I64,
                          .index = index,
                          .size = size_max(divisor, constant(body, 1)) };
    const struct size *low;
    const struct size *high;
    if (index_bounds(body, index, &low, &high) && low->low >= 0)
        draft.maximum =
            kind == EXPR_QUOTIENT ? size_floordiv(high, draft.size) : size_add_int(draft.size, -1);
    return index_of_atom(body, expr_intern(body, draft));
}

/* Returns the quotient. */
static const struct index *divide(struct body *body, const struct index *index,
                                  const struct size *divisor, const struct index **remainder)
{
    const struct size *whole = size_divide_exactly(index->offset, divisor);
    if (!whole)
        whole = size_is_constant(index->offset) && divisor->low > 0 && size_is_constant(divisor)
                    ? size_floordiv(index->offset, divisor)
                    : constant(body, 0);
    struct index *quotient = index_new(body, whole, index->count);
    struct index *rest =
        index_new(body, size_sub(index->offset, size_mul(whole, divisor)), index->count);
    for (const struct index_term *term = index->terms; term < index->terms + index->count; term++) {
        const struct size *multiple = size_divide_exactly(term->factor, divisor);
        append(multiple ? quotient : rest, term->atom, multiple ? multiple : term->factor);
    }
    *remainder = rest;
    if ((rest->count == 0 && size_is(rest->offset, 0)) || index_is_below(body, rest, divisor))
        return quotient;

    /* C divides towards zero, so only what cannot be negative may be divided in parts. */
    request_split(body, rest, divisor);
    const struct size *low;
    const struct size *high;
    bool in_parts = index_bounds(body, rest, &low, &high) && low->low >= 0;
    const struct index *dividend = in_parts ? rest : index;
    *remainder = division_atom(body, EXPR_REMAINDER, dividend, divisor);
    const struct index *carry = division_atom(body, EXPR_QUOTIENT, dividend, divisor);
    return in_parts ? index_add(body, quotient, carry, constant(body, 1)) : carry;
}

void index_unflatten(struct body *body, const struct index *position, struct shape shape,
                     const struct index **point)
{
    size_t outermost = 0;
    while (outermost < shape.rank && size_is(shape.sizes[outermost], 1))
        point[outermost++] = index_of_size(body, constant(body, 0));
    for (size_t d = shape.rank; d-- > outermost;)
        if (d == outermost)
            point[d] = position;
        else
            position = divide(body, position, shape.sizes[d], &point[d]);
}

/* Finds x / n * n + x % n among the terms. */
static const struct index_term *matching_quotient(const struct index *index,
                                                  const struct index_term *remainder)
{
    const struct expr *atom = remainder->atom;
    for (const struct index_term *term = index->terms; term < index->terms + index->count; term++)
        if (atom->kind == EXPR_REMAINDER && term->atom->kind == EXPR_QUOTIENT &&
            term->atom->size == atom->size && index_equal(term->atom->index, atom->index) &&
            term->factor == size_mul(remainder->factor, atom->size))
            return term;
    return NULL;
}

static const struct index *without(struct body *body, const struct index *index,
                                   const struct index_term *term)
{
    return index_add(body, index, index_of_atom(body, term->atom), size_mul_int(term->factor, -1));
}

static const struct index *undo_divisions(struct body *body, const struct index *index)
{
    for (const struct index_term *term = index->terms; term < index->terms + index->count; term++) {
        const struct index_term *quotient = matching_quotient(index, term);
        if (quotient) {
            const struct index *rest = without(body, without(body, index, term), quotient);
            return undo_divisions(body, index_add(body, rest, term->atom->index, term->factor));
        }
    }
    return index;
}

const struct index *index_flatten(struct body *body, const struct index *const *point,
                                  struct shape shape)
{
    const struct index *position = index_of_size(body, constant(body, 0));
    for (size_t d = 0; d < shape.rank; d++)
        if (!size_is(shape.sizes[d], 1))
            position = index_add(body, point[d], position, shape.sizes[d]);
    return undo_divisions(body, position);
}

const struct index *index_address(struct body *body, const struct prim *prim,
                                  const struct index *const *point)
{
    const struct index *address = index_of_size(body, prim->layout.offset);
    for (size_t d = 0; d < prim->rank; d++)
        if (!size_is(prim->shape[d], 1))
            address = index_add(body, address, point[d], prim->layout.strides[d]);
    return undo_divisions(body, address);
}
