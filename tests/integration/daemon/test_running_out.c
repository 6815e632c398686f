/* A daemon that is short of descriptors or memory refuses work, says why, and recovers. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "daemon/server/listener.h"
#include "proto/framing.h"
#include "shared/io.h"
#include "tests/support/jobs.h"

enum {
    BURST = 400,
    MOST_LOG_LINES = 100,

    LARGE_RESULT_MB = 4,
    LARGE_JOBS = 100,
};

static void start_limited(struct sandbox *box, const char *ulimit)
{
    const char *argv[] = { sandbox_limited_daemon(box, ulimit), "--workers=64", NULL };
    box->daemon = sandbox_spawn(box, "daemon.log", argv);
    WAIT_UNTIL(sandbox_ctl(box, "status", NULL)->status == 0);
}

static void set_descriptor_limit(pid_t pid, rlim_t soft)
{
    struct rlimit limit;
    assert_return_code(prlimit(pid, RLIMIT_NOFILE, NULL, &limit), errno);
    limit.rlim_cur = MIN(soft, limit.rlim_max);
    assert_return_code(prlimit(pid, RLIMIT_NOFILE, &limit, NULL), errno);
}

/* Every client of a burst must be greeted or told that the daemon is full. Returns how many were
 * greeted. They all connect before any of them speaks. */
static int send_burst(struct sandbox *box)
{
    const struct timeval patience = { .tv_sec = PATIENCE_MS / 1000 };
    int fds[BURST], greeted = 0;
    for (int i = 0; i < BURST; i++) {
        assert_return_code(fds[i] = unix_connect(box->socket), errno);
        setsockopt(fds[i], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    }
    for (int i = 0; i < BURST; i++)
        send(fds[i], REQUEST_GREETING, GREETING_SIZE, MSG_NOSIGNAL);
    for (int i = 0; i < BURST; i++) {
        char heard[GREETING_SIZE] = "";
        if (io_read_exactly(fds[i], heard, sizeof heard))
            greeted++;
        else if (heard[0]) /* or it was idle for long enough to give up its place */
            assert_string_equal(heard, FULL_NOTICE);
        else
            assert_int_not_equal(errno, EAGAIN);
    }
    for (int i = 0; i < BURST; i++)
        close(fds[i]);
    return greeted;
}

static void assert_builds(struct sandbox *box, int number)
{
    const char *source = sandbox_write(box, "a.c", sandbox_printf(box, "int a = %d;", number));
    assert_exits(sandbox_ctl(box, "submit", source, NULL), 0);
}

static void a_burst_is_shed_at_any_limit_of_descriptors(void **state)
{
    static const int limits[] = { 44, 64, 65, 66, 256, 1024 };
    struct sandbox *box = *state;
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        sandbox_write(box, "daemon.log", "");
        start_limited(box, sandbox_printf(box, "-n %d", limits[i]));
        assert_in_range(send_burst(box), 1, BURST - 1);
        assert_builds(box, limits[i]);
        assert_contains(sandbox_read(box, "daemon.log"), "for want of descriptors");
        assert_in_range(sandbox_count_lines(box, "daemon.log"), 1, MOST_LOG_LINES);
        sandbox_stop(box);
    }
}

static void the_limit_may_be_lowered_while_it_runs(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_builds(box, 0);
    int in_use = process_count_descriptors(box->daemon);
    for (int limit = in_use + 6; limit > 8; limit -= limit > in_use - 4 ? 1 : 5) {
        set_descriptor_limit(box->daemon, (rlim_t)limit);
        send_burst(box);
    }
    set_descriptor_limit(box->daemon, 1024);
    assert_builds(box, 1);
    assert_in_range(sandbox_count_lines(box, "daemon.log"), 1, MOST_LOG_LINES);
    WAIT_UNTIL(process_count_descriptors(box->daemon) <= in_use + 8); /* sqlite opens lazily */
}

static void a_job_without_descriptors_fails_and_the_next_succeeds(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_error error;
    assert_ok(compiled_quiesce(sandbox_client(box), &error), error);
    set_descriptor_limit(box->daemon, 3);
    assert_false(compiled_job_wait(submit_number(box, NULL, NULL, 1), PATIENCE_MS, &error));
    assert_contains(error.message, "Too many open files");
    set_descriptor_limit(box->daemon, 1024);
    assert_job_gives(submit_number(box, NULL, NULL, 1), 1);
}

static void new_workers_get_a_limit_that_was_raised_again(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    set_descriptor_limit(box->daemon, 100);
    assert_builds(box, 1);
    set_descriptor_limit(box->daemon, 1000);
    assert_exits(sandbox_ctl(box, "quiesce", NULL), 0);
    assert_builds(box, 2);
    pid_t worker = (pid_t)sandbox_status_number(box, "workers.0.pid");
    assert_int_equal(process_number(worker, "limits", "Max open files"), 1000);
}

