/* Ops whose results share the storage of their first argument. */
#include <inttypes.h>

#include "daemon/graph/ops/table/families.h"

/* The sizes and strides of a view in the making. */
struct frame {
    size_t rank;
    const struct size **sizes, **strides;
};

static struct frame frame_new(struct lowering *lw, size_t room)
{
    return (struct frame){ 0, sizes_new(lw, room), sizes_new(lw, room) };
}

static void frame_add(struct frame *frame, const struct size *size, const struct size *stride)
{
    frame->sizes[frame->rank] = size;
    frame->strides[frame->rank++] = stride;
}

static struct shape frame_shape(struct frame frame)
{
    return (struct shape){ frame.rank, frame.sizes };
}

static struct value *reshaped(struct lowering *lw, const struct value *self, struct frame frame)
{
    return tensor_view(lw, self, prim_reshape(lw->program, self->prim, frame_shape(frame)),
                       self->strides ? frame.strides : NULL, self->offset);
}

static struct shape inferred_shape(struct lowering *lw, const struct prim *self, struct shape given)
{
    const struct size **sizes = sizes_copy(lw, given), **open = NULL;
    const struct size *numel = prim_numel(lw->program, self), *known = constant(lw, 1);
    for (size_t d = 0; d < given.rank; d++) {
        if (size_is(sizes[d], -1) && !open) {
            open = &sizes[d];
            continue;
        }
        CHECK(lw, size_le(constant(lw, 0), sizes[d]), "%s is not a shape", shape_text(lw, given));
        known = size_mul(known, sizes[d]);
    }
    if (open && size_is(known, 0))
        fail(lw, "the -1 in %s could be any size", shape_text(lw, given));
    if (open) {
        *open = size_divide_exactly(numel, known);
        *open = *open ? *open : size_floordiv(numel, size_max(known, constant(lw, 1)));
        known = size_mul(known, *open);
    }
    CHECK(lw, size_eq(known, numel), "sizes %s cannot be viewed as %s",
          shape_text(lw, prim_shape(self)), shape_text(lw, given));
    return (struct shape){ given.rank, sizes };
}

/* Deals the new dimensions out over each run of old ones that is contiguous in itself. Null if one
 * would straddle two runs. */
static const struct size **reshaped_strides(struct lowering *lw, const struct value *self,
                                            struct shape shape)
{
    const struct prim *old = self->prim;
    const struct size **strides = sizes_new(lw, shape.rank);
    const struct size *one = constant(lw, 1), *run = one, *dealt = one;
    const struct size *base = self->strides[old->rank - 1];
    size_t left = shape.rank;
    for (size_t d = old->rank; d-- > 0;) {
        run = size_mul(run, old->shape[d]);
        if (d > 0 && (size_is(old->shape[d - 1], 1) || self->strides[d - 1] == size_mul(run, base)))
            continue;
        while (left > 0 && (dealt != run || size_is(shape.sizes[left - 1], 1))) {
            strides[--left] = size_mul(dealt, base);
            dealt = size_mul(dealt, shape.sizes[left]);
        }
        if (dealt != run)
            return NULL;
        base = d > 0 ? self->strides[d - 1] : base;
        run = dealt = one;
    }
    return left == 0 ? strides : NULL;
}

/* `view` copies where `reshape` would, because printed text need not state its inputs' strides. */
static struct value *lower_reshape(struct lowering *lw, const struct op_call *call)
{
    const struct value *self = call->values[0];
    struct shape shape = inferred_shape(lw, as_tensor(lw, self), as_sizes(lw, call->values[1]));
    struct prim *prim = prim_reshape(lw->program, self->prim, shape);
    if (tensor_has_strides(lw, self, NULL))
        return tensor_view(lw, self, prim, NULL, self->offset);
    const struct size **strides = reshaped_strides(lw, self, shape);
    return strides ? tensor_view(lw, self, prim, strides, self->offset)
                   : tensor_new(lw, prim, NULL);
}

static struct value *permuted(struct lowering *lw, const struct value *self, const size_t *order)
{
    const struct size *const *old = tensor_strides(lw, self);
    const struct size **strides = sizes_new(lw, self->prim->rank);
    for (size_t d = 0; d < self->prim->rank; d++)
        strides[d] = old[order[d]];
    return tensor_view(lw, self, prim_permute(lw->program, self->prim, order), strides,
                       self->offset);
}

