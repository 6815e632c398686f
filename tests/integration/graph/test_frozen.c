/* Frozen inputs: what runs once, what is kept, and that results are those of the plain graph. */
#include <compiled_graph.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "client/cli/cli.h"
#include "client/cli/safetensors.h"
#include "client/run/once.h"
#include "tests/support/graphs.h"

#define FROZEN(names) LINE("assume_frozen(" names ")")

// clang-format off
static const char scaled[] =
    GRAPH("x: \"f32[s0, 3]\", w: \"f32[3]\", b: \"f32[3]\"",
        FROZEN("w, b")
        ATEN("total", "sum.default(w)")
        ATEN("share", "div.Tensor(w, total)")
        ATEN("mul", "mul.Tensor(x, share)")
        ATEN("add", "add.Tensor(mul, b)")
        LINE("return (add,)"));

static const char staged[] =
    GRAPH("x: \"f32[3]\", w: \"f32[3]\"",
        FROZEN("w")
        FROM("{'pp_stage': 0}", 1, "a = w * 2; y = x * (w + 1)")
        ATEN("a", "mul.Tensor(w, 2)")
        ATEN("b", "add.Tensor(w, 1)")
        ATEN("y", "mul.Tensor(x, b)")
        FROM("{'pp_stage': 1}", 2, "y * (a + 1)")
        ATEN("c", "add.Tensor(a, 1)")
        ATEN("z", "mul.Tensor(y, c)")
        LINE("return (z,)"));
// clang-format on

static const float x[] = { 8, 8, 8, 16, 16, 16 }, w[] = { 1, 2, 5 }, b[] = { 0, 1, 2 };

struct counts {
    atomic_int once, always;
};

static void count_step(void *context, const compiled_step *step)
{
    struct counts *counts = context;
    atomic_fetch_add(step->once ? &counts->once : &counts->always, 1);
}

static size_t kept_bytes(const compiled_program *program)
{
    size_t bytes = 0;
    for (size_t i = 0; program->once && i < program->once->kept_count; i++)
        bytes += program->once->kept[i].slot.size;
    return bytes;
}

static void test_work_on_weights_runs_once(void **state)
{
    compiled_program *program = sandbox_program(*state, scaled);
    const compiled_port *ports = compiled_program_signature(program)->inputs;
    assert_true(!ports[0].frozen && ports[1].frozen && ports[1].only_once && !ports[2].only_once);

    struct counts first = { 0 }, second = { 0 };
    compiled_host host = { .context = &first, .before = count_step };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 1, 3), TENSOR(DTYPE_F32, w, 3),
                                TENSOR(DTYPE_F32, b, 3) };
    assert_elements(sandbox_outputs(*state, program, &host, inputs)[0], 1, 3, 7);
    assert_true(first.once > 0 && first.always == 1);
    assert_int_equal(kept_bytes(program), sizeof w);

    host.context = &second;
    inputs[0] = TENSOR(DTYPE_F32, x, 2, 3);
    inputs[1] = (compiled_value){ COMPILED_NONE };
    assert_elements(sandbox_outputs(*state, program, &host, inputs)[0], 1, 3, 7, 2, 5, 12);
    assert_true(second.once == 0 && second.always == 1);
}

static void test_other_weights_need_a_copy(void **state)
{
    static const float other[] = { 4, 2, 2 }, equal[] = { 1, 2, 5 };
    compiled_program *program = sandbox_program(*state, scaled);
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 1, 3),
                                { COMPILED_NONE },
                                TENSOR(DTYPE_F32, b, 3) };
    assert_contains(sandbox_run_error(*state, program, NULL, inputs), "w: it is not a tensor");
    inputs[1] = TENSOR(DTYPE_F32, w, 3);
    sandbox_outputs(*state, program, NULL, inputs);

    inputs[1] = TENSOR(DTYPE_F32, other, 3);
    assert_contains(sandbox_run_error(*state, program, NULL, inputs), "w is frozen");
    AUTO_RUNNABLE compiled_program *copy = compiled_program_copy(program, NULL);
    assert_elements(sandbox_outputs(*state, copy, NULL, inputs)[0], 4, 3, 4);
    assert_ptr_not_equal(copy->once->kept->slot.base, program->once->kept->slot.base);

    inputs[1] = TENSOR(DTYPE_F32, equal, 3);
    AUTO_RUNNABLE compiled_program *twin = compiled_program_copy(program, NULL);
    assert_elements(sandbox_outputs(*state, twin, NULL, inputs)[0], 1, 3, 7);
    assert_ptr_equal(twin->once->kept->slot.base, program->once->kept->slot.base);
}

