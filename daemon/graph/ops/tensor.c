#include "daemon/graph/ops/tensor.h"

#include "daemon/graph/ops/call.h"

struct value *tensor_new(struct lowering *lw, struct prim *prim, const struct size *const *strides)
{
    struct storage *storage = ARENA_NEW(lw->arena, struct storage, 1);
    *storage = (struct storage){ .value = prim, .strides = strides };
    return tensor_view(lw, &(struct value){ .storage = storage }, prim, strides, constant(lw, 0));
}

struct value *tensor_view(struct lowering *lw, const struct value *base, struct prim *prim,
                          const struct size *const *strides, const struct size *offset)
{
    return value_copy(lw, &(struct value){ .kind = VALUE_TENSOR,
                                           .prim = prim,
                                           .storage = base->storage,
                                           .strides = strides,
                                           .offset = offset });
}

const struct size *const *strides_or_contiguous(struct lowering *lw, struct shape shape,
                                                const struct size *const *strides)
{
    if (strides)
        return strides;
    const struct size *contiguous[GRAPH_MAX_RANK];
    contiguous_strides(shape.sizes, shape.rank, contiguous);
    return sizes_copy(lw, (struct shape){ shape.rank, contiguous });
}

const struct size *const *tensor_strides(struct lowering *lw, const struct value *tensor)
{
    return strides_or_contiguous(lw, prim_shape(as_tensor(lw, tensor)), tensor->strides);
}

/* The stride of a dimension of size 1 means nothing, nor does any of an empty tensor. */
static bool strides_agree(struct lowering *lw, struct shape shape, const struct size *const *a,
                          const struct size *const *b)
{
    if (a == b)
        return true;
    a = strides_or_contiguous(lw, shape, a);
    b = strides_or_contiguous(lw, shape, b);
    bool agree = true;
    for (size_t d = 0; d < shape.rank; d++) {
        if (size_is(shape.sizes[d], 0))
            return true;
        agree = agree && (a[d] == b[d] || size_is(shape.sizes[d], 1));
    }
    return agree;
}

bool tensor_has_strides(struct lowering *lw, const struct value *tensor,
                        const struct size *const *strides)
{
    return strides_agree(lw, prim_shape(as_tensor(lw, tensor)), tensor->strides, strides);
}

static struct prim *storage_memory(struct lowering *lw, struct storage *storage)
{
    if (!storage->memory)
        storage->memory = prim_store(lw->program, storage->value, storage->strides);
    return storage->memory;
}

struct prim *storage_view(struct lowering *lw, struct storage *storage, enum dtype dtype,
                          struct shape shape, const struct size *const *strides,
                          const struct size *offset)
{
    return prim_reinterpret(lw->program, storage_memory(lw, storage), dtype, shape, strides,
                            offset);
}

struct prim *tensor_memory(struct lowering *lw, const struct value *tensor)
{
    struct storage *storage = tensor->storage;
    if (tensor->prim == storage->value && tensor->strides == storage->strides &&
        size_is(tensor->offset, 0))
        return storage_memory(lw, storage);
    return storage_view(lw, storage, tensor->prim->dtype, prim_shape(tensor->prim),
                        tensor_strides(lw, tensor), tensor->offset);
}

const struct size *strides_span(struct lowering *lw, struct shape shape,
                                const struct size *const *strides)
{
    const struct size *numel = size_product(lw->graph->sizes, shape.sizes, shape.rank);
    if (!strides)
        return numel;
    const struct size *span = constant(lw, 1);
    for (size_t d = 0; d < shape.rank; d++)
        span = size_add(span, size_mul(size_add_int(shape.sizes[d], -1), strides[d]));
    return size_select(size_lt(constant(lw, 0), numel), span, constant(lw, 0));
}

static const struct size *typical_value(const struct size *symbol, void *context)
{
    (void)context;
    return size_constant(symbol->pool, 16);
}

