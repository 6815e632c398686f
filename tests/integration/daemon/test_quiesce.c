/* The pool's basic duties, each with the quiesce timer off and at 100 ms; then the timer itself. */
#include <sched.h>

#include "tests/support/jobs.h"

static const char *quiesce_after;

static void start(struct sandbox *box)
{
    sandbox_start(box, "--workers", "2", "--quiesce-after", quiesce_after, NULL);
}

static bool is_quiesced(struct sandbox *box)
{
    return g_str_equal(json_string_value(json_object_get(sandbox_status(box), "state")),
                       "quiesced");
}

static void ping(struct sandbox *box)
{
    compiled_error error;
    assert_ok(compiled_ping(sandbox_client(box), &error), error);
}

static void a_job_gives_its_result(void **state)
{
    start(*state);
    assert_job_gives(submit_number(*state, NULL, NULL, 42), 42);
}

static void an_error_returns_diagnostics_and_keeps_the_worker(void **state)
{
    struct sandbox *box = *state;
    start(box);
    compiled_kernel broken = { .source = "int value(void) { return missing; }", .path = "bad.c" };
    AUTO_JOB compiled_job *job = compiled_submit_kernel(sandbox_client(box), &broken, NULL);
    assert_job_fails(job, COMPILED_ERROR_INPUT, "missing");
    assert_contains(compiled_job_diagnostics(job), "bad.c:1:");
    assert_job_gives(submit_number(box, NULL, NULL, 1), 1);
    assert_null(strstr(sandbox_read(box, "daemon.log"), "warning:"));
}

static void a_crash_is_retried_once(void **state)
{
    struct sandbox *box = *state;
    start(box);
    const char *once = sandbox_compiler(
        box, "once", "[ -e $BOX/crashed ] || { : >$BOX/crashed; kill -KILL $PPID; exit 1; }");
    assert_job_gives(submit_number(box, NULL, once, 7), 7);
    assert_int_equal(sandbox_count_lines(box, "once.runs"), 2);

    const char *always = sandbox_compiler(box, "always", "kill -KILL $PPID; exit 1");
    assert_job_fails(submit_number(box, NULL, always, 8), COMPILED_ERROR_CRASHED, "signal 9");
    assert_int_equal(sandbox_count_lines(box, "always.runs"), 2);

    /* The crash is not cached, and the pool goes on. */
    assert_job_fails(submit_number(box, NULL, always, 8), COMPILED_ERROR_CRASHED, "signal 9");
    assert_int_equal(sandbox_count_lines(box, "always.runs"), 4);
    assert_int_equal(sandbox_status_number(box, "counters.worker_crashes"), 5);
    ping(box);
}

static void quiesce_and_wake_on_request(void **state)
{
    struct sandbox *box = *state;
    start(box);
    ping(box);
    assert_true(compiled_quiesce(sandbox_client(box), NULL));
    assert_true(is_quiesced(box));
    assert_int_equal(sandbox_status_number(box, "workers"), 0);
    assert_int_equal(process_count_descendants(box->daemon), 1); /* the zygote */

    assert_true(compiled_wake(sandbox_client(box), NULL));
    assert_contains(sandbox_read(box, "daemon.log"), "awake");
    if (g_str_equal(quiesce_after, "off")) {
        assert_false(is_quiesced(box));
        assert_int_equal(sandbox_status_number(box, "workers"), 1);
    }

    assert_true(compiled_quiesce(sandbox_client(box), NULL));
    assert_job_gives(submit_number(box, NULL, NULL, 3), 3);
}

static void the_log_file_gets_the_log(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--quiesce-after", quiesce_after, "--log-file", sandbox_path(box, "own.log"),
                  NULL);
    assert_job_gives(submit_number(box, NULL, NULL, 5), 5);
    sandbox_stop(box);
    assert_contains(sandbox_read(box, "own.log"), "is listening on");
    assert_contains(sandbox_read(box, "own.log"), "number 5 compiled in");
    assert_contains(sandbox_read(box, "own.log"), "stopped");
    assert_string_equal(sandbox_read(box, "daemon.log"), "");
}

static void the_timer_keeps_the_minimum(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "3", "--min-workers", "1", "--quiesce-after", "50ms", NULL);
    const char *slow = sandbox_compiler(box, "slow", UNTIL_GO);
    compiled_job *jobs[3];
    for (int i = 0; i < 3; i++)
        jobs[i] = submit_number(box, NULL, slow, i);

    /* Running work is never idle time, and neither the timer nor a request cuts it short. */
    WAIT_UNTIL(sandbox_count_lines(box, "slow.runs") == 3);
    g_usleep(150 * US_PER_MS);
    assert_true(compiled_quiesce(sandbox_client(box), NULL));
    assert_false(is_quiesced(box));
    sandbox_write(box, "go", "");
    for (int i = 0; i < 3; i++)
        assert_job_gives(jobs[i], i);
    assert_int_equal(sandbox_count_lines(box, "slow.runs"), 3);

    WAIT_UNTIL(is_quiesced(box) && process_count_descendants(box->daemon) == 2);
    pid_t kept = (pid_t)sandbox_status_number(box, "workers.0.pid");
    kill(kept, SIGKILL);
    WAIT_UNTIL(!process_is_alive(kept) && process_count_descendants(box->daemon) == 2);
}

static void hits_and_status_wake_no_worker(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_job_gives(submit_number(box, NULL, NULL, 9), 9);
    sandbox_stop(box);

    sandbox_start(box, "--quiesce-after", "10ms", NULL);
    WAIT_UNTIL(is_quiesced(box));
    compiled_job *hit = submit_number(box, NULL, NULL, 9);
    assert_job_gives(hit, 9);
    assert_string_equal(compiled_job_source(hit), "cache");
    assert_true(is_quiesced(box));
    assert_int_equal(process_count_descendants(box->daemon), 0);
}

