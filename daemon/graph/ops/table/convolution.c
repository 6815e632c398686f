/* Convolution of floating types. The host has the other forms, and refuses bad ones. */
#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/prim/winograd.h"

/* A tap of fewer channels is too short for a kernel's innermost loop. */
enum {
    FEW_CHANNELS = 16
};

/* An image is [image, group, channel, positions...], and a weight [group, taps..., in, out]. */
enum {
    GROUP_DIM = 1,
    CHANNEL_DIM = 2,
    FIRST_POSITION_DIM = 3,
};

static bool are_at_least(struct lowering *lw, const struct value *list, size_t count, int64_t least)
{
    struct shape sizes = as_sizes(lw, list);
    for (size_t i = 0; i < sizes.rank; i++)
        if (!size_is_constant(sizes.sizes[i]) || sizes.sizes[i]->value < least)
            return false;
    return sizes.rank == count || sizes.rank == 1;
}

static bool may_equal(const struct size *a, const struct size *b)
{
    return !size_is(size_eq(a, b), 0);
}

/* Those of all groups together, along the weight's first or second dimension. */
static const struct size *channels_of(const struct prim *weight, const struct size *groups,
                                      bool second)
{
    return second ? size_mul(weight->shape[1], groups) : weight->shape[0];
}

static struct value *lower_is_plain(struct lowering *lw, const struct op_call *call)
{
    const struct prim *input = as_tensor(lw, ARG("input")), *weight = as_tensor(lw, ARG("weight"));
    const struct prim *bias = is_none(ARG("bias")) ? NULL : as_tensor(lw, ARG("bias"));
    const struct size *groups = as_size(lw, ARG("groups"));
    size_t count = input->rank - 2;
    bool transposed = as_truth(lw, ARG("transposed"));
    bool plain = input->rank >= 3 && (int64_t)input->rank <= as_int(lw, ARG("most_dims")) &&
                 weight->rank == input->rank && dtype_is_float(input->dtype) &&
                 weight->dtype == input->dtype && are_at_least(lw, ARG("stride"), count, 1) &&
                 are_at_least(lw, ARG("padding"), count, 0) &&
                 are_at_least(lw, ARG("dilation"), count, 1) && size_is_constant(groups) &&
                 groups->value > 0 &&
                 may_equal(size_mod(weight->shape[0], groups), constant(lw, 0)) &&
                 (!transposed || are_at_least(lw, ARG("output_padding"), count, 0)) &&
                 may_equal(input->shape[1], channels_of(weight, groups, !transposed)) &&
                 (!bias || (bias->dtype == input->dtype && bias->rank == 1 &&
                            may_equal(bias->shape[0], channels_of(weight, groups, transposed))));
    for (size_t d = 0; plain && d < input->rank; d++)
        plain = !size_is(input->shape[d], 0) && !size_is(weight->shape[d], 0);
    return value_bool(lw, plain);
}

/* With channels-last rows that are padded in memory, the taps of the last window follow each other,
 * and become part of the depth. */
static struct prim *merge_last_window(struct lowering *lw, struct prim *image,
                                      const struct size *positions, struct window *window)
{
    struct program *program = lw->program;
    size_t last = image->rank - 1;
    struct prim *zero = prim_integer(program, image->dtype, (struct shape){ 0 }, 0);
    const struct size *reach =
        size_add(size_mul(size_add_int(positions, -1), window->stride), window->taps);
    const struct size *beyond = size_sub(reach, size_add(window->padding, image->shape[last]));
    image =
        prim_pad(program, image, last, window->padding, size_max(beyond, constant(lw, 0)), zero);

    const struct size *strides[GRAPH_MAX_RANK], *stride = image->shape[CHANNEL_DIM];
    strides[CHANNEL_DIM] = constant(lw, 1);
    for (size_t d = image->rank; d-- > 0;) {
        if (d != CHANNEL_DIM) {
            strides[d] = stride;
            stride = size_mul(stride, image->shape[d]);
        }
    }
    image = prim_copy(program, image, strides);

    const struct size **sizes = sizes_copy(lw, prim_shape(image));
    sizes[CHANNEL_DIM] = size_mul(sizes[CHANNEL_DIM], window->taps);
    sizes[last] = positions;
    strides[last] = size_mul(strides[last], window->stride);
    *window = (struct window){ 0 };
    return prim_strided(program, image, (struct shape){ image->rank, sizes }, strides,
                        constant(lw, 0));
}

