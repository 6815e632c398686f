/* Models: artifacts that hold their weights, their state and code for several targets. */
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "client/cli/safetensors.h"
#include "client/model/model.h"
#include "client/run/once.h"
#include "shared/cpu.h"
#include "shared/io.h"
#include "tests/support/graphs.h"

#define ATTRIBUTE(name, type) LINE(name ": \"" type "\" = self." name)

enum {
    ROWS = 32, /* enough that the weights are packed */
    WIDTH = 256
};

// clang-format off
static const char layer[] =
    GRAPH("x: \"f32[32, 256]\", shift: \"f32[256]\"",
        ATTRIBUTE("w", "f32[256, 256]")
        ATTRIBUTE("tied", "f32[256, 256]")
        ATEN("h", "linear.default(x, w)")
        ATEN("y", "linear.default(h, tied, shift)")
        LINE("return (y,)"));

static const char counter[] =
    GRAPH("x: \"f32[3]\"",
        ATTRIBUTE("total", "f32[3]")
        ATTRIBUTE("calls", "f32[3]")
        ATTRIBUTE("scale", "f32[3]")
        ATEN("half", "div.Tensor(scale, 2)")
        ATEN("a", "add_.Tensor(total, x)")
        ATEN("b", "add_.Tensor(calls, 1)")
        ATEN("y", "mul.Tensor(a, half)")
        LINE("return (y, scale)"));
// clang-format on

static float matrix[WIDTH][WIDTH], rows[ROWS][WIDTH], shift[WIDTH];
static const float start[] = { 10, 20, 30 }, zeros[3], scale[] = { 2, 4, 6 }, ones[] = { 1, 1, 1 };

static compiled_model model_of(const char *text, const struct weight *weights, size_t count)
{
    return (compiled_model){ .graph = { strlen(text), (uint8_t *)text },
                             .weights = weights,
                             .weight_count = count };
}

static bool try_saving(struct sandbox *box, const char *text, const struct weight *weights,
                       size_t count, const compiled_model_options *options, compiled_error *error)
{
    compiled_model model = model_of(text, weights, count);
    return compiled_model_save(sandbox_client(box), &model, options, sandbox_path(box, "model"),
                               error);
}

static compiled_program *open_model(struct sandbox *box)
{
    compiled_error error;
    compiled_program *program = compiled_program_open(sandbox_path(box, "model"), &error);
    assert_ok(program, error);
    return sandbox_own(box, program, (GDestroyNotify)compiled_program_free);
}

static void fill_layer(void)
{
    for (int i = 0; i < WIDTH; i++) {
        matrix[i][(i + 1) % WIDTH] = 2;
        rows[0][i] = (float)i;
        rows[1][i] = (float)-i;
        shift[i] = 1;
    }
}

static bool save_layer_at(compiled_client *client, const char *path, const char *targets)
{
    fill_layer();
    DLTensor tensor = TENSOR(DTYPE_F32, matrix, WIDTH, WIDTH).tensor;
    struct weight weights[] = { { "w", tensor }, { "tied", tensor }, { "spare", tensor } };
    compiled_model model = model_of(layer, weights, COUNT_OF(weights));
    return compiled_model_save(client, &model, &(compiled_model_options){ .targets = targets },
                               path, NULL);
}

static void save_layer(struct sandbox *box, const char *targets)
{
    assert_true(save_layer_at(sandbox_client(box), sandbox_path(box, "model"), targets));
}

static void check_layer_output(const DLTensor *y)
{
    for (int i = 0; i < WIDTH; i++) {
        assert_true(tensor_at(y, i) == 4 * ((i + 2) % WIDTH) + 1);
        assert_true(tensor_at(y, WIDTH + i) == -4 * ((i + 2) % WIDTH) + 1);
    }
}

static void check_layer(struct sandbox *box, const compiled_program *program)
{
    compiled_value inputs[] = { TENSOR(DTYPE_F32, rows, ROWS, WIDTH),
                                TENSOR(DTYPE_F32, shift, WIDTH) };
    check_layer_output(&sandbox_outputs(box, program, NULL, inputs)[0].tensor);
}

static compiled_program *counter_program(struct sandbox *box)
{
    struct weight weights[] = { { "total", TENSOR(DTYPE_F32, start, 3).tensor },
                                { "calls", TENSOR(DTYPE_F32, zeros, 3).tensor },
                                { "scale", TENSOR(DTYPE_F32, scale, 3).tensor } };
    compiled_error error;
    assert_ok(try_saving(box, counter, weights, 3, NULL, &error), error);
    return open_model(box);
}

