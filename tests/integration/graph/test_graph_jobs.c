/* Graphs through compilectl and the daemon's stages: what is built, shared and refused. */
#include <math.h>

#include "client/cli/safetensors.h"
#include "tests/support/graphs.h"

// clang-format off
#define SCOPES(x, first, second)                          \
    GRAPH(x ": \"f32[s0]\"",                              \
        FROM(first, 3, "y = torch.sin(x) - 2")            \
        ATEN("sin_" x, "sin.default(" x ")")              \
        ATEN("sub", "sub.Tensor(sin_" x ", 2)")           \
        FROM(second, 4, "return y * 2")                   \
        ATEN("mul", "mul.Tensor(sub, 2)")                 \
        LINE("return (mul, None, " x ")"))
// clang-format on

static const char scopes[] = SCOPES("x", "{'pp_stage': 0, 'cuda_stream': 1}", "{'pp_stage': 1}");

static const char *write_inputs(struct sandbox *box, const char *name, compiled_value value)
{
    struct error err;
    const char *path = sandbox_path(box, "in.safetensors");
    assert_ok(safetensors_write(path, &(struct named_tensor){ name, value.tensor }, 1, &err), err);
    return path;
}

static const char *member(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    assert_non_null(text);
    return text;
}

static json_t *submit(struct sandbox *box, const char *text)
{
    return sandbox_ctl_json(box, "submit", sandbox_write(box, "graph.txt", text), "--json", NULL);
}

static void test_a_million_elements_match(void **state)
{
    enum {
        COUNT = 1000003
    };
    float *x = sandbox_own(*state, g_new(float, COUNT), g_free);
    double *expected = sandbox_own(*state, g_new(double, COUNT), g_free);
    for (int i = 0; i < COUNT; i++) {
        x[i] = (float)(i - COUNT / 2.0) / 1000;
        expected[i] = (sin((double)x[i]) - 2) * 2;
    }
    const char *out = sandbox_path(*state, "out.safetensors");
    /* Has OpenMP name each thread that joins a parallel region. */
    setenv("OMP_NUM_THREADS", "2", 1);
    setenv("OMP_DISPLAY_AFFINITY", "true", 1);
    setenv("OMP_AFFINITY_FORMAT", "thread %n of %N", 1);
    const struct finished_program *run =
        sandbox_ctl(*state, "run", sandbox_write(*state, "graph.txt", scopes), "--inputs",
                    write_inputs(*state, "x", TENSOR(DTYPE_F32, x, COUNT)), "--outputs", out, NULL);
    assert_exits(run, 0);
    assert_contains(run->err, "thread 1 of 2");
    GHashTable *outputs = sandbox_tensors(*state, out);
    assert_elements_are(g_hash_table_lookup(outputs, "0"), expected, COUNT);
    assert_false(g_hash_table_contains(outputs, "1"));
    assert_true(tensor_at(g_hash_table_lookup(outputs, "2"), 7) == x[7]);
}

static void test_labels_share_code_and_steering_does_not(void **state)
{
    struct sandbox *box = *state;
    sandbox_compiler(box, "bin/cc", "");
    setenv("PATH", sandbox_printf(box, "%s:%s", sandbox_path(box, "bin"), getenv("PATH")), 1);
    sandbox_start(box, "--workers", "1", NULL);

    json_t *first = submit(box, scopes);
    assert_string_equal(member(first, "source"), "compiled");
    assert_int_equal(strlen(member(first, "metadata_hash")), 51);
    json_t *relabelled = submit(
        box, SCOPES("other", "{'cuda_stream': 1, 'pp_stage': 0}", "{'pp_stage': 1, 'layer': 7}"));
    assert_string_equal(member(relabelled, "source"), "cache");
    assert_string_equal(member(relabelled, "graph_hash"), member(first, "graph_hash"));
    assert_string_not_equal(member(relabelled, "metadata_hash"), member(first, "metadata_hash"));
    assert_int_equal(sandbox_count_lines(box, "bin/cc.runs"), 1);

    json_t *steered =
        submit(box, SCOPES("x", "{'pp_stage': 0, 'cuda_stream': 2}", "{'pp_stage': 1}"));
    assert_string_equal(member(steered, "source"), "compiled");
    assert_string_not_equal(member(steered, "graph_hash"), member(first, "graph_hash"));

    sandbox_stop(box);
    sandbox_start(box, NULL);
    assert_string_equal(member(submit(box, scopes), "source"), "cache");
    assert_int_equal(sandbox_status_number(box, "workers"), 0);
    assert_contains(sandbox_ctl(box, "explain", member(first, "metadata_hash"), "sub", NULL)->out,
                    "sub.Tensor(sin_x, 2)");
    assert_contains(
        sandbox_ctl(box, "explain", member(relabelled, "metadata_hash"), "sub", NULL)->out,
        "sub.Tensor(sin_other, 2)");
}

