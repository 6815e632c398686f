/*
 * Transposed convolution, which is also the gradient of a convolution's input.
 *
 * The positions of the result that leave one remainder by the stride are a phase. Each phase is a
 * convolution with some of the taps, so no factor is a zero that was put in for the stride, which
 * would turn an infinity into NaN.
 */
#include "daemon/graph/ops/table/families.h"

/* Each combination of runs is a kernel. */
enum {
    LONGEST_STRIDE = 1024,
    MAX_RUNS = 32,
    MAX_POSITION_DIMS = 2,
};

/* Neighbouring phases that read the same elements with neighbouring taps. Position q of the i-th
 * multiplies the element at q + shift - j * spacing by the tap first_tap + i + j * tap_step. */
struct run {
    int64_t phases, first_tap;
    const struct size *taps, *shift;
};

struct axis {
    const struct size *positions; /* of each phase */
    int64_t stride, tap_step, spacing;
    size_t run_count;
    struct run runs[MAX_RUNS];
    const struct run *current;
};

struct transposition {
    struct prim *image;  /* [image, group, in, positions...] */
    struct prim *weight; /* [group, in, out, taps...] */
    size_t rank;
    struct axis axes[MAX_POSITION_DIMS];
};

static struct run run_of_phase(const struct axis *axis, int64_t phase, const struct size *kernel,
                               const struct size *padding, const struct size *dilation)
{
    struct size_pool *pool = kernel->pool;
    const struct size *zero = size_constant(pool, 0), *stride = size_constant(pool, axis->stride);
    for (int64_t tap = 0; tap < axis->tap_step; tap++) {
        int64_t reached = tap * (dilation->value % axis->stride) - padding->value % axis->stride;
        if ((reached - phase) % axis->stride != 0)
            continue;
        const struct size *taps = size_max(
            size_ceildiv(size_add_int(kernel, -tap), size_constant(pool, axis->tap_step)), zero);
        const struct size *start =
            size_sub(size_add_int(padding, phase), size_mul_int(dilation, tap));
        return (struct run){ 1, tap, taps, size_floordiv(start, stride) };
    }
    return (struct run){ 1, 0, zero, zero };
}

static bool continues(const struct run *run, const struct run *next)
{
    return next->taps == run->taps &&
           (size_is(run->taps, 0) ||
            (next->shift == run->shift && next->first_tap == run->first_tap + run->phases));
}

static void find_runs(struct lowering *lw, struct axis *axis, const struct size *kernel,
                      const struct size *padding, const struct size *dilation)
{
    axis->tap_step = 1;
    while (axis->tap_step * (dilation->value % axis->stride) % axis->stride != 0)
        axis->tap_step++;
    axis->spacing = dilation->value / (axis->stride / axis->tap_step);
    for (int64_t phase = 0; phase < axis->stride; phase++) {
        struct run run = run_of_phase(axis, phase, kernel, padding, dilation);
        if (phase > 0 && continues(&axis->runs[axis->run_count - 1], &run))
            axis->runs[axis->run_count - 1].phases++;
        else if (axis->run_count < MAX_RUNS)
            axis->runs[axis->run_count++] = run;
        else
            decline(lw, "its stride has too many phases");
    }
}

/* Turns a dimension of taps into two: those of a phase, and the phases of the run. */
static struct prim *taps_of_run(struct lowering *lw, struct prim *weight, size_t dim,
                                const struct axis *axis)
{
    struct program *program = lw->program;
    const struct run *run = axis->current;
    const struct size *zero = constant(lw, 0), *one = constant(lw, 1);
    const struct size *first = constant(lw, run->first_tap), *step = constant(lw, axis->tap_step);
    const struct size *width = run->phases == 1 ? one : step;
    const struct size *length = size_mul(run->taps, width);
    if (run->phases > 1) /* what this adds is cut off again below */
        weight = prim_pad(program, weight, dim, zero,
                          size_max(size_sub(size_add(first, length), weight->shape[dim]), zero),
                          prim_integer(program, weight->dtype, (struct shape){ 0 }, 0));
    weight = prim_slice(program, weight, dim, first, run->phases == 1 ? step : one, length);

    const struct size *sizes[GRAPH_MAX_RANK];
    for (size_t d = 0; d < weight->rank; d++)
        sizes[d + (d > dim)] = weight->shape[d];
    sizes[dim] = run->taps;
    sizes[dim + 1] = width;
    weight = prim_reshape(program, weight, (struct shape){ weight->rank + 1, sizes });
    return prim_slice(program, weight, dim + 1, zero, one, constant(lw, run->phases));
}

