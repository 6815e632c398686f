/* The C API for running graphs: ports, checks on inputs, memory, threads and artifacts. */
#include <pthread.h>
#include <sys/resource.h>

#include "client/run/artifact_file.h"
#include "tests/support/graphs.h"

// clang-format off
static const char scaled_rows[] =
    GRAPH("n: \"Sym(s0)\", x: \"f32[s0, 3]\", w: \"f32[3]\"",
        ATEN("mul", "mul.Tensor(x, w)")
        ATEN("total", "sum.dim_IntList(mul, [1])")
        ATEN("t", "t.default(x)")
        LINE("twice = n * 2")
        LINE("return (total, None, t, twice)"));

static const char accumulate[] =
    GRAPH("a: \"f32[4]\", b: \"f32[4]\"",
        ATEN("flip", "flip.default(b, [0])")
        ATEN("add_", "add_.Tensor(a, flip)")
        LINE("return (add_,)"));

/* The regions keep the middle value in memory. */
static const char two_stages[] =
    GRAPH("x: \"f32[s0]\"",
        FROM("{'pp_stage': 0}", 1, "y = x * 2")
        ATEN("y", "mul.Tensor(x, 2)")
        FROM("{'pp_stage': 1}", 2, "z = y + 1")
        ATEN("z", "add.Tensor(y, 1)")
        LINE("return (z,)"));

static const char faulty[] =
    GRAPH("x: \"i64[3]\", i: \"i64[s0]\", d: \"i64[s0]\"",
        FROM("{}", 7, "picked = x[i]")
        ATEN("picked", "index.Tensor(x, [i])")
        FROM("{}", 8, "return picked // d")
        ATEN("quotient", "div.Tensor_mode(picked, d, rounding_mode = 'floor')")
        LINE("return (quotient,)"));
// clang-format on

static const float six[] = { 1, 2, 3, 4, 5, 6 };

#define INTEGER(value) ((compiled_value){ .kind = COMPILED_INTEGER, .integer = (value) })

static void test_ports_are_described(void **state)
{
    const compiled_signature *signature =
        compiled_program_signature(sandbox_program(*state, scaled_rows));
    assert_int_equal(signature->input_count, 3);
    assert_int_equal(signature->inputs[0].kind, COMPILED_INTEGER);
    const compiled_port *x = &signature->inputs[1];
    assert_string_equal(x->name, "x");
    assert_true(x->dtype.code == kDLFloat && x->dtype.bits == 32 && x->ndim == 2);
    assert_true(x->shape[0] == COMPILED_UNKNOWN && x->shape[1] == 3 && x->strides[0] == 3);
    assert_false(x->written);

    assert_int_equal(signature->output_count, 4);
    assert_int_equal(signature->outputs[0].alias_of, -1);
    assert_int_equal(signature->outputs[1].kind, COMPILED_NONE);
    assert_int_equal(signature->outputs[2].alias_of, 1);
    assert_true(compiled_program_signature(sandbox_program(*state, accumulate))->inputs[0].written);
}

static void test_one_program_serves_every_shape(void **state)
{
    compiled_program *program = sandbox_program(*state, scaled_rows);
    for (int64_t rows = 0; rows <= 2; rows++) {
        compiled_value inputs[] = { INTEGER(rows), TENSOR(DTYPE_F32, rows ? six : NULL, rows, 3),
                                    TENSOR(DTYPE_F32, six, 3) };
        compiled_value *outputs = sandbox_outputs(*state, program, NULL, inputs);
        assert_elements_are(&outputs[0].tensor, (double[]){ 14, 32 }, rows);
        assert_ptr_equal(outputs[2].tensor.data, inputs[1].tensor.data);
        assert_int_equal(outputs[2].tensor.shape[1], rows);
        assert_int_equal(outputs[3].integer, 2 * rows);
    }
}

