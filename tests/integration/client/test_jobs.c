/* The library's jobs: waiting, polling, cancelling, threads and fork. */
#include <poll.h>
#include <signal.h>

#include "proto/protocol.h"
#include "tests/support/jobs.h"

static compiled_job *submit_ping(compiled_client *client)
{
    return client_submit(client, JOB_KIND_PING, NULL, NULL, NULL);
}

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, timeout_ms) == 1;
}

static void a_result_tells_where_it_came_from(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const compiled_kernel kernel = {
        .source = "#warning take care\nint value(void) { return NUMBER; }",
        .flags = (const char *[]){ "-DNUMBER=7", NULL },
    };
    compiled_error error;
    AUTO_JOB compiled_job *first = compiled_compile_kernel(sandbox_client(box), &kernel, &error);
    assert_ok(first, error);
    AUTO_JOB compiled_job *second = compiled_compile_kernel(sandbox_client(box), &kernel, &error);
    assert_ok(second, error);

    assert_string_equal(compiled_job_source(first), "compiled");
    assert_string_equal(compiled_job_source(second), "cache");
    assert_string_equal(compiled_job_key(first), compiled_job_key(second));
    assert_contains(compiled_job_diagnostics(second), "take care");
    assert_null(compiled_job_uncached_reason(second));
    size_t size;
    assert_memory_equal(compiled_job_output(second, &size), "\177ELF", 4);
    assert_job_gives(second, 7);
    assert_null(compiled_next_finished(sandbox_client(box), 0));
}

static void a_failure_carries_its_diagnostics(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const compiled_kernel kernel = { .source = "int value(void) { return undeclared; }" };
    compiled_error error;
    assert_null(compiled_compile_kernel(sandbox_client(box), &kernel, &error));
    assert_int_equal(error.code, COMPILED_ERROR_INPUT);
    assert_contains(error.message, "undeclared");

    AUTO_JOB compiled_job *job = compiled_submit_kernel(sandbox_client(box), &kernel, NULL);
    assert_null(compiled_load(job, NULL));
    assert_contains(compiled_job_diagnostics(job), "undeclared");
    assert_null(compiled_job_source(job));
    assert_null(compiled_job_output(job, NULL));
}

static void bad_kernels_are_refused_before_they_are_sent(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_client *client = sandbox_client(box);
    compiled_error error;
    assert_null(compiled_submit_kernel(client, &(compiled_kernel){ 0 }, &error));
    assert_contains(error.message, "a source or a path");
    assert_null(
        compiled_submit_kernel(client, &(compiled_kernel){ .language = 9, .source = "" }, &error));
    assert_int_equal(error.code, COMPILED_ERROR_USAGE);

    g_autofree char *huge = g_strnfill(PROTOCOL_MAX_REQUEST_SIZE, ' ');
    assert_null(compiled_submit_kernel(client, &(compiled_kernel){ .source = huge }, &error));
    assert_int_equal(error.code, COMPILED_ERROR_LIMIT);
    assert_contains(error.message, "64M");
    assert_ok(compiled_ping(client, &error), error);
}

/* Neither fits in the socket's buffer, and small ones are queued on both sides of them. */
static void a_large_request_and_a_large_reply_arrive_whole(void **state)
{
    enum {
        SIZE = 3 << 20
    };
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    g_autofree char *padding = g_strnfill(SIZE, ' ');
    const char *source = sandbox_printf(
        box, "%s volatile char table[%d] = { 1, [%d] = 8 }; int value(void) { return table[%d]; }",
        padding, SIZE, SIZE - 1, SIZE - 1);
    compiled_client *client = sandbox_client(box);
    AUTO_JOB compiled_job *before = submit_ping(client);
    AUTO_JOB compiled_job *large =
        compiled_submit_kernel(client, &(compiled_kernel){ .source = source }, NULL);
    AUTO_JOB compiled_job *after = submit_ping(client);
    assert_job_gives(large, 8);
    assert_true(compiled_job_wait(before, PATIENCE_MS, NULL));
    assert_true(compiled_job_wait(after, PATIENCE_MS, NULL));
}