/* The weight of the current runs, as `slide` takes it. Their phases are part of the columns. */
static struct prim *weight_of_runs(struct lowering *lw, const struct transposition *t)
{
    struct prim *weight = t->weight;
    size_t order[GRAPH_MAX_RANK] = { 0 };
    for (size_t i = 0; i < t->rank; i++) {
        weight = taps_of_run(lw, weight, 3 + 2 * i, &t->axes[i]);
        order[1 + i] = 3 + 2 * i;
        order[2 + t->rank + i] = 4 + 2 * i;
    }
    order[1 + t->rank] = 1;
    order[2 + 2 * t->rank] = 2;
    weight = prim_permute(lw->program, weight, order);

    const struct size **sizes = sizes_copy(lw, prim_shape(weight));
    sizes[2 + t->rank] = size_product(lw->graph->sizes, sizes + 2 + t->rank, t->rank + 1);
    return prim_reshape(lw->program, weight, (struct shape){ 3 + t->rank, sizes });
}

/* [image, (position, phase)..., group, out] */
static struct prim *convolve_runs(struct lowering *lw, const struct transposition *t)
{
    size_t rank = t->rank;
    struct value *positions = value_list(lw, rank), *stride = value_list(lw, rank);
    struct value *padding = value_list(lw, rank), *dilation = value_list(lw, rank);
    const struct size *sizes[GRAPH_MAX_RANK] = { t->image->shape[0], t->image->shape[1] };
    size_t order[GRAPH_MAX_RANK] = { 0 };
    bool has_taps = true;
    for (size_t i = 0; i < rank; i++) {
        const struct axis *axis = &t->axes[i];
        const struct run *run = axis->current;
        positions->items[i] = value_size(lw, axis->positions);
        stride->items[i] = value_int(lw, 1);
        padding->items[i] = value_size(lw, size_mul_int(run->shift, -1));
        dilation->items[i] = value_int(lw, size_is(run->taps, 1) ? 1 : -axis->spacing);
        sizes[order[1 + 2 * i] = 3 + rank + i] = axis->positions;
        sizes[order[2 + 2 * i] = 2 + i] = constant(lw, run->phases);
        has_taps &= !size_is(run->taps, 0);
    }
    order[1 + 2 * rank] = 1;
    sizes[order[2 + 2 * rank] = 2 + rank] = t->weight->shape[2];

    struct shape shape = { 3 + 2 * rank, sizes };
    enum dtype wide = t->image->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    struct prim *sums = has_taps ? CALL(lw, "slide", tensor_new(lw, t->image, NULL),
                                        tensor_new(lw, weight_of_runs(lw, t), NULL), positions,
                                        stride, padding, dilation)
                                       ->prim
                                 : prim_integer(lw->program, wide, shape, 0);
    return prim_permute(lw->program, prim_reshape(lw->program, sums, shape), order);
}

/* Joins all the runs of the dimensions from `dim` on, for the current ones of those before. */
static struct prim *join_runs(struct lowering *lw, struct transposition *t, size_t dim)
{
    if (dim == t->rank)
        return convolve_runs(lw, t);
    struct axis *axis = &t->axes[dim];
    struct prim *pieces[MAX_RUNS];
    for (size_t i = 0; i < axis->run_count; i++) {
        axis->current = &axis->runs[i];
        pieces[i] = join_runs(lw, t, dim + 1);
    }
    return prim_concat(lw->program, pieces, axis->run_count, 2 + 2 * dim);
}

