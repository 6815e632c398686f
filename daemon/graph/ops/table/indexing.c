/* Gathers and scatters: ops whose elements go where the values of a tensor say. */
#include "daemon/graph/ops/table/families.h"

enum {
    NO_WRAP,
    WRAP, /* a negative index counts from the end */
};

/* For each dimension of a source, the index of every selected element. */
struct selection {
    struct shape shape;
    struct prim *indices[GRAPH_MAX_RANK];
    uint32_t carried;              /* a bit for each dimension of the source that is not indexed */
    size_t places[GRAPH_MAX_RANK]; /* where in the shape those are */
    size_t start, end;             /* where in it the dimensions of the indices lie */
};

static bool is_mask(const struct value *index)
{
    return is_tensor(index) && (index->prim->dtype == DTYPE_BOOL || index->prim->dtype == DTYPE_U8);
}

static struct prim *index_prim(struct lowering *lw, const struct value *index)
{
    enum dtype dtype = as_tensor(lw, index)->dtype;
    if (dtype_category(dtype) != CATEGORY_INTEGER)
        fail(lw, "an index cannot be %s", dtype_text(dtype));
    return value_prim(lw, index, DTYPE_I64);
}

/* One entry for each dimension of `self`: null, or an index. A mask gives one for each of its. */
static void spell_out(struct lowering *lw, const struct prim *self, const struct value *given,
                      struct prim *indices[GRAPH_MAX_RANK])
{
    size_t dim = 0;
    for (size_t i = 0; i < given->count; i++) {
        struct value *index = given->items[i];
        size_t width = is_mask(index) ? index->prim->rank : 1;
        if (width == 0)
            decline(lw, "only the host indexes with a 0-d mask");
        if (dim + width > self->rank)
            fail(lw, "there are too many indices for %zu dimensions", self->rank);
        if (!is_mask(index)) {
            indices[dim++] = is_none(index) ? NULL : index_prim(lw, index);
            continue;
        }
        for (size_t d = 0; d < width; d++)
            fit_dim(lw, index->prim, d, self->shape[dim + d]);
        struct value *found = CALL(lw, "nonzero", index);
        for (size_t d = 0; d < width; d++)
            indices[dim++] = CALL(lw, "select", found, value_int(lw, 1), value_int(lw, d))->prim;
    }
}

/* Broadcasts an index over `shape`, in which its own dimensions end before the last `after`. */
static struct prim *spread(struct lowering *lw, struct prim *index, size_t after,
                           struct shape shape)
{
    const struct size **sizes = sizes_new(lw, index->rank + after);
    for (size_t d = 0; d < index->rank + after; d++)
        sizes[d] = d < index->rank ? index->shape[d] : constant(lw, 1);
    index = prim_reshape(lw->program, index, (struct shape){ index->rank + after, sizes });
    return broadcast_to(lw, index, shape);
}

/* NumPy's rule: the indices' shape replaces their dimensions if those are adjacent, and otherwise
 * comes first. */
static struct selection select_advanced(struct lowering *lw, const struct prim *self,
                                        const struct value *given)
{
    struct selection selection = { 0 };
    spell_out(lw, self, given, selection.indices);

    struct shape common = { 0 };
    size_t count = 0, first = 0, last = 0;
    for (size_t d = 0; d < self->rank; d++) {
        if (!selection.indices[d])
            continue;
        common = shape_broadcast(lw, common, prim_shape(selection.indices[d]));
        first = count++ ? first : d;
        last = d;
    }
    if (count == 0)
        fail(lw, "it needs at least one index");

    size_t at = last - first + 1 == count ? first : 0, rank = self->rank - count + common.rank;
    const struct size **sizes = sizes_new(lw, rank);
    size_t *places = selection.places, next = 0;
    for (size_t d = 0; d < common.rank; d++)
        sizes[at + d] = common.sizes[d];
    for (size_t d = 0; d < self->rank; d++) {
        if (selection.indices[d])
            continue;
        places[d] = next < at ? next : next + common.rank;
        sizes[places[d]] = self->shape[d];
        selection.carried |= UINT32_C(1) << d;
        next++;
    }

    selection.shape = (struct shape){ rank, sizes };
    selection.start = at;
    selection.end = at + common.rank;
    for (size_t d = 0; d < self->rank; d++) {
        struct prim **index = &selection.indices[d];
        *index = *index ? spread(lw, *index, rank - selection.end, selection.shape)
                        : prim_iota(lw->program, selection.shape, places[d]);
    }
    return selection;
}

