/* The gradients of convolution. That of the input is a transposed convolution. */
#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/prim/contract.h"

/* The dimensions of the contraction for a weight's gradient. Its left operand has every image in
 * place of the one, every row of an image in place of the kernel's, and the positions along a row
 * as its depth. */
enum {
    GROUP,
    IMAGE,
    KERNEL_ROW,
    KERNEL_COLUMN,
    CHANNEL_IN,
    CHANNEL_OUT,
    RANK
};

/* The last tap of the last window may stop short of the image's end, or pass it. */
static struct prim *pad_for(struct lowering *lw, struct prim *image, size_t dim,
                            const struct size *positions, struct window window)
{
    const struct size *last = size_add(size_mul(size_add_int(positions, -1), window.stride),
                                       size_mul(size_add_int(window.taps, -1), window.dilation));
    const struct size *beyond =
        size_sub(size_add_int(last, 1), size_add(window.padding, image->shape[dim]));
    return prim_pad(lw->program, image, dim, window.padding, size_max(beyond, constant(lw, 0)),
                    prim_integer(lw->program, image->dtype, (struct shape){ 0 }, 0));
}

static struct window window_of(struct lowering *lw, const struct op_call *call, size_t dim)
{
    return (struct window){ as_sizes(lw, ARG("taps")).sizes[dim],
                            as_sizes(lw, ARG("stride")).sizes[dim],
                            as_sizes(lw, ARG("dilation")).sizes[dim],
                            as_sizes(lw, ARG("padding")).sizes[dim] };
}

/* Kernels transpose two dimensions well, so the others are put in the weight's order first. */
static struct prim *with_taps_inside(struct lowering *lw, struct prim *sums)
{
    static const size_t order[] = {
        CHANNEL_OUT, KERNEL_COLUMN, KERNEL_ROW, CHANNEL_IN, IMAGE, GROUP
    };
    const struct size *strides[RANK], *stride = constant(lw, 1);
    for (size_t i = 0; i < RANK; i++) {
        strides[order[i]] = stride;
        stride = size_mul(stride, sums->shape[order[i]]);
    }
    return prim_copy(lw->program, sums, strides);
}

static struct value *lower_correlate(struct lowering *lw, const struct op_call *call)
{
    struct program *program = lw->program;
    struct prim *image = as_tensor(lw, ARG("image")), *grad = as_tensor(lw, ARG("grad"));
    struct shape positions = as_sizes(lw, ARG("positions"));
    const struct size *zero = constant(lw, 0), *one = constant(lw, 1);
    struct window down = window_of(lw, call, 0), across = window_of(lw, call, 1);
    image = pad_for(lw, image, 1, positions.sizes[0], down);
    image = prim_copy(program, pad_for(lw, image, 2, positions.sizes[1], across), NULL);

    const struct size *const *steps = image->layout.strides;
    const struct size *sizes[RANK] = { image->shape[3], image->shape[0], image->shape[1],
                                       across.taps,     image->shape[4], positions.sizes[1] };
    const struct size *strides[RANK] = { steps[3], steps[0],
                                         steps[1], size_mul(steps[2], across.dilation),
                                         steps[4], size_mul(steps[2], across.stride) };
    struct shape shape = { RANK, sizes };
    struct prim *left = prim_strided(program, image, shape, strides, zero);

    struct contraction contraction = { .batch_dim = GROUP, .column_dim = CHANNEL_OUT };
    contraction.windows[IMAGE] = (struct window){ sizes[IMAGE], one, one, zero };
    contraction.windows[KERNEL_ROW] =
        (struct window){ positions.sizes[0], down.dilation, down.stride, zero };
    sizes[IMAGE] = one;
    sizes[KERNEL_ROW] = down.taps;
    sizes[CHANNEL_OUT] = grad->shape[2];
    struct prim *sums = prim_contract_in_place(program, left, grad, shape, &contraction);
    if (!tensor_is_channels_last(lw, ARG("weight")))
        sums = with_taps_inside(lw, sums);
    size_t order[] = { IMAGE, GROUP, CHANNEL_OUT, CHANNEL_IN, KERNEL_ROW, KERNEL_COLUMN };
    return tensor_new(lw, prim_permute(program, sums, order), NULL);
}

#define SETTINGS "SymInt[] stride, SymInt[] padding, SymInt[] dilation"
#define AS_GIVEN "stride, padding, dilation, transposed, output_padding, groups"

