/* Sums of products over named dimensions. Each pair of operands becomes one batched product, whose
 * dimensions are ordered as eager orders them, so that the result has eager's strides. */
#include <string.h>

#include "daemon/graph/ops/table/families.h"

/* A label is a letter, or after those, a dimension that an ellipsis stands for. */
enum {
    LETTERS = 52,
    LABELS = LETTERS + GRAPH_MAX_RANK,
};

struct subscripts {
    size_t count;
    size_t labels[GRAPH_MAX_RANK];
};

static void add_label(struct lowering *lw, struct subscripts *subscripts, size_t label)
{
    if (subscripts->count == GRAPH_MAX_RANK)
        decline(lw, "it has more than %d dimensions", GRAPH_MAX_RANK);
    subscripts->labels[subscripts->count++] = label;
}

/* The count, if it is not among them. */
static size_t find_label(const struct subscripts *subscripts, size_t label)
{
    size_t at = 0;
    while (at < subscripts->count && subscripts->labels[at] != label)
        at++;
    return at;
}

static size_t count_letters(const char *text, size_t length)
{
    size_t count = 0;
    for (size_t i = 0; i < length; i++)
        count += g_ascii_isalpha(text[i]);
    return count;
}

/* Ellipses broadcast, so their labels are counted from the last. */
static struct subscripts read_subscripts(struct lowering *lw, const char *text, size_t length,
                                         size_t unnamed)
{
    struct subscripts subscripts = { 0 };
    for (size_t i = 0, ellipses = 0; i < length; i++) {
        if (g_ascii_isalpha(text[i])) {
            add_label(lw, &subscripts, text[i] >= 'a' ? text[i] - 'a' + 26 : text[i] - 'A');
        } else if (g_str_has_prefix(text + i, "...") && !ellipses++) {
            for (size_t d = unnamed; d > 0; d--)
                add_label(lw, &subscripts, LABELS - d);
            i += 2;
        } else if (text[i] != ' ') {
            fail(lw, "the subscripts \"%.*s\" must be letters and at most one ellipsis",
                 (int)length, text);
        }
    }
    return subscripts;
}

static struct value *list_of(struct lowering *lw, const size_t *numbers, size_t count)
{
    struct value *list = value_list(lw, count);
    for (size_t i = 0; i < count; i++)
        list->items[i] = value_int(lw, numbers[i]);
    return list;
}

/* The operand with one dimension for each of `all`. A repeated label takes a diagonal. */
static struct value *aligned(struct lowering *lw, struct value *operand,
                             const struct subscripts *given, const struct subscripts *all)
{
    struct subscripts own = { 0 };
    for (size_t d = 0; d < given->count; d++) {
        size_t earlier = find_label(&own, given->labels[d]);
        if (earlier == own.count)
            add_label(lw, &own, given->labels[d]);
        else
            operand =
                CALL(lw, "merged_dims", operand, value_int(lw, earlier), value_int(lw, own.count));
    }
    size_t order[GRAPH_MAX_RANK];
    for (size_t d = 0; d < all->count; d++) {
        order[d] = find_label(&own, all->labels[d]);
        if (order[d] == own.count) {
            add_label(lw, &own, all->labels[d]);
            operand = CALL(lw, "unsqueeze", operand, value_int(lw, -1));
        }
    }
    return CALL(lw, "permute", operand, list_of(lw, order, all->count));
}

/* Gives the aligned operands, and the result's rank. The dimensions to be summed come last. */
static struct value *lower_align(struct lowering *lw, const struct op_call *call)
{
    const struct value *tensors = ARG("tensors");
    const char *text = ARG("equation")->literal.text, *arrow = strstr(text, "->");
    const char *end = arrow ? arrow : text + strlen(text);
    struct subscripts *inputs = ARENA_NEW(lw->arena, struct subscripts, tensors->count);
    size_t uses[LABELS] = { 0 }, most_unnamed = 0, count = 0;
    for (; count < tensors->count && text <= end; count++) {
        size_t length = MIN(strcspn(text, ","), (size_t)(end - text));
        size_t rank = as_tensor(lw, tensors->items[count])->rank;
        size_t unnamed = rank - MIN(rank, count_letters(text, length));
        inputs[count] = read_subscripts(lw, text, length, unnamed);
        if (inputs[count].count != rank)
            fail(lw, "the subscripts \"%.*s\" do not fit %zu dimensions", (int)length, text, rank);
        for (size_t d = 0; d < rank; d++)
            uses[inputs[count].labels[d]]++;
        most_unnamed = MAX(most_unnamed, unnamed);
        text += length + 1;
    }
    if (count < tensors->count || text <= end)
        fail(lw, "the equation is not for %zu operands", tensors->count);