/* An index as eager views it, since even the strides of its dimensions of size 1 have a say. */
static struct value *padded_index(struct lowering *lw, struct value *index,
                                  const struct selection *selection)
{
    struct shape whole = selection->shape;
    struct shape common = { selection->end - selection->start, whole.sizes + selection->start };
    const struct size **sizes = sizes_copy(lw, whole);
    for (size_t d = 0; d < whole.rank; d++)
        sizes[d] = d < selection->start || d >= selection->end ? constant(lw, 1) : sizes[d];
    return CALL(lw, "reshape", CALL(lw, "expand", index, value_shape(lw, common)),
                value_shape(lw, (struct shape){ whole.rank, sizes }));
}

/* Eager keeps the order in memory of the dimensions that are not indexed, and of the indices'. */
static const struct size *const *indexed_strides(struct lowering *lw, const struct op_call *call,
                                                 const struct selection *selection,
                                                 struct prim *result)
{
    const struct value *self = ARG("self"), *indices = ARG("indices");
    const struct size **strides = sizes_new(lw, result->rank);
    for (size_t d = 0; d < result->rank; d++)
        strides[d] = constant(lw, 0);
    for (size_t d = 0; d < self->prim->rank; d++) {
        if (selection->carried >> d & 1)
            strides[selection->places[d]] = tensor_strides(lw, self)[d];
    }
    struct value *models[OP_MAX_PARAMETERS] = { tensor_new(lw, result, strides) };
    size_t count = 1;
    for (size_t i = 0; i < indices->count && count < OP_MAX_PARAMETERS; i++) {
        if (is_tensor(indices->items[i]) && !is_mask(indices->items[i]))
            models[count++] = padded_index(lw, indices->items[i], selection);
    }
    return strides_following(lw, selection->shape, models, count);
}

static struct value *lower_index(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, ARG("self"));
    struct selection selection = select_advanced(lw, self, ARG("indices"));
    struct prim *found = prim_gather(lw->program, self, selection.indices, call->op->def->variant);
    return tensor_new(lw, found, indexed_strides(lw, call, &selection, found));
}

static enum combine combine_named(struct lowering *lw, const struct value *name)
{
    static const struct {
        const char *name;
        enum combine combine;
    } combines[] = {
        { "add", COMBINE_SUM },   { "sum", COMBINE_SUM },  { "multiply", COMBINE_PROD },
        { "prod", COMBINE_PROD }, { "amax", COMBINE_MAX }, { "amin", COMBINE_MIN },
    };
    if (is_none(name))
        return COMBINE_REPLACE;
    for (size_t i = 0; i < G_N_ELEMENTS(combines); i++) {
        if (is_text(name, combines[i].name))
            return combines[i].combine;
    }
    fail(lw, "the reduction %s is unknown", name->literal.text);
}

static struct prim *updates_for(struct lowering *lw, const struct prim *self,
                                const struct value *updates, enum combine combine)
{
    if (combine != COMBINE_REPLACE)
        generated_dtype(lw, self->dtype);
    if (is_tensor(updates) && updates->prim->rank > 0 && updates->prim->dtype != self->dtype)
        fail(lw, "%s cannot be written into %s", dtype_text(updates->prim->dtype),
             dtype_text(self->dtype));
    return value_prim(lw, updates, self->dtype);
}

static struct value *lower_place(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, ARG("self"));
    enum combine combine = combine_named(lw, ARG("reduce"));
    struct selection selection = select_advanced(lw, self, ARG("indices"));
    struct prim *updates = updates_for(lw, self, ARG("values"), combine);
    while (updates->rank > selection.shape.rank && size_is(updates->shape[0], 1))
        updates = prim_reshape(lw->program, updates,
                               (struct shape){ updates->rank - 1, updates->shape + 1 });
    updates = broadcast_to(lw, updates, selection.shape);
    return tensor_new(lw,
                      prim_scatter(lw->program, self, selection.indices, updates, combine,
                                   as_truth(lw, ARG("wrap"))),
                      NULL);
}