static struct value *lower_spread(struct lowering *lw, const struct op_call *call)
{
    struct shape size = as_sizes(lw, ARG("size")), stride = as_sizes(lw, ARG("stride"));
    struct transposition t = { .image = as_tensor(lw, ARG("image")),
                               .weight = as_tensor(lw, ARG("weight")),
                               .rank = size.rank };
    const struct size *sizes[MAX_POSITION_DIMS + 2] = { t.image->shape[0] };
    size_t order[MAX_POSITION_DIMS + 2] = { 0, t.rank + 1 };
    bool is_strided = false;
    for (size_t i = 0; i < t.rank; i++) {
        struct axis *axis = &t.axes[i];
        axis->stride = stride.sizes[i]->value;
        if (axis->stride > LONGEST_STRIDE)
            decline(lw, "its stride has too many phases");
        axis->positions = size_ceildiv(size.sizes[i], stride.sizes[i]);
        find_runs(lw, axis, t.weight->shape[3 + i], as_sizes(lw, ARG("padding")).sizes[i],
                  as_sizes(lw, ARG("dilation")).sizes[i]);
        sizes[order[2 + i] = 1 + i] = size_mul(axis->positions, stride.sizes[i]);
        is_strided |= axis->stride > 1;
    }
    sizes[1 + t.rank] = size_mul(t.weight->shape[0], t.weight->shape[2]);

    /* Once the phases are interleaved in memory, the result is a channels-last view. */
    struct prim *result = join_runs(lw, &t, 0);
    if (is_strided)
        result = prim_copy(lw->program, result, NULL);
    result = prim_reshape(lw->program, result, (struct shape){ t.rank + 2, sizes });
    for (size_t i = 0; i < t.rank; i++)
        result =
            prim_slice(lw->program, result, 1 + i, constant(lw, 0), constant(lw, 1), size.sizes[i]);
    return tensor_new(lw, prim_permute(lw->program, result, order), NULL);
}

/* Makes kernels put the value in memory, contiguous, so that its users find it so. */
static struct value *lower_stored(struct lowering *lw, const struct op_call *call)
{
    return tensor_new(lw, prim_copy(lw->program, as_tensor(lw, ARG("self")), NULL), NULL);
}

#define SETTINGS "SymInt[] stride, SymInt[] padding, SymInt[] dilation"

#define TRANSPOSED_IN(n, overload)                                                               \
    {                                                                                            \
        "conv_transpose" #n "d" overload "(Tensor input, Tensor weight, Tensor? bias=None, "     \
        "SymInt[" #n "] stride=1, SymInt[" #n "] padding=0, SymInt[" #n "] output_padding=0, "   \
        "SymInt groups=1, SymInt[" #n "] dilation=1)",                                           \
            .host = "convolution", .layout = LAYOUT_OWN,                                         \
            .formula = "convolution_in(" #n ", input, weight, bias, stride, padding, dilation, " \
                       "True, output_padding, groups)"                                           \
    }