struct race {
    const compiled_program *program;
    pthread_barrier_t start;
    struct counts counts;
    atomic_int right;
};

static void *run_in_race(void *context)
{
    struct race *race = context;
    compiled_host host = { .context = &race->counts, .before = count_step };
    compiled_value output,
        inputs[] = { TENSOR(DTYPE_F32, x, 1, 3), TENSOR(DTYPE_F32, w, 3), TENSOR(DTYPE_F32, b, 3) };
    pthread_barrier_wait(&race->start);
    if (compiled_run(race->program, &host, inputs, 3, &output, 1, NULL))
        atomic_fetch_add(&race->right, tensor_at(&output.tensor, 2) == 7);
    compiled_value_release(&output);
    return NULL;
}

static void test_threads_may_race_to_the_first_run(void **state)
{
    const compiled_program *program = sandbox_program(*state, scaled);
    for (int round = 0; round < 20; round++) {
        AUTO_RUNNABLE compiled_program *copy = compiled_program_copy(program, NULL);
        struct race race = { .program = copy };
        pthread_t threads[4];
        pthread_barrier_init(&race.start, NULL, COUNT_OF(threads));
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            assert_int_equal(pthread_create(&threads[i], NULL, run_in_race, &race), 0);
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            pthread_join(threads[i], NULL);
        pthread_barrier_destroy(&race.start);
        assert_int_equal(race.right, COUNT_OF(threads));
        assert_int_equal(race.counts.once, copy->once_count);
    }
}

static void test_the_caller_may_change_an_output(void **state)
{
    compiled_program *program = sandbox_program(
        *state, GRAPH("x: \"f32[3]\", w: \"f32[3]\"",
                      FROZEN("w") ATEN("sums", "cumsum.default(w, 0)")
                          ATEN("y", "mul.Tensor(x, sums)") LINE("return (sums, y)")));
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 3), TENSOR(DTYPE_F32, w, 3) };
    for (int run = 0; run < 2; run++) {
        compiled_value *outputs = sandbox_outputs(*state, program, NULL, inputs);
        assert_elements(outputs[0], 1, 3, 8);
        assert_elements(outputs[1], 8, 24, 64);
        memset(outputs[0].tensor.data, 0, sizeof w);
    }
    assert_int_equal(program->once_count, 1);
}

static void test_a_kept_value_is_not_updated_in_place(void **state)
{
    compiled_program *program = sandbox_program(
        *state, GRAPH("i: \"i64[1]\", v: \"f32[1]\", w: \"f32[3]\", j: \"i64[1]\"",
                      FROZEN("w, j") ATEN("head", "slice.Tensor(w, 0, 0, 1)")
                          ATEN("first", "scatter_add.default(w, 0, j, head)")
                              ATEN("second", "scatter_add.default(first, 0, i, v)")
                                  ATEN("y", "mul.Tensor(second, 2)") LINE("return (y,)")));
    const int64_t i = 2, j = 1;
    compiled_value inputs[] = { TENSOR(DTYPE_I64, &i, 1), TENSOR(DTYPE_F32, x, 1),
                                TENSOR(DTYPE_F32, w, 3), TENSOR(DTYPE_I64, &j, 1) };
    for (int run = 0; run < 2; run++)
        assert_elements(sandbox_outputs(*state, program, NULL, inputs)[0], 2, 6, 26);
    assert_true(program->once_count > 0);
}

static void test_a_failure_keeps_nothing(void **state)
{
    compiled_program *program =
        sandbox_program(*state, GRAPH("x: \"f32[1]\", w: \"f32[3]\", i: \"i64[1]\"",
                                      FROZEN("w, i") ATEN("picked", "index.Tensor(w, [i])")
                                          ATEN("y", "mul.Tensor(x, picked)") LINE("return (y,)")));
    int64_t i = 3;
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 1), TENSOR(DTYPE_F32, w, 3),
                                TENSOR(DTYPE_I64, &i, 1) };
    for (int run = 0; run < 2; run++)
        assert_contains(sandbox_run_error(*state, program, NULL, inputs), "index out of range");
    i = 2;
    assert_elements(sandbox_outputs(*state, program, NULL, inputs)[0], 40);
}