static struct value *lower_permute(struct lowering *lw, const struct op_call *call)
{
    const struct value *dims = ARG("dims");
    size_t rank = as_tensor(lw, ARG("self"))->rank, order[GRAPH_MAX_RANK] = { 0 };
    if (dims->count != rank)
        fail(lw, "%zu dimensions are given for a tensor of %zu", dims->count, rank);
    as_dims(lw, dims, rank);
    for (size_t d = 0; d < rank; d++)
        order[d] = as_dim(lw, dims->items[d], rank);
    return permuted(lw, ARG("self"), order);
}

/* Puts the dimensions of argument 1 in the places of argument 2; the others keep their order. */
static struct value *lower_movedim(struct lowering *lw, const struct op_call *call)
{
    const struct value *from = call->values[1], *to = call->values[2];
    size_t rank = as_tensor(lw, ARG("self"))->rank, order[GRAPH_MAX_RANK] = { 0 };
    if (from->count != to->count)
        fail(lw, "the source and the destination differ in length");
    uint32_t moved = from->count ? as_dims(lw, from, rank) : 0;
    uint32_t taken = to->count ? as_dims(lw, to, rank) : 0;
    for (size_t i = 0; i < from->count; i++)
        order[as_dim(lw, to->items[i], rank)] = as_dim(lw, from->items[i], rank);
    for (size_t d = 0, next = 0; d < rank; d++) {
        if (taken >> d & 1)
            continue;
        while (moved >> next & 1)
            next++;
        order[d] = next++;
    }
    return permuted(lw, ARG("self"), order);
}

static struct value *lower_expand(struct lowering *lw, const struct op_call *call)
{
    const struct value *self = ARG("self");
    struct shape old = prim_shape(as_tensor(lw, self)), given = as_sizes(lw, ARG("size"));
    if (given.rank < old.rank)
        fail(lw, "sizes %s cannot be expanded to %s", shape_text(lw, old), shape_text(lw, given));

    const struct size *const *strides = tensor_strides(lw, self);
    struct frame frame = frame_new(lw, given.rank);
    size_t added = given.rank - old.rank;
    for (size_t d = 0; d < given.rank; d++) {
        const struct size *had = d < added ? constant(lw, 1) : old.sizes[d - added];
        const struct size *size = d >= added && size_is(given.sizes[d], -1) ? had : given.sizes[d];
        CHECK(lw, size_le(constant(lw, 0), size), "%s is not a shape", shape_text(lw, given));
        bool repeats = d < added || (size_is(had, 1) && !size_is(size, 1));
        frame_add(&frame, size, repeats ? constant(lw, 0) : strides[d - added]);
    }
    return tensor_view(lw, self, broadcast_to(lw, self->prim, frame_shape(frame)), frame.strides,
                       self->offset);
}

static struct value *without_units(struct lowering *lw, const struct value *self, uint32_t dims)
{
    const struct size *const *strides = tensor_strides(lw, self);
    struct frame frame = frame_new(lw, self->prim->rank);
    for (size_t d = 0; d < self->prim->rank; d++) {
        if (!(dims >> d & 1) || !size_is(self->prim->shape[d], 1))
            frame_add(&frame, self->prim->shape[d], strides[d]);
    }
    return reshaped(lw, self, frame);
}

static struct value *lower_squeeze(struct lowering *lw, const struct op_call *call)
{
    const struct value *dim = ARG("dim");
    struct shape shape = prim_shape(as_tensor(lw, ARG("self")));
    uint32_t dims = dim->kind == VALUE_LIST && dim->count == 0 ? 0 : as_dims(lw, dim, shape.rank);

    /* A dynamic size is kept, since the result's rank is fixed. */
    for (size_t d = 0; d < shape.rank; d++) {
        if (dims >> d & 1 && !size_is(shape.sizes[d], 1))
            CHECK(lw, size_ne(shape.sizes[d], constant(lw, 1)),
                  "the graph keeps dimension %zu of %s, so its size must not be 1", d,
                  shape_text(lw, shape));
    }
    return without_units(lw, ARG("self"), dims);
}