    const char *output = arrow ? arrow + strlen("->") : "...";
    struct subscripts all = read_subscripts(lw, output, strlen(output), most_unnamed);
    for (size_t label = 0; !arrow && label < LETTERS; label++) {
        if (uses[label] == 1)
            add_label(lw, &all, label);
    }
    for (size_t d = 0; d < all.count; d++) {
        if (!uses[all.labels[d]] || find_label(&all, all.labels[d]) != d)
            fail(lw, "each subscript of the result must be an operand's, and appear once");
    }

    struct value *results = value_list(lw, 2);
    results->items[1] = value_int(lw, all.count);
    for (size_t i = 0; i < LABELS; i++) {
        size_t label = (LETTERS + i) % LABELS;
        if (uses[label] && find_label(&all, label) == all.count)
            add_label(lw, &all, label);
    }
    results->items[0] = value_list(lw, count);
    for (size_t i = 0; i < count; i++)
        results->items[0]->items[i] = aligned(lw, tensors->items[i], &inputs[i], &all);
    return results;
}

/* A bit for each dimension that does not broadcast. */
static uint32_t spanned_dims(const struct value *tensor)
{
    uint32_t dims = 0;
    for (size_t d = 0; d < tensor->prim->rank; d++)
        dims |= (uint32_t)!size_is(tensor->prim->shape[d], 1) << d;
    return dims;
}

static struct value *dims_list(struct lowering *lw, uint32_t dims)
{
    size_t numbers[GRAPH_MAX_RANK], count = 0;
    for (size_t d = 0; d < GRAPH_MAX_RANK; d++) {
        if (dims >> d & 1)
            numbers[count++] = d;
    }
    return list_of(lw, numbers, count);
}

static struct value *summed_over(struct lowering *lw, struct value *tensor, uint32_t dims)
{
    return dims ? CALL(lw, "sum", tensor, dims_list(lw, dims), value_bool(lw, true)) : tensor;
}

/* Sums over `dims`, which no other operand spans, and keeps them with size 1. */
static struct value *contract_pair(struct lowering *lw, struct value *left, struct value *right,
                                   uint32_t dims)
{
    uint32_t in_left = spanned_dims(left), in_right = spanned_dims(right);
    left = summed_over(lw, left, dims & in_left & ~in_right);
    right = summed_over(lw, right, dims & in_right & ~in_left);
    uint32_t depth = dims & in_left & in_right, batch = in_left & in_right & ~dims;
    if (!depth)
        return CALL(lw, "mul", left, right);

    uint32_t rows = in_left & ~in_right & ~dims;
    uint32_t columns = ((UINT32_C(1) << left->prim->rank) - 1) & ~(batch | rows | depth);
    bool swaps = rows && columns && columns < (rows & -rows);
    return CALL(lw, "batched_product", swaps ? right : left, swaps ? left : right,
                dims_list(lw, batch), dims_list(lw, swaps ? columns : rows), dims_list(lw, depth),
                dims_list(lw, swaps ? rows : columns));
}

static struct value *take_operand(struct lowering *lw, GPtrArray *operands, int64_t at)
{
    if (at < 0 || at >= operands->len)
        fail(lw, "the path names an operand that is not there");
    return g_ptr_array_remove_index(operands, at);
}

/* Without a path, from left to right. With one, each product goes to the end of the list. */
static struct value *lower_contract_all(struct lowering *lw, const struct op_call *call)
{
    const struct value *given = ARG("operands"), *path = ARG("path");
    GPtrArray *operands = arena_list(lw->arena);
    for (size_t i = 0; i < given->count; i++)
        g_ptr_array_add(operands, given->items[i]);
    size_t rank = as_tensor(lw, list_item(lw, given, 0))->rank;
    uint32_t summed = ARG("dims")->count ? as_dims(lw, ARG("dims"), rank) : 0;
    if (!is_none(path) && path->count != MAX(2 * (given->count - 1), 1))
        fail(lw, "the path must have two numbers for each product");