static struct prim *as_matrices(struct lowering *lw, struct prim *weight)
{
    const struct size *sizes[] = {
        weight->shape[0], size_product(lw->graph->sizes, weight->shape + 1, weight->rank - 2),
        weight->shape[weight->rank - 1]
    };
    return prim_reshape(lw->program, weight, (struct shape){ 3, sizes });
}

/* The weight with its taps inside its channels, if it lies so and kernels can rearrange it as they
 * use it, which spares a pass over it in each call. Otherwise null. */
static struct prim *with_taps_inside(struct lowering *lw, struct value *weight, bool is_spare)
{
    struct value *moved = CALL(lw, "movedim", weight, value_int(lw, -2), value_int(lw, 1));
    struct prim *matrices = as_matrices(lw, moved->prim);
    bool has_taps = matrices->shape[1] != moved->prim->shape[1];
    bool suits = has_taps && prim_is_memory(matrices->layout.base) &&
                 size_is(matrices->layout.strides[1], 1) &&
                 matrices->shape[1]->high <= DEEPEST_KEPT;
    return suits && (is_spare || !matrices->frozen) && matrices->dtype != DTYPE_BF16 ? matrices
                                                                                     : NULL;
}

static struct value *lower_slide(struct lowering *lw, const struct op_call *call)
{
    struct prim *image = as_tensor(lw, ARG("image")), *weight = as_tensor(lw, ARG("weight"));
    struct shape positions = as_sizes(lw, ARG("positions"));
    struct contraction contraction = { .batch_dim = GROUP_DIM, .column_dim = CHANNEL_DIM };
    const struct size **sizes = sizes_copy(lw, prim_shape(image));
    sizes[CHANNEL_DIM] = weight->shape[weight->rank - 1];
    for (size_t i = 0; i < positions.rank; i++) {
        sizes[FIRST_POSITION_DIM + i] = positions.sizes[i];
        contraction.windows[FIRST_POSITION_DIM + i] = (struct window){
            .taps = weight->shape[1 + i],
            .stride = as_sizes(lw, ARG("stride")).sizes[i],
            .dilation = as_sizes(lw, ARG("dilation")).sizes[i],
            .padding = as_sizes(lw, ARG("padding")).sizes[i],
        };
    }
    contraction.transformed =
        winograd_weights(lw->program, weight, (struct shape){ image->rank, sizes }, &contraction);
    struct prim *lying = NULL;
    struct window *last = &contraction.windows[image->rank - 1];
    if (image->shape[CHANNEL_DIM]->high < FEW_CHANNELS && last->taps && !size_is(last->taps, 1) &&
        size_is(last->dilation, 1) && last->padding->low >= 0)
        image = merge_last_window(lw, image, sizes[image->rank - 1], last);
    else
        lying = with_taps_inside(lw, ARG("weight"), contraction.transformed != NULL);

    contraction.taps_inside = lying != NULL;
    weight = lying ? lying : as_matrices(lw, weight);
    struct shape shape = { image->rank, sizes };
    return tensor_new(lw, prim_contract(lw->program, image, weight, shape, &contraction), NULL);
}

static struct value *lower_like_convolved(struct lowering *lw, const struct op_call *call)
{
    struct prim *result = as_tensor(lw, ARG("result"));
    bool channels_last =
        tensor_is_channels_last(lw, ARG("input")) || tensor_is_channels_last(lw, ARG("weight"));
    return tensor_new(lw, result,
                      channels_last ? strides_channels_last(lw, prim_shape(result)) : NULL);
}