static struct value *lower_unsqueeze(struct lowering *lw, const struct op_call *call)
{
    const struct value *self = ARG("self");
    struct shape old = prim_shape(as_tensor(lw, self));
    const struct size *const *strides = tensor_strides(lw, self);
    struct frame frame = frame_new(lw, old.rank + 1);
    size_t dim = as_dim(lw, ARG("dim"), old.rank + 1);
    for (size_t d = 0; d <= old.rank; d++) {
        if (d == dim)
            frame_add(&frame, constant(lw, 1),
                      d < old.rank ? size_mul(old.sizes[d], strides[d]) : constant(lw, 1));
        if (d < old.rank)
            frame_add(&frame, old.sizes[d], strides[d]);
    }
    return reshaped(lw, self, frame);
}

struct span span_of_slice(struct lowering *lw, const struct op_call *call, const struct size *size)
{
    const struct size *zero = constant(lw, 0), *start = zero, *end = size;
    const struct size *step = as_size(lw, ARG("step"));
    CHECK(lw, size_lt(zero, step), "the step must be positive");

    /* No size comes near these, and arithmetic on them would overflow. */
    const struct size *far = constant(lw, INT64_C(1) << 60), *far_back = size_mul_int(far, -1);
    if (!is_none(ARG("start"))) {
        start = as_size(lw, ARG("start"));
        start = size_is_constant(start) ? size_max(size_min(start, far), far_back) : start;
        start = size_max(size_from_end(start, size), zero);
    }
    const struct size *given = is_none(ARG("end")) ? far : as_size(lw, ARG("end"));
    if (!size_is_constant(given) || given->value < far->value)
        end = size_min(
            size_from_end(size_is_constant(given) ? size_max(given, far_back) : given, size), size);

    const struct size *length = size_ceildiv(size_max(size_sub(end, start), zero), step);
    return (struct span){ size_is(length, 0) ? size_min(start, size) : start, step, length };
}

static struct value *sliced(struct lowering *lw, const struct value *self, size_t dim,
                            struct span span)
{
    const struct size *const *old = tensor_strides(lw, self);
    const struct size **strides = sizes_copy(lw, (struct shape){ self->prim->rank, old });
    strides[dim] = size_mul(old[dim], span.step);
    return tensor_view(lw, self,
                       prim_slice(lw->program, self->prim, dim, span.start, span.step, span.length),
                       strides, size_add(self->offset, size_mul(span.start, old[dim])));
}

static size_t sliced_dim(struct lowering *lw, const struct op_call *call)
{
    size_t rank = as_tensor(lw, ARG("self"))->rank;
    if (rank == 0)
        fail(lw, "a 0-d tensor has no dimension to slice");
    return as_dim(lw, ARG("dim"), rank);
}

static struct value *lower_slice(struct lowering *lw, const struct op_call *call)
{
    size_t dim = sliced_dim(lw, call);
    return sliced(lw, ARG("self"), dim, span_of_slice(lw, call, ARG("self")->prim->shape[dim]));
}

static struct value *narrowed(struct lowering *lw, const struct value *self, size_t dim,
                              const struct size *start, const struct size *length)
{
    const struct size *size = self->prim->shape[dim], *zero = constant(lw, 0);
    CHECK(lw,
          size_min(size_min(size_le(zero, start), size_le(zero, length)),
                   size_le(size_add(start, length), size)),
          "%s elements from %s are out of range for dimension %zu of size %s", size_text(length),
          size_text(start), dim, size_text(size));
    return sliced(lw, self, dim, (struct span){ start, constant(lw, 1), length });
}

static struct value *lower_narrow(struct lowering *lw, const struct op_call *call)
{
    size_t dim = sliced_dim(lw, call);
    const struct value *self = ARG("self");
    return narrowed(lw, self, dim, size_from_end(as_size(lw, ARG("start")), self->prim->shape[dim]),
                    as_size(lw, ARG("length")));
}

