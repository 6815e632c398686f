/* Deaths, limits and shutdown: nothing may be left running, and nobody left waiting. */
#include "tests/support/jobs.h"

/* A descendant that leaves the compiler's session and outlives its parent. */
#define ESCAPE "(setsid sh -c 'echo $$ >>$0/escaped; exec sleep 600' $BOX &); "

static pid_t parent_of(pid_t pid)
{
    return (pid_t)process_number(pid, "status", "PPid:");
}

static void one_workers_death_touches_one_job(void **state)
{
    enum {
        JOBS = 8
    };
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "8", NULL);
    const char *slow = sandbox_compiler(box, "slow", UNTIL_GO);
    compiled_job *jobs[JOBS];
    for (int i = 0; i < JOBS; i++)
        jobs[i] = submit_number(box, NULL, slow, i);
    pid_t victim = pid_on_line(box, "slow.runs", JOBS - 1);
    kill(parent_of(victim), SIGKILL);

    pid_on_line(box, "slow.runs", JOBS);
    WAIT_UNTIL(!process_is_alive(victim));
    for (int i = 0; i < JOBS - 1; i++)
        assert_true(process_is_alive(pid_on_line(box, "slow.runs", i)));
    sandbox_write(box, "go", "");
    for (int i = 0; i < JOBS; i++)
        assert_job_gives(jobs[i], i);
    assert_int_equal(sandbox_count_lines(box, "slow.runs"), JOBS + 1);
}

static void the_zygotes_death_loses_no_job(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", ESCAPE UNTIL_GO), 4);
    pid_on_line(box, "escaped", 0);
    GArray *family = process_descendants(box->daemon);
    kill(parent_of(parent_of(pid_on_line(box, "slow.runs", 0))), SIGKILL);
    await_all_gone(family);

    pid_t second = pid_on_line(box, "escaped", 1);
    compiled_job_cancel(job);
    WAIT_UNTIL(!process_is_alive(second));
    assert_job_gives(submit_number(box, NULL, NULL, 5), 5);
}

static pid_t stop_zygote(struct sandbox *box)
{
    compiled_error error;
    assert_ok(compiled_ping(sandbox_client(box), &error), error);
    pid_t zygote = parent_of((pid_t)sandbox_status_number(box, "workers.0.pid"));
    kill(zygote, SIGSTOP);
    return zygote;
}

static void a_stopped_zygote_is_replaced(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "2", NULL);

    /* The second job needs a worker that is never forked. */
    pid_t zygote = stop_zygote(box);
    compiled_job *first = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);
    assert_job_gives(submit_number(box, NULL, NULL, 2), 2);
    sandbox_write(box, "go", "");
    assert_job_gives(first, 1);
    WAIT_UNTIL(!process_is_alive(zygote));
    assert_contains(sandbox_read(box, "daemon.log"), "does not answer");
}

static void quiescing_outlasts_a_stopped_zygote(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--job-timeout", "2s", NULL);
    pid_t zygote = stop_zygote(box);
    assert_exits(sandbox_ctl(box, "quiesce", NULL), 0);
    WAIT_UNTIL(!process_is_alive(zygote));
}

static void a_stopped_worker_is_replaced(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", NULL);
    compiled_error error;
    assert_ok(compiled_ping(sandbox_client(box), &error), error);
    kill((pid_t)sandbox_status_number(box, "workers.0.pid"), SIGSTOP);
    assert_job_gives(submit_number(box, NULL, NULL, 1), 1);
}

static void the_daemons_death_leaves_nothing(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", ESCAPE UNTIL_GO), 4);
    pid_on_line(box, "escaped", 0);
    GArray *family = process_descendants(box->daemon);
    sandbox_kill(box);
    await_all_gone(family);
    assert_job_fails(job, COMPILED_ERROR_UNAVAILABLE, "");

    /* Nobody has to delete a file. */
    sandbox_start(box, NULL);
    assert_job_gives(submit_number(box, NULL, NULL, 4), 4);
}

