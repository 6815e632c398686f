/* Sorting and top-k. A routine orders integer keys, and the values are gathered by its result. */
#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/prim/routine.h"

/* Integers in the order of the values: the two zeros are equal, and NaN is the greatest. */
static struct prim *keys_of(struct lowering *lw, struct prim *values)
{
    struct program *program = lw->program;
    bool is_long = dtype_def(generated_dtype(lw, values->dtype))->size == 8;
    enum dtype dtype = is_long ? DTYPE_I64 : DTYPE_I32;
    if (!dtype_is_float(values->dtype))
        return prim_cast(program, values, dtype);

    struct shape shape = prim_shape(values);
    values = prim_cast(program, values, is_long ? DTYPE_F64 : DTYPE_F32);
    struct prim *bits = prim_bitcast(program, values, dtype);
    struct prim *greatest = prim_integer(program, dtype, shape, is_long ? INT64_MAX : INT32_MAX);
    struct prim *negative = compute(lw, SCALAR_LT, bits, prim_integer(program, dtype, shape, 0));
    struct prim *negated = compute(lw, SCALAR_NEG, compute(lw, SCALAR_AND, bits, greatest), NULL);
    return prim_scalar(program, SCALAR_SELECT, compute(lw, SCALAR_NE, values, values), greatest,
                       prim_scalar(program, SCALAR_SELECT, negative, negated, bits));
}

static struct value *lower_order(struct lowering *lw, const struct op_call *call)
{
    struct prim *keys = keys_of(lw, as_tensor(lw, ARG("rows")));
    if (as_truth(lw, ARG("descending")))
        keys = compute(lw, SCALAR_NOT, keys, NULL);
    const struct size *sizes[] = { keys->shape[0], as_size(lw, ARG("count")) };
    struct prim *routine =
        prim_routine(lw->program, (struct routine_call){ ROUTINE_ORDER, .tensors = { keys } });
    return tensor_new(
        lw, prim_routine_result(lw->program, routine, DTYPE_I64, (struct shape){ 2, sizes }, NULL),
        NULL);
}

#define TO_SORTED "d_self = scatter(zeros_like(self), dim, result[1], grad[0])"

const struct op_def sorting_ops[] = {
    { "helper::order(Tensor rows, SymInt count, bool descending)", .lower = lower_order },

    /* The indices of the first `count` in order. Of equal values, the earlier comes first. */
    { "helper::ordered(Tensor self, SymInt count, int dim, bool descending)",
      .formula = "x = transpose(self, dim, -1); outer = part(x.shape, 0, -1);"
                 "rows = reshape(x, [product(outer), extent(self, dim)]);"
                 "transpose(reshape(order(rows, count, descending), outer + [count] if x.ndim "
                 "else []), dim, -1)" },
    { "helper::laid_out_as(Tensor self, Tensor model)", .layout = LAYOUT_OWN,
      .formula = "copy(empty_like(model, dtype=self.dtype), self)" },

    { "sort(Tensor self, int dim=-1, bool descending=False); "
      "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False)",
      .layout = LAYOUT_OWN,
      .formula = "at = ordered(self, extent(self, dim), dim, descending);"
                 "[laid_out_as(gather(self, dim, at), self), laid_out_as(at, self)]",
      .gradient = TO_SORTED },
    { "argsort(Tensor self, int dim=-1, bool descending=False); "
      "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False)",
      .layout = LAYOUT_PRESERVED, .formula = "ordered(self, extent(self, dim), dim, descending)",
      NO_GRADIENT },
    { "topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True)",
      .formula = "require(k >= 0, 'k is negative');"
                 "require(k <= extent(self, dim), 'k is larger than the dimension');"
                 "refuse_bool(self); at = ordered(self, k if self.ndim else 1, dim, largest);"
                 "[gather(self, dim, at), at]",
      .gradient = TO_SORTED },
    { 0 },
};