static size_t model_size(struct sandbox *box)
{
    struct stat status;
    assert_int_equal(stat(sandbox_path(box, "model"), &status), 0);
    return status.st_size;
}

static void test_weights_are_packed_mapped_and_stored_once(void **state)
{
    save_layer(*state, NULL);
    compiled_program *program = open_model(*state);
    assert_int_equal(program->signature.input_count, 2);
    assert_true(program->once_count > 0 && !program->once);
    check_layer(*state, program);

    const char *mapping = program->artifact->weights->owner->data, *last = NULL;
    for (size_t i = 0; i < program->plan->n_buffers; i++) {
        const struct contents *contents = &program->artifact->weights->buffers[i];
        if (!contents->present)
            continue;
        assert_true(program->uses[i].kept && (!last || last == contents->data));
        assert_in_range(contents->data - mapping, 0, model_size(*state));
        last = contents->data;
    }
    assert_non_null(last);
}

static void test_inputs_go_by_name(void **state)
{
    save_layer(*state, NULL);
    compiled_program *program = open_model(*state);
    compiled_value inputs[] = { TENSOR(DTYPE_F32, shift, WIDTH),
                                TENSOR(DTYPE_F32, rows, ROWS, WIDTH) };
    inputs[0].keyword = "shift";
    inputs[1].keyword = "x";
    check_layer_output(&sandbox_outputs(*state, program, NULL, inputs)[0].tensor);

    inputs[1].keyword = "w";
    assert_contains(sandbox_run_error(*state, program, NULL, inputs),
                    "there is no input w; the graph has: x, shift");
    inputs[1].keyword = NULL;
    assert_contains(sandbox_run_error(*state, program, NULL, inputs), "shift is given twice");
    compiled_value output;
    compiled_error error;
    assert_false(compiled_run(program, NULL, inputs, 1, &output, 1, &error));
    assert_contains(error.message, "input x is missing");
}

static void ignore_step(void *context, const compiled_step *step)
{
    (void)context, (void)step;
}

static void test_state_persists_in_each_program(void **state)
{
    compiled_program *program = counter_program(*state);
    compiled_value x = TENSOR(DTYPE_F32, ones, 3);
    compiled_host observed = { .before = ignore_step };
    assert_elements(sandbox_outputs(*state, program, NULL, &x)[0], 11, 42, 93);
    assert_elements(sandbox_outputs(*state, program, &observed, &x)[0], 12, 44, 96);
    assert_int_equal(program->signature.state_count, 2);
    assert_string_equal(program->signature.state[1].name, "calls");
    assert_elements(compiled_program_state(program, 1), 2, 2, 2);
    assert_int_equal(compiled_program_state(program, 2).kind, COMPILED_NONE);

    compiled_program *copy = compiled_program_copy(program, NULL);
    compiled_value *outputs = sandbox_outputs(*state, copy, NULL, &x);
    compiled_program_free(copy);
    assert_elements(outputs[0], 11, 42, 93);
    assert_elements(sandbox_outputs(*state, open_model(*state), NULL, &x)[0], 11, 42, 93);

    compiled_program_reset(program);
    assert_elements(compiled_program_state(program, 1), 0, 0, 0);
    assert_elements(sandbox_outputs(*state, program, NULL, &x)[0], 11, 42, 93);
}

static void test_a_program_and_its_outputs_outlive_their_source(void **state)
{
    counter_program(*state);
    size_t size;
    char *bytes = io_read_file(sandbox_path(*state, "model"), SIZE_MAX, &size, NULL);
    compiled_program *program = compiled_program_load(bytes, size, NULL);
    free(bytes);
    compiled_value *outputs =
        sandbox_outputs(*state, program, NULL, (compiled_value[]){ TENSOR(DTYPE_F32, ones, 3) });
    compiled_program_free(program);
    assert_elements(outputs[0], 11, 42, 93);
    assert_elements(outputs[1], 2, 4, 6);
}

static void *count_to_a_thousand(void *program)
{
    compiled_value x = TENSOR(DTYPE_F32, ones, 3), outputs[2];
    for (int i = 0; i < 1000 && compiled_run(program, NULL, &x, 1, outputs, 2, NULL); i++) {
        compiled_value_release(&outputs[0]);
        compiled_value_release(&outputs[1]);
    }
    return NULL;
}

