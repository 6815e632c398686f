/* The daemon under socket activation, and what it tells the service manager. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "tests/support/jobs.h"

/* systemd-socket-activate becomes the daemon, once. So one of them makes the socket and becomes a
 * shell that keeps it, as systemd would, and hands it to a new one after each exit. */
static void start_manager(struct sandbox *box, const char *exit_after)
{
    const char *activate = sandbox_script(
        box, "activate",
        sandbox_printf(box,
                       "export LISTEN_PID=$$ COMPILED_EXIT_AFTER=%s NOTIFY_SOCKET=$BOX/notify\n"
                       "exec systemd-socket-activate -E COMPILED_EXIT_AFTER -E NOTIFY_SOCKET \\\n"
                       "    '%s' --cache-dir \"$BOX/cache\" --config /dev/null",
                       exit_after, sandbox_built(box, "bin/compiled")));
    const char *manager = sandbox_script(
        box, "manager",
        sandbox_printf(box,
                       "trap 'kill $!; wait; exit 0' TERM\n"
                       "while '%s' & wait $!; do echo >>\"$BOX/exits\"; done; exit 1",
                       activate));
    sandbox_write(box, "run/compiled/.keep", "");
    const char *argv[] = { "systemd-socket-activate", "-l", box->socket, manager, NULL };
    box->daemon = sandbox_spawn(box, "daemon.log", argv);
    WAIT_UNTIL(strstr(sandbox_read(box, "daemon.log"), "Listening on"));
}

static void it_starts_exits_when_idle_and_starts_again(void **state)
{
    struct sandbox *box = *state;
    start_manager(box, "100ms");
    assert_int_equal(process_count_descendants(box->daemon), 0);
    assert_job_gives(submit_number(box, NULL, NULL, 1), 1);
    long first = sandbox_status_number(box, "pid");

    WAIT_UNTIL(!process_is_alive((pid_t)first));
    assert_return_code(access(box->socket, F_OK), errno);
    compiled_job *again = submit_number(box, NULL, NULL, 1);
    assert_job_gives(again, 1);
    assert_string_equal(compiled_job_source(again), "cache");
    assert_int_not_equal(sandbox_status_number(box, "pid"), first);
}

static void clients_that_arrive_as_it_exits_are_served(void **state)
{
    struct sandbox *box = *state;
    start_manager(box, "20ms");
    ping_around_idle_exits(box, 20);
    WAIT_UNTIL(sandbox_count_lines(box, "exits") > 1);
}

/* The socket's peer is then the manager, which does not exit. */
static void shutdown_waits_for_the_daemon_and_not_the_manager(void **state)
{
    struct sandbox *box = *state;
    start_manager(box, "off");
    pid_t daemon = (pid_t)sandbox_status_number(box, "pid");
    assert_exits(sandbox_ctl(box, "shutdown", NULL), 0);
    assert_false(process_is_alive(daemon));
    assert_exits(sandbox_ctl(box, "ping", NULL), 0);
}

static void a_draining_daemon_keeps_newcomers_for_its_successor(void **state)
{
    struct sandbox *box = *state;
    start_manager(box, "off");
    compiled_job *old = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);
    long first = sandbox_status_number(box, "pid");
    kill((pid_t)first, SIGTERM);
    WAIT_UNTIL(json_is_true(json_object_get(sandbox_status(box), "draining")));

    compiled_client *newcomer = connect_another(box);
    compiled_job *kept = submit_number(box, newcomer, NULL, 2);
    compiled_job_cancel(submit_number(box, newcomer, NULL, 3));
    AUTO_FREE char *status = compiled_status(newcomer, NULL);
    assert_contains(status, "\"draining\":true");
    assert_false(compiled_job_wait(kept, 0, NULL));

    sandbox_write(box, "go", "");
    assert_job_gives(old, 1);
    assert_job_gives(kept, 2);
    assert_false(process_is_alive((pid_t)first));
}

static bool is_notified(int fd, const char *part)
{
    char notice[256] = "";
    return recv(fd, notice, sizeof notice - 1, MSG_DONTWAIT) > 0 && strstr(notice, part);
}

static void the_manager_is_told_of_each_state(void **state)
{
    struct sandbox *box = *state;
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    g_strlcpy(address.sun_path, sandbox_path(box, "notify"), sizeof address.sun_path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert_return_code(bind(fd, (struct sockaddr *)&address, sizeof address), errno);
    start_manager(box, "off");

    assert_exits(sandbox_ctl(box, "ping", NULL), 0);
    WAIT_UNTIL(is_notified(fd, "READY=1"));
    assert_exits(sandbox_ctl(box, "quiesce", NULL), 0);
    WAIT_UNTIL(is_notified(fd, "STATUS=Quiesced"));
    assert_exits(sandbox_ctl(box, "shutdown", NULL), 0);
    WAIT_UNTIL(is_notified(fd, "STOPPING=1"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(it_starts_exits_when_idle_and_starts_again),
        sandbox_test(clients_that_arrive_as_it_exits_are_served),
        sandbox_test(shutdown_waits_for_the_daemon_and_not_the_manager),
        sandbox_test(a_draining_daemon_keeps_newcomers_for_its_successor),
        sandbox_test(the_manager_is_told_of_each_state),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
