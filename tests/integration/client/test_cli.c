/* compilectl's frame, and its commands for submitting and for steering the daemon. */
#include <dlfcn.h>
#include <pty.h>

#include "client/cli/cli.h"
#include "tests/support/jobs.h"

static void enter_with_daemon(struct sandbox *box)
{
    sandbox_start(box, "--workers", "2", NULL);
    assert_return_code(chdir(box->directory), errno);
    sandbox_write(box, "one.c", "int value(void) { return 1; }");
    sandbox_write(box, "two.cpp", "extern \"C\" int value() { return int{ 2 }; }");
    sandbox_write(box, "bad.c", "int value(void) { return undeclared; }");
}

static void assert_file_gives(struct sandbox *box, const char *name, int number)
{
    void *handle = dlopen(sandbox_path(box, name), RTLD_NOW);
    assert_non_null(handle);
    int (*value)(void) = dlsym(handle, "value");
    assert_int_equal(value(), number);
    dlclose(handle);
}

static void assert_usage_error(const struct finished_program *program, const char *message_part)
{
    assert_exits(program, 2);
    assert_contains(program->err, message_part);
    assert_string_equal(program->out, "");
}

static void mistakes_are_named_without_a_daemon(void **state)
{
    struct sandbox *box = *state;
    assert_usage_error(sandbox_ctl(box, NULL), "Commands:");
    assert_usage_error(sandbox_ctl(box, "sbumit", NULL), "'sbumit' is not a command");
    assert_usage_error(sandbox_ctl(box, "submit", NULL), "usage: compilectl submit FILE");
    assert_usage_error(sandbox_ctl(box, "submit", "a.c", "-std=c11", NULL),
                       "-std=c11 (the compiler's");
    assert_usage_error(sandbox_ctl(box, "status", "--json=1", NULL), "--json takes no value");
    assert_usage_error(sandbox_ctl(box, "submit", "a.c", "-o", NULL), "-o needs a value");
    assert_usage_error(sandbox_ctl(box, "submit", "a.rs", NULL), "a.rs: the ending");
    assert_usage_error(sandbox_ctl(box, "status", "--jason", NULL), "no option --jason");
    assert_usage_error(sandbox_ctl(box, "wake", "up", NULL), "does not expect 'up'");
    assert_usage_error(sandbox_ctl(box, "ping", "-c", "0", NULL), "'0' is not a positive number");

    assert_exits(sandbox_ctl(box, "status", NULL), 3);
    assert_exits(sandbox_ctl(box, "submit", "a.c", NULL), 3);
    unsetenv("COMPILED_AUTOSTART");
    assert_exits(sandbox_ctl(box, "shutdown", NULL), 3);
}

static void every_listed_command_has_help(void **state)
{
    struct sandbox *box = *state;
    assert_contains(sandbox_ctl(box, "--version", NULL)->out, compiled_version());
    const char *list = strstr(sandbox_ctl(box, "--help", NULL)->out, "Commands:\n");
    assert_contains(list, "  submit ");
    g_auto(GStrv) lines = g_strsplit(list, "\n", 0);
    for (char **line = lines + 1; **line; line++) {
        g_auto(GStrv) words = g_strsplit(g_strchug(*line), " ", 2);
        const struct finished_program *help = sandbox_ctl(box, words[0], "--help", NULL);
        assert_exits(help, 0);
        assert_contains(help->out, sandbox_printf(box, "Usage: compilectl %s", words[0]));
    }
    assert_contains(sandbox_ctl(box, "help", "submit", NULL)->out, "-o, --output PATH");
}

static void submit_passes_flags_and_writes_the_output(void **state)
{
    struct sandbox *box = *state;
    enter_with_daemon(box);
    sandbox_write(box, "n.c", "int value(void) { return N; }");
    const char *compiler = sandbox_compiler(box, "counted", NULL);
    for (int i = 0; i < 2; i++) {
        json_t *line = sandbox_ctl_json(box, "--json", "submit", "n.c", "-o", "n.so", "--compiler",
                                        compiler, "--", "-DN=5", NULL);
        assert_string_equal(cli_string(line, "file"), "n.c");
        assert_string_equal(cli_string(line, "status"), "ok");
        assert_string_equal(cli_string(line, "source"), i == 0 ? "compiled" : "cache");
        assert_int_equal(strlen(cli_string(line, "key")), 51);
        assert_file_gives(box, "n.so", 5);
        assert_return_code(unlink("n.so"), errno);
    }
    assert_int_equal(sandbox_count_lines(box, "counted.runs"), 1);
    assert_contains(sandbox_ctl(box, "status", NULL)->out, "50% (1 from the cache");
}

