#include "daemon/graph/ops/declared.h"

static const struct size *bind_symbol(const struct size *symbol, void *context)
{
    struct lowering *lw = context;
    const struct size *meaning = g_hash_table_lookup(lw->symbols, symbol);
    if (meaning)
        return meaning;
    g_hash_table_insert(lw->symbols, (void *)symbol, (void *)symbol);
    return symbol;
}

const struct size *resolve_size(struct lowering *lw, const struct size *size)
{
    return size->unbacked ? size_substitute(size->pool, size, bind_symbol, lw) : size;
}

static const struct size *const *resolve_sizes(struct lowering *lw, const struct size *const *sizes,
                                               size_t rank)
{
    if (!sizes)
        return NULL;
    const struct size **resolved = sizes_new(lw, rank);
    for (size_t d = 0; d < rank; d++)
        resolved[d] = resolve_size(lw, sizes[d]);
    return resolved;
}

const struct type *resolve_type(struct lowering *lw, const struct type *type)
{
    if (!type || type->kind == TYPE_NONE || type->kind == TYPE_FLOAT)
        return type;
    if (type->kind == TYPE_TENSOR)
        return type_tensor(lw->graph, type->dtype, type->rank,
                           resolve_sizes(lw, type->sizes, type->rank),
                           resolve_sizes(lw, type->strides, type->rank));
    if (type->kind != TYPE_TUPLE)
        return type_scalar(
            lw->graph, type->kind,
            resolve_size(lw, type->value ? type->value : size_fresh_symbol(lw->graph->sizes)));

    const struct type **items = ARENA_NEW(lw->arena, const struct type *, type->count);
    for (size_t i = 0; i < type->count; i++)
        items[i] = resolve_type(lw, type->items[i]);
    return type_tuple(lw->graph, items, type->count);
}

/* Some unbacked symbol in the size that nothing has bound, or null. */
static const struct size *unbound_symbol(struct lowering *lw, const struct size *size)
{
    if (!size || !size->unbacked)
        return NULL;
    if (size->kind == SIZE_SYMBOL)
        return g_hash_table_contains(lw->symbols, size) ? NULL : size;
    const struct size *symbol = NULL;
    for (size_t i = 0; !symbol && i < size->count; i++)
        symbol = unbound_symbol(lw, size->operands[i]);
    return symbol;
}

const struct size *symbol_for_result(struct lowering *lw)
{
    const struct type *type = lw->node->type;
    const struct size *symbol = NULL;
    if (type && type->value && unbound_symbol(lw, type->value) == type->value)
        symbol = type->value;
    for (size_t d = 0; type && !symbol && d < type->rank; d++) {
        if (unbound_symbol(lw, type->sizes[d]) == type->sizes[d])
            symbol = type->sizes[d];
    }
    return bind_symbol(symbol ? symbol : size_fresh_symbol(lw->graph->sizes), lw);
}

static _Noreturn void fail_mismatch(struct lowering *lw, const struct value *value,
                                    const struct type *declared)
{
    fail(lw, "its type is stated as %s, but the op gives %s", type_text(lw->graph, declared),
         type_text(lw->graph, type_of(lw, value)));
}

/* The size to carry on with, or null if the two cannot be equal. */
static const struct size *agree(struct lowering *lw, const struct size *inferred,
                                const struct size *declared)
{
    const struct size *unbound = unbound_symbol(lw, declared);
    if (unbound == declared)
        g_hash_table_insert(lw->symbols, (void *)declared, (void *)inferred);
    if (unbound)
        return inferred;
    declared = resolve_size(lw, declared);
    if (size_is(size_eq(inferred, declared), 0))
        return NULL;
    return size_is_constant(inferred) ? inferred : declared;
}

static bool may_have_strides(struct lowering *lw, const struct value *tensor,
                             const struct size *const *strides)
{
    const struct size *const *own = tensor_strides(lw, tensor);
    for (size_t d = 0; d < tensor->prim->rank; d++) {
        if (!size_is(tensor->prim->shape[d], 1) && size_is(size_eq(own[d], strides[d]), 0))
            return false;
    }
    return true;
}

