#include "tests/support/jobs.h"

compiled_job *submit_number(struct sandbox *box, compiled_client *client, const char *compiler,
                            int number)
{
    compiled_kernel kernel = {
        .source = sandbox_printf(box, "int value(void) { return %d; }\n", number),
        .compiler = compiler,
        .label = sandbox_printf(box, "number %d", number),
    };
    compiled_error error;
    compiled_job *job;
    assert_ok(job = compiled_submit_kernel(client ? client : sandbox_client(box), &kernel, &error),
              error);
    return sandbox_own(box, job, (GDestroyNotify)compiled_job_free);
}

void assert_job_gives(compiled_job *job, int number)
{
    compiled_error error;
    assert_ok(compiled_job_wait(job, PATIENCE_MS, &error), error);
    AUTO_MODULE compiled_module *module = compiled_load(job, &error);
    assert_ok(module, error);
    int (*value)(void) = compiled_module_symbol(module, "value", &error);
    assert_ok(value, error);
    assert_int_equal(value ? value() : ~number, number);
}

void assert_job_fails(compiled_job *job, compiled_code code, const char *message_part)
{
    compiled_error error;
    assert_false(compiled_job_wait(job, PATIENCE_MS, &error));
    assert_contains(error.message, message_part);
    assert_int_equal(error.code, code);
}

compiled_client *connect_another(struct sandbox *box)
{
    compiled_error error;
    compiled_client *client;
    assert_ok(client = compiled_connect(NULL, &error), error);
    return sandbox_own(box, client, (GDestroyNotify)compiled_disconnect);
}

pid_t pid_on_line(struct sandbox *box, const char *name, int line)
{
    WAIT_UNTIL(sandbox_count_lines(box, name) > line);
    g_auto(GStrv) lines = g_strsplit(sandbox_read(box, name), "\n", 0);
    return (pid_t)g_ascii_strtoll(lines[line], NULL, 10);
}

void await_all_gone(GArray *pids)
{
    for (unsigned i = 0; i < pids->len; i++)
        WAIT_UNTIL(!process_is_alive(g_array_index(pids, pid_t, i)));
    g_array_unref(pids);
}

void ping_around_idle_exits(struct sandbox *box, int exit_after_ms)
{
    for (int gap_ms = exit_after_ms - 6; gap_ms < exit_after_ms + 10; gap_ms++) {
        compiled_error error;
        AUTO_CLIENT compiled_client *newcomer = compiled_connect(NULL, &error);
        assert_ok(newcomer && compiled_ping(newcomer, &error), error);
        g_usleep(gap_ms * US_PER_MS);
        assert_ok(compiled_ping(sandbox_client(box), &error), error);
        g_usleep(gap_ms * US_PER_MS);
    }
}