static void a_job_goes_on_after_a_timeout(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    for (int timeout_ms = 0; timeout_ms <= 20; timeout_ms += 20) {
        compiled_error error;
        assert_false(compiled_job_wait(job, timeout_ms, &error));
        assert_int_equal(error.code, COMPILED_ERROR_TIMEOUT);
        assert_null(compiled_next_finished(sandbox_client(box), timeout_ms));
    }
    assert_null(compiled_job_key(job));
    sandbox_write(box, "go", "");
    assert_job_gives(job, 1);
}

static void the_descriptor_is_readable_while_a_job_awaits_collection(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "2", NULL);
    compiled_client *client = sandbox_client(box);
    int fd = compiled_descriptor(client, NULL);
    compiled_job *slow = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    assert_true(compiled_ping(client, NULL));
    assert_false(is_readable(fd, 0));

    AUTO_JOB compiled_job *quick = submit_ping(client);
    compiled_job_set_data(quick, box);
    assert_true(is_readable(fd, PATIENCE_MS));
    assert_ptr_equal(compiled_job_data(compiled_next_finished(client, 0)), box);
    assert_false(is_readable(fd, 0));

    compiled_job *freed = submit_ping(client);
    assert_true(is_readable(fd, PATIENCE_MS));
    compiled_job_free(freed);
    assert_false(is_readable(fd, 0));

    sandbox_write(box, "go", "");
    assert_true(is_readable(fd, PATIENCE_MS));
    assert_job_gives(slow, 1);
    assert_false(is_readable(fd, 0));
}

static void freeing_a_job_stops_its_compiler(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const compiled_kernel kernel = { .source = "int x;",
                                     .compiler = sandbox_compiler(box, "slow", UNTIL_GO) };
    compiled_job *job = compiled_submit_kernel(sandbox_client(box), &kernel, NULL);
    pid_t compiler = pid_on_line(box, "slow.runs", 0);
    compiled_job_free(job);
    WAIT_UNTIL(!process_is_alive(compiler));
}

/* The only worker is held, so the connection fills and the rest wait in the library. */
static void a_full_connection_still_answers_and_cancels(void **state)
{
    enum {
        COUNT = 3 * PROTOCOL_MAX_OUTSTANDING
    };
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", NULL);
    compiled_job *blocker = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);
    compiled_job *jobs[COUNT];
    for (int i = 0; i < COUNT; i++)
        jobs[i] = submit_ping(sandbox_client(box));
    assert_in_range(sandbox_status_number(box, "queue.jobs"), 1, PROTOCOL_MAX_OUTSTANDING);

    for (int i = 0; i < COUNT; i += 3)
        compiled_job_cancel(jobs[i]);
    compiled_job_cancel(blocker);
    for (int i = 0; i < COUNT; i++) {
        compiled_error error = { COMPILED_OK, "" };
        compiled_job_wait(jobs[i], PATIENCE_MS, &error);
        assert_int_equal(error.code, i % 3 == 0 ? COMPILED_ERROR_CANCELLED : COMPILED_OK);
        compiled_job_free(jobs[i]);
    }
}

static void jobs_outlive_their_client(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_client *client = compiled_connect(NULL, NULL);
    compiled_job *finished = submit_number(box, client, NULL, 1);
    assert_true(compiled_job_wait(finished, PATIENCE_MS, NULL));
    compiled_job *unfinished =
        submit_number(box, client, sandbox_compiler(box, "slow", UNTIL_GO), 2);
    compiled_disconnect(client);

    assert_job_gives(finished, 1);
    assert_job_fails(unfinished, COMPILED_ERROR_CANCELLED, "cancelled");
}

static void connections_leave_no_descriptor_behind(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    int before = process_count_descriptors(getpid());
    for (int i = 0; i < 50; i++) {
        AUTO_CLIENT compiled_client *client = compiled_connect(NULL, NULL);
        assert_true(compiled_descriptor(client, NULL) >= 0);
        compiled_job_free(submit_ping(client));
    }
    WAIT_UNTIL(process_count_descriptors(getpid()) <= before);
}