static void test_threads_take_turns_on_state(void **state)
{
    compiled_program *program = counter_program(*state);
    pthread_t other;
    pthread_create(&other, NULL, count_to_a_thousand, program);
    count_to_a_thousand(program);
    pthread_join(other, NULL);
    assert_elements(compiled_program_state(program, 1), 2000, 2000, 2000);
}

static void test_damage_anywhere_is_noticed(void **state)
{
    save_layer(*state, NULL);
    const char *path = sandbox_path(*state, "model");
    size_t size = model_size(*state);
    AUTO_CLOSE int fd = open(path, O_RDWR);
    compiled_error error;
    for (size_t at = STORAGE_ALIGNMENT; at < size; at += (size - at) / 8 + 1) {
        char byte;
        assert_int_equal(pread(fd, &byte, 1, at), 1);
        assert_int_equal(pwrite(fd, &(char){ (char)(byte ^ 4) }, 1, at), 1);
        assert_null(compiled_program_open(path, &error));
        assert_contains(error.message, "model: the artifact is damaged");
        assert_int_equal(pwrite(fd, &byte, 1, at), 1);
    }
    for (; size > 16; size /= 4) {
        assert_int_equal(ftruncate(fd, size - 1), 0);
        assert_null(compiled_program_open(path, &error));
        assert_contains(error.message, "cut short");
    }
}

static void test_weights_must_fit_the_graph(void **state)
{
    struct weight weights[] = { { "total", TENSOR(DTYPE_F32, start, 3).tensor },
                                { "calls", TENSOR(DTYPE_F32, zeros, 3).tensor },
                                { "scale", TENSOR(DTYPE_F32, scale, 2).tensor } };
    compiled_error error;
    unlink(sandbox_path(*state, "model"));
    assert_false(try_saving(*state, counter, weights, 2, NULL, &error));
    assert_contains(error.message, "weight scale: the model does not hold it");
    assert_false(try_saving(*state, counter, weights, 3, NULL, &error));
    assert_contains(error.message, "weight scale: its shape is [2], but the graph has [3]");
    assert_false(sandbox_has(*state, "model"));
}

static void test_ops_that_need_a_callback_are_named_together(void **state)
{
    // clang-format off
    static const char text[] =
        GRAPH("x: \"f32[3]\"",
            FROM("{}", 7, "noise = torch.rand_like(x)")
            LINE("a: \"f32[3]\" = torch.ops.aten.rand_like.default(x)")
            LINE("b: \"f32[3]\" = torch.ops.aten.rand_like.default(a)")
            FROM("{}", 9, "other = torch.randn_like(x)")
            LINE("c: \"f32[3]\" = torch.ops.aten.randn_like.default(b)")
            LINE("return (c,)"));
    // clang-format on
    const char *list = "callback:\n  aten.rand_like.default at model.py:7\n"
                       "  aten.randn_like.default at model.py:9";
    compiled_error error;
    assert_false(try_saving(*state, text, NULL, 0, NULL, &error));
    assert_contains(error.message, list);
    compiled_model_options options = { .allows_callbacks = true };
    assert_ok(try_saving(*state, text, NULL, 0, &options, &error), error);

    const struct finished_program *plain =
        sandbox_ctl(*state, "submit", sandbox_write(*state, "random.txt", text), "-o",
                    sandbox_path(*state, "random"), NULL);
    assert_exits(plain, 0);
    assert_contains(plain->err, list);
}

static void test_each_cpu_gets_its_best_target(void **state)
{
    struct sandbox *box = *state;
    if (!cpu_has("avx2"))
        skip();
    save_layer(box, "sse2,avx512,avx2");
    compiled_program *program = open_model(box);
    const Pb__Artifact *chosen = program->artifact->message;
    assert_string_equal(chosen->cpu_features[chosen->n_cpu_features - 1],
                        cpu_has("avx512dq") ? "avx512dq" : "bmi2");
    check_layer(box, program);

    g_autofree char *emulator = g_find_program_in_path("qemu-x86_64");
    if (!emulator || UNDER_A_SANITIZER)
        return;
    const char *model = sandbox_path(box, "model"), *in = sandbox_path(box, "in");
    struct named_tensor inputs[] = { { "x", TENSOR(DTYPE_F32, rows, ROWS, WIDTH).tensor },
                                     { "shift", TENSOR(DTYPE_F32, shift, WIDTH).tensor } };
    assert_true(safetensors_write(in, inputs, 2, NULL));
    const char *ctl = sandbox_built(box, "bin/compilectl"), *cpus[] = { "Nehalem", "Haswell" };
    for (size_t i = 0; i < COUNT_OF(cpus); i++) {
        const char *out = sandbox_path(box, cpus[i]);
        assert_exits(sandbox_run(box, emulator, "-cpu", cpus[i], ctl, "run", model, "-i", in, "-o",
                                 out, NULL),
                     0);
        check_layer_output(g_hash_table_lookup(sandbox_tensors(box, out), "0"));
    }
}

