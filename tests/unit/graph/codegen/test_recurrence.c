/* The LSTM routines on every target, between guard pages, against their definition in long double.
 */
#include <math.h>

#include "daemon/graph/prim/contract.h"
#include "daemon/graph/prim/routine.h"
#include "tests/support/prims.h"
#include "tests/support/support.h"

enum {
    STEPS = 3,
    BATCH = 2,
    WIDTH = 19,
    GATES = 4 * WIDTH,
};

struct layer {
    number *inputs, *weight, *h, *c; /* the weight is [WIDTH, GATES] */
    number *grad_hs, *grad_cs;
};

static struct prim *random_input(struct trial *trial, enum dtype dtype, struct shape shape,
                                 number **values)
{
    struct prim *input = trial_input(trial, dtype, shape, NULL);
    g_autoptr(GRand) rand = g_rand_new_with_seed(input->id);
    *values = trial_values(trial, input);
    for (size_t i = trial_count(trial, shape); i-- > 0;)
        (*values)[i] = g_rand_int_range(rand, -8, 9) / 16.0L;
    return input;
}

static struct prim *in_panels(struct trial *trial, struct prim *matrix)
{
    struct program *program = trial->program;
    int64_t width = PANEL_BYTES / dtype_def(matrix->dtype)->size, columns = matrix->shape[1]->value;
    int64_t panels = (columns + width - 1) / width;
    struct shape margins = SHAPE(trial, 0, panels * width - columns);
    struct prim *zero = prim_integer(program, matrix->dtype, (struct shape){ 0 }, 0);
    struct prim *x = prim_pad(program, matrix, 1, margins.sizes[0], margins.sizes[1], zero);
    x = prim_reshape(program, x, SHAPE(trial, matrix->shape[0]->value, panels, width));
    return prim_store(program, prim_permute(program, x, (size_t[]){ 1, 0, 2 }), NULL);
}

static struct prim *add_result(struct trial *trial, struct prim *routine, const struct prim *like)
{
    struct prim *result =
        prim_routine_result(trial->program, routine, like->dtype, prim_shape(like), NULL);
    trial_output(trial, result);
    return result;
}

/* The outputs are the three results of each routine. */
static struct layer add_layer(struct trial *trial, enum dtype dtype)
{
    struct layer layer;
    struct shape states = SHAPE(trial, STEPS, BATCH, WIDTH), state = SHAPE(trial, BATCH, WIDTH);
    struct prim *inputs =
        random_input(trial, dtype, SHAPE(trial, STEPS, BATCH, GATES), &layer.inputs);
    struct prim *weight = random_input(trial, dtype, SHAPE(trial, WIDTH, GATES), &layer.weight);
    struct prim *h = random_input(trial, dtype, state, &layer.h);
    struct prim *c = random_input(trial, dtype, state, &layer.c);
    struct prim *grad_hs = random_input(trial, dtype, states, &layer.grad_hs);
    struct prim *grad_cs = random_input(trial, dtype, states, &layer.grad_cs);

    struct routine_call call = { ROUTINE_LSTM,
                                 .tensors = { inputs, in_panels(trial, weight), h, c } };
    struct prim *forward = prim_routine(trial->program, call);
    add_result(trial, forward, grad_hs);
    struct prim *cs = add_result(trial, forward, grad_cs);
    struct prim *gates = add_result(trial, forward, inputs);

    weight = in_panels(trial, prim_permute(trial->program, weight, (size_t[]){ 1, 0 }));
    call = (struct routine_call){ ROUTINE_LSTM_GRADIENTS,
                                  .tensors = { grad_hs, weight, grad_cs, gates, cs, c } };
    struct prim *backward = prim_routine(trial->program, call);
    add_result(trial, backward, inputs);
    add_result(trial, backward, h);
    add_result(trial, backward, c);
    return layer;
}

static number sigmoid(number x)
{
    return 1 / (1 + expl(-x));
}

/* The sum of all the states times their gradients. */
static number loss_of(const struct layer *layer, number *hs)
{
    number cs[STEPS * BATCH * WIDTH], loss = 0;
    for (size_t at = 0; at < (size_t)STEPS * BATCH * WIDTH; at++) {
        size_t row = at / WIDTH, column = at % WIDTH;
        const number *h = row < BATCH ? layer->h + row * WIDTH : hs + (row - BATCH) * WIDTH;
        number sums[4];
        for (size_t k = 0; k < 4; k++) {
            sums[k] = layer->inputs[row * GATES + k * WIDTH + column];
            for (size_t i = 0; i < WIDTH; i++)
                sums[k] += h[i] * layer->weight[i * GATES + k * WIDTH + column];
        }
        number before = row < BATCH ? layer->c[at] : cs[at - (size_t)BATCH * WIDTH];
        cs[at] = sigmoid(sums[1]) * before + sigmoid(sums[0]) * tanhl(sums[2]);
        hs[at] = sigmoid(sums[3]) * tanhl(cs[at]);
        loss += hs[at] * layer->grad_hs[at] + cs[at] * layer->grad_cs[at];
    }
    return loss;
}

static void assert_near(number actual, number expected)
{
    if (!(fabsl(actual - expected) < 1e-5L))
        fail_msg("%Lg, not %Lg", actual, expected);
}

static void check_gradient(const struct layer *layer, number *values, const number *gradient,
                           size_t count)
{
    const number step = 0x1p-16L;
    number hs[STEPS * BATCH * WIDTH];
    for (size_t i = 0; i < count; i += 3) {
        values[i] += step;
        number above = loss_of(layer, hs);
        values[i] -= 2 * step;
        assert_near(gradient[i], (above - loss_of(layer, hs)) / (2 * step));
        values[i] += step;
    }
}

static void check_layer(const struct layer *layer, number *const *outputs)
{
    number hs[STEPS * BATCH * WIDTH];
    loss_of(layer, hs);
    for (size_t i = 0; i < G_N_ELEMENTS(hs); i++)
        assert_near(outputs[0][i], hs[i]);
    check_gradient(layer, layer->inputs, outputs[3], (size_t)STEPS * BATCH * GATES);
    check_gradient(layer, layer->h, outputs[4], (size_t)BATCH * WIDTH);
    check_gradient(layer, layer->c, outputs[5], (size_t)BATCH * WIDTH);
}

static void steps_and_their_gradients_match_the_definition(void **state)
{
    (void)state;
    for (const struct toolchain *toolchain = test_toolchains(); toolchain->target; toolchain++) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct layer layer = add_layer(trial, DTYPE_F32);
        check_layer(&layer, trial_run(trial, toolchain).outputs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_and_their_gradients_match_the_definition),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