static void test_wrong_inputs_are_errors(void **state)
{
    compiled_program *program = sandbox_program(*state, scaled_rows);
    compiled_value good = TENSOR(DTYPE_F32, six, 2, 3);
    compiled_value strided = good, on_gpu = good, without_data = good;
    strided.tensor.strides = (int64_t[]){ 1, 2 };
    on_gpu.tensor.device.device_type = kDLCUDA;
    without_data.tensor.data = NULL;
    const struct {
        compiled_value x;
        const char *message;
    } cases[] = {
        { TENSOR(DTYPE_F32, six, 2, 2), "input x: its shape is [2, 2], but the graph has [2, 3]" },
        { TENSOR(DTYPE_F32, six, 1, 3), "its shape is [1, 3], but the graph has [2, 3]" },
        { TENSOR(DTYPE_F32, six, 6), "its rank is 1" },
        { TENSOR(DTYPE_I32, six, 2, 3), "its type is i32, but the graph has f32" },
        { TENSOR(DTYPE_F32, six, -2, 3), "negative or too large" },
        { TENSOR(DTYPE_F32, six, INT64_MAX, 3), "negative or too large" },
        { strided, "its strides are [1, 2], but the graph has [3, 1]" },
        { on_gpu, "not on the CPU" },
        { without_data, "no data" },
        { INTEGER(1), "not a tensor" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        compiled_value inputs[] = { INTEGER(2), cases[i].x, TENSOR(DTYPE_F32, six, 3) };
        assert_contains(sandbox_run_error(*state, program, NULL, inputs), cases[i].message);
    }

    compiled_error error;
    assert_false(compiled_run(program, NULL, &good, 1, NULL, 0, &error));
    assert_contains(error.message, "3 inputs and 4 outputs");
}

/* As the weights in a mapped file do. */
static void test_inputs_may_lie_at_any_address(void **state)
{
    enum {
        SIZE = 40,
        COUNT = SIZE * SIZE
    };
    compiled_program *program = sandbox_program(
        *state, GRAPH("x: \"f32[40, 40]\"",
                      ATEN("mm", "mm.default(x, x)") ATEN("sums", "cumsum.default(x, 1)")
                          ATEN("add", "add_.Tensor(x, 1)") LINE("return (mm, sums)")));
    char *memory = sandbox_own(*state, g_malloc(1 + COUNT * sizeof(float)), g_free);
    for (size_t i = 0; i < COUNT; i++)
        memcpy(memory + 1 + i * sizeof(float), &(float){ 2 }, sizeof(float));
    compiled_value x = TENSOR(DTYPE_F32, memory + 1, SIZE, SIZE);
    const compiled_value *outputs = sandbox_outputs(*state, program, NULL, &x);
    for (int i = 0; i < COUNT; i++) {
        assert_true(tensor_at(&outputs[0].tensor, i) == 4 * SIZE);
        assert_true(tensor_at(&outputs[1].tensor, i) == 2 * (i % SIZE + 1));
        assert_true(tensor_at(&x.tensor, i) == 3);
    }
}

static void test_other_strides_can_be_copied(void **state)
{
    float a[] = { 1, -1, 2, -1, 3, -1, 4 };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, a, 4), TENSOR(DTYPE_F32, six, 4) };
    inputs[0].tensor.strides = (int64_t[]){ 2 };
    sandbox_outputs(*state, sandbox_program(*state, accumulate),
                    &(compiled_host){ .copy_inputs = true }, inputs);
    assert_elements(TENSOR(DTYPE_F32, a, 7), 5, -1, 5, -1, 5, -1, 5);
}

static void test_no_input_is_copied_into_strides_that_overlap(void **state)
{
    compiled_program *program =
        sandbox_program(*state, GRAPH("x: \"f32[2, 3][0, 1]\"",
                                      ATEN("neg", "neg.default(x)") LINE("return (neg,)")));
    const compiled_host host = { .copy_inputs = true };
    compiled_value x = TENSOR(DTYPE_F32, six, 2, 3);
    assert_contains(sandbox_run_error(*state, program, &host, &x), "the graph has [0, 1]");
    x.tensor.strides = (int64_t[]){ 0, 2 };
    assert_elements(sandbox_outputs(*state, program, &host, &x)[0], -1, -3, -5, -1, -3, -5);
}