static void test_narrow_weights_stay_narrow(void **state)
{
    enum {
        ROWS = 256
    };
    compiled_program *program = sandbox_program(
        *state, GRAPH("x: \"f32[256]\", q: \"i8[256, 256]\", s: \"f32[256, 1]\"",
                      FROZEN("q, s") ATEN("scale", "exp.default(s)")
                          ATEN("w", "mul.Tensor(q, scale)") ATEN("terms", "mul.Tensor(w, x)")
                              ATEN("y", "sum.dim_IntList(terms, [1])") LINE("return (y,)")));
    static int8_t q[ROWS * ROWS] = { 3 };
    static float ones[ROWS] = { 1 }, zeros[ROWS];
    compiled_value inputs[] = { TENSOR(DTYPE_F32, ones, ROWS), TENSOR(DTYPE_I8, q, ROWS, ROWS),
                                TENSOR(DTYPE_F32, zeros, ROWS, 1) };
    assert_true(tensor_at(&sandbox_outputs(*state, program, NULL, inputs)->tensor, 0) == 3);
    assert_int_equal(kept_bytes(program), sizeof zeros);
}

static void test_a_symbol_keeps_a_step_in_every_run(void **state)
{
    compiled_program *program = sandbox_program(
        *state, GRAPH("k: \"Sym(s0)\", x: \"f32[1]\", w: \"f32[3]\"",
                      FROZEN("w") ATEN("order", "argsort.default(w, 0, True)")
                          ATEN("top", "topk.default(w, k)") LINE("best = top[0]") ATEN(
                              "one", "narrow.default(w, 0, k, 1)") ATEN("y", "mul.Tensor(x, order)")
                              ATEN("z", "mul.Tensor(best, one)") LINE("return (y, z)")));
    compiled_value inputs[] = { { COMPILED_INTEGER, .integer = 1 },
                                TENSOR(DTYPE_F32, x, 1),
                                TENSOR(DTYPE_F32, w, 3) };
    assert_elements(sandbox_outputs(*state, program, NULL, inputs)[1], 10);
    inputs[0].integer = 2;
    compiled_value *outputs = sandbox_outputs(*state, program, NULL, inputs);
    assert_elements(outputs[0], 16, 8, 0);
    assert_elements(outputs[1], 25, 10);
    assert_true(kept_bytes(program) >= 3 * sizeof(int64_t));
}

static bool negate(void *context, compiled_call *call, compiled_error *error)
{
    ++*(int *)context;
    if (!compiled_call_allocate(call, 0, NULL, error))
        return false;
    for (int i = 0; i < 3; i++)
        ((float *)call->results->tensor.data)[i] = (float)-tensor_at(&call->arguments->tensor, i);
    return true;
}

static void test_only_pure_host_ops_run_once(void **state)
{
    const struct {
        const char *op;
        int calls;
    } cases[] = { { "aten.igamma.default(w, w)", 1 },
                  { "aten.bernoulli.default(w)", 2 },
                  { "mylib.unknown.default(w)", 2 } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        g_autofree char *text =
            g_strdup_printf(GRAPH("x: \"f32[3]\", w: \"f32[3]\"",
                                  FROZEN("w") LINE("v: \"f32[3]\" = torch.ops.%s")
                                      ATEN("y", "mul.Tensor(x, v)") LINE("return (y,)")),
                            cases[i].op);
        compiled_program *program = sandbox_program(*state, text);
        int calls = 0;
        compiled_host host = { .context = &calls, .call = negate };
        compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 3), TENSOR(DTYPE_F32, w, 3) };
        for (int run = 0; run < 2; run++)
            assert_elements(sandbox_outputs(*state, program, &host, inputs)[0], -8, -16, -40);
        assert_int_equal(calls, cases[i].calls);
    }
}

static void test_regions_run_alone(void **state)
{
    const compiled_program *whole = sandbox_program(*state, staged);
    AUTO_RUNNABLE compiled_program *first = compiled_program_region(whole, 0, NULL);
    AUTO_RUNNABLE compiled_program *second = compiled_program_region(whole, 1, NULL);
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 3), TENSOR(DTYPE_F32, w, 3) };
    for (int run = 0; run < 2; run++) {
        assert_elements(sandbox_outputs(*state, whole, NULL, inputs)[0], 48, 120, 528);
        compiled_value *middle = sandbox_outputs(*state, first, NULL, inputs);
        assert_elements(sandbox_outputs(*state, second, NULL, middle)[0], 48, 120, 528);
    }
}