static struct value *conform_strides(struct lowering *lw, struct value *tensor,
                                     const struct type *declared, bool is_view)
{
    struct shape shape = prim_shape(tensor->prim);
    for (size_t d = 0; declared->strides && d < shape.rank; d++) {
        if (unbound_symbol(lw, declared->strides[d]))
            return tensor;
    }
    const struct size *const *strides = resolve_sizes(lw, declared->strides, shape.rank);
    if (!strides || shapes_equal((struct shape){ shape.rank, strides },
                                 (struct shape){ shape.rank, tensor_strides(lw, tensor) }))
        return tensor;
    if (tensor_has_strides(lw, tensor, strides))
        return tensor_view(lw, tensor, tensor->prim, strides, tensor->offset);

    /* A view stays one, unless its strides are sure to be other than the stated ones. */
    if ((is_view && may_have_strides(lw, tensor, strides)) ||
        !strides_are_dense(lw, shape, strides))
        return tensor;
    return tensor_new(lw, tensor->prim, strides);
}

static struct value *conform_tensor(struct lowering *lw, struct value *tensor,
                                    const struct type *declared)
{
    if (!is_tensor(tensor) || tensor->prim->dtype != declared->dtype ||
        tensor->prim->rank != declared->rank)
        fail_mismatch(lw, tensor, declared);

    struct prim *prim = tensor->prim;
    bool is_view = lw->aliases || prim != tensor->storage->value;
    for (size_t d = 0; d < declared->rank; d++) {
        const struct size *size = agree(lw, prim->shape[d], declared->sizes[d]);
        if (!size)
            fail_mismatch(lw, tensor, declared);
        prim = fit_dim(lw, prim, d, size);
    }
    if (prim != tensor->prim)
        tensor = is_view || tensor->strides
                     ? tensor_view(lw, tensor, prim, tensor->strides, tensor->offset)
                     : tensor_new(lw, prim, NULL);
    return conform_strides(lw, tensor, declared, is_view);
}

static struct value *conform_number(struct lowering *lw, struct value *number,
                                    const struct type *declared)
{
    if (!is_number(number))
        fail_mismatch(lw, number, declared);
    if (number->kind != VALUE_INT || declared->kind != TYPE_INT || !declared->value)
        return number;

    /* PyTorch writes later sizes in terms of what an assertion has told it, so one that is stated
     * may stand only once that has run. The inferred one always does. */
    if (!agree(lw, number->size, declared->value))
        fail_mismatch(lw, number, declared);
    return number;
}

struct value *conform(struct lowering *lw, struct value *value, const struct type *declared)
{
    if (!declared || declared->kind == TYPE_NONE)
        return value;
    if (declared->kind == TYPE_TENSOR)
        return conform_tensor(lw, value, declared);
    if (declared->kind != TYPE_TUPLE)
        return conform_number(lw, value, declared);

    /* Items are checked by the nodes that take them. */
    if (value->kind != VALUE_LIST || value->count < declared->count)
        fail_mismatch(lw, value, declared);
    return value;
}

const struct type *type_of(struct lowering *lw, const struct value *value)
{
    switch (value->kind) {
    case VALUE_TENSOR:
        return type_tensor(lw->graph, value->prim->dtype, value->prim->rank, value->prim->shape,
                           tensor_has_strides(lw, value, NULL) ? NULL : value->strides);
    case VALUE_LIST: {
        const struct type **items = ARENA_NEW(lw->arena, const struct type *, value->count);
        for (size_t i = 0; i < value->count; i++)
            items[i] = type_of(lw, value->items[i]);
        return type_tuple(lw->graph, items, value->count);
    }
    case VALUE_BOOL:
        return type_scalar(lw->graph, TYPE_BOOL, value->size);
    case VALUE_INT:
        return type_scalar(lw->graph, TYPE_INT, value->size);
    default:
        return type_scalar(lw->graph, value->kind == VALUE_REAL ? TYPE_FLOAT : TYPE_NONE, NULL);
    }
}