static void test_overlap_matters_only_when_written(void **state)
{
    compiled_program *program = sandbox_program(*state, accumulate);
    float memory[] = { 1, 2, 3, 4, 10, 20, 30, 40 };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, memory, 4), TENSOR(DTYPE_F32, memory + 3, 4) };
    assert_contains(sandbox_run_error(*state, program, NULL, inputs), "inputs a and b overlap");
    compiled_value swapped[] = { inputs[1], inputs[0] };
    assert_contains(sandbox_run_error(*state, program, NULL, swapped), "the graph changes a");

    inputs[1].tensor.data = memory + 4;
    compiled_value *outputs = sandbox_outputs(*state, program, NULL, inputs);
    assert_elements(inputs[0], 41, 32, 23, 14);
    assert_ptr_equal(outputs[0].tensor.data, memory);

    compiled_value twice[] = { INTEGER(1), TENSOR(DTYPE_F32, six, 1, 3),
                               TENSOR(DTYPE_F32, six, 3) };
    assert_elements(sandbox_outputs(*state, sandbox_program(*state, scaled_rows), NULL, twice)[0],
                    14);
}

static void test_faults_name_their_source(void **state)
{
    enum {
        COUNT = 200000
    };
    compiled_program *program = sandbox_program(*state, faulty);
    int64_t *indexes = sandbox_own(*state, g_new0(int64_t, COUNT), g_free);
    int64_t *divisors = sandbox_own(*state, g_new0(int64_t, COUNT), g_free);
    for (size_t i = 0; i < COUNT - 1; i++)
        divisors[i] = 2;
    compiled_value inputs[] = { TENSOR(DTYPE_I64, ((int64_t[]){ -7, 8, 9 }), 3),
                                TENSOR(DTYPE_I64, indexes, COUNT),
                                TENSOR(DTYPE_I64, divisors, COUNT) };
    assert_contains(sandbox_run_error(*state, program, NULL, inputs), "model.py:8: quotient");

    divisors[COUNT - 1] = 2;
    indexes[COUNT - 2] = 3;
    assert_contains(sandbox_run_error(*state, program, NULL, inputs), "model.py:7: picked");
    indexes[COUNT - 2] = -1;
    compiled_value *outputs = sandbox_outputs(*state, program, NULL, inputs);
    assert_true(tensor_at(&outputs[0].tensor, 0) == -4);
    assert_true(tensor_at(&outputs[0].tensor, COUNT - 2) == 4);
}

static bool doubles_and_adds_one(const compiled_program *program, const float *x, int64_t count)
{
    compiled_value input = TENSOR(DTYPE_F32, x, count), output;
    bool right = compiled_run(program, NULL, &input, 1, &output, 1, NULL);
    for (int64_t i = 0; right && i < count; i++)
        right = ((const float *)output.tensor.data)[i] == 2 * x[i] + 1;
    compiled_value_release(&output);
    return right;
}

static void *run_many_sizes(void *program)
{
    enum {
        MOST = 150000
    };
    g_autofree float *x = g_new(float, MOST);
    for (int i = 0; i < MOST; i++)
        x[i] = g_random_int_range(-1000, 1000);
    for (int i = 0; i < 300; i++) {
        if (!doubles_and_adds_one(program, x, i % 100 == 0 ? MOST : i))
            return NULL;
    }
    return program;
}

static void test_many_threads_share_a_program(void **state)
{
    compiled_program *program = sandbox_program(*state, two_stages);
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_many_sizes, program), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *right;
        pthread_join(threads[i], &right);
        assert_non_null(right);
    }
}