static void test_another_directory_is_a_hit(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", NULL);
    assert_string_equal(member(submit(box, scopes), "source"), "compiled");
    assert_int_equal(chdir(box->directory), 0);
    assert_string_equal(member(submit(box, scopes), "source"), "cache");
}

static void test_another_compiler_is_a_miss(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    submit(box, scopes);
    sandbox_compiler(box, "bin/cc", "echo 'out of order' >&2; exit 1");
    setenv("PATH", sandbox_printf(box, "%s:%s", sandbox_path(box, "bin"), getenv("PATH")), 1);
    const struct finished_program *ctl =
        sandbox_ctl(box, "submit", sandbox_path(box, "graph.txt"), NULL);
    assert_exits(ctl, 1);
    assert_contains(ctl->err, "building the generated code");
    assert_contains(ctl->err, "out of order");
}

/* Each stage has a kernel of its own. */
static const char *long_pipeline(struct sandbox *box, int stages)
{
    GString *text = g_string_new(GRAPH("v0: \"f32[3]\"", ""));
    for (int i = 1; i <= stages; i++)
        g_string_append_printf(text,
                               LINE("# Annotation: {'pp_stage': %d} No stacktrace found")
                                   ATEN("v%d", "add.Tensor(v%d, %d)"),
                               i, i, i - 1, i);
    g_string_append_printf(text, LINE("return (v%d,)"), stages);
    return sandbox_own(box, g_string_free(text, false), g_free);
}

static void test_many_units_are_linked(void **state)
{
    enum {
        STAGES = 150,
        SUM = STAGES * (STAGES + 1) / 2,
    };
    const char *text = long_pipeline(*state, STAGES);
    compiled_value input = TENSOR(DTYPE_F32, ((float[]){ 0, 1, 2 }), 3);
    assert_elements(sandbox_outputs(*state, sandbox_program(*state, text), NULL, &input)[0], SUM,
                    SUM + 1, SUM + 2);
    json_t *steps =
        json_object_get(sandbox_ctl_json(*state, "explain", sandbox_write(*state, "long.txt", text),
                                         "--json", NULL),
                        "steps");
    json_int_t last_unit = 0;
    for (size_t i = 0; i < json_array_size(steps); i++)
        last_unit |= json_integer_value(json_object_get(json_array_get(steps, i), "unit"));
    assert_true(last_unit > 0);
}

static void test_a_graph_of_views_needs_no_code(void **state)
{
    compiled_program *program = sandbox_program(
        *state, GRAPH("x: \"f32[2, 2]\"", ATEN("t", "t.default(x)") LINE("return (t,)")));
    compiled_value input = TENSOR(DTYPE_F32, ((float[]){ 1, 2, 3, 4 }), 2, 2);
    assert_int_equal(compiled_program_signature(program)->step_count, 0);
    assert_elements(sandbox_outputs(*state, program, NULL, &input)[0], 1, 3, 2, 4);
}

static void test_regions_of_an_artifact_run_without_a_daemon(void **state)
{
    struct sandbox *box = *state;
    const char *artifact = sandbox_path(box, "graph.artifact");
    const char *middle = sandbox_path(box, "middle"), *out = sandbox_path(box, "out");
    sandbox_start(box, NULL);
    assert_exits(
        sandbox_ctl(box, "submit", sandbox_write(box, "g.txt", scopes), "-o", artifact, NULL), 0);
    sandbox_stop(box);

    const char *in = write_inputs(box, "x", TENSOR(DTYPE_F32, ((float[]){ 0, M_PI_2 }), 2));
    assert_exits(sandbox_ctl(box, "run", artifact, "--region", "0", "-i", in, "-o", middle, NULL),
                 0);
    assert_exits(sandbox_ctl(box, "run", artifact, "--region", "1", "-i", middle, "-o", out, NULL),
                 0);
    assert_elements_are(g_hash_table_lookup(sandbox_tensors(box, out), "0"), (double[]){ -4, -2 },
                        2);
}