static void daemon_and_zygote_dying_together_leave_nothing(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 4);
    pid_t zygote = parent_of(parent_of(pid_on_line(box, "slow.runs", 0)));
    GArray *family = process_descendants(box->daemon);
    kill(box->daemon, SIGSTOP);
    kill(zygote, SIGKILL);
    sandbox_kill(box);
    await_all_gone(family);
}

static pid_t descendant_named(pid_t ancestor, const char *name)
{
    g_autoptr(GArray) family = process_descendants(ancestor);
    for (unsigned i = 0; i < family->len; i++) {
        g_autofree char *path = g_strdup_printf("/proc/%d/comm", g_array_index(family, pid_t, i));
        g_autofree char *text = NULL;
        if (g_file_get_contents(path, &text, NULL, NULL) && g_str_equal(g_strchomp(text), name))
            return g_array_index(family, pid_t, i);
    }
    return 0;
}

/* A zygote's death is when the daemon looks for what jobs have left. */
static void assert_stranger_is_spared(struct sandbox *box, pid_t started, pid_t stranger)
{
    WAIT_UNTIL(sandbox_ctl(box, "ping", NULL)->status == 0);
    pid_t zygote = descendant_named(started, "compiled-zygote");
    assert_true(zygote > 0);
    kill(zygote, SIGKILL);
    WAIT_UNTIL(kill(zygote, 0) < 0);
    assert_exits(sandbox_ctl(box, "ping", NULL), 0);
    assert_true(process_is_alive(stranger));
}

static void an_orphan_of_an_older_child_is_spared(void **state)
{
    struct sandbox *box = *state;
    const char *start = sandbox_script(
        box, "start",
        sandbox_printf(box, "(%s; sleep 600 & echo $! >\"$BOX/orphan\") &\nexec '%s'", UNTIL_GO,
                       sandbox_built(box, "bin/compiled")));
    box->daemon = sandbox_spawn(box, "daemon.log", (const char *[]){ start, NULL });
    WAIT_UNTIL(sandbox_ctl(box, "ping", NULL)->status == 0);
    sandbox_write(box, "go", "");
    pid_t orphan = pid_on_line(box, "orphan", 0);
    assert_stranger_is_spared(box, box->daemon, orphan);
    sandbox_stop(box);
    assert_return_code(kill(orphan, SIGKILL), errno);
}

/* As after `docker exec`. */
static void as_process_one_it_spares_other_orphans(void **state)
{
    struct sandbox *box = *state;
    if (sandbox_run(box, "unshare", "--pid", "--fork", "--mount-proc", "true", NULL)->status != 0)
        skip();
    pid_t outside =
        sandbox_spawn(box, "daemon.log",
                      (const char *[]){ "unshare", "--pid", "--kill-child", "--mount-proc",
                                        sandbox_built(box, "bin/compiled"), NULL });
    WAIT_UNTIL(sandbox_ctl(box, "ping", NULL)->status == 0);
    pid_t first = descendant_named(outside, "compiled"), orphan;
    assert_exits(sandbox_run(box, "nsenter", "--pid", "--target", sandbox_printf(box, "%d", first),
                             "sh", "-c", "sleep 600 &", NULL),
                 0);
    WAIT_UNTIL((orphan = descendant_named(first, "sleep")));
    assert_stranger_is_spared(box, first, orphan);
    kill(first, SIGTERM);
    assert_int_equal(process_wait(outside), 0);
}

static void the_time_limit_ends_the_whole_tree(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", "--job-timeout", "3s", NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "hung", ESCAPE UNTIL_GO), 1);
    assert_job_fails(job, COMPILED_ERROR_LIMIT, "--job-timeout (3s)");
    WAIT_UNTIL(!process_is_alive(pid_on_line(box, "escaped", 0)));
    WAIT_UNTIL(!process_is_alive(pid_on_line(box, "hung.runs", 0)));
    assert_int_equal(sandbox_count_lines(box, "hung.runs"), 1);
    assert_true(compiled_ping(sandbox_client(box), NULL));
}