static void one_bad_file_spoils_no_other(void **state)
{
    static const char *const expected[][2] = {
        { "one.c", "ok" }, { "bad.c", "error" }, { "gone.txt", "error" }, { "two.cpp", "ok" }
    };
    struct sandbox *box = *state;
    enter_with_daemon(box);
    const struct finished_program *submit = sandbox_ctl(
        box, "submit", "--json", "one.c", "bad.c", "gone.txt", "two.cpp", "-o", "out/new", NULL);
    assert_exits(submit, 1);
    assert_contains(submit->err, "bad.c:1:");
    assert_contains(submit->err, "gone.txt: No such file");
    assert_contains(submit->err, "2 of 4 files failed");
    assert_null(strchr(submit->err, '\r'));

    g_auto(GStrv) lines = g_strsplit(submit->out, "\n", 0);
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_string_equal(cli_string(sandbox_json(box, lines[i]), "file"), expected[i][0]);
        assert_string_equal(cli_string(sandbox_json(box, lines[i]), "status"), expected[i][1]);
    }
    assert_file_gives(box, "out/new/one.so", 1);
    assert_file_gives(box, "out/new/two.so", 2);
    assert_false(sandbox_has(box, "out/new/bad.so"));
}

static void outputs_overwrite_neither_a_source_nor_each_other(void **state)
{
    struct sandbox *box = *state;
    enter_with_daemon(box);
    assert_usage_error(sandbox_ctl(box, "submit", "one.c", "-o", "./one.c", NULL), "overwrite");
    assert_usage_error(sandbox_ctl(box, "submit", "one.c", "sub/one.c", "-o", "out", NULL),
                       "both be written to out/one.so");
    assert_usage_error(sandbox_ctl(box, "report", "one.c", "-o", "one.c", NULL), "overwrite");
    assert_usage_error(sandbox_ctl(box, "run", "one.c", "-o", "one.c", NULL), "overwrite");
    assert_usage_error(sandbox_ctl(box, "run", "g.txt", "-i", "one.c", "--changed", "one.c", NULL),
                       "overwrite");
    assert_usage_error(sandbox_ctl(box, "run", "g.txt", "-o", "a", "--changed", "a", NULL),
                       "a file each");
    assert_usage_error(sandbox_ctl(box, "submit", "one.c", "-o", "-", NULL), "a file's name");
    assert_contains(sandbox_read(box, "one.c"), "return 1");
}

static void an_output_that_is_a_link_stays_one(void **state)
{
    struct sandbox *box = *state;
    enter_with_daemon(box);
    assert_return_code(symlink(sandbox_write(box, "real.so", ""), "link.so"), errno);
    assert_exits(sandbox_ctl(box, "submit", "one.c", "-o", "link.so", NULL), 0);
    assert_file_gives(box, "real.so", 1);
}

static void options_that_cannot_apply_are_named(void **state)
{
    struct sandbox *box = *state;
    enter_with_daemon(box);
    sandbox_write(box, "g.TXT", "def forward(self, x: \"f32[2]\"):\n    return (x,)\n");
    assert_contains(sandbox_ctl(box, "submit", "one.c", "--joint", NULL)->err, "only to graphs");
    assert_contains(sandbox_ctl(box, "submit", "g.TXT", "-o", "made", "--", "-O3", NULL)->err,
                    "do not apply to graphs");
    assert_usage_error(sandbox_ctl(box, "run", "made", "--joint", "--profile", NULL),
                       "--joint cannot apply");
}

