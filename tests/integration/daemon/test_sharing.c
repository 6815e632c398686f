/* Clients that want the same job, or the same workers. */
#include "proto/python.pb-c.h"
#include "tests/support/jobs.h"

/* A client process of its own, so that it can be killed. */
static pid_t submit_from_process(struct sandbox *box, const char *file, const char *compiler)
{
    const char *ctl = sandbox_built(box, "bin/compilectl");
    return sandbox_spawn(box, "client.log",
                         (const char *[]){ ctl, "submit", file, "--compiler", compiler, NULL });
}

static compiled_job *submit_file(struct sandbox *box, compiled_client *client, const char *file,
                                 const char *compiler)
{
    compiled_kernel kernel = { .path = file, .compiler = compiler };
    compiled_job *job = compiled_submit_kernel(client, &kernel, NULL);
    assert_non_null(job);
    return sandbox_own(box, job, (GDestroyNotify)compiled_job_free);
}

static void await_joined(struct sandbox *box, long count)
{
    WAIT_UNTIL(sandbox_status_number(box, "queue.joined") == count);
}

static void sixteen_clients_cause_one_compile(void **state)
{
    enum {
        CLIENTS = 16
    };
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "8", NULL);
    const char *slow = sandbox_compiler(box, "slow", UNTIL_GO);
    compiled_job *jobs[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        jobs[i] = submit_number(box, connect_another(box), slow, 16);
    await_joined(box, CLIENTS - 1);
    sandbox_write(box, "go", "");

    int joined = 0;
    for (int i = 0; i < CLIENTS; i++) {
        assert_job_gives(jobs[i], 16);
        assert_string_equal(compiled_job_key(jobs[i]), compiled_job_key(jobs[0]));
        joined += g_str_equal(compiled_job_source(jobs[i]), "joined");
    }
    assert_int_equal(joined, CLIENTS - 1);
    assert_int_equal(sandbox_count_lines(box, "slow.runs"), 1);
}

static const char *source_of_triton_job(struct sandbox *box, const char *value)
{
    Pb__PythonSpec spec = PB__PYTHON_SPEC__INIT;
    spec.key = "a kernel";
    MESSAGE_SET(&spec, value, ((ProtobufCBinaryData){ strlen(value), (uint8_t *)value }));
    AUTO_JOB compiled_job *job = client_submit(sandbox_client(box), "triton", NULL, &spec, NULL);
    assert_true(compiled_job_wait(job, PATIENCE_MS, NULL));
    return compiled_job_uncached_reason(job) ? "nowhere" : compiled_job_source(job);
}

static void a_job_with_a_shortcut_waits_for_no_worker(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", NULL);
    submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);
    assert_string_equal(source_of_triton_job(box, ""), "nowhere");
    assert_string_equal(source_of_triton_job(box, "cubin"), "compiled");
    assert_string_equal(source_of_triton_job(box, ""), "cache");
}

static void latecomers_never_compile_again(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "8", NULL);
    const char *counting = sandbox_compiler(box, "counting", ":");
    for (int number = 1; number <= 5; number++) {
        compiled_job *first = submit_number(box, NULL, counting, number), *last;
        do {
            last = submit_number(box, NULL, counting, number);
        } while (!compiled_job_wait(first, 1, NULL));
        assert_job_gives(last, number);
        assert_int_equal(sandbox_count_lines(box, "counting.runs"), number);
    }
}

static void the_work_outlives_its_first_client(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const char *slow = sandbox_compiler(box, "slow", UNTIL_GO);
    const char *file = sandbox_write(box, "a.c", "int value(void) { return 11; }\n");
    pid_t first = submit_from_process(box, file, slow);
    pid_on_line(box, "slow.runs", 0);
    compiled_job *second = submit_file(box, sandbox_client(box), file, slow);
    await_joined(box, 1);

    kill(first, SIGKILL);
    process_wait(first);
    WAIT_UNTIL(sandbox_status_number(box, "queue.jobs") == 1);
    sandbox_write(box, "go", "");
    assert_job_gives(second, 11);
    assert_int_equal(sandbox_count_lines(box, "slow.runs"), 1);
}

