/* What the client that starts the daemon has set for itself must not reach another's jobs. */
#include "tests/support/jobs.h"

/* What a compiler can see of the settings that a process inherits. */
#define SHOW_SETTINGS                                                                         \
    "{ grep -E 'cpu time|(file|data|stack) size|address' /proc/self/limits; nice; "           \
    "grep -E 'SigIgn|SigBlk|Cpus_allowed:|NoNewPrivs|Umask' /proc/self/status; "              \
    "cat /proc/self/oom_score_adj /proc/self/personality; ionice; chrt -p $$ | cut -d: -f2; " \
    "} >\"$BOX/settings\""

/* Runs `compilectl status` after a shell's commands, or under the program that they end with. */
static long daemon_seen_after(struct sandbox *box, const char *commands)
{
    unsetenv("COMPILED_AUTOSTART");
    const char *script = sandbox_printf(box, "%s \"$0\" status --json", commands);
    const struct finished_program *client =
        sandbox_run(box, "bash", "-ec", script, sandbox_built(box, "bin/compilectl"), NULL);
    assert_exits(client, 0);
    return (long)json_integer_value(json_object_get(sandbox_json(box, client->out), "pid"));
}

static const char *settings_of_a_job(struct sandbox *box, int number)
{
    const char *source = sandbox_write(box, "a.c", sandbox_printf(box, "int a = %d;", number));
    const char *compiler = sandbox_compiler(box, "curious", SHOW_SETTINGS);
    sandbox_write(box, "settings", "");
    assert_exits(sandbox_ctl(box, "submit", source, "--compiler", compiler, NULL), 0);
    assert_exits(sandbox_ctl(box, "shutdown", NULL), 0);
    return sandbox_read(box, "settings");
}

static void no_setting_reaches_another_clients_job(void **state)
{
    static const char *const first_clients[] = {
        "ulimit -f 2000;",
        "ulimit -t 30 -s 1024;",
        UNDER_A_SANITIZER ? "ulimit -n 70;" : "ulimit -v 200000 -d 150000 -n 70;",
        "ulimit -S -f 2000 -t 30 -s 1024; umask 777; trap '' CHLD HUP INT PIPE TERM;",
        "echo 500 >/proc/self/oom_score_adj; nice -n 19 ionice -c 3 chrt -i 0 setarch -R",
        "taskset -c $(taskset -cp $$ | grep -o '[0-9]*$')",
        "setpriv --no-new-privs",
    };
    struct sandbox *box = *state;
    daemon_seen_after(box, "");
    const char *usual = settings_of_a_job(box, -1);
    assert_contains(usual, "Max file size");
    for (size_t i = 0; i < COUNT_OF(first_clients); i++) {
        daemon_seen_after(box, first_clients[i]);
        assert_string_equal(settings_of_a_job(box, (int)i), usual);
    }
}

static void a_replaced_daemon_finishes_its_jobs(void **state)
{
    struct sandbox *box = *state;
    pid_t limited = (pid_t)daemon_seen_after(box, "ulimit -f 2000;");
    AUTO_CLIENT compiled_client *client =
        compiled_connect(&(compiled_options){ .no_autostart = true }, NULL);
    assert_non_null(client);
    compiled_job *job = submit_number(box, client, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);

    assert_int_not_equal(daemon_seen_after(box, ""), limited);
    sandbox_write(box, "go", "");
    assert_job_gives(job, 1);
    assert_int_equal(sandbox_count_lines(box, "slow.runs"), 1);
    WAIT_UNTIL(!process_is_alive(limited));
}

static void only_a_less_limited_client_replaces_the_daemon(void **state)
{
    struct sandbox *box = *state;
    long first = daemon_seen_after(box, "ulimit -f 2000; nice");
    assert_int_equal(daemon_seen_after(box, "ulimit -f 2000; nice"), first);
    assert_int_equal(daemon_seen_after(box, "ulimit -f 1000;"), first);
    long second = daemon_seen_after(box, "ulimit -f 3000;");
    assert_int_not_equal(second, first);
    assert_int_equal(daemon_seen_after(box, "ulimit -f 2000; nice"), second);
}

static void a_daemon_started_by_hand_keeps_its_limits(void **state)
{
    struct sandbox *box = *state;
    pid_t killed = (pid_t)daemon_seen_after(box, "ulimit -f 2000;");
    kill(killed, SIGKILL); /* which leaves its record */
    WAIT_UNTIL(!process_is_alive(killed));
    setenv("COMPILED_AUTOSTART", "0", true);
    sandbox_start(box, NULL);
    assert_int_equal(daemon_seen_after(box, ""), box->daemon);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(no_setting_reaches_another_clients_job),
        sandbox_test(a_replaced_daemon_finishes_its_jobs),
        sandbox_test(only_a_less_limited_client_replaces_the_daemon),
        sandbox_test(a_daemon_started_by_hand_keeps_its_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
