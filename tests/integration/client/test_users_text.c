/* What compilectl and the log show of users' text. */
#include "shared/escape.h"
#include "tests/support/support.h"

/* ESC, BEL, CR, DEL and CSI. */
#define CONTROLS "\033]0;x\007\r\177\302\233"
#define CONTROLS_IN_JSON "\\u001b]0;x\\u0007\\r\\u007f\\u009b"

static struct sandbox *start(void **state)
{
    struct sandbox *box = *state;
    assert_int_equal(chdir(box->directory), 0);
    sandbox_start(box, "--log-level=debug", NULL);
    return box;
}

static void assert_harmless(const char *text)
{
    assert_true(g_utf8_validate(text, -1, NULL));
    for (const char *at = text; *at; at = g_utf8_next_char(at)) {
        if (g_unichar_iscntrl(g_utf8_get_char(at)) && *at != '\n' && *at != '\t')
            fail_msg("a control character in: %s", g_strescape(text, NULL));
    }
}

/* Returns all that it printed. */
static const char *harmless(struct sandbox *box, const struct finished_program *program, int status)
{
    assert_exits(program, status);
    const char *text = sandbox_printf(box, "%s%s", program->out, program->err);
    assert_harmless(text);
    return text;
}

#define HARMLESS(box, status, ...) harmless(box, sandbox_ctl(box, __VA_ARGS__, NULL), status)

static void only_controls_and_stray_bytes_are_escaped(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "a\tb\n\\ é 語 😀", "a\tb\n\\ é 語 😀" },
        { CONTROLS, "\\u001b]0;x\\u0007\\u000d\\u007f\\u009b" },
        { "\233 \300\233 \340\200\233", "\\x9b \\xc0\\x9b \\xe0\\x80\\x9b" },
        { "\355\240\200 \364\220\200\200 \350\252",
          "\\xed\\xa0\\x80 \\xf4\\x90\\x80\\x80 \\xe8\\xaa" },
    };
    char copy[100];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t size = strlen(cases[i][0]);
        assert_int_equal(escape_controls(copy, sizeof copy, cases[i][0], size), size);
        assert_string_equal(copy, cases[i][1]);
    }
    assert_int_equal(escape_controls(copy, 7, "a\033", 2), 1);
    assert_string_equal(copy, "a");
}

static void a_kernels_name_source_and_flags_steer_no_terminal(void **state)
{
    struct sandbox *box = start(state);
    const char *name = "k" CONTROLS "\233.c";
    sandbox_write(box, name, "int a;\n");
    assert_contains(HARMLESS(box, 0, "submit", name), "k\\u001b");
    sandbox_write(box, name, "#error \033[2J" CONTROLS "\n");
    const char *failure =
        HARMLESS(box, 1, "submit", name, "--", "-DA=" CONTROLS, "-fdiagnostics-color=always");
    assert_contains(failure, "error: #error");
    assert_contains(HARMLESS(box, 0, "why"), "-DA=\\u001b");
    HARMLESS(box, 0, "why", "--json");
    HARMLESS(box, 0, "cache", "list");
    HARMLESS(box, 0, "cache", "recent");
    HARMLESS(box, 2, CONTROLS);

    compiled_error error;
    assert_null(
        compiled_connect(&(compiled_options){ .socket = sandbox_path(box, CONTROLS) }, &error));
    assert_harmless(error.message);
}

static void a_graphs_text_steers_no_terminal_and_keeps_its_meaning(void **state)
{
    struct sandbox *box = start(state);
    char note[3 * BUFSIZ + 1]; /* so that a buffer ends inside a character */
    for (char *end = note; end < note + sizeof note - 1;)
        end = stpcpy(end, "語");
    sandbox_write(
        box, "g.json",
        sandbox_printf(
            box,
            "{\"version\": 1, \"nodes\": ["
            "{\"name\": \"x\", \"op\": \"placeholder\", \"type\": \"f32[2]\"},"
            "{\"name\": \"y\", \"op\": \"call_function\", \"target\": \"aten.neg.default\","
            " \"args\": [{\"node\": \"x\"}], \"stack_trace\": \"%s\","
            " \"annotations\": {\"pp_stage\": \"%s\", \"note\": \"%s\"}},"
            "{\"name\": \"output\", \"op\": \"output\", \"args\": [{\"node\": \"y\"}]}]}",
            "  File \\\"m.py\\\", line 1, in f\\n    \\u001b[2J\\u009b\\n", CONTROLS_IN_JSON,
            note));
    HARMLESS(box, 0, "explain", "g.json");
    HARMLESS(box, 0, "explain", "g.json", "y");
    HARMLESS(box, 0, "report", "g.json");

    sandbox_write(box, "again.json", HARMLESS(box, 0, "graph", "g.json", "--json"));
    sandbox_write(box, "again.txt", HARMLESS(box, 0, "graph", "g.json"));
    assert_contains(sandbox_read(box, "again.json"), note);
    const json_t *first = sandbox_ctl_json(box, "submit", "g.json", "--json", NULL);
    const json_t *document = sandbox_ctl_json(box, "submit", "again.json", "--json", NULL);
    const json_t *text = sandbox_ctl_json(box, "submit", "again.txt", "--json", NULL);
    assert_true(json_equal(json_object_get(first, "metadata_hash"),
                           json_object_get(document, "metadata_hash")));
    assert_true(
        json_equal(json_object_get(first, "graph_hash"), json_object_get(text, "graph_hash")));
}

static void the_log_steers_no_terminal(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--cache-dir", sandbox_path(box, "c" CONTROLS), NULL);
    HARMLESS(box, 0, "status");
    assert_contains(sandbox_read(box, "daemon.log"), "c\\u001b");
    assert_harmless(sandbox_read(box, "daemon.log"));
    harmless(box, sandbox_run(box, sandbox_built(box, "bin/compiled"), "--" CONTROLS, NULL), 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_controls_and_stray_bytes_are_escaped),
        sandbox_test(a_kernels_name_source_and_flags_steer_no_terminal),
        sandbox_test(a_graphs_text_steers_no_terminal_and_keeps_its_meaning),
        sandbox_test(the_log_steers_no_terminal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