static void the_last_client_to_leave_stops_the_work(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", NULL);
    const char *slow = sandbox_compiler(box, "slow", UNTIL_GO);
    pid_t client = submit_from_process(box, sandbox_write(box, "a.c", "int a;\n"), slow);
    pid_t compiler = pid_on_line(box, "slow.runs", 0);
    kill(client, SIGKILL);
    process_wait(client);
    WAIT_UNTIL(!process_is_alive(compiler));
    assert_job_gives(submit_number(box, NULL, NULL, 1), 1);
}

static void cancelling_stops_only_what_nobody_else_wants(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", NULL);
    const char *slow = sandbox_compiler(box, "slow", UNTIL_GO);
    compiled_job *one = submit_number(box, NULL, slow, 1);
    pid_t compiler = pid_on_line(box, "slow.runs", 0);
    compiled_job *same = submit_number(box, NULL, slow, 1);
    compiled_job *queued = submit_number(box, NULL, slow, 2);
    await_joined(box, 1);

    compiled_job_cancel(queued);
    compiled_job_cancel(one);
    WAIT_UNTIL(sandbox_status_number(box, "queue.jobs") == 1);
    assert_true(process_is_alive(compiler));
    compiled_job_cancel(same);
    WAIT_UNTIL(!process_is_alive(compiler));
    assert_job_gives(submit_number(box, NULL, NULL, 3), 3);
    assert_int_equal(sandbox_count_lines(box, "slow.runs"), 1);
}

/* The compiler has read the header, and lingers; a job that joins now must see the edit. */
static void join_after_an_edit(struct sandbox *box, const char *old_header)
{
    sandbox_start(box, NULL);
    const char *lingering = sandbox_compiler(
        box, "lingering", "cc \"$@\"; status=$?; : >$BOX/read; " UNTIL_GO "; exit $status");
    sandbox_write(box, "number.h", old_header);
    const char *file =
        sandbox_write(box, "a.c", "#include \"number.h\"\nint value(void) { return NUMBER; }\n");
    submit_file(box, sandbox_client(box), file, lingering);
    WAIT_UNTIL(sandbox_has(box, "read"));

    sandbox_write(box, "number.h", "#define NUMBER 22\n");
    compiled_job *joiner = submit_file(box, sandbox_client(box), file, lingering);
    await_joined(box, 1);
    sandbox_write(box, "go", "");
    assert_job_gives(joiner, 22);
}

static void a_joiner_gets_no_stale_result(void **state)
{
    join_after_an_edit(*state, "#define NUMBER 1\n");
}

static void a_joiner_gets_no_stale_error(void **state)
{
    join_after_an_edit(*state, "#error not yet\n");
}

static void a_long_queue_does_not_hold_up_another_client(void **state)
{
    enum {
        BACKLOG = 40
    };
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", NULL);
    const char *busy = sandbox_compiler(box, "busy", UNTIL_GO);
    const char *modest = sandbox_compiler(box, "modest", "cp $BOX/busy.runs $BOX/before");
    for (int i = 0; i < BACKLOG; i++)
        submit_number(box, NULL, busy, i);
    pid_on_line(box, "busy.runs", 0);
    compiled_job *job = submit_number(box, connect_another(box), modest, 100);
    WAIT_UNTIL(sandbox_status_number(box, "queue.waiting") == BACKLOG);
    sandbox_write(box, "go", "");

    assert_job_gives(job, 100);
    assert_in_range(sandbox_count_lines(box, "before"), 1, BACKLOG / 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(sixteen_clients_cause_one_compile),
        sandbox_test(a_job_with_a_shortcut_waits_for_no_worker),
        sandbox_test(latecomers_never_compile_again),
        sandbox_test(the_work_outlives_its_first_client),
        sandbox_test(the_last_client_to_leave_stops_the_work),
        sandbox_test(cancelling_stops_only_what_nobody_else_wants),
        sandbox_test(a_joiner_gets_no_stale_result),
        sandbox_test(a_joiner_gets_no_stale_error),
        sandbox_test(a_long_queue_does_not_hold_up_another_client),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
