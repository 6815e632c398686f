/* From generated code back to the source: explain, frames, profiles, debuggers and the report. */
#include "client/cli/cli.h"
#include "client/cli/safetensors.h"
#include "tests/support/graphs.h"

// clang-format off
#define MARKUP "</script><b id=x>&amp;"

/* Two identical layers, and a matrix product. */
static const char layers[] =
    GRAPH("x: \"f32[s0, 4]\"",
        FROM("{'pp_stage': 0, 'layer': 'one'}", 10, "y = x.exp()")
        ATEN("exp", "exp.default(x)")
        FROM("{'pp_stage': 0, 'layer': 'one'}", 11, "y = y * 3")
        ATEN("mul", "mul.Tensor(exp, 3)")
        FROM("{'pp_stage': 1, 'layer': 'two'}", 20, "z = y.exp()")
        ATEN("exp_1", "exp.default(mul)")
        FROM("{'pp_stage': 1, 'layer': 'two'}", 21, "z = z * 3")
        ATEN("mul_1", "mul.Tensor(exp_1, 3)")
        FROM("{'layer': '" MARKUP "'}", 30, "return z.T @ z  # <i id=y>")
        ATEN("t", "t.default(mul_1)")
        ATEN("mm", "mm.default(t, mul_1)")
        LINE("return (mm,)"));
// clang-format on

enum {
    ROWS = 4096
};

static int setup(void **state)
{
    static const float zeros[ROWS * 4];
    graphs_setup(state);
    struct sandbox *box = *state;
    sandbox_write(box, "layers.txt", layers);
    struct named_tensor x = { "x", TENSOR(DTYPE_F32, zeros, ROWS, 4).tensor };
    return safetensors_write(sandbox_path(box, "in"), &x, 1, NULL) ? chdir(box->directory) : -1;
}

static json_t *item(const json_t *object, const char *key, size_t index)
{
    json_t *value = json_array_get(json_object_get(object, key), index);
    assert_non_null(value);
    return value;
}

static json_t *explain(struct sandbox *box, const char *subject)
{
    return sandbox_ctl_json(box, "explain", "layers.txt", subject, "--json", NULL);
}

/* The names of the nodes in an answer, each followed by a space. */
static const char *names_in(struct sandbox *box, const json_t *answer)
{
    const char *names = "";
    for (size_t i = 0; i < json_array_size(json_object_get(answer, "steps")); i++) {
        const json_t *nodes = json_object_get(item(answer, "steps", i), "nodes");
        for (size_t k = 0; k < json_array_size(nodes); k++)
            names =
                sandbox_printf(box, "%s%s ", names, cli_string(json_array_get(nodes, k), "name"));
    }
    return names;
}

static void test_from_source_to_code_and_back(void **state)
{
    struct sandbox *box = *state;
    assert_string_equal(names_in(box, explain(box, "layer=two")), "exp_1 mul_1 ");
    assert_string_equal(names_in(box, explain(box, "mul")), "mul ");
    json_t *answer = explain(box, "model.py:20"), *step = item(answer, "steps", 0);
    assert_string_equal(names_in(box, answer), "exp_1 ");
    assert_contains(cli_string(step, "name"), "exp_mul");

    json_t *line = item(item(step, "nodes", 0), "lines", 1); /* the first loads its operand */
    assert_contains(cli_string(line, "text"), "exp");
    const char *place = sandbox_printf(box, "/somewhere/%s:%.0f", cli_string(step, "file"),
                                       cli_number(line, "line"));
    assert_string_equal(names_in(box, sandbox_ctl_json(box, "explain", place, "--json", NULL)),
                        "exp exp_1 ");
    const char *text = sandbox_ctl(box, "explain", cli_string(step, "name"), NULL)->out;
    assert_contains(text, "\"layer\": \"one\"");
    assert_contains(text, "File \"model.py\", line 21");

    assert_exits(sandbox_ctl(box, "explain", "layers.txt", "model.py:2", NULL), 1);
    assert_exits(sandbox_ctl(box, "explain", "no_such_kernel", NULL), 1);
}

static json_t *profile(struct sandbox *box)
{
    return sandbox_ctl_json(box, "run", "layers.txt", "-i", "in", "--profile", "--repeat", "2",
                            "--json", NULL);
}

static const json_t *row_named(const json_t *summary, const char *table, const char *part)
{
    for (size_t i = 0;; i++) {
        if (strstr(cli_string(item(summary, table, i), "name"), part))
            return item(summary, table, i);
    }
}

static void test_profiles_total_by_kernel_and_annotation(void **state)
{
    json_t *summary = profile(*state);
    double one_pass = 2.0 * ROWS * 4 * sizeof(float);
    assert_true(cli_number(row_named(summary, "kernels", "exp_mul"), "calls") == 2);
    assert_true(cli_number(row_named(summary, "kernels", "exp_mul"), "bytes") == 2 * one_pass);
    assert_true(cli_number(row_named(summary, "kernels", "mm"), "time_us") > 0);
    assert_true(cli_number(row_named(summary, "annotations", "layer=two"), "bytes") == one_pass);
    assert_contains(sandbox_ctl(*state, "run", "layers.txt", "-i", "in", "--profile", NULL)->out,
                    "pp_stage=1");
}