/* A program that blocks a signal to wait for it must not be killed through one of our threads. */
static void the_librarys_threads_take_no_signal(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_true(compiled_ping(sandbox_client(box), NULL));
    sigset_t signals, outer;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, &outer);
    kill(getpid(), SIGUSR1);
    assert_true(compiled_ping(sandbox_client(box), NULL));
    assert_int_equal(sigwaitinfo(&signals, NULL), SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &outer, NULL);
}

struct caller {
    compiled_client *client;
    int number;
    int right_answers;
};

enum {
    CALLERS = 8,
    CALLS = 40
};

static void *call_repeatedly(void *argument)
{
    struct caller *caller = argument;
    g_autofree char *source = g_strdup_printf("int value = %d;", caller->number);
    for (int i = 0; i < CALLS; i++) {
        AUTO_JOB compiled_job *job =
            compiled_submit_kernel(caller->client, &(compiled_kernel){ .source = source }, NULL);
        AUTO_MODULE compiled_module *module = compiled_load(job, NULL);
        const int *value = module ? compiled_module_symbol(module, "value", NULL) : NULL;
        caller->right_answers += value && *value == caller->number;
    }
    return NULL;
}

static bool is_forked(bool succeeded, const compiled_error *error)
{
    return !succeeded && error->code == COMPILED_ERROR_FORKED && strstr(error->message, "forked");
}

static bool child_gets_clear_errors(compiled_client *client, compiled_job *unfinished,
                                    int (*value)(void))
{
    compiled_error error;
    bool clear = is_forked(compiled_ping(client, &error), &error) &&
                 is_forked(compiled_job_wait(unfinished, COMPILED_FOREVER, &error), &error) &&
                 is_forked(compiled_shutdown(client, &error), &error) &&
                 !compiled_next_finished(client, COMPILED_FOREVER);
    compiled_job_free(unfinished);
    compiled_disconnect(client);
    return clear && value() == 100;
}

/* ThreadSanitizer refuses new threads in the child of a threaded process. */
static bool child_compiles_for_itself(void)
{
#ifdef __SANITIZE_THREAD__
    return true;
#else
    struct caller caller = { .client = compiled_connect(NULL, NULL), .number = CALLERS };
    if (caller.client)
        call_repeatedly(&caller);
    return caller.right_answers == CALLS;
#endif
}

static void threads_and_forks_never_cross_replies(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "3", NULL);
    compiled_client *client = sandbox_client(box);
    AUTO_MODULE compiled_module *module = compiled_load(submit_number(box, NULL, NULL, 100), NULL);
    int (*value)(void) = compiled_module_symbol(module, "value", NULL);
    compiled_job *held = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 101);

    struct caller callers[CALLERS];
    GThread *threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) {
        callers[i] = (struct caller){ .client = client, .number = i };
        threads[i] = g_thread_new(NULL, call_repeatedly, &callers[i]);
    }
    for (int i = 0; i < CALLERS; i++) {
        g_thread_join(threads[i]);
        assert_int_equal(callers[i].right_answers, CALLS);
    }

    pid_t child = fork();
    if (child == 0)
        _exit(!child_gets_clear_errors(client, held, value) || !child_compiles_for_itself());
    assert_int_equal(process_wait(child), 0);
    sandbox_write(box, "go", "");
    assert_job_gives(held, 101);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_result_tells_where_it_came_from),
        sandbox_test(a_failure_carries_its_diagnostics),
        sandbox_test(bad_kernels_are_refused_before_they_are_sent),
        sandbox_test(a_large_request_and_a_large_reply_arrive_whole),
        sandbox_test(a_job_goes_on_after_a_timeout),
        sandbox_test(the_descriptor_is_readable_while_a_job_awaits_collection),
        sandbox_test(freeing_a_job_stops_its_compiler),
        sandbox_test(a_full_connection_still_answers_and_cancels),
        sandbox_test(jobs_outlive_their_client),
        sandbox_test(connections_leave_no_descriptor_behind),
        sandbox_test(the_librarys_threads_take_no_signal),
        sandbox_test(threads_and_forks_never_cross_replies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
