/* The routines on every target, between guard pages, against their definitions in long double. */
#include <math.h>

#include "daemon/graph/prim/print.h"
#include "daemon/graph/prim/routine.h"
#include "daemon/graph/prim/verify.h"
#include "shared/scope.h"
#include "tests/support/prims.h"
#include "tests/support/support.h"

enum {
    HEADS = 3, /* of the query; they share one of keys and values */
    KEYS = 101,
    DEPTH = 19,
    WIDTH = 67,
};

static const double scale = 0.25;

/* Of eighths, which every floating type holds. */
static struct prim *random_input(struct trial *trial, enum dtype dtype, struct shape shape)
{
    struct prim *input = trial_input(trial, dtype, shape, NULL);
    g_autoptr(GRand) rand = g_rand_new_with_seed(input->id);
    number *values = trial_values(trial, input);
    for (size_t i = trial_count(trial, shape); i-- > 0;)
        values[i] = g_rand_int_range(rand, -8, 9) / (dtype_is_float(dtype) ? 8.0L : 1.0L);
    return input;
}

static struct prim *add_result(struct trial *trial, struct prim *routine, enum dtype dtype,
                               struct shape shape)
{
    struct prim *result = prim_routine_result(trial->program, routine, dtype, shape, NULL);
    trial_output(trial, result);
    return result;
}

/* Adds five outputs: attention's two, then the three gradients. Returns the last call. The first
 * output has a call to itself, as in inference. */
static const struct routine_call *add_attention(struct trial *trial, enum dtype dtype,
                                                int64_t queries, bool causal)
{
    enum dtype wide = dtype_is_half(dtype) ? DTYPE_F32 : dtype;
    struct routine_call call = { ROUTINE_ATTENTION, .setting = causal };
    call.tensors[0] = random_input(trial, dtype, SHAPE(trial, 1, HEADS, queries, DEPTH));
    call.tensors[1] = random_input(trial, dtype, SHAPE(trial, 1, 1, KEYS, DEPTH));
    call.tensors[2] = random_input(trial, dtype, SHAPE(trial, 1, 1, KEYS, WIDTH));
    call.tensors[3] = random_input(trial, wide, SHAPE(trial, 1, HEADS, queries, KEYS));
    call.tensors[4] = prim_real(trial->program, DTYPE_F64, (struct shape){ 0 }, scale);
    struct shape output = SHAPE(trial, 1, HEADS, queries, WIDTH);
    struct shape rows = SHAPE(trial, 1, HEADS, queries, 1);
    struct prim *inference = prim_routine(trial->program, call);
    add_result(trial, inference, dtype, output);
    prim_routine_result(trial->program, inference, wide, rows, NULL);
    struct prim *forward = prim_routine(trial->program, call);
    prim_routine_result(trial->program, forward, dtype, output, NULL);

    call.routine = ROUTINE_ATTENTION_GRADIENTS;
    call.tensors[5] = random_input(trial, dtype, output);
    call.tensors[6] = add_result(trial, forward, wide, rows);
    call.tensors[7] = random_input(trial, wide, rows);
    struct prim *backward = prim_routine(trial->program, call);
    add_result(trial, backward, dtype, SHAPE(trial, 1, HEADS, queries, DEPTH));
    add_result(trial, backward, wide, SHAPE(trial, 1, HEADS, KEYS, DEPTH));
    add_result(trial, backward, wide, SHAPE(trial, 1, HEADS, KEYS, WIDTH));
    return backward->routine;
}

static number dot(const number *a, const number *b, size_t count)
{
    number sum = 0;
    while (count-- > 0)
        sum += a[count] * b[count];
    return sum;
}

static void add_multiple(number *sums, const number *terms, number factor, size_t count)
{
    while (count-- > 0)
        sums[count] += factor * terms[count];
}

/* Adds what one query gives to the five results. */
static void attend(struct trial *trial, const struct routine_call *call, size_t row, number **out)
{
    const number *in[8];
    for (size_t i = 0; i < COUNT_OF(in); i++)
        in[i] = i == 6 ? NULL : trial_values(trial, call->tensors[i]);
    size_t queries = trial_size(trial, call->tensors[0]->shape[2]), head = row / queries;
    size_t visible = call->setting ? MIN(row % queries + 1, KEYS) : KEYS;
    const number *query = in[0] + row * DEPTH, *gradient = in[5] + row * WIDTH;

    number weights[KEYS], total = 0;
    for (size_t k = 0; k < visible; k++) {
        weights[k] = expl(dot(query, in[1] + k * DEPTH, DEPTH) * scale + in[3][row * KEYS + k]);
        total += weights[k];
    }
    out[1][row] = logl(total);
    for (size_t k = 0; k < visible; k++) {
        number weight = weights[k] / total;
        number slope = weight * (dot(gradient, in[2] + k * WIDTH, WIDTH) - in[7][row]) * scale;
        add_multiple(out[0] + row * WIDTH, in[2] + k * WIDTH, weight, WIDTH);
        add_multiple(out[2] + row * DEPTH, in[1] + k * DEPTH, slope, DEPTH);
        add_multiple(out[3] + (head * KEYS + k) * DEPTH, query, slope, DEPTH);
        add_multiple(out[4] + (head * KEYS + k) * WIDTH, gradient, weight, WIDTH);
    }
}