/* Orders strides as they are ordered unless a symbol is 0 or 1, where the order means nothing. */
static int64_t estimate(const struct size *size)
{
    return size_is_constant(size) ? size->value
                                  : size_substitute(size->pool, size, typical_value, NULL)->value;
}

struct stride_ranking {
    size_t count;
    int64_t sizes[GRAPH_MAX_RANK];
    int64_t strides[OP_MAX_PARAMETERS][GRAPH_MAX_RANK]; /* 0 where an operand is broadcast */
};

/* Positive if dimension `a` lies outside `b`, negative if inside, 0 if no operand says. */
static int compare_dims(const struct stride_ranking *ranking, size_t a, size_t b)
{
    for (size_t i = 0; i < ranking->count; i++) {
        const int64_t *strides = ranking->strides[i];
        if (strides[a] == 0 || strides[b] == 0)
            continue;
        if (strides[a] != strides[b])
            return strides[a] > strides[b] ? 1 : -1;
        if (ranking->sizes[a] > ranking->sizes[b])
            return 1;
    }
    return 0;
}

/* `order` lists the dimensions from the innermost out. */
static const struct size *const *strides_in_order(struct lowering *lw, struct shape shape,
                                                  const size_t *order)
{
    const struct size **strides = sizes_new(lw, shape.rank);
    const struct size *next = constant(lw, 1);
    for (size_t i = 0; i < shape.rank; i++) {
        strides[order[i]] = next;
        if (!size_is(shape.sizes[order[i]], 0))
            next = size_mul(next, shape.sizes[order[i]]);
    }
    return strides;
}

static void rank_operand(struct lowering *lw, struct stride_ranking *ranking, struct shape shape,
                         struct shape own, const struct size *const *strides)
{
    int64_t *row = ranking->strides[ranking->count++];
    size_t added = shape.rank - own.rank;
    strides = strides_or_contiguous(lw, own, strides);
    for (size_t d = 0; d < shape.rank; d++) {
        bool broadcast =
            d < added || (size_is(own.sizes[d - added], 1) && !size_is(shape.sizes[d], 1));
        row[d] = broadcast ? 0 : estimate(strides[d - added]);
    }
}

/* An insertion sort, as in eager: with an order that is only partial, the algorithm matters. */
static const struct size *const *ranked_strides(struct lowering *lw, struct stride_ranking *ranking,
                                                struct shape shape)
{
    size_t order[GRAPH_MAX_RANK];
    for (size_t i = 0; i < shape.rank; i++) {
        order[i] = shape.rank - 1 - i;
        ranking->sizes[i] = estimate(shape.sizes[i]);
    }
    for (size_t i = 1; i < shape.rank; i++) {
        size_t at = i;
        for (size_t before = i; before-- > 0;) {
            int comparison = compare_dims(ranking, order[before], order[at]);
            if (comparison < 0)
                break;
            if (comparison > 0) {
                size_t moved = order[at];
                order[at] = order[before];
                order[before] = moved;
                at = before;
            }
        }
    }
    return strides_in_order(lw, shape, order);
}

const struct size *const *strides_following(struct lowering *lw, struct shape shape,
                                            struct value *const *operands, size_t count)
{
    bool contiguous = true;
    for (size_t i = 0; i < count; i++)
        contiguous = contiguous && (!is_tensor(operands[i]) || !operands[i]->strides);
    if (contiguous)
        return NULL;

    struct stride_ranking ranking;
    ranking.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (is_tensor(operands[i]))
            rank_operand(lw, &ranking, shape, prim_shape(operands[i]->prim), operands[i]->strides);
    }
    const struct size *const *strides = ranked_strides(lw, &ranking, shape);
    return strides_agree(lw, shape, strides, NULL) ? NULL : strides;
}

bool strides_are_dense(struct lowering *lw, struct shape shape, const struct size *const *strides)
{
    struct stride_ranking ranking;
    ranking.count = 0;
    rank_operand(lw, &ranking, shape, shape, strides);
    return strides_agree(lw, shape, strides, ranked_strides(lw, &ranking, shape));
}