static struct value *lower_split_with_sizes(struct lowering *lw, const struct op_call *call)
{
    size_t dim = sliced_dim(lw, call);
    const struct value *self = ARG("self"), *lengths = call->values[1];
    const struct size *start = constant(lw, 0);
    struct value *pieces = value_list(lw, lengths->count);
    for (size_t i = 0; i < lengths->count; i++) {
        const struct size *length = as_size(lw, lengths->items[i]);
        pieces->items[i] = narrowed(lw, self, dim, start, length);
        start = size_add(start, length);
    }
    CHECK(lw, size_eq(start, self->prim->shape[dim]), "the pieces add up to %s, not to %s",
          size_text(start), size_text(self->prim->shape[dim]));
    return pieces;
}

/* A number of results. If it is symbolic, the node's stated type tells it. */
static struct value *lower_piece_count(struct lowering *lw, const struct op_call *call)
{
    const struct size *count = as_size(lw, ARG("count"));
    const struct type *type = lw->node->type;
    if (!size_is_constant(count) && type && type->kind == TYPE_TUPLE) {
        CHECK(lw, size_eq(count, constant(lw, type->count)), "there must be %zu pieces",
              type->count);
        return value_int(lw, type->count);
    }
    if (as_int(lw, ARG("count")) > GRAPH_MAX_NODES)
        fail(lw, "%" PRId64 " pieces are too many", count->value);
    return ARG("count");
}

static struct value *lower_unbind(struct lowering *lw, const struct op_call *call)
{
    size_t dim = sliced_dim(lw, call);
    const struct value *self = ARG("self");
    struct value *count = CALL(lw, "piece_count", value_size(lw, self->prim->shape[dim]));
    struct value *pieces = value_list(lw, as_int(lw, count));
    for (size_t i = 0; i < pieces->count; i++)
        pieces->items[i] = without_units(
            lw, narrowed(lw, self, dim, constant(lw, i), constant(lw, 1)), UINT32_C(1) << dim);
    return pieces;
}

static struct value *lower_as_strided(struct lowering *lw, const struct op_call *call)
{
    const struct value *self = ARG("self");
    as_tensor(lw, self);
    struct shape shape = as_sizes(lw, ARG("size")), strides = as_sizes(lw, ARG("stride"));
    const struct size *offset =
        is_none(ARG("storage_offset")) ? self->offset : as_size(lw, ARG("storage_offset"));
    if (shape.rank != strides.rank)
        fail(lw, "there are %zu sizes and %zu strides", shape.rank, strides.rank);

    const struct size *least = offset, *zero = constant(lw, 0);
    for (size_t d = 0; d < shape.rank; d++)
        least = size_min(least, size_min(shape.sizes[d], strides.sizes[d]));
    CHECK(lw, size_le(zero, least), "a size, a stride or the offset is negative");
    const struct size *span = strides_span(lw, shape, strides.sizes);
    const struct size *room = as_size(lw, CALL(lw, "storage_size", ARG("self")));
    CHECK(lw, size_max(size_eq(span, zero), size_le(size_add(offset, span), room)),
          "the view reaches past the %s elements of its base", size_text(room));
    struct prim *prim =
        storage_view(lw, self->storage, self->prim->dtype, shape, strides.sizes, offset);
    return tensor_view(lw, self, prim, strides.sizes, offset);
}

static struct value *lower_storage_size(struct lowering *lw, const struct op_call *call)
{
    size_t element_size = dtype_def(as_tensor(lw, ARG("self"))->dtype)->size;
    const struct storage *storage = ARG("self")->storage;
    const struct size *span = strides_span(lw, prim_shape(storage->value), storage->strides);
    return value_size(lw, size_rescale(span, dtype_def(storage->value->dtype)->size, element_size));
}

#define RESHAPES .write_back = WRITE_BACK_RESHAPE, .gradient = "d_self = reshape(grad, self.shape)"
#define SCATTERS(name) .write_back = WRITE_BACK_SCATTER, .scatter = "aten." name ".default"
#define PIECES .write_back = WRITE_BACK_PIECES, .gradient = "d_self = cat(grad, dim)"
#define TO_OPTIONS "bool non_blocking=False, bool copy=False, " FORMAT