static void check_attention(struct trial *trial, const struct routine_call *call,
                            number *const *outputs, size_t first)
{
    const struct port *ports = &g_array_index(trial->program->outputs, struct port, first);
    number *expected[5];
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        size_t count = trial_count(trial, prim_shape(ports[i].value));
        expected[i] = arena_own(trial->graph->arena, g_new0(number, count), g_free);
    }
    for (size_t row = trial_count(trial, prim_shape(call->tensors[6])); row-- > 0;)
        attend(trial, call, row, expected);

    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        enum dtype dtype = ports[i].value->dtype;
        number tolerance = dtype_is_half(dtype) ? 4e-3 : dtype == DTYPE_F32 ? 1e-5 : 1e-13;
        for (size_t at = trial_count(trial, prim_shape(ports[i].value)); at-- > 0;) {
            number actual = outputs[first + i][at];
            if (!(fabsl(actual - expected[i][at]) <= tolerance * (1 + fabsl(expected[i][at]))))
                fail_msg("output %zu, element %zu: %Lg, not %Lg", first + i, at, actual,
                         expected[i][at]);
        }
    }
}

static void attention_and_its_gradients_match_their_definitions(void **state)
{
    (void)state;
    static const enum dtype dtypes[] = { DTYPE_BF16, DTYPE_F64 };
    for (const struct toolchain *toolchain = test_toolchains(); toolchain->target; toolchain++) {
        AUTO_TRIAL struct trial *trial = trial_new();
        const struct routine_call *calls[2 * COUNT_OF(dtypes)];
        for (size_t i = 0; i < COUNT_OF(calls); i++)
            calls[i] = add_attention(trial, dtypes[i / 2], i % 2 ? 107 : 5, i % 3 == 1);
        struct replay replay = trial_run(trial, toolchain);
        for (size_t i = 0; i < COUNT_OF(calls); i++)
            check_attention(trial, calls[i], replay.outputs, 5 * i);
    }
}

static struct prim *add_order(struct trial *trial, enum dtype dtype, int64_t length, int64_t wanted)
{
    struct prim *keys = random_input(trial, dtype, SHAPE(trial, 2, length));
    struct prim *routine =
        prim_routine(trial->program, (struct routine_call){ ROUTINE_ORDER, .tensors = { keys } });
    add_result(trial, routine, DTYPE_I64, SHAPE(trial, 2, wanted));
    return routine;
}

static void check_order(struct trial *trial, const struct routine_call *call, const number *order)
{
    size_t length = trial_size(trial, call->tensors[0]->shape[1]);
    size_t wanted = trial_size(trial, call->tensors[1]->shape[1]);
    const number *keys = trial_values(trial, call->tensors[0]);
    for (size_t row = 0; row < 2; row++, keys += length, order += wanted) {
        for (size_t i = 0; i < length; i++) {
            size_t place = 0;
            for (size_t j = 0; j < length; j++)
                place += keys[j] < keys[i] || (keys[j] == keys[i] && j < i);
            if (place < wanted)
                assert_int_equal((size_t)order[place], i);
        }
    }
}

static void keys_are_ordered_stably(void **state)
{
    (void)state;
    static const int64_t sizes[][2] = { { 1, 1 }, { 29, 8 }, { 701, 701 }, { 999, 90 }, { 67, 2 } };
    for (const struct toolchain *toolchain = test_toolchains(); toolchain->target; toolchain++) {
        AUTO_TRIAL struct trial *trial = trial_new();
        const struct prim *routines[2 * COUNT_OF(sizes)];
        for (size_t i = 0; i < COUNT_OF(routines); i++)
            routines[i] =
                add_order(trial, i % 2 ? DTYPE_I64 : DTYPE_I32, sizes[i / 2][0], sizes[i / 2][1]);
        struct replay replay = trial_run(trial, toolchain);
        for (size_t i = 0; i < COUNT_OF(routines); i++)
            check_order(trial, routines[i]->routine, replay.outputs[i]);
    }
}

static void a_call_is_printed_verified_and_traced_to_its_node(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    uint32_t node = trial_node(trial, "aten.topk.default", 0);
    struct prim *routine = add_order(trial, DTYPE_I32, 9, 4);
    prim_routine_result(trial->program, prim_routine(trial->program, *routine->routine), DTYPE_I64,
                        SHAPE(trial, 2, 3), NULL);
    g_autofree char *text = program_text(trial->program);
    assert_non_null(strstr(text, "%1 = routine order(0) %0\n%2: i64[2, 4][4, 1] = result %1"));

    const Pb__Plan *plan = trial_plan(trial, "avx2");
    assert_int_equal(plan->n_steps, 1); /* nothing uses the second call */
    assert_int_equal(plan->steps[0]->origins[0], node);
    assert_string_equal(plan->kernels[0]->symbol, "fused_topk_0");
    assert_true(plan->kernels[0]->n_lines > 0);

    struct error err;
    prim_routine_result(trial->program, prim_routine(trial->program, *routine->routine), DTYPE_I64,
                        SHAPE(trial, 3, 4), NULL);
    assert_false(program_verify(trial->program, &err));
    assert_non_null(strstr(err.message, "its shapes do not fit"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_and_its_gradients_match_their_definitions),
        cmocka_unit_test(keys_are_ordered_stably),
        cmocka_unit_test(a_call_is_printed_verified_and_traced_to_its_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