bool strides_overlap(struct lowering *lw, struct shape shape, const struct size *const *strides)
{
    for (size_t d = 0; strides && d < shape.rank; d++) {
        const struct size *inner_span = constant(lw, 1);
        for (size_t other = 0; other < shape.rank; other++) {
            bool is_inner = strides[other] == strides[d]
                                ? other > d
                                : size_is(size_le(strides[other], strides[d]), 1);
            if (is_inner)
                inner_span = size_add(
                    inner_span, size_mul(size_add_int(shape.sizes[other], -1), strides[other]));
        }
        if (!size_is(shape.sizes[d], 1) &&
            (size_is(strides[d], 0) || size_is(size_lt(strides[d], inner_span), 1)))
            return true;
    }
    return false;
}

const struct size *const *strides_channels_last(struct lowering *lw, struct shape shape)
{
    size_t order[GRAPH_MAX_RANK] = { 1 };
    for (size_t i = 1; i + 1 < shape.rank; i++)
        order[i] = shape.rank - i;
    order[shape.rank - 1] = 0;
    return strides_in_order(lw, shape, order);
}

bool tensor_is_channels_last(struct lowering *lw, const struct value *tensor)
{
    struct shape shape = prim_shape(as_tensor(lw, tensor));
    if ((shape.rank != 4 && shape.rank != 5) || tensor_has_strides(lw, tensor, NULL))
        return false;

    int64_t least = estimate(tensor->strides[1]);
    if (least == 0)
        return false;
    for (size_t i = 0; i < shape.rank; i++) {
        size_t d = i == 0 ? 1 : i + 1 == shape.rank ? 0 : shape.rank - i;
        int64_t stride = estimate(tensor->strides[d]);
        if (stride < least)
            return false;
        least = stride * MAX(estimate(shape.sizes[d]), 1);
    }
    return true;
}

const struct size *const *strides_of_format(struct lowering *lw, struct shape shape,
                                            const struct value *format)
{
    if (is_text(format, "contiguous_format"))
        return NULL;
    size_t rank = is_text(format, "channels_last") ? 4 : 5;
    if (rank == 5 && !is_text(format, "channels_last_3d"))
        fail(lw, "the memory format is unknown");
    if (shape.rank != rank)
        fail(lw, "%s needs rank %zu, not %zu", format->literal.text, rank, shape.rank);
    return strides_channels_last(lw, shape);
}

bool shapes_equal(struct shape a, struct shape b)
{
    bool equal = a.rank == b.rank;
    for (size_t d = 0; equal && d < a.rank; d++)
        equal = a.sizes[d] == b.sizes[d];
    return equal;
}

struct shape shape_broadcast(struct lowering *lw, struct shape a, struct shape b)
{
    struct shape longer = a.rank >= b.rank ? a : b, shorter = a.rank >= b.rank ? b : a;
    if (shorter.rank == 0 || shapes_equal(a, b))
        return longer;

    const struct size **sizes = sizes_copy(lw, longer);
    for (size_t d = 0; d < shorter.rank; d++) {
        const struct size **size = &sizes[d + longer.rank - shorter.rank];
        const struct size *other = shorter.sizes[d];
        if (size_is(other, 1))
            continue;
        if (!size_is(*size, 1))
            CHECK(lw, size_eq(*size, other), "sizes %s and %s do not broadcast", shape_text(lw, a),
                  shape_text(lw, b));
        if (size_is(*size, 1) || other->weight < (*size)->weight || size_is_constant(other))
            *size = other;
    }
    return (struct shape){ longer.rank, sizes };
}

struct prim *fit_dim(struct lowering *lw, struct prim *prim, size_t dim, const struct size *size)
{
    if (prim->shape[dim] == size)
        return prim;
    CHECK(lw, size_eq(prim->shape[dim], size), "dimension %zu of %s must have size %s", dim,
          shape_text(lw, prim_shape(prim)), size_text(size));
    return prim_slice(lw->program, prim, dim, constant(lw, 0), constant(lw, 1), size);
}

