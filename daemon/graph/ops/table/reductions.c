/* Reductions and scans. */
#include <math.h>

#include "daemon/graph/ops/table/families.h"

static struct value *finish_reduction(struct lowering *lw, struct prim *reduced, uint32_t dims,
                                      const struct value *keepdim)
{
    if (as_truth(lw, keepdim))
        return tensor_new(lw, reduced, NULL);
    const struct size **sizes = sizes_new(lw, reduced->rank);
    size_t rank = 0;
    for (size_t d = 0; d < reduced->rank; d++) {
        if (!(dims >> d & 1))
            sizes[rank++] = reduced->shape[d];
    }
    return tensor_new(lw, prim_reshape(lw->program, reduced, (struct shape){ rank, sizes }), NULL);
}

/* Sums and products of integers are i64 unless the call says otherwise. */
static struct prim *accumulated(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = as_tensor(lw, ARG("self"));
    enum combine combine = call->op->def->variant;
    enum dtype dtype = generated_dtype(lw, self->dtype);
    if (!is_none(ARG("dtype")))
        dtype = generated_dtype(lw, as_dtype(lw, ARG("dtype")));
    else if (!dtype_is_float(dtype) && (combine == COMBINE_SUM || combine == COMBINE_PROD))
        dtype = DTYPE_I64;
    return dtype == self->dtype ? self : prim_cast(lw->program, self, dtype);
}

static void require_elements(struct lowering *lw, const struct prim *self, uint32_t dims)
{
    for (size_t d = 0; d < self->rank; d++) {
        if (dims >> d & 1)
            CHECK(lw, size_lt(constant(lw, 0), self->shape[d]),
                  "dimension %zu is empty, and has no extreme", d);
    }
}

/* A sum starts from 0, which turns -0 into 0 even where there is nothing else to add. */
static struct prim *from_zero(struct lowering *lw, const struct op_call *call, struct prim *total,
                              const struct prim *terms)
{
    if (total != terms || call->op->def->variant != COMBINE_SUM || !dtype_is_float(total->dtype))
        return total;
    return compute(lw, SCALAR_ADD, total,
                   filled(lw, total->dtype, prim_shape(total), constant(lw, 0)));
}

static struct value *lower_reduce(struct lowering *lw, const struct op_call *call)
{
    struct prim *given = accumulated(lw, call), *self = given;
    uint32_t dims = as_dims(lw, ARG("dim"), self->rank);
    if (dims)
        self = prim_reduce(lw->program, self, call->op->def->variant, dims);
    return finish_reduction(lw, from_zero(lw, call, self, given), dims, ARG("keepdim"));
}

static struct value *lower_extreme(struct lowering *lw, const struct op_call *call)
{
    const struct prim *self = as_tensor(lw, ARG("self"));
    require_elements(lw, self, as_dims(lw, ARG("dim"), self->rank));
    return lower_reduce(lw, call);
}

static struct value *lower_arg_extreme(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = accumulated(lw, call);
    uint32_t dims = as_dims(lw, ARG("dim"), self->rank);
    require_elements(lw, self, dims);

    const struct size *numel = prim_numel(lw->program, self);
    bool flat = is_none(ARG("dim")) || self->rank == 0;
    struct prim *source =
        flat ? prim_reshape(lw->program, self, (struct shape){ 1, &numel }) : self;
    struct prim *found =
        prim_arg_reduce(lw->program, prim_cast(lw->program, source, self->dtype),
                        call->op->def->variant, flat ? 0 : as_dim(lw, ARG("dim"), self->rank));
    struct shape kept = as_sizes(lw, CALL(lw, "kept_shape", ARG("self"), ARG("dim")));
    return finish_reduction(lw, prim_reshape(lw->program, found, kept), dims, ARG("keepdim"));
}

static struct value *lower_scan(struct lowering *lw, const struct op_call *call)
{
    struct prim *self = accumulated(lw, call);
    size_t dim = as_dim(lw, ARG("dim"), self->rank);
    if (self->dtype == DTYPE_BOOL && !is_none(ARG("dtype")))
        fail(lw, "it is not defined for %s", dtype_text(DTYPE_BOOL));
    if (self->rank > 0)
        self = from_zero(lw, call, prim_scan(lw->program, self, call->op->def->variant, dim), self);
    return tensor_new(lw, self, NULL);
}

/* A power of two by which each of `count` terms can be scaled so that their sum cannot overflow.
 * The limit, which a symbolic count meets, keeps small terms from underflowing. */
static struct value *lower_headroom(struct lowering *lw, const struct op_call *call)
{
    int64_t count = MIN(as_size(lw, ARG("count"))->high, 1 << 24);
    return value_real(lw, ldexp(1, -(int)g_bit_storage(MAX(count, 0))));
}

