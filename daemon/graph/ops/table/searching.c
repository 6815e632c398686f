/* Ops that search or count. Where a size depends on the elements, the run finds it first. */
#include "daemon/graph/ops/table/families.h"

static struct value *lower_item_as_size(struct lowering *lw, const struct op_call *call)
{
    struct value *count = CALL(lw, "item", ARG("count"));
    size_assume_nonnegative(count->size);
    return count;
}

#define SEARCH "*, bool out_int32=False, bool right=False"
#define SORTED SEARCH ", str? side=None, Tensor? sorter=None)"
#define PLACES "empty(self.shape if is_tensor(self) else [], dtype=int32 if out_int32 else int64)"
#define MEMBERSHIP "*, bool assume_unique=False, bool invert=False)"
#define TRIANGLE(name)                                                                        \
    name "(int row, int col, int offset=0, *, ScalarType? dtype=int64, Layout? layout=None, " \
         "Device? device=None, bool? pin_memory=None)"

const struct op_def searching_ops[] = {
    /* The caller has made sure that the integer is not negative. */
    { "helper::item_as_size(Tensor count)", .lower = lower_item_as_size },

    /* A binary search among at most n places, with eager's steps, so that NaNs end as there. */
    { "helper::bisect(Tensor rows, Tensor x, Tensor start, Tensor end, int n, bool right)",
      .formula = "middle = (start + end) >> 1;"
                 "found = gather(rows, 1, minimum(middle, rows.shape[1] - 1));"
                 "goes_on = (start < end) & ~(found > x if right else found >= x);"
                 "bisect(rows, x, where(goes_on, middle + 1, start), where(goes_on, end, middle), "
                 "n // 2, right) if n else start" },
    { "searchsorted.Tensor(Tensor sorted_sequence, Tensor self, " SORTED "; "
      "searchsorted.Scalar(Tensor sorted_sequence, Scalar self, " SORTED,
      .host = "sorting", NO_GRADIENT, .types = PLACES,
      .formula =
          "require(side == None or side == 'right' or side == 'left' and not right, "
          "'side must be left or right, and agree with right');"
          "require(sorted_sequence.ndim > 0, 'the sequence must have a dimension');"
          "dtype = common_type([sorted_sequence, self]); x = soften(rounded(self, dtype), dtype);"
          "lead = part(sorted_sequence.shape, 0, -1); n = sorted_sequence.shape[-1];"
          "lead and require_sizes(x, lead + [x.shape[-1]], 'the input');"
          "sorter and (require_sizes(sorter, sorted_sequence.shape, 'the sorter') or "
          "require_type(sorter, int64, 'the sorter') or "
          "require((sorter >= 0) & (sorter < n), 'the sorter is out of range'));"
          "rows = reshape(gather(sorted_sequence, -1, sorter) if sorter else sorted_sequence, "
          "[product(lead), n]); flat = reshape(x, [product(lead), x.shape[-1] if lead else "
          "x.numel]);"
          "at = bisect(cast(rows, dtype), flat, zeros_like(flat, dtype=int64), "
          "full_like(flat, n, dtype=int64), n, right or side == 'right');"
          "cast(reshape(at, x.shape), int32 if out_int32 else int64) if is_constant(n) else None" },
    { "bucketize.Tensor(Tensor self, Tensor boundaries, " SEARCH "); "
      "bucketize.Scalar(Scalar self, Tensor boundaries, " SEARCH ")",
      .host = "sorting", NO_GRADIENT, .types = PLACES,
      .formula = "require(boundaries.ndim == 1, 'the boundaries must be a vector');"
                 "searchsorted(boundaries, self, out_int32=out_int32, right=right) "
                 "if is_constant(boundaries.numel) else None" },

    /* NaN equals nothing, and would break the order that the search needs. */
    { "helper::is_among_many(Tensor x, Tensor tests)",
      .formula = "in_order = sort(tests)[0];"
                 "at = searchsorted(where(isnan(in_order), inf, in_order) if x.is_float else "
                 "in_order, x);"
                 "pick(in_order, [minimum(at, tests.numel - 1)]) == x" },
    { "isin.Tensor_Tensor(Tensor elements, Tensor test_elements, " MEMBERSHIP "; "
      "isin.Tensor_Scalar(Tensor elements, Scalar test_element, " MEMBERSHIP "; "
      "isin.Scalar_Tensor(Scalar element, Tensor test_elements, " MEMBERSHIP,
      .host = "sorting", NO_GRADIENT,
      .types = "empty(elements.shape if elements else [], dtype=bool)",
      .formula = "x = given(elements, element); tests = given(test_elements, test_element);"
                 "elements and refuse_bool(elements); test_elements and refuse_bool(test_elements);"
                 "all = flatten(test_elements); dtype = common_type([flatten(elements), all]);"
                 "found = x == tests if not test_elements else any(all == x) if not elements else "
                 "is_among_many(cast(x, dtype), cast(all, dtype)) if all.numel > 64 else "
                 "any(view(all, all.shape + [1] * x.ndim) == unsqueeze(x, 0), 0);"
                 "None if elements and test_elements and not is_constant(all.numel) else "
                 "~found if invert else found" },

    /* Elements that are not counted go to one more bin. */
    { "helper::tally(Tensor bins, Any weights, SymInt count, ScalarType dtype)",
      .formula =
          "slice(place(zeros([count + 1], dtype=dtype), [bins], weights, 'sum'), 0, 0, count)" },
    { "bincount(Tensor self, Tensor? weights=None, SymInt minlength=0)", NO_GRADIENT,
      .formula = "require(self.ndim == 1 and not self.is_float, 'it takes a vector of integers');"
                 "refuse_bool(self); require(minlength >= 0, 'minlength must not be negative');"
                 "weights and require_sizes(weights, self.shape, 'the weights');"
                 "x = cast(self, int64); require(x >= 0, 'an element is negative');"
                 "dtype = int64 if not weights or equals(x.numel, 0) else "
                 "float32 if weights.dtype == float32 else float64;"
                 "n = item_as_size(maximum(highest(x, None, False), minlength - 1) + 1);"
                 "tally(x, cast(weights, dtype) if weights else 1, n, dtype)" },
    { "histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0)", .host = "sorting",
      NO_GRADIENT, .types = "new_empty(self, [bins])",
      .formula = "x = flatten(self); low = soften(min, x.dtype); high = soften(max, x.dtype);"
                 "inside = (x >= low) & (x <= high);"
                 "at = cast(where(inside, (x - low) * bins / (high - low), 0), int64);"
                 "tally(where(inside, minimum(at, bins - 1), bins), 1, bins, x.dtype) "
                 "if x.is_float and not x.is_half and known(min < max) and "
                 "known(max - min < 1e30) and bins > 0 else None" },

    /* The first `count` places of true elements in the flat mask, and -1 after the last. */
    { "helper::true_places(Tensor mask, SymInt count)",
      .formula = "flat = flatten(mask); ranks = cumsum(flat, 0);"
                 "at = where(flat & (ranks <= count), ranks - 1, count);"
                 "narrow(place(full([count + 1], -1), [at], counting(flat.numel)), 0, 0, count)" },
    { "helper::coordinates(Tensor places, SymInt[] shape)",
      .formula = "n = torch.sym_max(shape[-1], 1); before = places // n;"
                 "coordinates(before, part(shape, 0, -1)) + [places - before * n] "
                 "if len(shape) > 1 else [places]" },
    { UNARY("nonzero") "; " UNARY("argwhere"), .layout = LAYOUT_OWN, NO_GRADIENT,
      .formula = "mask = self != 0; places = true_places(mask, item_as_size(sum(mask)));"
                 "t(stack(coordinates(places, self.shape)) if self.ndim else "
                 "new_empty(places, [0, places.numel]))" },
    { "where(Tensor condition); nonzero_numpy(Tensor self)", .gives_parts = true, NO_GRADIENT,
      .formula = "unbind(nonzero(atleast_1d(given(condition, self))), 1)" },
    { "nonzero_static(Tensor self, *, SymInt size, int fill_value=-1)", NO_GRADIENT,
      .formula =
          "require(size >= 0, 'the size is negative'); places = true_places(self != 0, size);"
          "where(unsqueeze(places, 1) < 0, fill_value, "
          "stack(coordinates(places, self.shape), 1)) if self.ndim else "
          "new_empty(places, [size, 0])" },

    /* Each element's index is the number of runs that have ended by then. */
    { "repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None)", NO_GRADIENT,
      .formula = "require(repeats.ndim == 1, 'the repeats must be a vector');"
                 "require_index(repeats); require(repeats >= 0, 'a repeat is negative');"
                 "n = item_as_size(sum(repeats)) if output_size == None else output_size;"
                 "output_size == None or require(sum(repeats) == n, "
                 "'the repeats do not add up to output_size');"
                 "cumsum(tally(cumsum(repeats, 0), 1, n, int64), 0, dtype=repeats.dtype)" },
    { "repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
      "SymInt? output_size=None)",
      .formula = "x = flatten(self) if dim == None else self; d = given(dim, 0);"
                 "require(repeats.ndim <= 1, 'the repeats must be a number or a vector');"
                 "index_select(x, d, aten.repeat_interleave.Tensor(expand(repeats, [x.shape[d]]), "
                 "output_size=output_size))" },

    /* The elements in rows of lengths 1 to `last`, where a row has at most `width`. */
    { "helper::triangle_size(SymInt last, SymInt width)",
      .formula = "n = torch.sym_max(torch.sym_min(last, width), 0);"
                 "n * (n + 1) // 2 + torch.sym_max(last - width, 0) * width" },
    { "helper::lower_size(SymInt row, SymInt col, SymInt offset)",
      .formula = "require(row >= 0 and col >= 0, 'a size is negative');"
                 "triangle_size(row + offset, col) - triangle_size(offset, col)" },
    { "helper::places_in(Tensor mask, SymInt count, ScalarType? dtype)",
      .formula = "cast(stack(coordinates(true_places(mask, count), mask.shape)), dtype)" },
    { TRIANGLE("tril_indices"), .formula = "places_in(tril(ones([row, col], dtype=bool), offset), "
                                           "lower_size(row, col, offset), dtype)" },
    { TRIANGLE("triu_indices"), .formula = "places_in(triu(ones([row, col], dtype=bool), offset), "
                                           "row * col - lower_size(row, col, offset - 1), dtype)" },
    { 0 },
};