/* Which is what a runtime does that does not know the mark. */
static void test_the_steps_may_also_run_every_time(void **state)
{
    const compiled_program *program = sandbox_program(*state, scaled);
    for (size_t i = 0; i < program->plan->n_steps; i++)
        program->plan->steps[i]->once = false;
    AUTO_RUNNABLE compiled_program *plain = compiled_program_copy(program, NULL);
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 1, 3), TENSOR(DTYPE_F32, w, 3),
                                TENSOR(DTYPE_F32, b, 3) };
    assert_null(plain->once);
    assert_elements(sandbox_outputs(*state, plain, NULL, inputs)[0], 1, 3, 7);
}

static void test_the_builder_freezes_inputs(void **state)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg input = COMPILED_INPUT(graph, "x", "f32[3]");
    compiled_arg weight = compiled_graph_frozen(graph, COMPILED_INPUT(graph, "w", "f32[3]"));
    compiled_arg root = COMPILED_CALL(graph, "aten.sqrt.default", weight);
    COMPILED_OUTPUT(graph, COMPILED_CALL(graph, "aten.mul.Tensor", input, root));
    AUTO_FREE char *document = compiled_graph_document(graph, NULL);
    compiled_graph_free(graph);
    assert_true(compiled_program_signature(sandbox_program(*state, document))->steps[0].once);
}

static void test_the_cli_freezes_explains_and_profiles(void **state)
{
    struct sandbox *box = *state;
    assert_int_equal(chdir(box->directory), 0);
    sandbox_write(box, "scaled.txt",
                  GRAPH("x: \"f32[2, 3]\", w: \"f32[3]\"",
                        ATEN("e", "exp.default(w)") ATEN("y", "mul.Tensor(x, e)")
                            LINE("return (y,)")));
    const struct named_tensor tensors[] = { { "x", TENSOR(DTYPE_F32, x, 2, 3).tensor },
                                            { "w", TENSOR(DTYPE_F32, w, 3).tensor } };
    assert_true(safetensors_write(sandbox_path(box, "in"), tensors, COUNT_OF(tensors), NULL));
    assert_contains(sandbox_ctl(box, "explain", "scaled.txt", "--freeze", "w", NULL)->out,
                    "(once)");

    json_t *profile = sandbox_ctl_json(box, "run", "scaled.txt", "--freeze", "w", "-i", "in",
                                       "--profile", "--repeat", "3", "--json", NULL);
    assert_true(cli_number(json_array_get(json_object_get(profile, "once"), 0), "calls") == 1);
    assert_int_equal(json_array_size(json_object_get(profile, "steps")), 1);

    sandbox_write(box, "writes.txt",
                  GRAPH("w: \"f32[3]\"", ATEN("y", "add_.Tensor(w, 1)") LINE("return (y,)")));
    assert_contains(sandbox_ctl(box, "submit", "writes.txt", "--freeze", "w", NULL)->err,
                    "node w: the graph changes this input, so it cannot be frozen");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_work_on_weights_runs_once),
        cmocka_unit_test(test_other_weights_need_a_copy),
        cmocka_unit_test(test_threads_may_race_to_the_first_run),
        cmocka_unit_test(test_the_caller_may_change_an_output),
        cmocka_unit_test(test_a_kept_value_is_not_updated_in_place),
        cmocka_unit_test(test_a_failure_keeps_nothing),
        cmocka_unit_test(test_narrow_weights_stay_narrow),
        cmocka_unit_test(test_a_symbol_keeps_a_step_in_every_run),
        cmocka_unit_test(test_only_pure_host_ops_run_once),
        cmocka_unit_test(test_regions_run_alone),
        cmocka_unit_test(test_the_steps_may_also_run_every_time),
        cmocka_unit_test(test_the_builder_freezes_inputs),
        cmocka_unit_test(test_the_cli_freezes_explains_and_profiles),
    };
    return cmocka_run_group_tests(tests, graphs_setup, sandbox_teardown);
}