#define CONVOLUTION_IN(n)                                                                        \
    {                                                                                            \
        "conv" #n "d(Tensor input, Tensor weight, Tensor? bias=None, SymInt[" #n "] stride=1, "  \
        "SymInt[" #n "] padding=0, SymInt[" #n "] dilation=1, SymInt groups=1)",                 \
            .host = "convolution", .layout = LAYOUT_OWN,                                         \
            .formula = "convolution_in(" #n ", input, weight, bias, stride, padding, dilation, " \
                       "False, [0] * " #n ", groups)"                                            \
    }
#define PADDED_BY_NAME(n)                                                                          \
    {                                                                                              \
        "conv" #n "d.padding(Tensor input, Tensor weight, Tensor? bias=None, SymInt[" #n           \
        "] stride=1, str padding='valid', SymInt[" #n "] dilation=1, SymInt groups=1)",            \
            .host = "convolution", .layout = LAYOUT_OWN,                                           \
            .formula = "require(padding == 'valid' or padding == 'same', "                         \
                       "'the padding must be valid or same');"                                     \
                       "conv" #n "d(input, weight, bias, stride, [0] * " #n ", dilation, groups) " \
                       "if padding == 'valid' else convolution_to_same_size(" #n                   \
                       ", input, weight, bias, stride, for_each(dilation, " #n "), groups)"        \
    }
#define SETTINGS                                                              \
    "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, " \
    "SymInt[] output_padding, SymInt groups"
#define AS_GIVEN "stride, padding, dilation, transposed, output_padding, groups"