const struct op_def view_ops[] = {
    { "alias(Tensor(a) self); lift_fresh(Tensor(a) self); positive(Tensor(a) self); "
      "resolve_conj(Tensor(a) self); resolve_neg(Tensor(a) self)",
      .formula = "self", .write_back = WRITE_BACK_SAME, .gradient = "d_self = grad" },
    { "detach(Tensor(a) self)", .formula = "self", .write_back = WRITE_BACK_SAME, NO_GRADIENT },

    { "reshape(Tensor(a) self, SymInt[] shape)", .lower = lower_reshape, RESHAPES },
    { "view(Tensor(a) self, SymInt[] size); _unsafe_view(Tensor(a) self, SymInt[] size); "
      "_reshape_alias(Tensor(a) self, SymInt[] size, SymInt[] stride)",
      .lower = lower_reshape, RESHAPES, .never_copies = true },
    { "reshape_as(Tensor(a) self, Tensor other)", .formula = "reshape(self, other.shape)",
      RESHAPES },
    { "view_as(Tensor(a) self, Tensor other)", .formula = "view(self, other.shape)", RESHAPES,
      .never_copies = true },
    { "flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1)",
      .formula = "first = axis(start_dim, self.ndim);"
                 "end = axis(end_dim, self.ndim) + 1;"
                 "require(first < end, 'start_dim comes after end_dim');"
                 "reshape(self, part(self.shape, 0, first) + "
                 "[product(part(self.shape, first, end))] + part(self.shape, end))",
      RESHAPES },
    { "ravel(Tensor(a) self)", .formula = "flatten(contiguous(self))", RESHAPES },
    { "unflatten.int(Tensor(a) self, int dim, SymInt[] sizes)",
      .formula = "cut = view(empty([self.shape[dim]]), sizes); view(self, replace(self.shape, dim, "
                 "cut.shape))",
      RESHAPES, .never_copies = true },
    { "squeeze.dim(Tensor(a) self, int dim); squeeze.dims(Tensor(a) self, int[] dim); "
      "squeeze(Tensor(a) self)",
      .lower = lower_squeeze, RESHAPES },
    { "unsqueeze(Tensor(a) self, int dim)", .lower = lower_unsqueeze, RESHAPES },
    { "atleast_1d(Tensor(a) self)", .formula = "self if self.ndim else unsqueeze(self, 0)",
      RESHAPES },
    { "atleast_2d(Tensor(a) self)",
      .formula = "self if self.ndim > 1 else unsqueeze(atleast_1d(self), 0)", RESHAPES },
    { "atleast_3d(Tensor(a) self)",
      .formula = "self if self.ndim > 2 else unsqueeze(atleast_2d(self), 2)", RESHAPES },
    { "atleast_1d.Sequence(Tensor(a)[] tensors)", .formula = "each('atleast_1d', tensors)" },
    { "atleast_2d.Sequence(Tensor(a)[] tensors)", .formula = "each('atleast_2d', tensors)" },
    { "atleast_3d.Sequence(Tensor(a)[] tensors)", .formula = "each('atleast_3d', tensors)" },

    { "permute(Tensor(a) self, int[] dims)", .lower = lower_permute,
      .write_back = WRITE_BACK_PERMUTE,
      .gradient = "d_self = movedim(grad, span(0, self.ndim), dims)" },
    { "movedim.intlist(Tensor(a) self, int[] source, int[] destination); "
      "moveaxis.intlist(Tensor(a) self, int[] source, int[] destination)",
      .lower = lower_movedim, .write_back = WRITE_BACK_SWAPPED,
      .gradient = "d_self = movedim(grad, destination, source)" },
    { "movedim.int(Tensor(a) self, int source, int destination); "
      "moveaxis.int(Tensor(a) self, int source, int destination)",
      .formula = "movedim(self, [source], [destination])", .write_back = WRITE_BACK_SWAPPED },
    { "transpose.int(Tensor(a) self, int dim0, int dim1); swapdims(Tensor(a) self, int dim0, int "
      "dim1)",
      .formula = "self if axis(dim0, self.ndim) == axis(dim1, self.ndim) else "
                 "movedim(self, [dim0, dim1], [dim1, dim0])",
      .write_back = WRITE_BACK_SAME, .gradient = "d_self = transpose(grad, dim0, dim1)" },
    { "t(Tensor(a) self)",
      .formula =
          "require(self.ndim <= 2, 'it takes at most two dimensions'); transpose(self, 0, -1)",
      .write_back = WRITE_BACK_SAME, .gradient = "d_self = t(grad)" },
    { "swapaxes(Tensor(a) self, int axis0, int axis1)", .formula = "transpose(self, axis0, axis1)",
      .write_back = WRITE_BACK_SAME },
    { "mT(Tensor(a) self)", .formula = "transpose(self, -2, -1) if self.ndim else self",
      .write_back = WRITE_BACK_SAME },
    { "numpy_T(Tensor(a) self)", .formula = "permute(self, reversed(span(0, self.ndim)))",
      .write_back = WRITE_BACK_SAME },
    { "helper::reversed(Any items)", .formula = "items and reversed(part(items, 1)) + [items[0]]" },

    { "expand(Tensor(a) self, SymInt[] size, *, bool implicit=False); "
      "broadcast_to(Tensor(a) self, SymInt[] size)",
      .lower = lower_expand, .gradient = "d_self = grad" },
    { "expand_as(Tensor(a) self, Tensor other)", .formula = "expand(self, other.shape)" },
    { "helper::shape_of_all(Tensor[] tensors)",
      .formula = "first = tensors[0];"
                 "tensors and common_shape(first.shape, shape_of_all(part(tensors, 1)))" },
    { "broadcast_tensors(Tensor(a)[] tensors)",
      .formula = "each('expand', tensors, [shape_of_all(tensors)] * len(tensors))" },
    { "helper::grid_axis(Tensor self, int dim, int rank, Tensor first)",
      .formula = "require(self.ndim <= 1, 'it takes vectors');"
                 "require_type(self, first.dtype, 'a vector');"
                 "view(self, replace([1] * rank, dim, [self.numel]))" },
    { "meshgrid(Tensor(a)[] tensors); meshgrid.indexing(Tensor(a)[] tensors, *, str indexing)",
      .formula = "require(given(indexing, 'ij') == 'ij' or indexing == 'xy', "
                 "'the indexing must be ij or xy'); n = len(tensors);"
                 "dims = [1, 0] + span(2, n) if indexing == 'xy' and n > 1 else span(0, n);"
                 "broadcast_tensors(each('grid_axis', tensors, dims, n, tensors[0]))" },
    { "prims::broadcast_in_dim(Tensor(a) a, SymInt[] shape, int[] broadcast_dimensions)",
      .formula = "padded = view(a, a.shape + [1] * (len(shape) - a.ndim));"
                 "expand(movedim(padded, span(0, a.ndim), broadcast_dimensions), shape)" },

    { "slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, SymInt "
      "step=1)",
      .lower = lower_slice, SCATTERS("slice_scatter"),
      .gradient = "d_self = slice_backward(grad, self.shape, dim, given(start, 0), "
                  "given(end, 9223372036854775807), step)" },
    { "narrow(Tensor(a) self, int dim, SymInt start, SymInt length)", .lower = lower_narrow,
      .write_back = WRITE_BACK_NARROW,
      .gradient = "first = start + (start < 0) * self.shape[dim];"
                  "d_self = slice_backward(grad, self.shape, dim, first, first + length, 1)" },
    { "select.int(Tensor(a) self, int dim, SymInt index)",
      .formula = "squeeze(narrow(self, dim, index, 1), dim)", SCATTERS("select_scatter"),
      .gradient = "d_self = select_backward(grad, self.shape, dim, index)" },
    { "helper::piece_count(SymInt count)", .lower = lower_piece_count },
    { "split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0); "
      "split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0); "
      "unsafe_split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0)",
      .lower = lower_split_with_sizes, PIECES },
    { "split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0); "
      "unsafe_split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0)",
      .formula =
          "n = self.shape[dim];"
          "whole = 0 if equals(n, 0) else piece_count((n + split_size - 1) // split_size) - 1;"
          "split_with_sizes(self, [split_size] * whole + [n - split_size * whole], dim)",
      PIECES },
    { "tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0)",
      .formula = "n = self.shape[dim]; longer = n % sections; size = n // sections;"
                 "split_with_sizes(self, [size + 1] * longer + [size] * (sections - longer), dim)",
      PIECES },
    { "tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0)",
      .formula = "each('slice', self, dim, [0] + indices, indices + [None])" },
    { "chunk(Tensor(a -> *) self, int chunks, int dim=0); "
      "unsafe_chunk(Tensor(a -> *) self, int chunks, int dim=0)",
      .formula = "n = self.shape[dim]; require(chunks > 0, 'there must be at least one chunk');"
                 "split_with_sizes(self, [0] * chunks, dim) if equals(n, 0) else "
                 "split(self, (n + chunks - 1) // chunks, dim)",
      PIECES },
    { "unbind.int(Tensor(a -> *) self, int dim=0)", .lower = lower_unbind,
      .write_back = WRITE_BACK_UNBIND, .gradient = "d_self = stack(grad, dim)" },

    { "helper::storage_size(Tensor self)", .lower = lower_storage_size },

    /* An element that `self` repeats gets an equal share for each time. */
    { "as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? storage_offset=None)",
      .lower = lower_as_strided, SCATTERS("as_strided_scatter"),
      .gradient = "cells = arange(storage_size(self)); blank = new_zeros(grad, cells.shape);"
                  "own = as_strided(cells, self.shape, self.strides, self.offset);"
                  "read = as_strided(cells, size, stride, given(storage_offset, self.offset));"
                  "d_self = index(index_put(blank, [read], grad, True) / "
                  "index_put(blank, [own], ones_like(self), True), [own])" },
    { "diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1)",
      .formula =
          "rest = movedim(self, [dim1, dim2], [-2, -1]);"
          "down = torch.sym_max(-offset, 0); across = torch.sym_max(offset, 0);"
          "n = torch.sym_max(torch.sym_min(rest.shape[-2] - down, rest.shape[-1] - across), 0);"
          "as_strided(rest, part(rest.shape, 0, -2) + [n], "
          "part(rest.strides, 0, -2) + [rest.strides[-2] + rest.strides[-1]], "
          "rest.offset + (n > 0) * (down * rest.strides[-2] + across * rest.strides[-1]))",
      SCATTERS("diagonal_scatter"),
      .gradient = "d_self = diagonal_backward(grad, self.shape, offset, dim1, dim2)" },
    { "linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1)",
      .formula = "diagonal(A, offset, dim1, dim2)" },
    { "unfold(Tensor(a) self, int dimension, int size, int step)",
      .formula =
          "n = extent(self, dimension); along = self.strides[dimension];"
          "require(step > 0 and size <= n, 'the windows do not fit');"
          "as_strided(self, replace(self.shape, dimension, [(n - size) // step + 1]) + [size], "
          "replace(self.strides, dimension, [along * step]) + [along]) "
          "if self.ndim else narrow(view(self, [1]), 0, 0, size)",
      .gradient = "d_self = unfold_backward(grad, self.shape, dimension, size, step)" },

    { "contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format)",
      .formula = "self if sym_is_contiguous(self, memory_format) else "
                 "clone(self, memory_format=memory_format)",
      .write_back = WRITE_BACK_RESHAPE, .gradient = "d_self = grad" },
    { "to.dtype(Tensor(a) self, ScalarType dtype, " TO_OPTIONS "); "
      "to.device(Tensor(a) self, Device device, ScalarType dtype, " TO_OPTIONS "); "
      "to.other(Tensor(a) self, Tensor other, " TO_OPTIONS "); "
      "to.dtype_layout(Tensor(a) self, *, " OPTIONS ", " TO_OPTIONS "); "
      "type_as(Tensor(a) self, Tensor other)",
      .formula = "wanted = other.dtype if other else given(dtype, self.dtype);"
                 "laid_out = given(memory_format, preserve_format) == preserve_format or "
                 "sym_is_contiguous(self, memory_format);"
                 "self if wanted == self.dtype and laid_out and not copy else "
                 "_to_copy(self, dtype=wanted, memory_format=memory_format)",
      .write_back = WRITE_BACK_RESHAPE, .gradient = "d_self = grad" },
    { 0 },
};