static void test_repeated_runs_fault_in_no_pages(void **state)
{
    enum {
        COUNT = 9 << 20, /* beyond the size at which malloc ever keeps memory */
        PAGES = COUNT * sizeof(float) / 4096,
    };
    compiled_program *program = sandbox_program(*state, two_stages);
    g_autofree float *x = g_new0(float, COUNT);
    compiled_value input = TENSOR(DTYPE_F32, x, COUNT), output;
    struct rusage before, after;
    for (int run = 0; run < 2; run++) {
        getrusage(RUSAGE_SELF, &before);
        assert_true(compiled_run(program, NULL, &input, 1, &output, 1, NULL));
        compiled_value_release(&output);
    }
    getrusage(RUSAGE_SELF, &after);
    assert_in_range(after.ru_minflt - before.ru_minflt, 0, PAGES / 10);
}

struct guarded {
    float memory[8];
    int offers, releases;
};

static void count_release(void *handle)
{
    ((struct guarded *)handle)->releases++;
}

static bool allocate_guarded(void *context, const compiled_allocation *request,
                             compiled_value *memory, compiled_error *error)
{
    (void)error;
    struct guarded *guarded = context;
    guarded->offers++;
    memory->tensor.data = guarded->memory + 1;
    memory->owner = memory->handle = guarded;
    memory->release = count_release;
    return request->output == 0 && request->size <= 6 * sizeof(float);
}

static void test_the_host_allocates_outputs(void **state)
{
    compiled_program *program = sandbox_program(*state, two_stages);
    struct guarded guarded = { { -1, 0, 0, 0, 0, 0, 0, -1 }, 0, 0 };
    compiled_host host = { .context = &guarded, .allocate = allocate_guarded };
    compiled_value input = TENSOR(DTYPE_F32, six, 6);
    compiled_value *outputs = sandbox_outputs(*state, program, &host, &input);
    assert_elements(TENSOR(DTYPE_F32, guarded.memory, 8), -1, 3, 5, 7, 9, 11, 13, -1);
    assert_ptr_equal(outputs[0].owner, &guarded);
    assert_int_equal(guarded.offers, 1);

    DLManagedTensor *exported = compiled_value_export(&outputs[0]);
    assert_true(guarded.releases == 0 && exported->dl_tensor.shape[0] == 6);
    exported->deleter(exported);
    assert_int_equal(guarded.releases, 1);

    compiled_value too_long = TENSOR(DTYPE_F32, guarded.memory, 7);
    assert_contains(sandbox_run_error(*state, program, &host, &too_long), "allocator failed");
    assert_int_equal(guarded.releases, 2);
}

static void test_artifacts_outlive_their_job(void **state)
{
    compiled_error error;
    compiled_job *job =
        compiled_submit_graph(sandbox_client(*state), two_stages, strlen(two_stages), NULL, &error);
    size_t size;
    AUTO_FREE char *bytes = compiled_job_artifact(job, &size, &error);
    compiled_job_free(job);
    assert_ok(bytes, error);

    compiled_program *program = compiled_program_load(bytes, size, &error);
    compiled_host host = { .pool = compiled_pool_new() };
    assert_ok(program, error);
    compiled_value *outputs =
        sandbox_outputs(*state, program, &host, (compiled_value[]){ TENSOR(DTYPE_F32, six, 2) });
    compiled_program_free(program);
    compiled_pool_free(host.pool);
    assert_elements(outputs[0], 3, 5);

    assert_null(compiled_program_load(bytes, size - 1, &error));
    assert_contains(error.message, "damaged or cut short");
    assert_null(compiled_program_load(two_stages, strlen(two_stages), &error));
    assert_contains(error.message, "not a compiled graph");

    AUTO_ARTIFACT struct artifact *artifact = artifact_decode(bytes, size, NULL);
    artifact->message->version = 99;
    ProtobufCBinaryData newer = artifact_encode(artifact);
    assert_null(compiled_program_load(sandbox_own(*state, newer.data, free), newer.len, &error));
    assert_int_equal(error.code, COMPILED_ERROR_VERSION);
    assert_contains(error.message, "version 99, and this library reads version 1");

    artifact->message->version = 1;
    MESSAGE_APPEND(artifact->message, cpu_features, strdup("abacus"));
    ProtobufCBinaryData foreign = artifact_encode(artifact);
    assert_null(
        compiled_program_load(sandbox_own(*state, foreign.data, free), foreign.len, &error));
    assert_contains(error.message, "a CPU with abacus");
}

