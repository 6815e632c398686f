/* Depthwise convolution on every target, between guard pages, against the interpreter. */
#include "daemon/graph/prim/depthwise.h"
#include "shared/scope.h"
#include "tests/support/prims.h"
#include "tests/support/support.h"

struct layer {
    enum dtype dtype;
    int64_t channels, size, taps;
    struct sliding sliding;
};

static struct prim *random_input(struct trial *trial, enum dtype dtype, struct shape shape)
{
    struct prim *input = trial_input(trial, dtype, shape, NULL);
    g_autoptr(GRand) rand = g_rand_new_with_seed(input->id);
    number *values = trial_values(trial, input);
    for (size_t i = trial_count(trial, shape); i-- > 0;)
        values[i] = g_rand_int_range(rand, -3, 4);
    return input;
}

/* With a bias and a ReLU, from a channels-last image to another. */
static void add_layer(struct trial *trial, const struct layer *layer)
{
    struct program *program = trial->program;
    const struct sliding sliding[] = { layer->sliding, layer->sliding };
    enum dtype wide = dtype_is_half(layer->dtype) ? DTYPE_F32 : layer->dtype;
    int64_t room = layer->size + 2 * sliding->padding - sliding->dilation * (layer->taps - 1) - 1;
    struct shape counts = SHAPE(trial, room / sliding->stride + 1, room / sliding->stride + 1);

    struct prim *image = random_input(trial, layer->dtype,
                                      SHAPE(trial, 1, layer->size, layer->size, layer->channels));
    struct prim *weights =
        random_input(trial, wide, SHAPE(trial, layer->taps, layer->taps, layer->channels));
    struct prim *bias = random_input(trial, wide, SHAPE(trial, layer->channels, 1, 1));
    image = prim_permute(program, image, (size_t[]){ 0, 3, 1, 2 });
    struct prim *x = prim_depthwise(program, image, weights, sliding, counts.sizes);
    x = prim_scalar(program, SCALAR_ADD, x, prim_expand(program, bias, prim_shape(x)), NULL);
    x = prim_scalar(program, SCALAR_MAX, x, prim_real(program, wide, prim_shape(x), 0), NULL);
    trial_output(trial, prim_permute(program, x, (size_t[]){ 0, 2, 3, 1 }));
}

static void layers_match_the_interpreter(void **state)
{
    (void)state;
    static const struct layer layers[] = {
        { DTYPE_F32, 259, 17, 3, { .stride = 2, .dilation = 1, .padding = 1 } },
        { DTYPE_BF16, 21, 15, 7, { .stride = 1, .dilation = 1, .padding = 3 } },
        { DTYPE_F16, 5, 9, 3, { .stride = 1, .dilation = 2, .padding = 5 } },
        { DTYPE_F64, 9, 4, 4, { .stride = 3, .dilation = 1, .padding = 0 } },
    };
    for (const struct toolchain *toolchain = test_toolchains(); toolchain->target; toolchain++) {
        AUTO_TRIAL struct trial *trial = trial_new();
        for (size_t i = 0; i < COUNT_OF(layers); i++)
            add_layer(trial, &layers[i]);
        trial_check(trial, toolchain);
    }
}

static void a_bias_and_an_activation_need_no_kernel_of_their_own(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    add_layer(trial, &(struct layer){ DTYPE_F32, 32, 8, 3, { .stride = 1, .dilation = 1 } });
    assert_int_equal(trial_plan(trial, "avx2")->n_steps, 2); /* one copies the weights */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_match_the_interpreter),
        cmocka_unit_test(a_bias_and_an_activation_need_no_kernel_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
