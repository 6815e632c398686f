/* Recurrent layers. What does not depend on the step before is a product over all the steps at
 * once. The rest of an LSTM is a routine, so the graph does not grow with the length of a sequence;
 * the other layers are unrolled. */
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
#define STEP "(Tensor h, Tensor inputs, Tensor weight, Tensor? bias)"
#define CELL_WEIGHTS "Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None)"
#define LAYERS                                                                      \
    "Tensor[] params, bool has_biases, int num_layers, float dropout, bool train, " \
    "bool bidirectional, bool batch_first)"
#define AS_GIVEN "params, has_biases, num_layers, dropout, train, bidirectional, batch_first)"
#define UNROLLED(name, step)                        \
    name ".input(Tensor input, Tensor hx, " LAYERS, \
        .layout = LAYOUT_OWN, .effectful = true,    \
        .formula = "recurrent('" step "', input, [hx], " AS_GIVEN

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

    /* A step, given what its input adds to the gates. */
    { "helper::gru_step" STEP,
      .formula = "a = chunk(inputs, 3, -1); b = chunk(linear(h, weight, bias), 3, -1);"
                 "fresh = tanh(a[2] + b[2] * sigmoid(b[0] + a[0]));"
                 "(h - fresh) * sigmoid(b[1] + a[1]) + fresh" },
    { "helper::tanh_step" STEP, .formula = "tanh(linear(h, weight, bias) + inputs)" },
    { "helper::relu_step" STEP, .formula = "relu(linear(h, weight, bias) + inputs)" },
    { "helper::cell_inputs(Tensor input, Tensor h, Tensor weight, Tensor? bias, int gates)",
      .formula = "require(input.ndim == 2, 'it takes a batch of vectors');"
                 "require_sizes(h, [input.shape[0], weight.shape[0] // gates], 'a state');"
                 "linear(input, weight, bias)" },
    { "gru_cell(Tensor input, Tensor hx, " CELL_WEIGHTS,
      .formula = "gru_step(hx, cell_inputs(input, hx, w_ih, b_ih, 3), w_hh, b_hh)" },
    { "rnn_tanh_cell(Tensor input, Tensor hx, " CELL_WEIGHTS,
      .formula = "tanh_step(hx, cell_inputs(input, hx, w_ih, b_ih, 1), w_hh, b_hh)" },
    { "rnn_relu_cell(Tensor input, Tensor hx, " CELL_WEIGHTS,
      .formula = "relu_step(hx, cell_inputs(input, hx, w_ih, b_ih, 1), w_hh, b_hh)" },
    { "lstm_cell(Tensor input, Tensor[] hx, " CELL_WEIGHTS,
      .formula = "require(len(hx) == 2, 'it takes two states'); h = hx[0];"
                 "require_sizes(hx[1], h.shape, 'the cell state');"
                 "g = chunk(linear(h, w_hh, b_hh) + cell_inputs(input, h, w_ih, b_ih, 4), 4, 1);"
                 "c = sigmoid(g[1]) * hx[1] + sigmoid(g[0]) * tanh(g[2]);"
                 "[sigmoid(g[3]) * tanh(c), c]" },

    /* One direction of one layer: its outputs, and then its last states. `step` names the helper
     * that takes a step, and is None for an LSTM. */
    { "helper::recurrent_pass(str? step, Tensor x, Tensor[] states, Tensor[] params, bool reverse)",
      .formula = "w = each('widen', params) + [None, None]; s = each('widen', states);"
                 "inputs = linear(flip(x, [0]) if reverse else x, w[0], "
                 "w[2] if step or not w[2] else w[2] + w[3]);"
                 "all = [stack(scan(step, s[0], unbind(inputs), w[1], w[3]))] if step else "
                 "part(compiled.lstm_steps(inputs, w[1], s[0], s[1]), 0, 2);"
                 "[flip(all[0], [0]) if reverse else all[0], each('select', all, 0, -1)]" },

    /* The outputs of the last layer, and then the last states of each pass. */
    { "helper::recurrent_layers(str? step, Tensor x, Tensor[] hx, Tensor[] params, int n, int at, "
      "bool bidirectional)",
      .formula =
          "ways = 2 if bidirectional else 1;"
          "on = recurrent_pass(step, x, each('select', hx, 0, at), part(params, 0, n), False);"
          "back = recurrent_pass(step, x, each('select', hx, 0, at + 1), "
          "part(params, n, 2 * n), True);"
          "y = cat([on[0], back[0]], 2) if bidirectional else on[0];"
          "later = recurrent_layers(step, y, hx, part(params, ways * n), n, at + ways, "
          "bidirectional) if len(params) > ways * n else [y];"
          "[later[0], on[1]] + ([back[1]] if bidirectional else []) + part(later, 1)" },
    { "helper::item_of(Any items, int i)", .formula = "items[i]" },
    { "helper::last_state(Any passes, int i, ScalarType dtype)",
      .formula = "soften(stack(each('item_of', passes, i)), dtype)" },
    { "helper::recurrent(str? step, Tensor input, Tensor[] hx, " LAYERS,
      .formula =
          "passes = num_layers * (2 if bidirectional else 1); require_float(input);"
          "require(input.ndim == 3 and passes > 0, "
          "'it takes a batch of sequences, and a layer at least');"
          "n = 4 if has_biases else 2;"
          "len(params) == passes * n or leave_to_host('only the host projects the hidden state');"
          "train and num_layers > 1 and not equals(dropout, 0.0) and "
          "leave_to_host('only the host draws random numbers');"
          "each('require_type', hx + params, input.dtype, 'a state or a parameter');"
          "x = widen(transpose(input, 0, 1) if batch_first else input); h = hx[0];"
          "require(x.shape[0] > 0, 'a sequence must not be empty');"
          "each('require_sizes', hx, [[passes, x.shape[1], h.shape[-1]]] * len(hx), 'a state');"
          "all = recurrent_layers(step, x, hx, params, n, 0, bidirectional);"
          "y = soften(contiguous(all[0]), input.dtype);"
          "[transpose(y, 0, 1) if batch_first else y] + "
          "each('last_state', [part(all, 1)] * len(hx), span(0, len(hx)), input.dtype)" },
    { "lstm.input(Tensor input, Tensor[] hx, " LAYERS, .layout = LAYOUT_OWN, .effectful = true,
      .formula = "require(len(hx) == 2, 'it takes two states');"
                 "recurrent(None, input, hx, " AS_GIVEN },
    { UNROLLED("gru", "gru_step") },
    { UNROLLED("rnn_tanh", "tanh_step") },
    { UNROLLED("rnn_relu", "relu_step") },
    { 0 },
};