struct prim *broadcast_to(struct lowering *lw, struct prim *prim, struct shape shape)
{
    if (shapes_equal(prim_shape(prim), shape))
        return prim;
    if (prim->rank > shape.rank)
        fail(lw, "sizes %s do not broadcast to %s", shape_text(lw, prim_shape(prim)),
             shape_text(lw, shape));
    for (size_t d = 0; d < prim->rank; d++) {
        if (!size_is(prim->shape[d], 1))
            prim = fit_dim(lw, prim, d, shape.sizes[d + shape.rank - prim->rank]);
    }
    return prim_expand(lw->program, prim, shape);
}

enum dtype generated_dtype(struct lowering *lw, enum dtype dtype)
{
    if (!dtype_is_generated(dtype))
        decline(lw, "only the host computes with %s", dtype_text(dtype));
    return dtype;
}

struct prim *value_prim(struct lowering *lw, const struct value *value, enum dtype dtype)
{
    const struct shape scalar = { 0 };
    if (is_tensor(value) && value->prim->dtype == dtype)
        return value->prim;

    generated_dtype(lw, dtype);
    if (value->kind == VALUE_INT || value->kind == VALUE_BOOL)
        return prim_size(lw->program, dtype, scalar, value->size);
    if (value->kind == VALUE_REAL && !value->prim)
        return prim_real(lw->program, dtype, scalar, value->real);

    struct prim *prim = value->kind == VALUE_REAL ? value->prim : as_tensor(lw, value);
    generated_dtype(lw, prim->dtype);
    if (value->kind == VALUE_REAL && dtype_is_half(dtype))
        prim = prim_cast(lw->program, prim, DTYPE_F32);
    return prim_soft_cast(lw->program, prim, dtype);
}

struct value *convert(struct lowering *lw, struct value *value, enum dtype dtype)
{
    if (is_tensor(value) && value->prim->dtype == dtype)
        return value;
    if (lw->tracer) {
        struct argument arguments[] = { { NULL, value }, { "dtype", value_dtype(lw, dtype) } };
        return call_name(lw, is_tensor(value) ? "_to_copy" : "scalar_tensor", arguments, 2);
    }
    struct prim *prim = value_prim(lw, value, dtype);
    return tensor_new(lw, prim, strides_following(lw, prim_shape(prim), &value, 1));
}

static enum dtype promote_types(enum dtype a, enum dtype b)
{
    if (a == b)
        return a;
    if (dtype_category(a) != dtype_category(b))
        return dtype_category(a) > dtype_category(b) ? a : b;
    if (dtype_def(a)->size != dtype_def(b)->size)
        return dtype_def(a)->size > dtype_def(b)->size ? a : b;
    return dtype_is_float(a) ? DTYPE_F32 : DTYPE_I16; /* f16 with bf16; u8 with i8 */
}

enum dtype result_type(struct lowering *lw, struct value *const *values, size_t count)
{
    /* Tensors with dimensions outrank 0-d ones, which outrank numbers. A lesser rank decides only
     * if its category is higher. Bool is the identity of promotion. */
    enum dtype ranks[] = { DTYPE_BOOL, DTYPE_BOOL, DTYPE_BOOL };
    for (size_t i = 0; i < count; i++) {
        const struct value *value = values[i];
        if (is_tensor(value)) {
            enum dtype *rank = &ranks[value->prim->rank == 0];
            *rank = promote_types(*rank, generated_dtype(lw, value->prim->dtype));
        } else if (value->kind == VALUE_INT || value->kind == VALUE_REAL) {
            ranks[2] = promote_types(ranks[2], value->kind == VALUE_INT ? DTYPE_I64
                                                                        : lw->graph->default_dtype);
        }
    }
    enum dtype dtype = ranks[0];
    for (size_t i = 1; i < G_N_ELEMENTS(ranks); i++) {
        if (dtype_category(ranks[i]) > dtype_category(dtype))
            dtype = ranks[i];
    }
    return dtype;
}