    for (size_t step = 0; operands->len > 1; step += 2) {
        int64_t i = is_none(path) ? 0 : as_int(lw, path->items[step]);
        int64_t j = is_none(path) ? 1 : as_int(lw, path->items[step + 1]);
        struct value *right = take_operand(lw, operands, MAX(i, j));
        struct value *left = take_operand(lw, operands, i == j ? -1 : MIN(i, j));
        uint32_t dims = summed;
        for (size_t k = 0; k < operands->len; k++)
            dims &= ~spanned_dims(operands->pdata[k]);
        g_ptr_array_insert(operands, is_none(path) ? 0 : -1, contract_pair(lw, left, right, dims));
    }
    return given->count > 1 ? operands->pdata[0] : summed_over(lw, given->items[0], summed);
}

const struct op_def einsum_ops[] = {
    { "helper::merged_dims(Tensor self, int kept, int other)",
      .formula = "require(self.shape[kept] == self.shape[other], "
                 "'the sizes of a repeated subscript differ');"
                 "movedim(diagonal(self, 0, kept, other), -1, kept)" },
    { "helper::items_at(Any items, int[] places)",
      .formula = "places and [items[places[0]]] + items_at(items, part(places, 1))" },
    { "helper::batched_product(Tensor a, Tensor b, int[] batch, int[] rows, int[] depth, "
      "int[] columns)",
      .formula = "order = batch + rows + depth + columns;"
                 "outer = items_at(a.shape, batch); down = items_at(a.shape, rows);"
                 "inner = items_at(a.shape, depth); across = items_at(b.shape, columns);"
                 "right = permute(b, batch + depth + columns + rows);"
                 "require_sizes(right, outer + inner + across + [1] * len(rows), 'an operand');"
                 "out = bmm(reshape(permute(a, order), [product(outer), product(down), "
                 "product(inner)]), "
                 "reshape(right, [product(outer), product(inner), product(across)]));"
                 "movedim(view(out, outer + down + [1] * len(depth) + across), span(0, a.ndim), "
                 "order)" },
    { "helper::align_operands(str equation, Tensor[] tensors)", .lower = lower_align },

    /* The operands have one rank, and broadcast. The summed dimensions stay, with size 1. */
    { "helper::sum_of_products(Tensor[] operands, int[] dims, int[]? path=None)",
      .lower = lower_contract_all },

    { "einsum(str equation, Tensor(a)[] tensors, *, int[]? path=None)",
      .formula = "both = align_operands(equation, tensors); first = both[0][0];"
                 "dims = span(both[1], first.ndim);"
                 "(sum(first, dims) if dims else first) if len(tensors) == 1 else "
                 "squeeze(sum_of_products(both[0], dims, path), dims)" },
    { "tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other)",
      .formula =
          "require(len(dims_self) == len(dims_other), 'the lists differ in length');"
          "require_type(other, self.dtype, 'the second operand'); n = len(dims_self);"
          "a = movedim(self, dims_self, span(self.ndim - n, self.ndim));"
          "b = movedim(other, dims_other, span(0, n)); m = self.ndim - n; k = other.ndim - n;"
          "dims = span(m, m + n);"
          "both = [view(a, a.shape + [1] * k), view(b, [1] * m + b.shape)];"
          "cast(squeeze(sum_of_products(both, dims), dims), self.dtype)" },
    { TENSORS("inner"), .layout = LAYOUT_OWN,
      .formula = "self * other if self.ndim == 0 or other.ndim == 0 else "
                 "require(self.shape[-1] == other.shape[-1], 'the last sizes differ') or "
                 "tensordot(self, other, [-1], [-1])" },
    { "helper::with_units(Tensor self, int[] dims)",
      .formula = "movedim(view(self, [1] * len(dims) + self.shape), span(0, len(dims)), dims)" },
    { "_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, "
      "int[] sumdim, int unroll_dim=1)",
      .formula = "all = each('with_units', [i1, i2, i3], [expand1, expand2, expand3]);"
                 "squeeze(sum_of_products(all, sumdim), sumdim)" },
    { "bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None)",
      .formula = "require(weight.ndim == 3, 'the weight must have 3 dimensions');"
                 "lead = part(input1.shape, 0, -1);"
                 "require_sizes(input1, lead + [weight.shape[1]], 'the first input');"
                 "require_sizes(input2, lead + [weight.shape[2]], 'the second input');"
                 "bias and require_sizes(bias, [weight.shape[0]], 'the bias');"
                 "out = einsum('...i,oij,...j->...o', [input1, weight, input2]);"
                 "out + bias if bias else out" },
    { 0 },
};