const struct op_def convolution_ops[] = {
    { "helper::is_plain_convolution(Tensor input, Tensor weight, Tensor? bias, " SETTINGS
      ", int most_dims=4)",
      .lower = lower_is_plain },
    { "helper::is_generated_convolution(Tensor input, Tensor weight, Tensor? bias, " SETTINGS
      ", int most_dims=4)",
      .formula = "is_plain_convolution(input, weight, bias, " AS_GIVEN ", most_dims) and "
                 "not needs_library(input, input.numel)" },
    { "helper::for_each(SymInt[] items, int count)",
      .formula = "items * count if len(items) == 1 else items" },
    { "helper::like_convolved(Tensor result, Tensor input, Tensor weight)",
      .lower = lower_like_convolved },

    /* The sums at that many positions, in the wide type. `padding` is that before the image, and
     * whatever lies after it is zero too. */
    { "helper::slide(Tensor image, Tensor weight, SymInt[] positions, SymInt[] stride, "
      "SymInt[] padding, SymInt[] dilation)",
      .lower = lower_slide },
    { "helper::require_position(SymInt count)",
      .formula = "require(count > 0, 'the kernel is larger than the padded input'); count" },
    { "helper::convolved_size(Tensor input, Tensor weight, SymInt[] stride, SymInt[] padding, "
      "SymInt[] dilation, SymInt groups)",
      .formula = "require(input.shape[1] == weight.shape[1] * groups and "
                 "weight.shape[0] % groups == 0, 'the channels do not fit the weight');"
                 "each('require_position', each('convolved', part(input.shape, 2), "
                 "part(weight.shape, 2), stride, padding, dilation, None))" },
    { "helper::convolve(Tensor input, Tensor weight, SymInt[] positions, SymInt[] stride, "
      "SymInt[] padding, SymInt[] dilation, SymInt groups)",
      .formula =
          "image = part(input.shape, 2); taps = part(weight.shape, 2); each_in = weight.shape[1];"
          "grouped = reshape(weight, [groups, weight.shape[0] // groups, each_in] + taps);"
          "sums = slide(reshape(input, [input.shape[0], groups, each_in] + image), "
          "permute(grouped, [0] + span(3, weight.ndim + 1) + [2, 1]), positions, stride, padding, "
          "dilation);"
          "reshape(sums, [input.shape[0], weight.shape[0]] + positions)" },
    { "helper::convolve_image(Tensor x, Tensor weight, SymInt[] s, SymInt[] p, SymInt[] d, "
      "SymInt groups)",
      .formula = "size = convolved_size(x, weight, s, p, d, groups);"
                 "size and (depthwise_convolution(x, weight, s, p, d) or "
                 "convolve(x, weight, size, s, p, d, groups))" },

    { "convolution(Tensor input, Tensor weight, Tensor? bias, " SETTINGS ")", .host = "convolution",
      .layout = LAYOUT_OWN,
      .formula = "n = input.ndim - 2; s = for_each(stride, n); p = for_each(padding, n);"
                 "d = for_each(dilation, n);"
                 "sums = convolve_transposed(input, weight, s, p, d, for_each(output_padding, n), "
                 "groups) if transposed else "
                 "convolve_volume(input, weight, s, p, d, groups) if n == 3 else "
                 "convolve_image(input, weight, s, p, d, groups);"
                 "like_convolved(soften(sums + along(widen(bias), sums, 1) if bias else sums, "
                 "input.dtype), input, weight) "
                 "if is_generated_convolution(input, weight, bias, " AS_GIVEN
                 ", 5 - transposed) else None",
      .types = "require(input.ndim > 2 and weight.ndim == input.ndim, 'the ranks do not fit');"
               "new_empty(input, [input.shape[0], weight.shape[1] * groups if transposed else "
               "weight.shape[0]] + "
               "each('convolved', part(input.shape, 2), part(weight.shape, 2), all_or_one(stride), "
               "all_or_one(padding), all_or_one(dilation), all_or_one(output_padding) if "
               "transposed else None))",
      .gradient =
          "all = convolution_backward(grad, input, weight, bias and bias.shape, stride, "
          "padding, dilation, transposed, output_padding, groups, [True, True, bias != None]);"
          "d_input = all[0]; d_weight = all[1]; d_bias = all[2]" },
    { "helper::all_or_one(SymInt[] items)", .formula = "items[0] if len(items) == 1 else items" },
    { "helper::convolved(SymInt n, SymInt kernel, SymInt stride, SymInt padding, SymInt dilation, "
      "SymInt? output_padding)",
      .formula = "beyond = dilation * (kernel - 1) + 1 - 2 * padding;"
                 "(n - beyond) // stride + 1 if equals(output_padding, None) else "
                 "(n - 1) * stride + beyond + output_padding" },

    { "helper::convolution_in(int n, Tensor input, Tensor weight, Tensor? bias, " SETTINGS ")",
      .formula =
          "require(weight.ndim == n + 2, 'the weight has another rank');"
          "batched = input.ndim == weight.ndim;"
          "out = convolution(input if batched else unsqueeze(input, 0), weight, bias, " AS_GIVEN
          "); out if batched else squeeze(out, 0)" },

    /* Where the padding is odd in all, the end gets more. */
    { "helper::same_padding(SymInt kernel, SymInt dilation)",
      .formula = "dilation * (kernel - 1) // 2" },
    { "helper::odd_padding(SymInt[] kernel, SymInt[] dilation)",
      .formula = "kernel and odd_padding(part(kernel, 1), part(dilation, 1)) + "
                 "[0, dilation[0] * (kernel[0] - 1) % 2]" },
    { "helper::convolution_to_same_size(int n, Tensor input, Tensor weight, Tensor? bias, "
      "SymInt[] stride, SymInt[] dilation, SymInt groups)",
      .formula =
          "require(weight.ndim == n + 2 and len(dilation) == n, 'the ranks do not fit');"
          "require(equals(for_each(stride, n), [1] * n), 'the padding same takes no stride');"
          "kernel = part(weight.shape, 2); odd = odd_padding(kernel, dilation);"
          "convolution_in(n, input if equals(odd, [0, 0] * n) else constant_pad_nd(input, "
          "odd), weight, bias, stride, each('same_padding', kernel, dilation), dilation, "
          "False, [0] * n, groups)" },
    CONVOLUTION_IN(1),
    CONVOLUTION_IN(2),
    CONVOLUTION_IN(3),
    PADDED_BY_NAME(1),
    PADDED_BY_NAME(2),
    PADDED_BY_NAME(3),
    { 0 },
};
