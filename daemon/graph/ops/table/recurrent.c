/* LSTM layers. What does not depend on the step before is a product over all the steps at once; the
 * rest is a routine, so the graph does not grow with the length of a sequence. */
#include "daemon/graph/ops/table/families.h"
#include "daemon/graph/prim/contract.h"
#include "daemon/graph/prim/routine.h"

/* The results are like the tensors in `like`. */
static struct value *lower_steps(struct lowering *lw, const struct op_call *call)
{
    const struct value *operands = ARG("operands"), *like = ARG("like");
    struct routine_call steps = { .routine = call->op->def->variant };
    for (size_t i = 0; i < operands->count; i++)
        steps.tensors[i] = as_tensor(lw, operands->items[i]);
    steps.tensors[1] = prim_copy(lw->program, steps.tensors[1], NULL);

    struct prim *routine = prim_routine(lw->program, steps);
    struct value *results = value_list(lw, like->count);
    for (size_t i = 0; i < like->count; i++) {
        const struct prim *model = as_tensor(lw, like->items[i]);
        results->items[i] = tensor_new(
            lw, prim_routine_result(lw->program, routine, model->dtype, prim_shape(model), NULL),
            NULL);
    }
    return results;
}

static struct value *lower_panel_columns(struct lowering *lw, const struct op_call *call)
{
    return value_int(lw, PANEL_BYTES / dtype_def(as_tensor(lw, ARG("self"))->dtype)->size);
}

#define STEPS "(Tensor[] operands, Tensor[] like)"

const struct op_def recurrent_ops[] = {
    { "helper::steps_forward" STEPS, .lower = lower_steps, .variant = ROUTINE_LSTM },
    { "helper::steps_back" STEPS, .lower = lower_steps, .variant = ROUTINE_LSTM_GRADIENTS },
    { "helper::panel_columns(Tensor self)", .lower = lower_panel_columns },
    { "helper::in_panels(Tensor matrix)",
      .formula = "n = panel_columns(matrix); count = (matrix.shape[1] + n - 1) // n;"
                 "padded = constant_pad_nd(matrix, [0, count * n - matrix.shape[1]]);"
                 "transpose(reshape(padded, [matrix.shape[0], count, n]), 0, 1)" },
    { "helper::require_like(Tensor self, SymInt[] size, Tensor model, str name)",
      .formula = "require_type(self, model.dtype, name); require_sizes(self, size, name)" },

    /* Gives the sizes of the states at all steps. */
    { "helper::require_steps(Tensor gates, Tensor weight, Tensor c)",
      .formula = "require(gates.dtype == float32 or gates.dtype == float64, 'it takes f32 or f64');"
                 "require(gates.ndim == 3 and c.ndim == 2, 'it takes a batch of sequences');"
                 "require(gates.shape[0] > 0, 'a sequence must not be empty'); n = c.shape[1];"
                 "require_like(c, [gates.shape[1], n], gates, 'the cell state');"
                 "require_sizes(gates, replace(gates.shape, 2, [4 * n]), 'the gates');"
                 "require_like(weight, [4 * n, n], gates, 'the weight');"
                 "[gates.shape[0]] + c.shape" },

    /* `inputs` is what each step adds to its gates. Gives both states and the gates at each step.
     */
    { "compiled::lstm_steps(Tensor inputs, Tensor weight, Tensor h, Tensor c)",
      .formula = "states = new_empty(c, require_steps(inputs, weight, c)); states;"
                 "require_like(h, c.shape, c, 'the hidden state');"
                 "steps_forward([inputs, in_panels(t(weight)), h, c], [states, states, inputs])",
      .gradient = "reached[2] and require(False, 'its gates have no gradient');"
                  "all = compiled.lstm_steps_backward(grad[0], grad[1], result[2], result[1], "
                  "weight, c); before = cat([unsqueeze(h, 0), slice(result[0], 0, 0, -1)]);"
                  "d_inputs = all[0]; d_h = all[1]; d_c = all[2];"
                  "d_weight = mm(t(as_matrix(all[0])), as_matrix(before))" },
    { "compiled::lstm_steps_backward(Tensor grad_hs, Tensor grad_cs, Tensor gates, Tensor cs, "
      "Tensor weight, Tensor c)",
      .formula = "size = require_steps(gates, weight, c); require_like(cs, size, c, 'the states');"
                 "require_like(grad_hs, size, c, 'a gradient');"
                 "require_like(grad_cs, size, c, 'a gradient');"
                 "steps_back([grad_hs, in_panels(weight), grad_cs, gates, cs, c], [gates, c, c])",
      .gradient = "d_gates = require(False, 'it has no gradient')" },

    /* One direction of one layer: the outputs, and the two last states. */
    { "helper::lstm_pass(Tensor x, Tensor h, Tensor c, Tensor[] params, bool reverse)",
      .formula = "w = each('widen', params); bias = w[2] + w[3] if len(w) > 2 else None;"
                 "inputs = linear(flip(x, [0]) if reverse else x, w[0], bias);"
                 "all = compiled.lstm_steps(inputs, w[1], widen(h), widen(c));"
                 "[flip(all[0], [0]) if reverse else all[0], select(all[0], 0, -1), "
                 "select(all[1], 0, -1)]" },

    /* The outputs of the last layer, and lists of the last states of every pass. */
    { "helper::lstm_layers(Tensor x, Tensor[] h, Tensor[] c, Tensor[] params, bool bidirectional)",
      .formula = "n = len(params) // len(h); ways = 2 if bidirectional else 1;"
                 "on = lstm_pass(x, h[0], c[0], part(params, 0, n), False);"
                 "back = lstm_pass(x, h[1], c[1], part(params, n, 2 * n), True);"
                 "y = cat([on[0], back[0]], 2) if bidirectional else on[0];"
                 "later = lstm_layers(y, part(h, ways), part(c, ways), part(params, ways * n), "
                 "bidirectional) if len(h) > ways else [y, [], []];"
                 "[later[0], [on[1]] + ([back[1]] if bidirectional else []) + later[1], "
                 "[on[2]] + ([back[2]] if bidirectional else []) + later[2]]" },
    { "lstm.input(Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers, "
      "float dropout, bool train, bool bidirectional, bool batch_first)",
      .layout = LAYOUT_OWN, .effectful = true,
      .formula =
          "passes = num_layers * (2 if bidirectional else 1); require_float(input);"
          "require(input.ndim == 3 and len(hx) == 2 and passes > 0, "
          "'it takes a batch of sequences, two states and a layer at least');"
          "len(params) == passes * (4 if has_biases else 2) or "
          "leave_to_host('only the host projects the hidden state');"
          "train and num_layers > 1 and not equals(dropout, 0.0) and "
          "leave_to_host('only the host draws random numbers');"
          "each('require_type', hx + params, input.dtype, 'a state or a parameter');"
          "h = hx[0]; require(h.ndim == 3 and h.shape[0] == passes, 'each pass needs a state');"
          "require_sizes(hx[1], h.shape, 'the cell state');"
          "x = widen(transpose(input, 0, 1) if batch_first else input);"
          "all = lstm_layers(x, unbind(hx[0]), unbind(hx[1]), params, bidirectional);"
          "y = soften(contiguous(all[0]), input.dtype);"
          "[transpose(y, 0, 1) if batch_first else y, soften(stack(all[1]), input.dtype), "
          "soften(stack(all[2]), input.dtype)]" },
    { 0 },
};