static void require_within(struct lowering *lw, struct shape index, const struct prim *tensor,
                           size_t except)
{
    if (index.rank != tensor->rank)
        fail(lw, "the index has %zu dimensions, and must have %zu", index.rank, tensor->rank);
    for (size_t d = 0; d < index.rank; d++) {
        if (d != except)
            CHECK(lw, size_le(index.sizes[d], tensor->shape[d]),
                  "the index's sizes %s exceed %s in dimension %zu", shape_text(lw, index),
                  shape_text(lw, prim_shape(tensor)), d);
    }
}

static struct selection select_along(struct lowering *lw, const struct op_call *call,
                                     const struct prim *self)
{
    struct prim *index = at_least_1d(lw, index_prim(lw, ARG("index")));
    size_t dim = as_dim(lw, ARG("dim"), self->rank);
    require_within(lw, prim_shape(index), self, dim);
    struct selection selection = { .shape = prim_shape(index) };
    for (size_t d = 0; d < self->rank; d++)
        selection.indices[d] = d == dim ? index : prim_iota(lw->program, selection.shape, d);
    return selection;
}

static bool selects_nothing(struct lowering *lw, const struct op_call *call)
{
    return size_is(prim_numel(lw->program, as_tensor(lw, ARG("index"))), 0);
}

static struct value *lower_gather(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = at_least_1d(lw, as_tensor(lw, ARG("self")));
    struct shape shape = prim_shape(as_tensor(lw, ARG("index")));
    if (selects_nothing(lw, call))
        return CALL(lw, "new_empty", ARG("self"), value_shape(lw, shape));
    struct prim *found =
        prim_gather(lw->program, self, select_along(lw, call, self).indices, false);
    return tensor_new(lw, prim_reshape(lw->program, found, shape), NULL);
}

static struct value *lower_scatter(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = at_least_1d(lw, as_tensor(lw, ARG("self")));
    enum combine combine = combine_named(lw, ARG("reduce"));
    if (selects_nothing(lw, call))
        return ARG("self");

    if (is_number(call->values[3]))
        CALL(lw, "fitting", call->values[3], value_dtype(lw, self->dtype));
    struct selection selection = select_along(lw, call, self);
    struct prim *updates = updates_for(lw, self, call->values[3], combine);
    if (updates->rank > 0)
        require_within(lw, selection.shape, updates, GRAPH_MAX_RANK);
    for (size_t d = 0; d < updates->rank; d++)
        updates = prim_slice(lw->program, updates, d, constant(lw, 0), constant(lw, 1),
                             selection.shape.sizes[d]);
    updates = broadcast_to(lw, updates, selection.shape);
    struct prim *changed =
        prim_scatter(lw->program, self, selection.indices, updates, combine, false);
    return tensor_new(lw, prim_reshape(lw->program, changed, prim_shape(ARG("self")->prim)), NULL);
}

#define ALONG "Tensor self, int dim, Tensor index"
#define PUT "Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False"
#define TO_SOURCE(gradient) "d_src = pad_to(" gradient ", src.shape)"