static void test_a_target_that_the_builder_lacks_is_packed_by_its_first_run(void **state)
{
    struct sandbox *box = *state;
    if (!cpu_has("avx2") || UNDER_A_SANITIZER)
        skip();
    g_autofree char *emulator = g_find_program_in_path("qemu-x86_64");
    if (!emulator)
        skip();
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    assert_exits(
        sandbox_run(box, emulator, "-cpu", "Nehalem", self, sandbox_path(box, "model"), NULL), 0);
    fill_layer();
    compiled_program *program = open_model(box);
    assert_non_null(program->once);
    check_layer(box, program);
}

static void test_a_plain_graph_may_have_several_targets(void **state)
{
    struct sandbox *box = *state;
    if (!cpu_has("avx2"))
        skip();
    assert_exits(sandbox_ctl(box, "submit", sandbox_write(box, "layer.txt", layer), "--target",
                             "sse2", "--target", "avx2", "-o", sandbox_path(box, "model"), NULL),
                 0);
    compiled_program *program = open_model(box);
    assert_int_equal(program->signature.input_count, 4);
    assert_string_equal(program->artifact->message->cpu_features[0], "avx2");
}

/* The weight that follows the table lies past 4 GB too. */
static void test_a_file_may_be_larger_than_4_gb(void **state)
{
    // clang-format off
    static const char text[] =
        GRAPH("ids: \"i64[2]\"",
            ATTRIBUTE("table", "f32[360000000, 3]")
            ATTRIBUTE("scale", "f32[3]")
            ATEN("rows", "embedding.default(table, ids)")
            ATEN("y", "mul.Tensor(rows, scale)")
            LINE("return (y,)"));
    // clang-format on
    const int64_t count = 360000000, ids[] = { count - 1, 0 };
    size_t size = count * sizeof start;
    struct statvfs disk;
    if (UNDER_A_SANITIZER || statvfs(sandbox_path(*state, "."), &disk) < 0 ||
        disk.f_bavail * disk.f_frsize < 2 * size)
        skip();
    char *table = mmap(NULL, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(table != MAP_FAILED);
    memcpy(table + size - sizeof start, start, sizeof start);
    struct weight weights[] = { { "table", TENSOR(DTYPE_F32, table, count, 3).tensor },
                                { "scale", TENSOR(DTYPE_F32, scale, 3).tensor } };
    compiled_error error;
    assert_ok(try_saving(*state, text, weights, 2, NULL, &error), error);
    munmap(table, size);

    long resident_before = process_number(getpid(), "status", "VmRSS:");
    compiled_program *program = open_model(*state);
    unlink(sandbox_path(*state, "model"));
    compiled_value input = TENSOR(DTYPE_I64, ids, 2);
    assert_elements(sandbox_outputs(*state, program, NULL, &input)[0], 20, 80, 180, 0, 0, 0);
    assert_true(process_number(getpid(), "status", "VmRSS:") - resident_before < 30 << 10);
}

/* With a path, this only saves a model there, as an emulated CPU does for a test. */
int main(int argc, char **argv)
{
    if (argc == 2) {
        AUTO_CLIENT compiled_client *client = compiled_connect(NULL, NULL);
        return client && save_layer_at(client, argv[1], "avx2") ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_weights_are_packed_mapped_and_stored_once),
        cmocka_unit_test(test_inputs_go_by_name),
        cmocka_unit_test(test_state_persists_in_each_program),
        cmocka_unit_test(test_a_program_and_its_outputs_outlive_their_source),
        cmocka_unit_test(test_threads_take_turns_on_state),
        cmocka_unit_test(test_damage_anywhere_is_noticed),
        cmocka_unit_test(test_weights_must_fit_the_graph),
        cmocka_unit_test(test_ops_that_need_a_callback_are_named_together),
        cmocka_unit_test(test_each_cpu_gets_its_best_target),
        cmocka_unit_test(test_a_target_that_the_builder_lacks_is_packed_by_its_first_run),
        cmocka_unit_test(test_a_plain_graph_may_have_several_targets),
        cmocka_unit_test(test_a_file_may_be_larger_than_4_gb),
    };
    return cmocka_run_group_tests(tests, graphs_setup, sandbox_teardown);
}