const struct op_def transposed_convolution_ops[] = {
    /* The sums, in the wide type, of a result whose positions have that size. */
    { "helper::spread(Tensor image, Tensor weight, SymInt[] size, " SETTINGS ")",
      .lower = lower_spread },
    { "helper::split_groups(Tensor self, int dim, SymInt groups)",
      .formula = "reshape(self, replace(self.shape, dim, [groups, self.shape[dim] // groups]))" },
    { "helper::stored(Tensor self)", .lower = lower_stored },

    /* [group, image and position, channel] */
    { "helper::by_position(Tensor image, SymInt groups)",
      .formula = "reshape(permute(split_groups(image, 1, groups), [1, 0, 3, 4, 2]), "
                 "[groups, position_count(image), image.shape[1] // groups])" },
    { "helper::position_count(Tensor image)",
      .formula = "image.shape[0] * product(part(image.shape, 2))" },

    /* Whether a value for every tap of every window takes no more room than the weight. */
    { "helper::has_few_positions(Tensor grad, SymInt groups)",
      .formula = "known(position_count(grad) * groups <= grad.shape[1])" },

    /* Multiplies by the weight as it lies, and then adds each tap's product where it belongs. */
    { "helper::spread_products(Tensor grad, Tensor weight, Tensor like, " SETTINGS
      ", SymInt groups)",
      .formula = "g = as_image(grad); k = plane(as_image(weight));"
                 "products = contract(by_position(g, groups), reshape(weight, "
                 "[groups, weight.shape[0] // groups, product(part(weight.shape, 1))]));"
                 "all = reshape(products, [groups, g.shape[0]] + plane(g) + [weight.shape[1]] + k);"
                 "taps = flatten(stored(permute(all, [1, 2, 3, 5, 6, 0, 4])), -2);"
                 "like_input(fold_windows(permute(taps, [0, 5, 1, 2, 3, 4]), as_image(like), k, "
                 "as_pair(stride, grad, 1), as_pair(padding, grad, 0), as_pair(dilation, grad, "
                 "1)), grad)" },

    /* Whether the first window has a tap beyond the padding, which fold_windows needs. */
    { "helper::reaches_image(SymInt kernel, SymInt padding, SymInt dilation)",
      .formula = "known(padding <= (kernel - 1) * dilation)" },
    { "helper::input_gradient(Tensor grad, Tensor weight, SymInt[] size, " SETTINGS
      ", SymInt groups)",
      .formula =
          "kernel = part(weight.shape, 2);"
          "like = movedim(stored(new_empty(grad, [grad.shape[0]] + size + "
          "[weight.shape[1] * groups])), -1, 1);"
          "folds = equals(each('reaches_image', kernel, padding, dilation), [True] * len(size));"
          "is_small = known(product(kernel) > 1) and has_few_positions(grad, groups);"
          "folds and (depthwise_input_gradient(grad, like, weight, stride, padding, dilation) or "
          "is_small and spread_products(grad, weight, like, stride, padding, dilation, groups)) or "
          "spread(split_groups(grad, 1, groups), split_groups(weight, 0, groups), size, "
          "stride, padding, dilation)" },

    { "helper::require_output_padding(SymInt output_padding, SymInt stride, SymInt dilation)",
      .formula = "require(output_padding >= 0 and (output_padding < stride or output_padding < "
                 "dilation), 'the output padding must be less than the stride or the dilation')" },
    { "helper::require_output(SymInt count)",
      .formula = "require(count > 0, 'the padding leaves no output'); count" },
    { "helper::transposed_size(Tensor input, Tensor weight, " SETTINGS
      ", SymInt[] output_padding, SymInt groups)",
      .formula = "require(input.shape[1] == weight.shape[0] and weight.shape[0] % groups == 0, "
                 "'the channels do not fit the weight');"
                 "each('require_output_padding', output_padding, stride, dilation);"
                 "each('require_output', each('convolved', part(input.shape, 2), "
                 "part(weight.shape, 2), stride, padding, dilation, output_padding))" },
    { "helper::convolve_transposed(Tensor input, Tensor weight, " SETTINGS
      ", SymInt[] output_padding, SymInt groups)",
      .formula = "size = transposed_size(input, weight, stride, padding, dilation, output_padding, "
                 "groups); size and input_gradient(reshape(input, replace(input.shape, 1, "
                 "[weight.shape[0]])), "
                 "weight, size, stride, padding, dilation, groups)" },

    TRANSPOSED_IN(1, ""),
    TRANSPOSED_IN(2, ".input"),
    TRANSPOSED_IN(3, ".input"),
    { 0 },
};