const struct op_def convolution_gradient_ops[] = {
    /* Of an image [image, row, column, group, in] and a gradient [group, position, out]. */
    { "helper::correlate(Tensor image, Tensor grad, Tensor weight, SymInt[] positions, "
      "SymInt[] taps, " SETTINGS ")",
      .lower = lower_correlate },

    /* [group, image and position, channel and tap]. Taps are gathered with the channels innermost,
     * and then transposed. */
    { "helper::patches(Tensor taps, SymInt groups)",
      .formula =
          "gathered = stored(permute(split_groups(taps, 1, groups), [1, 0, 3, 4, 5, 6, 2]));"
          "reshape(stored(movedim(gathered, -1, 4)), [groups, taps.shape[0] * taps.shape[2] * "
          "taps.shape[3], taps.shape[1] // groups * product(plane(taps))])" },

    /* A plain product gives it in the weight's own order, but needs a copy of every window. */
    { "helper::weight_gradient(Tensor grad, Tensor input, Tensor weight, " SETTINGS
      ", SymInt groups)",
      .formula = "x = as_image(input); g = as_image(grad); k = plane(as_image(weight));"
                 "s = as_pair(stride, input, 1); p = as_pair(padding, input, 0);"
                 "d = as_pair(dilation, input, 1); taps = windows(x, plane(g), k, s, p, d, 0);"
                 "by_channel = transpose(by_position(g, groups), 1, 2);"
                 "reshape(contract(by_channel, by_position(flatten(taps, 3), groups)) "
                 "if equals(k, [1, 1]) else "
                 "contract(by_channel, patches(taps, groups)) if has_few_positions(g, groups) else "
                 "correlate(permute(split_groups(widen(x), 1, groups), [0, 3, 4, 1, 2]), "
                 "widen(by_position(g, groups)), weight, plane(g), k, s, p, d), weight.shape)" },

    { "helper::fitted(Tensor self, SymInt[] size, str name)",
      .formula = "require_sizes(self, size, name); reshape(self, size)" },

    /* A transposed convolution's gradients are those of a plain one with the images swapped. */
    { "helper::convolution_gradients(Tensor grad, Tensor input, Tensor weight, " SETTINGS
      ", bool transposed, SymInt[] output_padding, SymInt groups, bool[3] mask)",
      .formula =
          "size = part(input.shape, 2); each_in = weight.shape[1];"
          "result_size = [each_in * groups] + transposed_size(input, weight, stride, padding, "
          "dilation, output_padding, groups) if transposed else [weight.shape[0]] + "
          "convolved_size(input, weight, stride, padding, dilation, groups);"
          "g = fitted(grad, [input.shape[0]] + result_size, 'the gradient');"
          "small = input if transposed else g; large = g if transposed else input;"
          "of_input = convolve(g, weight, size, stride, padding, dilation, groups) if transposed "
          "else input_gradient(g, weight, size, stride, padding, dilation, groups);"
          "of_weight = depthwise_weight_gradient(small, large, weight, stride, padding, dilation) "
          "or weight_gradient(small, large, weight, stride, padding, dilation, groups);"
          "require_type(g, input.dtype, 'the gradient');"
          "[like_convolved(soften(reshape(of_input, input.shape), input.dtype), input, weight) "
          "if mask[0] else None, "
          "like_convolved(soften(of_weight, input.dtype), input, weight) if mask[1] else None, "
          "sum(g, other_axes(g, 1)) if mask[2] else None]" },

    { "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? "
      "bias_sizes, " SETTINGS
      ", bool transposed, SymInt[] output_padding, SymInt groups, bool[3] output_mask)",
      .host = "convolution", .layout = LAYOUT_OWN,
      .formula = "n = input.ndim - 2; convolution_gradients(grad_output, input, weight, "
                 "for_each(stride, n), for_each(padding, n), for_each(dilation, n), transposed, "
                 "for_each(output_padding, n), groups, output_mask) "
                 "if is_generated_convolution(input, weight, None, " AS_GIVEN ") else None",
      .types = "[empty_like(input) if output_mask[0] else None, "
               "empty_like(weight) if output_mask[1] else None, "
               "new_empty(weight, [grad_output.shape[1]]) if output_mask[2] else None]",
      .gradient = "by_input = convolution(grad[0], weight, None, " AS_GIVEN ") "
                  "if reached[0] else zeros_like(grad_output);"
                  "by_weight = by_input + convolution(input, grad[1], None, " AS_GIVEN ") "
                  "if reached[1] else by_input;"
                  "d_grad_output = by_weight + along(grad[2], grad_output, 1) "
                  "if reached[2] else by_weight;"
                  "d_input = convolution_backward(grad_output, input, grad[1], None, " AS_GIVEN
                  ", [True, False, False])[0] if reached[1] else None;"
                  "d_weight = convolution_backward(grad_output, grad[0], weight, None, " AS_GIVEN
                  ", [False, True, False])[1] if reached[0] else None" },
    { 0 },
};