static compiled_program *region_of(struct sandbox *box, const compiled_program *program,
                                   size_t region)
{
    compiled_error error;
    compiled_program *part = compiled_program_region(program, region, &error);
    assert_ok(part, error);
    return sandbox_own(box, part, (GDestroyNotify)compiled_program_free);
}

static void test_regions_run_alone(void **state)
{
    compiled_program *program = sandbox_program(*state, two_stages);
    assert_contains(compiled_program_signature(program)->regions[1], "\"pp_stage\": 1");
    compiled_program *first = region_of(*state, program, 0),
                     *second = region_of(*state, program, 1);
    assert_string_equal(compiled_program_signature(first)->outputs[0].name, "y");
    assert_string_equal(compiled_program_signature(second)->inputs[0].name, "y");
    assert_string_equal(compiled_program_signature(second)->outputs[0].name, "0");
    assert_int_equal(compiled_program_signature(second)->input_count, 1);

    compiled_value *y =
        sandbox_outputs(*state, first, NULL, (compiled_value[]){ TENSOR(DTYPE_F32, six, 3) });
    assert_elements(y[0], 2, 4, 6);
    assert_elements(sandbox_outputs(*state, second, NULL, y)[0], 3, 5, 7);

    compiled_error error;
    assert_null(compiled_program_region(program, 2, &error));
    assert_contains(error.message, "no region 2");
}

static void test_regions_pass_sizes_found_mid_run(void **state)
{
    // clang-format off
    compiled_program *program = sandbox_program(*state, GRAPH("count: \"i64[]\"",
        FROM("{'pp_stage': 0}", 1, "n = count.item()")
        ATEN("n: \"Sym(u0)\"", "_local_scalar_dense.default(count)")
        LINE("ge: \"Sym(u0 >= 0)\" = n >= 0")
        ATEN("_assert_scalar", "_assert_scalar.default(ge, 'the count is negative')")
        FROM("{'pp_stage': 1}", 2, "return torch.arange(n)")
        ATEN("arange: \"i64[u0]\"", "arange.default(n)")
        LINE("return (arange,)")));
    // clang-format on
    int64_t count = 3;
    compiled_value input = tensor_value(DTYPE_I64, &count, NULL, 0);
    compiled_program *first = region_of(*state, program, 0);
    assert_string_equal(compiled_program_signature(first)->outputs[0].name, "n");
    compiled_value *n = sandbox_outputs(*state, first, NULL, &input);
    assert_elements(sandbox_outputs(*state, region_of(*state, program, 1), NULL, n)[0], 0, 1, 2);

    count = -1;
    assert_contains(sandbox_run_error(*state, program, NULL, &input), "the count is negative");
    count = INT64_C(1) << 50;
    assert_contains(sandbox_run_error(*state, program, NULL, &input), "cannot allocate");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ports_are_described),
        cmocka_unit_test(test_one_program_serves_every_shape),
        cmocka_unit_test(test_wrong_inputs_are_errors),
        cmocka_unit_test(test_inputs_may_lie_at_any_address),
        cmocka_unit_test(test_other_strides_can_be_copied),
        cmocka_unit_test(test_no_input_is_copied_into_strides_that_overlap),
        cmocka_unit_test(test_overlap_matters_only_when_written),
        cmocka_unit_test(test_faults_name_their_source),
        cmocka_unit_test(test_many_threads_share_a_program),
        cmocka_unit_test(test_repeated_runs_fault_in_no_pages),
        cmocka_unit_test(test_the_host_allocates_outputs),
        cmocka_unit_test(test_artifacts_outlive_their_job),
        cmocka_unit_test(test_regions_run_alone),
        cmocka_unit_test(test_regions_pass_sizes_found_mid_run),
    };
    return cmocka_run_group_tests(tests, graphs_setup, sandbox_teardown);
}
