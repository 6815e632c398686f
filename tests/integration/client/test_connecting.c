/* Starting a daemon, and carrying on when it dies, drains or exits. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "proto/protocol.h"
#include "tests/support/jobs.h"

static void allow_autostart(void)
{
    unsetenv("COMPILED_AUTOSTART");
}

static void assert_connecting_fails(compiled_code code, const char *message_part)
{
    compiled_error error;
    assert_null(compiled_connect(NULL, &error));
    assert_contains(error.message, message_part);
    assert_int_equal(error.code, code);
}

static void without_autostart_the_socket_is_named(void **state)
{
    struct sandbox *box = *state;
    assert_connecting_fails(COMPILED_ERROR_UNAVAILABLE, box->socket);
    allow_autostart();
    assert_null(compiled_connect(&(compiled_options){ .no_autostart = true }, NULL));
    assert_false(sandbox_has(box, "run"));
}

static void a_started_daemon_owes_its_client_nothing(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    unsetenv("COMPILED_SOCKET");
    setenv("COMPILED_WORKERS", "3", 1);
    setenv("CLIENTS_OWN", "1", 1);
    int inheritable[2];
    assert_return_code(pipe2(inheritable, O_NONBLOCK), errno);
    AUTO_CLOSE int read_end = inheritable[0];

    pid_t daemon = (pid_t)sandbox_status_number(box, "pid");
    close(inheritable[1]);
    assert_int_equal(read(read_end, &(char){ 0 }, 1), 0);
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
    assert_int_not_equal(getsid(daemon), getsid(0));
    assert_int_equal(sandbox_status_number(box, "pool.size"), 3);
    const char *environment = sandbox_printf(box, "/proc/%d/environ", daemon);
    assert_exits(sandbox_run(box, "grep", "-q", "CLIENTS_OWN", environment, NULL), 1);

    assert_true(compiled_shutdown(sandbox_client(box), NULL));
    assert_false(process_is_alive(daemon));
}

static void the_cli_starts_the_daemon_beside_it(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    unsetenv("COMPILED_DAEMON");
    setenv("PATH", "/nowhere", 1);
    assert_exits(sandbox_ctl(box, "ping", NULL), 0);
}

static void the_reason_for_not_starting_reaches_the_client(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    setenv("COMPILED_WORKERS", "many", 1);
    assert_connecting_fails(COMPILED_ERROR_UNAVAILABLE, "COMPILED_WORKERS: 'many'");
    setenv("COMPILED_DAEMON", sandbox_path(box, "missing"), 1);
    assert_connecting_fails(COMPILED_ERROR_UNAVAILABLE, "missing");

    setenv("COMPILED_DAEMON", sandbox_script(box, "silent", "echo >>\"$BOX/starts\""), 1);
    assert_connecting_fails(COMPILED_ERROR_UNAVAILABLE, "no daemon listens");
    assert_int_equal(sandbox_count_lines(box, "starts"), 3);
}

static void warnings_at_the_start_fail_no_client(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    const char *grumbling =
        sandbox_printf(box, "echo grumble >&2; exec '%s' \"$@\"", getenv("COMPILED_DAEMON"));
    setenv("COMPILED_DAEMON", sandbox_script(box, "daemon", grumbling), 1);
    assert_exits(sandbox_ctl(box, "status", NULL), 0);
    assert_exits(sandbox_ctl(box, "shutdown", NULL), 0);
    sandbox_write(box, "cache/cache.db", "no database has ever begun with these words");
    assert_exits(sandbox_ctl(box, "ping", NULL), 0);
    assert_contains(sandbox_read(box, "run/compiled/socket.log"), "starting an empty cache");
}

/* Returns the pid of the daemon that served them all. */
static pid_t race_first_clients(struct sandbox *box, const char *log)
{
    enum {
        CLIENTS = 64
    };
    const char *argv[] = { sandbox_built(box, "bin/compilectl"), "status", "--json", NULL };
    pid_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = sandbox_spawn(box, log, argv);
    for (int i = 0; i < CLIENTS; i++) {
        if (process_wait(clients[i]) != 0)
            fail_msg("a client failed: %s", sandbox_read(box, log));
    }

    json_int_t daemon =
        json_integer_value(json_object_get(sandbox_ctl_json(box, "status", "--json", NULL), "pid"));
    g_auto(GStrv) lines = g_strsplit(sandbox_read(box, log), "\n", 0);
    for (int i = 0; i < CLIENTS; i++)
        assert_int_equal(json_integer_value(json_object_get(sandbox_json(box, lines[i]), "pid")),
                         daemon);
    return (pid_t)daemon;
}

static void sixty_four_first_clients_share_one_daemon(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    pid_t first = race_first_clients(box, "fresh");
    kill(first, SIGKILL);
    WAIT_UNTIL(!process_is_alive(first));
    assert_return_code(access(box->socket, F_OK), errno);
    assert_int_not_equal(race_first_clients(box, "leftover"), first);
}

static void a_killed_daemon_is_replaced_and_its_jobs_resent(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    sandbox_start(box, NULL);
    const char *compiler = sandbox_compiler(box, "slow", UNTIL_GO);
    compiled_job *first = submit_number(box, NULL, compiler, 1);
    compiled_job *second = submit_number(box, connect_another(box), compiler, 1);
    pid_on_line(box, "slow.runs", 0);
    sandbox_kill(box);

    pid_on_line(box, "slow.runs", 1);
    sandbox_write(box, "go", "");
    assert_job_gives(first, 1);
    assert_job_gives(second, 1);
}