#define DIMS "Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None"
#define TRUTH(name)                                                   \
    UNARY(name)                                                       \
    "; " name ".dim(Tensor self, int dim, bool keepdim=False); " name \
    ".dims(Tensor self, int[]? dim=None, bool keepdim=False)"
#define MOMENT(name)                                                                     \
    name ".correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "       \
         "bool keepdim=False); " name                                                    \
         ".dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False); " name \
         "(Tensor self, bool unbiased=True)"
#define LOST_DEGREES "lost = given(correction, 0 if unbiased == False else 1);"
#define TO_EXTREMES                                                                        \
    "peak = unreduce(result, self, dim);"                                                  \
    "hit = self == peak if dim != None else (self == peak) | (isnan(self) & isnan(peak));" \
    "d_self = unreduce(grad, self, dim) / sum(hit, dim, True) * hit"
#define TO_INDEX                                                             \
    "d_self = where(position(self, dim) == unreduce(result[1], self, dim), " \
    "unreduce(grad[0], self, dim), 0)"
#define TO_INDICES "d_self = scatter_add(zeros_like(self), dim, result[1], grad[0])"

const struct op_def reduction_ops[] = {
    { "sum.dim_IntList(" DIMS "); sum(Tensor self, *, ScalarType? dtype=None)",
      .lower = lower_reduce, .variant = COMBINE_SUM,
      .gradient = "d_self = expand(unreduce(grad, self, dim), self.shape)" },
    { "sum_to_size(Tensor(a) self, SymInt[] size)",
      .formula = "sum_to(self, size) if size else sum(self)" },
    { "nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)",
      .formula = "sum(where(isnan(self), False, self), dim, keepdim, dtype=dtype)" },
    { "nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None)",
      .formula = "require_float(self);"
                 "nansum(self, dim, keepdim, dtype=dtype) / sum(~isnan(self), dim, keepdim)" },
    { "count_nonzero(Tensor self, int? dim=None); count_nonzero.dim_IntList(Tensor self, int[] "
      "dim)",
      .formula = "sum(self != 0, dim)" },
    { "mean.dim(" DIMS "); mean(Tensor self, *, ScalarType? dtype=None)",
      .formula = "x = soften(self, given(dtype, self.dtype));"
                 "require_float(x);"
                 "soften(sum(widen(x), dim, given(keepdim, False)) / extent(x, dim), x.dtype)",
      .gradient = "d_self = expand(unreduce(grad, self, dim), self.shape) / extent(self, dim)" },
    { "prod(Tensor self, *, ScalarType? dtype=None); "
      "prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None)",
      .lower = lower_reduce, .variant = COMBINE_PROD,
      .gradient = "zero = self == 0; zeros = sum(zero, dim, True); safe = where(zero, 1, self);"
                  "rest = prod(safe) if dim == None else prod(safe, dim, True);"
                  "d_self = unreduce(grad, self, dim) * where(zeros == zero, rest / safe, 0)" },

    /* Unlike the ops, these two take empty dimensions. */
    { "helper::highest(Tensor self, Any dim, bool? keepdim)", .lower = lower_reduce,
      .variant = COMBINE_MAX },
    { "helper::lowest(Tensor self, Any dim, bool? keepdim)", .lower = lower_reduce,
      .variant = COMBINE_MIN },
    { "amax(Tensor self, int[1] dim=[], bool keepdim=False); " UNARY("max"), .lower = lower_extreme,
      .variant = COMBINE_MAX, .gradient = TO_EXTREMES },
    { "amin(Tensor self, int[1] dim=[], bool keepdim=False); " UNARY("min"), .lower = lower_extreme,
      .variant = COMBINE_MIN, .gradient = TO_EXTREMES },
    { "aminmax(Tensor self, *, int? dim=None, bool keepdim=False)",
      .formula = "[amin(self, given(dim, []), keepdim), amax(self, given(dim, []), keepdim)]" },
    { "helper::first_highest(Tensor self, int? dim, bool keepdim)", .lower = lower_arg_extreme,
      .variant = COMBINE_MAX },
    { "helper::first_lowest(Tensor self, int? dim, bool keepdim)", .lower = lower_arg_extreme,
      .variant = COMBINE_MIN },
    { "argmax(Tensor self, int? dim=None, bool keepdim=False)",
      .formula = "refuse_bool(self); first_highest(self, dim, keepdim)", NO_GRADIENT },
    { "argmin(Tensor self, int? dim=None, bool keepdim=False)",
      .formula = "refuse_bool(self); first_lowest(self, dim, keepdim)", NO_GRADIENT },
    { "max.dim(Tensor self, int dim, bool keepdim=False)",
      .formula = "[amax(self, dim, keepdim), first_highest(self, dim, keepdim)]",
      .gradient = TO_INDEX },
    { "min.dim(Tensor self, int dim, bool keepdim=False)",
      .formula = "[amin(self, dim, keepdim), first_lowest(self, dim, keepdim)]",
      .gradient = TO_INDEX },
    { UNARY("_is_any_true"), .formula = "require_type(self, bool, 'the tensor'); any(self)" },
    { UNARY("_is_all_true"), .formula = "require_type(self, bool, 'the tensor'); all(self)" },
    { TRUTH("any"), .formula =
                        "x = self != 0; soften(x if dim == [] else highest(x, dim, keepdim), "
                        "uint8 if self.dtype == uint8 else bool)" },
    { TRUTH("all"), .formula = "x = self != 0; soften(x if dim == [] else lowest(x, dim, keepdim), "
                               "uint8 if self.dtype == uint8 else bool)" },

    { "helper::freedom(Tensor self, Any dim, Scalar lost)",
      .formula = "torch.sym_max(extent(self, dim) - lost, 0)" },

    /* The mean, keeping its dimensions. Like eager's running mean, it cannot overflow. */
    { "helper::headroom(SymInt count)", .lower = lower_headroom },
    { "helper::average(Tensor x, Any dim)",
      .formula = "n = extent(x, dim); c = headroom(n); sum(x * c, dim, True) / (n * c)" },

    /* The mean, and the biased variance of x * scale. The deviations' own mean is the rounding
     * error of the first pass; taking it out gives equal elements a variance of exactly 0. */
    { "helper::moments(Tensor x, Any dim, Tensor? scale=None)",
      .formula = "rough = average(x, dim); d = affine(x, scale, None) - affine(rough, scale, None);"
                 "error = mean(d, dim, True); square = mean(d * d, dim, True);"
                 "[where(isfinite(error), rough + (error / scale if scale else error), rough), "
                 "where(square == inf, square, abs(square - error * error))]" },

    /* Eager's variance of f32 is computed in f64, which would halve the lanes here. Instead the
     * elements are scaled by a power of two near their size, so that their squares stay in range.
     * This gives that power and its reciprocal. */
    { "helper::units_of(Tensor x, Any dim)",
      .formula = "size = sum(abs(x * headroom(extent(x, dim))), dim, True);"
                 "exponent = clamp(view(size, int32) & (255 << 23), 1 << 23, 253 << 23);"
                 "[view(exponent, float32), view((254 << 23) - exponent, float32)] "
                 "if x.dtype == float32 else [None, None]" },
    { "helper::spread_and_mean(Tensor self, Any dim, Scalar lost, bool? keepdim, bool root)",
      .formula =
          "require_float(self); x = widen(self); units = units_of(x, dim); unit = units[0];"
          "both = moments(x, dim, units[1]);"
          "v = both[1] * extent(x, dim) / freedom(x, dim, lost);"
          "spread = affine(sqrt(v) if root else affine(v, unit, None), unit, None);"
          "rest = other_axes(x, dim); shape = v.shape if keepdim else rest and sizes_at(x, rest);"
          "[soften(reshape(spread, shape), self.dtype), "
          "soften(reshape(both[0], shape), self.dtype)]" },
    { MOMENT("var"), .formula = LOST_DEGREES "spread_and_mean(self, dim, lost, keepdim, False)[0]",
      .gradient =
          LOST_DEGREES "d_self = unreduce(grad, self, dim) * (self - mean(self, dim, True)) "
                       "* 2 / freedom(self, dim, lost)" },
    { MOMENT("std"), .formula = LOST_DEGREES "spread_and_mean(self, dim, lost, keepdim, True)[0]",
      .gradient =
          LOST_DEGREES "g = unreduce(where(result == 0, 0, grad / result), self, dim);"
                       "d_self = g * (self - mean(self, dim, True)) / freedom(self, dim, lost)" },
    { MOMENT("var_mean"), .formula = LOST_DEGREES
                          "keep = given(keepdim, False);"
                          "[var(self, dim, correction=lost, keepdim=keep), mean(self, dim, keep)] "
                          "if tracing() else spread_and_mean(self, dim, lost, keep, False)" },
    { MOMENT("std_mean"), .formula = LOST_DEGREES
                          "keep = given(keepdim, False);"
                          "[std(self, dim, correction=lost, keepdim=keep), mean(self, dim, keep)] "
                          "if tracing() else spread_and_mean(self, dim, lost, keep, True)" },

    { "logsumexp(Tensor self, int[1] dim, bool keepdim=False); "
      "special_logsumexp(Tensor self, int[1] dim, bool keepdim=False)",
      .formula =
          "x = widen(self * 1.0); top = highest(x, dim, True); shift = where(isinf(top), 0, top);"
          "total = log(sum(exp(x - shift), dim, keepdim));"
          "soften(total + reshape(shift, total.shape), common_type([self, 1.0]))",
      .gradient = "d_self = unreduce(grad, self, dim) * exp(self - unreduce(result, self, dim))" },
    { "linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
      "ScalarType? dtype=None)",
      .formula = "x = cast(self, dtype); require_float(x);"
                 "a = abs(widen(x));"
                 "soften(amax(a, given(dim, []), keepdim) if equals(ord, inf) else "
                 "amin(a, given(dim, []), keepdim) if equals(ord, -inf) else "
                 "sum(a != 0, dim, keepdim) if equals(ord, 0) else "
                 "sum(a, dim, keepdim) if equals(extent(a, dim), 1) else "
                 "sum(a ** ord, dim, keepdim) ** (1 / ord), x.dtype)",
      .gradient =
          "g = unreduce(grad, self, dim); norm = unreduce(result, self, dim);"
          "hit = abs(self) == norm;"
          "d_self = zeros_like(self) if equals(ord, 0) else "
          "g * sign(self) * hit / sum(hit, dim, True) if equals(operator.abs(ord), inf) else "
          "where((norm == 0) | (self == 0), 0, g * sign(self) * (abs(self) / norm) ** (ord - 1))" },
    { UNARY("trace"),
      .formula = "require(self.ndim == 2, 'it takes a matrix'); refuse_bool(self);"
                 "cast(sum(diagonal(self), dtype=float64), self.dtype) if self.is_float else "
                 "sum(diagonal(self))" },

    { "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None)",
      .layout = LAYOUT_OWN,
      .formula = "parts = ([prepend] if prepend else []) + [self] + ([append] if append else []);"
                 "x = cat(parts, dim) if len(parts) > 1 else self;"
                 "later = slice(x, dim, 1); earlier = slice(x, dim, 0, -1);"
                 "diff(later ^ earlier if x.dtype == bool else later - earlier, n - 1, dim) "
                 "if n else clone(self)" },
    { "trapezoid.x(Tensor y, Tensor x, *, int dim=-1); "
      "trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1)",
      .formula =
          "refuse_bool(y); d = axis(dim, y.ndim); sides = slice(y, d, 0, -1) + slice(y, d, 1);"
          "places = along(x, y, d) if x.ndim == 1 else "
          "view(x, [1] * (y.ndim - x.ndim) + x.shape);"
          "sum(sides * diff(places, 1, d), [d]) / 2 if x else sum(sides, [d]) * dx / 2" },
    { "helper::sums_from(Tensor self, int dim)",
      .formula = "flip(cumsum(flip(self, [dim]), dim), [dim])" },
    { "cumsum(Tensor self, int dim, *, ScalarType? dtype=None)", .lower = lower_scan,
      .variant = COMBINE_SUM, .gradient = "d_self = sums_from(grad, dim)" },

    /* Past the first zero nothing flows; at it, the products go on as if it were one. */
    { "cumprod(Tensor self, int dim, *, ScalarType? dtype=None)", .lower = lower_scan,
      .variant = COMBINE_PROD,
      .gradient = "zeros = cumsum(self == 0, dim); first = (self == 0) & (zeros == 1);"
                  "d_self = where(zeros == 0, sums_from(grad * result, dim) / self, "
                  "where(first, sums_from(grad * cumprod(where(first, 1, self), dim), dim), 0))" },

    /* The positive and negative parts of the gradient are summed apart, as logarithms. */
    { "helper::running_log_sum(Tensor self, int dim)", .lower = lower_scan,
      .variant = COMBINE_LOG_SUM },
    { "helper::shared_out(Tensor grad, Tensor self, Tensor result, int dim)",
      .formula = "terms = where(grad > 0, log(grad), -greatest(grad.dtype)) - result;"
                 "exp(flip(logcumsumexp(flip(terms, [dim]), dim), [dim]) + self)" },
    { "logcumsumexp(Tensor self, int dim); _logcumsumexp(Tensor self, int dim)",
      .formula = "require_float(self); running_log_sum(self, dim)",
      .gradient =
          "d_self = shared_out(grad, self, result, dim) - shared_out(-grad, self, result, dim)" },
    { "helper::running_max(Tensor self, int dim)", .lower = lower_scan, .variant = COMBINE_MAX },
    { "helper::running_min(Tensor self, int dim)", .lower = lower_scan, .variant = COMBINE_MIN },
    { "helper::with_positions(Tensor running, Tensor self, int dim)",
      .formula = "[running, running_max(where((self == running) | isnan(self), "
                 "position(self, dim), 0), dim)]" },
    { "cummax(Tensor self, int dim)",
      .formula = "with_positions(running_max(self, dim), self, dim)", .gradient = TO_INDICES },
    { "cummin(Tensor self, int dim)",
      .formula = "with_positions(running_min(self, dim), self, dim)", .gradient = TO_INDICES },
    { 0 },
};