static void test_frames_gain_their_nodes(void **state)
{
    struct sandbox *box = *state;
    const char *file = cli_string(item(profile(box), "steps", 0), "filename");
    sandbox_write(box, "snapshot.json",
                  sandbox_printf(box,
                                 "{\"segments\": [{\"frames\": ["
                                 "{\"filename\": \"train.py\", \"line\": 2},"
                                 "{\"filename\": \"%s\", \"line\": 2},"
                                 "{\"filename\": \"compiled_evicted.steps\", \"line\": 2}]}],"
                                 "\"traceEvents\": [{\"name\": \"%s(3): mm\"}]}",
                                 file, file));
    json_t *snapshot = sandbox_ctl_json(box, "explain", "--frames", "snapshot.json", NULL);
    json_t *segment = item(snapshot, "segments", 0), *frame = item(segment, "frames", 1);
    assert_string_equal(cli_string(frame, "fx_node_op"), "call_function");
    assert_string_equal(cli_string(frame, "fx_node_name"), "mul_1");
    assert_string_equal(cli_string(frame, "fx_node_target"), "aten.mul.Tensor");
    assert_contains(cli_string(frame, "fx_original_trace"), "z = z * 3");
    assert_int_equal(json_object_size(item(segment, "frames", 0)), 2);
    assert_int_equal(json_object_size(item(segment, "frames", 2)), 2);
    json_t *event = json_object_get(item(snapshot, "traceEvents", 0), "args");
    assert_string_equal(cli_string(event, "fx_node_name"), "mm");
}

static void need_program(const char *name)
{
    g_autofree char *path = g_find_program_in_path(name);
    if (!path)
        skip();
}

static void test_gdb_shows_kernels_and_their_lines(void **state)
{
    struct sandbox *box = *state;
    need_program("gdb");
    json_t *step = item(explain(box, "exp"), "steps", 0);
    const char *symbol = cli_string(step, "name");
    const struct finished_program *gdb = sandbox_run(
        box, "env", sandbox_printf(box, "COMPILED_DEBUG_DIR=%s", sandbox_path(box, "debug")), "gdb",
        "-nx", "-batch", "-iex", "set debuginfod enabled off", "-d", "debug", "-ex",
        "set breakpoint pending on", "-ex", sandbox_printf(box, "break %s", symbol), "-ex", "run",
        "-ex", "bt 1", "-ex", "list", "--args", sandbox_built(box, "bin/compilectl"), "run",
        "layers.txt", "-i", "in", "-o", "out", NULL);
    if (strstr(gdb->err, "ptrace"))
        skip();
    assert_contains(gdb->out, sandbox_printf(box, "#0  %s ()", symbol));
    assert_contains(gdb->out, sandbox_printf(box, "%s:", cli_string(step, "file")));
    assert_contains(gdb->out, sandbox_printf(box, "int %s(", symbol));
}

static void test_a_report_quotes_only_the_graphs_lines(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "model.py",
                  "\n\n\n\n\n\n\n\n# nearby\n    y = x.exp()\n\n\n\n\n\n\n\n\n# secret\nedited\n");
    assert_exits(sandbox_ctl(box, "report", "layers.txt", "-o", "report.html", NULL), 0);
    const char *page = sandbox_read(box, "report.html");
    assert_null(strstr(page, "nearby"));
    assert_contains(page, "z = y.exp()");
    assert_null(strstr(page, "secret"));
    assert_null(strstr(page, "<b id"));
}

/* Clicks a source line, and leaves what the page then shows in its title. */
static const char probe[] =
    "<script>const all = (s) => [...document.querySelectorAll(s)];"
    "all('#source .row').find((row) => row.textContent.includes('y.exp()')).click();"
    "document.title = 'graph ' + all('#graph .selected').map((r) => r.textContent.split(':')[0]) +"
    "'; code ' + all('#code .selected').some((r) => r.textContent.includes('exp')) +"
    "'; injected ' + all('#x, #y').length;"
    "all('#key')[0].value = 'layer'; all('#key')[0].onchange();</script>";

static void test_the_report_works_in_a_browser(void **state)
{
    struct sandbox *box = *state;
    need_program("chromium");
    const char *page = sandbox_ctl(box, "report", "layers.txt", NULL)->out;
    const char *path = sandbox_write(box, "probed.html", sandbox_printf(box, "%s%s", page, probe));
    const struct finished_program *browser =
        sandbox_run(box, "chromium", "--headless", "--no-sandbox", "--disable-gpu",
                    "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND",
                    sandbox_printf(box, "--user-data-dir=%s", sandbox_path(box, "browser")),
                    "--dump-dom", sandbox_printf(box, "file://%s", path), NULL);
    assert_exits(browser, 0);
    assert_contains(browser->out, "<title>graph exp_1; code true; injected 0</title>");
    assert_contains(browser->out, "layer=&lt;/script&gt;&lt;b id=x&gt;&amp;amp;</button>");
    assert_contains(browser->out, "# &lt;i id=y&gt;</div>");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_from_source_to_code_and_back),
        cmocka_unit_test(test_profiles_total_by_kernel_and_annotation),
        cmocka_unit_test(test_frames_gain_their_nodes),
        cmocka_unit_test(test_gdb_shows_kernels_and_their_lines),
        cmocka_unit_test(test_a_report_quotes_only_the_graphs_lines),
        cmocka_unit_test(test_the_report_works_in_a_browser),
    };
    return cmocka_run_group_tests(tests, setup, sandbox_teardown);
}