/* Requests and replies are then half moved in both directions. */
static void a_daemon_killed_in_full_flow_loses_no_job(void **state)
{
    enum {
        KILLS = 20,
        JOBS = 400
    };
    struct sandbox *box = *state;
    allow_autostart();
    compiled_job *jobs[JOBS];
    for (int round = 0; round < KILLS; round++) {
        pid_t daemon = (pid_t)sandbox_status_number(box, "pid");
        for (int i = 0; i < JOBS; i++) {
            jobs[i] = client_submit(sandbox_client(box), JOB_KIND_PING, NULL, NULL, NULL);
            if (i == JOBS / 2)
                kill(daemon, SIGKILL);
        }
        for (int i = 0; i < JOBS; i++) {
            compiled_error error;
            assert_ok(compiled_job_wait(jobs[i], PATIENCE_MS, &error), error);
            compiled_job_free(jobs[i]);
        }
    }
}

static void a_killed_daemon_is_reported_and_a_restarted_one_found(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);
    sandbox_kill(box);
    assert_job_fails(job, COMPILED_ERROR_UNAVAILABLE, "no daemon listens");

    sandbox_start(box, NULL);
    assert_job_gives(submit_number(box, NULL, NULL, 2), 2);
}

static void a_job_that_kills_every_daemon_is_given_up(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    const char *noting_its_pid =
        sandbox_printf(box, "echo $$ >\"$BOX/pid\"; exec '%s' \"$@\"", getenv("COMPILED_DAEMON"));
    setenv("COMPILED_DAEMON", sandbox_script(box, "daemon", noting_its_pid), 1);
    const char *killer = sandbox_compiler(box, "killer", "kill -9 $(cat \"$BOX/pid\"); " UNTIL_GO);

    assert_job_fails(submit_number(box, NULL, killer, 1), COMPILED_ERROR_UNAVAILABLE, "5 times");
    assert_true(compiled_ping(sandbox_client(box), NULL));
}

static void a_draining_daemon_finishes_while_its_successor_serves(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    sandbox_start(box, NULL);
    compiled_job *old = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);
    kill(box->daemon, SIGTERM);
    WAIT_UNTIL(access(box->socket, F_OK) < 0);

    assert_job_gives(submit_number(box, NULL, NULL, 2), 2);
    assert_int_not_equal(sandbox_status_number(box, "pid"), box->daemon);
    sandbox_write(box, "go", "");
    assert_job_gives(old, 1);
    assert_int_equal(sandbox_count_lines(box, "slow.runs"), 1);
    assert_int_equal(sandbox_await_exit(box), 0);
}

/* nng discards what it has not read once its peer has closed. */
static void a_client_that_is_slow_to_read_gets_a_drained_daemons_result(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const char *argv[] = { sandbox_built(box, "bin/compilectl"),    "submit",
                           sandbox_write(box, "a.c", "int x;"),     "--compiler",
                           sandbox_compiler(box, "slow", UNTIL_GO), NULL };
    pid_t client = sandbox_spawn(box, "client.log", argv);
    pid_t compiler = pid_on_line(box, "slow.runs", 0);
    kill(client, SIGSTOP);
    kill(box->daemon, SIGTERM);
    sandbox_write(box, "go", "");
    WAIT_UNTIL(!process_is_alive(compiler));
    g_usleep(200 * US_PER_MS);
    kill(client, SIGCONT);
    assert_int_equal(process_wait(client), 0);
    assert_int_equal(sandbox_await_exit(box), 0);
}

static void clients_that_arrive_as_the_daemon_exits_are_served(void **state)
{
    struct sandbox *box = *state;
    allow_autostart();
    setenv("COMPILED_EXIT_AFTER", "20ms", 1);
    ping_around_idle_exits(box, 20);
    WAIT_UNTIL(access(box->socket, F_OK) < 0);
}

static void a_socket_that_others_could_replace_is_refused(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const char *directory = sandbox_path(box, "run/compiled");
    assert_return_code(chmod(directory, 0777), errno);
    assert_connecting_fails(COMPILED_ERROR_USAGE, "every user can write");
    assert_return_code(chmod(directory, 0700), errno);

    setenv("COMPILED_SOCKET", sandbox_printf(box, "%s/%0108d", box->directory, 0), 1);
    assert_connecting_fails(COMPILED_ERROR_USAGE, "longer than 107 bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(without_autostart_the_socket_is_named),
        sandbox_test(a_started_daemon_owes_its_client_nothing),
        sandbox_test(the_cli_starts_the_daemon_beside_it),
        sandbox_test(the_reason_for_not_starting_reaches_the_client),
        sandbox_test(warnings_at_the_start_fail_no_client),
        sandbox_test(sixty_four_first_clients_share_one_daemon),
        sandbox_test(a_killed_daemon_is_replaced_and_its_jobs_resent),
        sandbox_test(a_daemon_killed_in_full_flow_loses_no_job),
        sandbox_test(a_killed_daemon_is_reported_and_a_restarted_one_found),
        sandbox_test(a_job_that_kills_every_daemon_is_given_up),
        sandbox_test(a_draining_daemon_finishes_while_its_successor_serves),
        sandbox_test(a_client_that_is_slow_to_read_gets_a_drained_daemons_result),
        sandbox_test(clients_that_arrive_as_the_daemon_exits_are_served),
        sandbox_test(a_socket_that_others_could_replace_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