const struct op_def index_ops[] = {
    { "index.Tensor(Tensor self, Tensor?[] indices); "
      "_unsafe_index.Tensor(Tensor self, Tensor?[] indices)",
      .layout = LAYOUT_OWN, .lower = lower_index, .variant = WRAP,
      .gradient = "d_self = index_put(new_zeros(grad, self.shape), indices, grad, True)" },
    { "helper::pick(Tensor self, Tensor?[] indices)", .lower = lower_index, .variant = NO_WRAP },
    { "helper::place(Tensor self, Tensor?[] indices, Any values, str? reduce=None, bool "
      "wrap=False)",
      .lower = lower_place },

    /* One value through one mask needs no list of positions. */
    { "index_put(" PUT "); _unsafe_index_put(" PUT "); _index_put_impl(" PUT ", bool unsafe=False)",
      .layout = LAYOUT_PRESERVED,
      .formula = "mask = indices[-1]; skipped = len(indices) - 1;"
                 "rest = part(self.shape, skipped + mask.ndim);"
                 "value = soften(reshape(values, []), self.dtype);"
                 "covered = broadcast_to(reshape(mask, mask.shape + [1] * len(rest)), self.shape);"
                 "where(covered, self + value if accumulate else value, self) "
                 "if mask and mask.dtype == bool and equals(values.numel, 1) and "
                 "equals(part(indices, 0, -1), [None] * skipped) and "
                 "equals(part(self.shape, skipped), mask.shape + rest) else "
                 "place(self, indices, values, 'sum' if accumulate else None, True)",
      .gradient = "d_self = grad if accumulate else index_put(grad, indices, new_zeros(grad, []));"
                  "d_values = index(grad, indices)" },

    { "gather(" ALONG ", *, bool sparse_grad=False)", .lower = lower_gather,
      .gradient = "d_self = scatter_add(new_zeros(grad, self.shape), dim, index, grad)" },
    { "helper::pad_to(Tensor self, SymInt[] size, int dim=0)",
      .formula = "self if equals(self.shape, size) else "
                 "new_zeros(self, size) if equals(self.numel, 0) else "
                 "reshape(self, size) if self.ndim == 0 or not size else pad_to("
                 "slice_backward(self, replace(self.shape, dim, [size[dim]]), dim, 0, "
                 "self.shape[dim], 1), size, dim + 1)" },
    { "scatter.src(" ALONG ", Tensor src); scatter.value(" ALONG ", Scalar value)",
      .lower = lower_scatter,
      .gradient = "d_self = scatter(grad, dim, index, 0);" TO_SOURCE("gather(grad, dim, index)") },
    { "helper::scatter_by(" ALONG ", Any src, str reduce)", .lower = lower_scatter },
    { "scatter.reduce(" ALONG ", Tensor src, *, str reduce); "
      "scatter.value_reduce(" ALONG ", Scalar value, *, str reduce)",
      .formula = "source = src or full_like(index, value, dtype=self.dtype);"
                 "scatter_reduce(self, dim, index, source, 'sum' if reduce == 'add' else 'prod')" },
    { "scatter_add(" ALONG ", Tensor src)",
      .formula = "soften(scatter_by(widen(self), dim, index, widen(src), 'sum'), self.dtype)",
      .gradient = "d_self = grad;" TO_SOURCE("gather(grad, dim, index)") },

    /* Without `self`, a place that is written starts from a neutral value: for an extreme, any of
     * its sources is one. */
    { "scatter_reduce.two(" ALONG ", Tensor src, str reduce, *, bool include_self=True)",
      .formula = "x = widen(self); s = widen(src);"
                 "neutral = s if reduce == 'amax' or reduce == 'amin' else reduce == 'prod';"
                 "start = x if include_self else scatter(x, dim, index, neutral);"
                 "total = scatter_by(start, dim, index, s, 'sum' if reduce == 'mean' else reduce);"
                 "n = contributions(self, dim, index, include_self);"
                 "soften(total if reduce != 'mean' else total / n if x.is_float else total // n, "
                 "self.dtype)",
      .gradient =
          "used = within(src, index.shape); kept = 1 if include_self else "
          "scatter(ones_like(self), dim, index, 0);"
          "share = grad / contributions(self, dim, index, include_self) if reduce == 'mean' else "
          "grad;"
          "own_hit = (self == result) * kept; hit = used == gather(result, dim, index);"
          "split = grad / scatter_add(cast(own_hit, grad.dtype), dim, index, cast(hit, "
          "grad.dtype));"
          "start = self if include_self else scatter(self, dim, index, 1);"
          "zeros = scatter_add(cast(start == 0, int64), dim, index, cast(used == 0, int64));"
          "own = where(start == 0, 1, start); safe = where(used == 0, 1, used);"
          "rest = grad * scatter_reduce(own, dim, index, safe, 'prod');"
          "extreme = reduce == 'amax' or reduce == 'amin';"
          "d_self = own_hit * split if extreme else "
          "kept * (where(zeros == (start == 0), rest / own, 0) if reduce == 'prod' else "
          "share);" TO_SOURCE("hit * gather(split, dim, index) if extreme else "
                              "where(gather(zeros, dim, index) == (used == 0), "
                              "gather(rest, dim, index) / safe, 0) if reduce == 'prod' else "
                              "gather(share, dim, index)") },
    { "helper::contributions(" ALONG ", bool include_self)",
      .formula = "clamp(scatter_add(full(self.shape, include_self, dtype=int64), dim, index, "
                 "ones_like(index, dtype=int64)), 1)" },
    { "helper::within(Tensor self, SymInt[] size, int dim=0)",
      .formula = "self if equals(self.shape, size) else "
                 "new_zeros(self, size) if equals(product(size), 0) else "
                 "reshape(self, size) if self.ndim == 0 else "
                 "select(self, 0, 0) if not size else "
                 "within(narrow(self, dim, 0, size[dim]), size, dim + 1)" },
    { 0 },
};
