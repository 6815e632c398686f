/* Convolution in which each channel of the input has filters of its own. Every result is in the
 * wide type, and is None for any other convolution. The caller has checked the arguments. */
#include "daemon/graph/prim/depthwise.h"

#include "daemon/graph/ops/table/families.h"

static bool are_constant(struct shape shape)
{
    for (size_t d = 0; d < shape.rank; d++)
        if (!size_is_constant(shape.sizes[d]))
            return false;
    return true;
}

static struct value *lower_in_registers(struct lowering *lw, const struct op_call *call)
{
    struct prim *image = as_tensor(lw, ARG("image")), *weights = as_tensor(lw, ARG("weights"));
    struct shape stride = as_sizes(lw, ARG("stride")), padding = as_sizes(lw, ARG("padding"));
    struct shape dilation = as_sizes(lw, ARG("dilation"));
    if (!are_constant(prim_shape(weights)) || !are_constant(stride) || !are_constant(padding) ||
        !are_constant(dilation) || weights->shape[2]->value < FEWEST_DEPTHWISE_CHANNELS ||
        stride.sizes[1]->value > LONGEST_DEPTHWISE_STRIDE ||
        size_is(prim_numel(lw->program, weights), 0))
        return value_none(lw);

    struct sliding sliding[2];
    for (size_t d = 0; d < G_N_ELEMENTS(sliding); d++)
        sliding[d] = (struct sliding){ stride.sizes[d]->value, dilation.sizes[d]->value,
                                       padding.sizes[d]->value };
    image = fit_dim(lw, image, DIM_CHANNELS, weights->shape[2]);
    return tensor_new(
        lw, prim_depthwise(lw->program, image, weights, sliding, as_sizes(lw, ARG("counts")).sizes),
        NULL);
}

#define SETTINGS "SymInt[] stride, SymInt[] padding, SymInt[] dilation"
#define AS_IMAGES                                                                            \
    "x = as_image(input); w = widen(as_image(weight)); k = plane(w); channels = w.shape[0];" \
    "s = as_pair(stride, input, 1); p = as_pair(padding, input, 0);"                         \
    "d = as_pair(dilation, input, 1);"
#define IF_DEPTHWISE " if is_depthwise(input, weight) else None"

const struct op_def depthwise_ops[] = {
    /* With a single channel it is a product, like any dense convolution. */
    { "helper::is_depthwise(Tensor input, Tensor weight)",
      .formula = "(input.ndim == 3 or input.ndim == 4) and input.is_float and "
                 "equals(weight.shape[1], 1) and not known(input.shape[1] <= 1)" },
    { "helper::like_input(Tensor image, Tensor input)",
      .formula = "squeeze(image, 2) if input.ndim == 3 else image" },
    { "helper::as_pair(SymInt[] setting, Tensor input, int down)",
      .formula = "[down, setting[0]] if input.ndim == 3 else pair(setting)" },
    { "helper::for_each_filter(Tensor image, SymInt filters)",
      .formula = "image if equals(image.shape[1], filters) else "
                 "repeat_interleave(image, filters // image.shape[1], 1)" },
    { "helper::for_all_windows(Tensor filters)",
      .formula = "reshape(filters, [filters.shape[0], 1, 1] + plane(filters))" },

    { "helper::in_registers(Tensor image, Tensor weights, SymInt[] counts, " SETTINGS ")",
      .lower = lower_in_registers },
    { "helper::filtered(Tensor image, Tensor filters, SymInt[] counts, " SETTINGS ")",
      .formula = "weights = permute(squeeze(filters, 1), [1, 2, 0]);"
                 "taps = windows(image, counts, plane(filters), stride, padding, dilation, 0);"
                 "in_registers(image, weights, counts, stride, padding, dilation) or "
                 "sum(widen(taps) * for_all_windows(filters), [-2, -1])" },

    { "helper::depthwise_convolution(Tensor input, Tensor weight, " SETTINGS ")",
      .formula = AS_IMAGES
      "counts = each('require_position', each('convolved', plane(x), k, s, p, d, None));"
      "like_input(filtered(for_each_filter(x, channels), w, counts, s, p, d), "
      "input)" IF_DEPTHWISE },

    /* Without a stride, it is a convolution with the filters turned round. */
    { "helper::depthwise_input_gradient(Tensor grad, Tensor input, Tensor weight, " SETTINGS ")",
      .formula = AS_IMAGES
      "g = as_image(grad); margins = [d[0] * (k[0] - 1) - p[0], d[1] * (k[1] - 1) - p[1]];"
      "taps = over_window(widen(g)) * for_all_windows(w);"
      "all = filtered(g, flip(w, [2, 3]), plane(x), s, margins, d) if equals(s, [1, 1]) else "
      "fold_windows(taps, g, k, s, p, d, plane(x));"
      "like_input(all if equals(x.shape[1], channels) else "
      "sum(reshape(all, replace(x.shape, 1, [x.shape[1], channels // x.shape[1]])), [2]), "
      "input)" IF_DEPTHWISE },
    { "helper::depthwise_weight_gradient(Tensor grad, Tensor input, Tensor weight, " SETTINGS ")",
      .formula = AS_IMAGES "g = widen(as_image(grad)); taps = windows(for_each_filter(x, "
                           "channels), plane(g), k, s, p, d, 0);"
                           "reshape(sum(widen(taps) * over_window(g), [0, 2, 3]), "
                           "weight.shape)" IF_DEPTHWISE },
    { 0 },
};