static void test_changed_inputs_are_saved_in_their_stated_strides(void **state)
{
    const char *graph =
        sandbox_write(*state, "graph.txt",
                      GRAPH("x: \"f32[2, 2][1, 2]\"",
                            ATEN("row", "select.int(x, 0, 0)") ATEN("mul_", "mul_.Tensor(row, 10)")
                                LINE("return ()")));
    const char *in = write_inputs(*state, "x", TENSOR(DTYPE_F32, ((float[]){ 1, 2, 3, 4 }), 2, 2));
    const char *changed = sandbox_path(*state, "changed");
    assert_exits(sandbox_ctl(*state, "run", graph, "-i", in, "--changed", changed, NULL), 0);
    assert_elements_are(g_hash_table_lookup(sandbox_tensors(*state, changed), "x"),
                        (double[]){ 10, 20, 3, 4 }, 4);
}

static void test_mistakes_are_named(void **state)
{
    struct sandbox *box = *state;
    const char *graph = sandbox_write(box, "graph.txt", scopes), *out = sandbox_path(box, "never");
    const char *in = write_inputs(box, "y", TENSOR(DTYPE_F32, NULL, 0));
    const struct finished_program *ctl = sandbox_ctl(box, "run", graph, "-i", in, "-o", out, NULL);
    assert_exits(ctl, 1);
    assert_contains(ctl->err, "no tensor named x");

    write_inputs(box, "x", TENSOR(DTYPE_F64, NULL, 0));
    ctl = sandbox_ctl(box, "run", graph, "-i", in, "-o", out, NULL);
    assert_contains(ctl->err, "input x: its type is f64, but the graph has f32");
    assert_false(sandbox_has(box, "never"));
    assert_exits(sandbox_ctl(box, "run", graph, "-i", in, NULL), 2);

    graph = sandbox_write(box, "bad.txt",
                          GRAPH("x: \"f32[2]\"", ATEN("y", "sin.default(z)") LINE("return (y,)")));
    ctl = sandbox_ctl(box, "graph", graph, NULL);
    assert_exits(ctl, 1);
    assert_contains(ctl->err, "bad.txt");
    assert_contains(ctl->err, "line 3");
}

static void test_a_document_compiles_as_its_text_does(void **state)
{
    json_t *from_text = submit(*state, scopes);
    const char *document =
        sandbox_ctl(*state, "graph", sandbox_path(*state, "graph.txt"), "--json", NULL)->out;
    assert_string_equal(member(submit(*state, document), "metadata_hash"),
                        member(from_text, "metadata_hash"));
}

static void test_the_example_runs(void **state)
{
    const char *out = sandbox_path(*state, "out.safetensors");
    assert_exits(sandbox_ctl(*state, "run", "examples/mlp.txt", "-i", "examples/mlp.safetensors",
                             "-o", out, NULL),
                 0);
    const DLTensor *softmax = g_hash_table_lookup(sandbox_tensors(*state, out), "0");
    double sum = 0;
    for (int64_t i = 0; i < tensor_count(softmax); i++)
        sum += tensor_at(softmax, i);
    assert_true(is_close(sum, softmax->shape[0], softmax->dtype));

    const struct finished_program *example =
        sandbox_run(*state, sandbox_built(*state, "examples/run_graph"), "examples/mlp.txt", NULL);
    assert_exits(example, 0);
    assert_contains(example->out, "output 0: 0.0");
}

int main(void)
{
    const struct CMUnitTest with_one_daemon[] = {
        cmocka_unit_test(test_a_million_elements_match),
        cmocka_unit_test(test_many_units_are_linked),
        cmocka_unit_test(test_a_graph_of_views_needs_no_code),
        cmocka_unit_test(test_changed_inputs_are_saved_in_their_stated_strides),
        cmocka_unit_test(test_mistakes_are_named),
        cmocka_unit_test(test_a_document_compiles_as_its_text_does),
        cmocka_unit_test(test_the_example_runs),
    };
    const struct CMUnitTest with_their_own[] = {
        sandbox_test(test_labels_share_code_and_steering_does_not),
        sandbox_test(test_another_directory_is_a_hit),
        sandbox_test(test_another_compiler_is_a_miss),
        sandbox_test(test_regions_of_an_artifact_run_without_a_daemon),
    };
    return cmocka_run_group_tests(with_one_daemon, graphs_setup, sandbox_teardown) +
           cmocka_run_group_tests(with_their_own, NULL, NULL);
}