static void doctor_notices_an_upgrade(void **state)
{
    struct sandbox *box = *state;
    const char *copy = sandbox_path(box, "compiled");
    assert_exits(sandbox_run(box, "cp", sandbox_built(box, "bin/compiled"), copy, NULL), 0);
    box->daemon = sandbox_spawn(box, "daemon.log", (const char *[]){ copy, NULL });
    WAIT_UNTIL(access(box->socket, F_OK) == 0);
    assert_return_code(unlink(copy), errno);
    const struct finished_program *doctor = sandbox_ctl(box, "doctor", NULL);
    assert_contains(doctor->out, "upgraded or removed");
    assert_contains(doctor->out, "a graph with a matrix product compiles and runs");
}

static void a_name_that_is_not_utf8_still_gives_json(void **state)
{
    struct sandbox *box = *state;
    enter_with_daemon(box);
    sandbox_write(box, "caf\xe9 \"1\".c", "#warning \xff\nint x;");
    json_t *line = sandbox_ctl_json(box, "submit", "--json", "caf\xe9 \"1\".c", NULL);
    assert_string_equal(cli_string(line, "file"), "caf\uFFFD \"1\".c");
}

static void a_terminal_gets_a_progress_bar(void **state)
{
    struct sandbox *box = *state;
    enter_with_daemon(box);
    int ends[2];
    char terminal[64], shown[4096] = "";
    assert_return_code(openpty(&ends[0], &ends[1], terminal, NULL, NULL), errno);
    AUTO_CLOSE int screen = ends[0], keyboard = ends[1];
    setenv("TERM", "xterm", 1);
    assert_exits(sandbox_run(box, "sh", "-c", "exec \"$0\" submit one.c two.cpp 2>\"$1\"",
                             sandbox_built(box, "bin/compilectl"), terminal, NULL),
                 0);
    assert_true(read(screen, shown, sizeof shown - 1) > 0);
    assert_contains(shown, "] 0/2");
}

static void the_pool_is_steered_and_shown(void **state)
{
    struct sandbox *box = *state;
    enter_with_daemon(box);
    assert_int_equal(cli_number(sandbox_ctl_json(box, "ping", "-c3", "--json", NULL), "count"), 3);
    const char *worker = sandbox_printf(box, "%ld", sandbox_status_number(box, "workers.0.pid"));
    assert_contains(sandbox_ctl(box, "status", NULL)->out, worker);

    assert_exits(sandbox_ctl(box, "quiesce", NULL), 0);
    assert_contains(sandbox_ctl(box, "status", NULL)->out, "quiesced");
    assert_exits(sandbox_ctl(box, "wake", NULL), 0);
    unsetenv("COMPILED_SOCKET");
    setenv("XDG_RUNTIME_DIR", sandbox_path(box, "elsewhere"), 1);
    json_t *status =
        sandbox_ctl_json(box, "--socket", "run/compiled/socket", "status", "--json", NULL);
    assert_string_equal(cli_string(status, "state"), "active");
}

static void shutdown_returns_once_the_jobs_are_done_and_the_daemon_gone(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);
    pid_t shutdown =
        sandbox_spawn(box, "shutdown.log",
                      (const char *[]){ sandbox_built(box, "bin/compilectl"), "shutdown", NULL });
    WAIT_UNTIL(access(box->socket, F_OK) < 0);
    assert_true(process_is_alive(shutdown));

    sandbox_write(box, "go", "");
    assert_int_equal(process_wait(shutdown), 0);
    assert_false(process_is_alive(box->daemon));
    assert_job_gives(job, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(mistakes_are_named_without_a_daemon),
        sandbox_test(every_listed_command_has_help),
        sandbox_test(submit_passes_flags_and_writes_the_output),
        sandbox_test(one_bad_file_spoils_no_other),
        sandbox_test(outputs_overwrite_neither_a_source_nor_each_other),
        sandbox_test(an_output_that_is_a_link_stays_one),
        sandbox_test(options_that_cannot_apply_are_named),
        sandbox_test(doctor_notices_an_upgrade),
        sandbox_test(a_name_that_is_not_utf8_still_gives_json),
        sandbox_test(a_terminal_gets_a_progress_bar),
        sandbox_test(the_pool_is_steered_and_shown),
        sandbox_test(shutdown_returns_once_the_jobs_are_done_and_the_daemon_gone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