static void the_memory_limit_ends_the_whole_tree(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", "--job-memory", "150M", NULL);
    /* tail holds the last line, which never ends. */
    const char *greedy = sandbox_compiler(
        box, "greedy", ESCAPE "{ head -c 400M /dev/zero; sleep 600; } | tail -n 1 >/dev/null");
    assert_job_fails(submit_number(box, NULL, greedy, 1), COMPILED_ERROR_LIMIT,
                     "--job-memory (150M)");
    WAIT_UNTIL(process_count_descendants(box->daemon) == 1);
    assert_job_gives(submit_number(box, NULL, NULL, 2), 2);
}

static void sigterm_finishes_the_jobs_first(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "1", NULL);
    const char *slow = sandbox_compiler(box, "slow", UNTIL_GO);
    compiled_job *jobs[] = { submit_number(box, NULL, slow, 0), submit_number(box, NULL, slow, 1) };
    pid_on_line(box, "slow.runs", 0);
    WAIT_UNTIL(sandbox_status_number(box, "queue.jobs") == 2);
    g_autoptr(GArray) family = process_descendants(box->daemon);

    kill(box->daemon, SIGTERM);
    WAIT_UNTIL(access(box->socket, F_OK) < 0);
    sandbox_write(box, "go", "");
    assert_int_equal(process_wait(box->daemon), 0);
    box->daemon = 0;
    for (unsigned i = 0; i < family->len; i++)
        assert_false(process_is_alive(g_array_index(family, pid_t, i)));
    for (int i = 0; i < 2; i++)
        assert_job_gives(jobs[i], i);
}

static void a_second_sigterm_does_not_wait(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", ESCAPE UNTIL_GO), 0);
    pid_t escaped = pid_on_line(box, "escaped", 0);
    kill(box->daemon, SIGTERM);
    WAIT_UNTIL(access(box->socket, F_OK) < 0);
    sandbox_stop(box);
    assert_false(process_is_alive(escaped));
    assert_job_fails(job, COMPILED_ERROR_UNAVAILABLE, "");
}

static void running_work_puts_off_the_idle_exit(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--exit-after", "2s", NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", "sleep 2.5"), 6);
    pid_on_line(box, "slow.runs", 0);
    g_usleep(2200 * US_PER_MS);
    assert_int_equal(access(box->socket, F_OK), 0);
    assert_job_gives(job, 6);
    assert_int_equal(process_wait(box->daemon), 0);
    box->daemon = 0;
    assert_contains(sandbox_read(box, "daemon.log"), "--exit-after");
}

static void the_start_directory_may_vanish(void **state)
{
    struct sandbox *box = *state;
    const char *start = sandbox_path(box, "start");
    assert_int_equal(g_mkdir_with_parents(start, 0700) | chdir(start), 0);
    sandbox_start(box, NULL);
    assert_int_equal(chdir(box->directory) | rmdir(start), 0);
    assert_job_gives(submit_number(box, NULL, NULL, 8), 8);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(one_workers_death_touches_one_job),
        sandbox_test(the_zygotes_death_loses_no_job),
        sandbox_test(a_stopped_zygote_is_replaced),
        sandbox_test(quiescing_outlasts_a_stopped_zygote),
        sandbox_test(a_stopped_worker_is_replaced),
        sandbox_test(the_daemons_death_leaves_nothing),
        sandbox_test(daemon_and_zygote_dying_together_leave_nothing),
        sandbox_test(an_orphan_of_an_older_child_is_spared),
        sandbox_test(as_process_one_it_spares_other_orphans),
        sandbox_test(the_time_limit_ends_the_whole_tree),
        sandbox_test(the_memory_limit_ends_the_whole_tree),
        sandbox_test(sigterm_finishes_the_jobs_first),
        sandbox_test(a_second_sigterm_does_not_wait),
        sandbox_test(running_work_puts_off_the_idle_exit),
        sandbox_test(the_start_directory_may_vanish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