static long context_switches(pid_t pid)
{
    g_autofree char *tasks = g_strdup_printf("/proc/%d/task", (int)pid);
    g_autoptr(GDir) threads = g_dir_open(tasks, 0, NULL);
    long total = 0;
    for (const char *thread; (thread = g_dir_read_name(threads));) {
        g_autofree char *status = g_strdup_printf("task/%s/status", thread);
        total += process_number(pid, status, "\nvoluntary_ctxt_switches:");
    }
    return total;
}

static bool sleeps_undisturbed(pid_t daemon)
{
    g_autoptr(GArray) family = process_descendants(daemon);
    g_array_append_val(family, daemon);
    long change = 0;
    for (unsigned i = 0; i < family->len; i++)
        change -= context_switches(g_array_index(family, pid_t, i));
    g_usleep(1200 * US_PER_MS);
    for (unsigned i = 0; i < family->len; i++)
        change += context_switches(g_array_index(family, pid_t, i));
    return change == 0;
}

static void an_idle_daemon_never_wakes(void **state)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* the sanitizer has a ticking thread of its own */
#endif
    struct sandbox *box = *state;
    sandbox_start(box, "--quiesce-after", "50ms", NULL);
    compiled_job *jobs[8];
    for (int i = 0; i < 8; i++)
        jobs[i] = submit_number(box, connect_another(box), NULL, i % 2);
    for (int i = 0; i < 8; i++)
        assert_job_gives(jobs[i], i % 2);
    WAIT_UNTIL(process_count_descendants(box->daemon) == 1);
    WAIT_UNTIL(sleeps_undisturbed(box->daemon));
}

static int descriptors_at_rest(struct sandbox *box, pid_t *zygote)
{
    WAIT_UNTIL(process_count_descendants(box->daemon) == 1);
    g_autoptr(GArray) children = process_descendants(box->daemon);
    *zygote = g_array_index(children, pid_t, 0);
    return process_count_descriptors(box->daemon) + process_count_descriptors(*zygote);
}

static void jobs_around_the_deadline_all_finish(void **state)
{
    enum {
        JOBS = 500,
        DEADLINE_US = 10000
    };
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "4", "--quiesce-after", "10ms", NULL);
    assert_job_gives(submit_number(box, NULL, NULL, 0), 0);
    pid_t zygote, same_zygote;
    int descriptors = descriptors_at_rest(box, &zygote);

    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int i = 1; i <= JOBS; i++) {
        if (i % 50 == 0)
            assert_job_gives(submit_number(box, NULL, NULL, i), i);
        else
            ping(box);
        g_usleep(g_rand_int_range(random, DEADLINE_US * 9 / 10, DEADLINE_US * 11 / 10));
    }

    WAIT_UNTIL(descriptors_at_rest(box, &same_zygote) <= descriptors);
    assert_int_equal(same_zygote, zygote);
    assert_contains(sandbox_read(box, "daemon.log"), "awake");
    assert_null(strstr(sandbox_read(box, "daemon.log"), "warning:"));
    sandbox_stop(box);
}

static void waking_puts_off_the_idle_exit(void **state)
{
    enum {
        EXIT_AFTER_MS = 500
    };
    struct sandbox *box = *state;
    sandbox_start(box, "--exit-after", sandbox_printf(box, "%dms", EXIT_AFTER_MS), NULL);
    compiled_client *client = sandbox_client(box);
    g_usleep(EXIT_AFTER_MS / 5 * US_PER_MS);
    uint64_t asked_us = clock_now_us();
    bool in_time = compiled_wake(client, NULL);
    assert_int_equal(sandbox_await_exit(box), 0);
    assert_true(!in_time || clock_now_us() - asked_us >= EXIT_AFTER_MS * US_PER_MS);
}

static void affinity_sets_the_default_size(void **state)
{
    struct sandbox *box = *state;
    cpu_set_t all, one;
    sched_getaffinity(0, sizeof all, &all);
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    sandbox_start(box, NULL);
    sched_setaffinity(0, sizeof all, &all);

    json_t *pool = json_object_get(sandbox_status(box), "pool");
    assert_int_equal(json_integer_value(json_object_get(pool, "size")), 1);
    assert_string_equal(json_string_value(json_object_get(pool, "reason")), "CPU affinity");
}

int main(void)
{
    const struct CMUnitTest duties[] = {
        sandbox_test(a_job_gives_its_result),
        sandbox_test(an_error_returns_diagnostics_and_keeps_the_worker),
        sandbox_test(a_crash_is_retried_once),
        sandbox_test(quiesce_and_wake_on_request),
        sandbox_test(the_log_file_gets_the_log),
    };
    const struct CMUnitTest timer[] = {
        sandbox_test(the_timer_keeps_the_minimum),
        sandbox_test(hits_and_status_wake_no_worker),
        sandbox_test(an_idle_daemon_never_wakes),
        sandbox_test(jobs_around_the_deadline_all_finish),
        sandbox_test(waking_puts_off_the_idle_exit),
        sandbox_test(affinity_sets_the_default_size),
    };
    quiesce_after = "off";
    int failed = cmocka_run_group_tests_name("timer off", duties, NULL, NULL);
    quiesce_after = "100ms";
    failed += cmocka_run_group_tests_name("timer at 100 ms", duties, NULL, NULL);
    return failed + cmocka_run_group_tests(timer, NULL, NULL);
}