static void a_refused_client_is_told_why(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    set_descriptor_limit(box->daemon, 12);
    compiled_error error;
    assert_null(compiled_connect(NULL, &error));
    assert_int_equal(error.code, COMPILED_ERROR_BUSY);
    assert_contains(error.message, "ulimit -n");
    set_descriptor_limit(box->daemon, 1024);
}

static void idle_clients_make_room_and_come_back(void **state)
{
    struct sandbox *box = *state;
    start_limited(box, "-n 64");
    compiled_client *clients[8];
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = connect_another(box);
    assert_job_gives(submit_number(box, clients[0], NULL, 1), 1);
}

static void limits_too_low_for_one_client_are_named(void **state)
{
    struct sandbox *box = *state;
    const struct finished_program *daemon =
        sandbox_run(box, sandbox_limited_daemon(box, "-n 20"), NULL);
    assert_exits(daemon, 1);
    assert_contains(daemon->err, "the limit of 20 open files is too low");
    if (UNDER_A_SANITIZER)
        return; /* which cannot start under a limit of memory */
    daemon = sandbox_run(box, sandbox_limited_daemon(box, "-d 50000"), NULL);
    assert_exits(daemon, 1);
    assert_contains(daemon->err, "of memory is too low");
}

static void a_request_too_large_for_its_memory_is_refused(void **state)
{
    struct sandbox *box = *state;
    if (UNDER_A_SANITIZER)
        skip();
    start_limited(box, "-v 262144");
    compiled_kernel huge = { .source = sandbox_own(box, g_strnfill(60 << 20, ' '), g_free) };
    compiled_job *jobs[4];
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        jobs[i] = sandbox_own(box, compiled_submit_kernel(sandbox_client(box), &huge, NULL),
                              (GDestroyNotify)compiled_job_free);
    compiled_job *small = submit_number(box, NULL, NULL, 1);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_job_fails(jobs[i], COMPILED_ERROR_LIMIT, "(ulimit -v and -d) allows 32M");
    assert_job_gives(small, 1);
}

/* Returns a compilectl that has sent its jobs for large results, and has then been stopped. */
static pid_t start_stopped_client(struct sandbox *box, const char *compiler, int number)
{
    const char *text = sandbox_printf(box, "char a[%d << 20] = { %d };", LARGE_RESULT_MB, number);
    const char *source = sandbox_write(box, sandbox_printf(box, "large%d.c", number), text);
    const char *argv[4 + LARGE_JOBS + 1] = { sandbox_built(box, "bin/compilectl"), "submit",
                                             "--compiler", compiler };
    for (int i = 0; i < LARGE_JOBS; i++)
        argv[4 + i] = source;
    long before = sandbox_status_number(box, "queue.jobs");
    pid_t client = sandbox_spawn(box, "client.log", argv);
    WAIT_UNTIL(sandbox_status_number(box, "queue.jobs") == before + LARGE_JOBS);
    kill(client, SIGSTOP);
    return client;
}

/* Together their results would take twelve times the budget of 256 MB. */
static void stopped_clients_hold_little_and_lose_nothing(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const char *compiler = sandbox_compiler(box, "slow", UNTIL_GO);
    pid_t clients[8];
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = start_stopped_client(box, compiler, (int)i + 1);
    sandbox_write(box, "go", "");
    WAIT_UNTIL(sandbox_status_number(box, "queue.jobs") == 0);
    if (!UNDER_A_SANITIZER)
        assert_in_range(process_number(box->daemon, "status", "VmHWM:") >> 10, 1, 512);

    const char *other = sandbox_write(box, "other.c", "char b[1 << 20] = { 1 };");
    assert_exits(sandbox_ctl(box, "submit", other, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        kill(clients[i], i == 0 ? SIGCONT : SIGKILL);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        assert_int_equal(process_wait(clients[i]), i == 0 ? 0 : 128 + SIGKILL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_burst_is_shed_at_any_limit_of_descriptors),
        sandbox_test(the_limit_may_be_lowered_while_it_runs),
        sandbox_test(a_job_without_descriptors_fails_and_the_next_succeeds),
        sandbox_test(new_workers_get_a_limit_that_was_raised_again),
        sandbox_test(a_refused_client_is_told_why),
        sandbox_test(idle_clients_make_room_and_come_back),
        sandbox_test(limits_too_low_for_one_client_are_named),
        sandbox_test(a_request_too_large_for_its_memory_is_refused),
        sandbox_test(stopped_clients_hold_little_and_lose_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
