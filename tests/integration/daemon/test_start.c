/* Settings, and the places where the daemon will and will not start. */
#include <sys/stat.h>

#include "daemon/options.h"
#include "tests/support/jobs.h"

#define DAEMON(box, ...) sandbox_run(box, sandbox_built(box, "bin/compiled"), __VA_ARGS__, NULL)

static void assert_refuses(const struct finished_program *daemon, int status, const char *part)
{
    assert_exits(daemon, status);
    assert_contains(daemon->err, part);
}

static void the_last_source_of_a_setting_wins(void **state)
{
    struct sandbox *box = *state;
    /* As a Windows editor saves it. */
    const char *config = sandbox_write(box, "settings",
                                       "\xEF\xBB\xBF# mine\r\nworkers = 3 \r\nmin_workers=1\r\n"
                                       "cache-size = \"2G\"\r\njob-timeout = 1.5m  # slow\r\n");
    setenv("COMPILED_WORKERS", "4", 1);
    setenv("COMPILED_MIN_WORKERS", "2", 1);
    char *argv[] = { "compiled", "--config", (char *)config, "--workers=5", NULL };
    CLEANUP(options_clear) struct options options = { 0 };
    struct error err;
    assert_ok(options_read(&options, 4, argv, &err) == OPTIONS_READY, err);
    assert_int_equal(options.workers, 5);
    assert_int_equal(options.min_workers, 2);
    assert_int_equal(options.cache_size, UINT64_C(2) << 30);
    assert_int_equal(options.job_timeout_us, 90 * US_PER_SECOND);
    assert_int_equal(options.quiesce_after_us, 60 * US_PER_SECOND);
}

static void bad_settings_are_named(void **state)
{
    struct sandbox *box = *state;
    assert_refuses(DAEMON(box, "--workers", "0"), 2, "--workers: '0' is not a number from 1");
    assert_refuses(DAEMON(box, "--quiesce-after", "5"), 2, "'5' is not a duration");
    assert_refuses(DAEMON(box, "--wrokers", "2"), 2, "unknown option --wrokers");
    assert_refuses(DAEMON(box, "--workers"), 2, "--workers needs a value");
    assert_refuses(DAEMON(box, "--workers", "1", "--min-workers", "2"), 2, "is more than");
    assert_refuses(DAEMON(box, "--config", sandbox_write(box, "c", "wrokers = 1")), 2,
                   "/c: unknown key 'wrokers'");
    assert_refuses(DAEMON(box, "--config", sandbox_write(box, "c", "cache-dir = $HOME/c")), 2,
                   "cache-dir: '$HOME/c' starts with neither");
    setenv("COMPILED_AUTOSTART", "false", 1);
    assert_refuses(sandbox_ctl(box, "ping", NULL), 2, "COMPILED_AUTOSTART is 'false'");
    setenv("COMPILED_CACHE_SIZE", "lots", 1);
    assert_refuses(DAEMON(box, "--workers", "1"), 2, "COMPILED_CACHE_SIZE: 'lots' is not a size");
}

static void a_misplaced_password_is_not_repeated(void **state)
{
    struct sandbox *box = *state;
    const struct finished_program *daemons[] = {
        DAEMON(box, "--remote-url=redis://:sesame@localhost"),
        DAEMON(box, "redis://:sesame@localhost"),
        DAEMON(box, "--config", sandbox_write(box, "c", "remote-cache redis://:sesame@localhost")),
    };
    for (size_t i = 0; i < COUNT_OF(daemons); i++) {
        assert_refuses(daemons[i], 2, "redis://...");
        assert_null(strstr(daemons[i]->err, "sesame"));
    }
}

static void without_a_home_the_setting_is_named(void **state)
{
    unsetenv("HOME");
    unsetenv("XDG_CACHE_HOME");
    unsetenv("COMPILED_CACHE_DIR");
    assert_refuses(DAEMON(*state, "--workers", "1"), 2, "COMPILED_CACHE_DIR");
}

static void a_relative_path_needs_a_working_directory(void **state)
{
    struct sandbox *box = *state;
    const char *gone = sandbox_path(box, "gone");
    assert_int_equal(mkdir(gone, 0700) || chdir(gone) || rmdir(gone), 0);
    const char *from_root = sandbox_path(box, "relative") + 1;
    assert_refuses(DAEMON(box, "--exit-after=1s", "--cache-dir", from_root), 2,
                   "working directory is gone");
    assert_contains(sandbox_ctl(box, "ping", "--socket", from_root, NULL)->err,
                    "working directory is gone");
    assert_false(sandbox_has(box, "relative"));
}

static void without_proc_the_cause_is_named(void **state)
{
    struct sandbox *box = *state;
    const char *script = "mount -t tmpfs none /proc && exec \"$@\"";
    if (UNDER_A_SANITIZER || /* which needs /proc itself */
        sandbox_run(box, "unshare", "-Urm", "sh", "-c", script, "sh", "true", NULL)->status != 0)
        skip();
    unsetenv("COMPILED_AUTOSTART");
    assert_refuses(sandbox_run(box, "unshare", "-Urm", "sh", "-c", script, "sh",
                               sandbox_built(box, "bin/compilectl"), "ping", NULL),
                   3, "needs /proc to be mounted");
}

static void a_second_daemon_leaves_the_first_alone(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    for (int i = 0; i < 5; i++) {
        assert_refuses(DAEMON(box, "--workers", "1"), 1, "already listening");
        assert_exits(DAEMON(box, "--auto-started"), 0);
    }
    assert_int_equal(sandbox_status_number(box, "pid"), box->daemon);
}

static void a_daemon_whose_socket_is_removed_makes_way(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);
    unlink(box->socket);
    unsetenv("COMPILED_AUTOSTART");
    assert_exits(sandbox_ctl(box, "ping", NULL), 0);
    sandbox_write(box, "go", "");
    assert_job_gives(job, 1);
    assert_int_equal(sandbox_await_exit(box), 0);
}

static void unsafe_socket_directories_are_refused(void **state)
{
    struct sandbox *box = *state;
    const char *open = sandbox_path(box, "open");
    assert_int_equal(mkdir(open, 0700) | chmod(open, 0777), 0);
    assert_int_equal(symlink(open, sandbox_path(box, "link")), 0);
    static const char *const sockets[] = { "open/socket", "link/socket", "open/mine/socket" };
    for (size_t i = 0; i < COUNT_OF(sockets); i++)
        assert_refuses(DAEMON(box, "--socket", sandbox_path(box, sockets[i])), 1, "every user");
}

static void a_file_in_the_sockets_place_is_kept(void **state)
{
    struct sandbox *box = *state;
    assert_refuses(DAEMON(box, "--socket", sandbox_write(box, "notes", "mine")), 1, "not a socket");
    assert_string_equal(sandbox_read(box, "notes"), "mine");
}

static void the_defaults_are_owner_only(void **state)
{
    struct sandbox *box = *state;
    unsetenv("COMPILED_SOCKET");
    unsetenv("COMPILED_CACHE_DIR");
    setenv("XDG_RUNTIME_DIR", box->directory, 1);
    setenv("XDG_CACHE_HOME", sandbox_path(box, "caches"), 1);
    box->socket = sandbox_path(box, "compiled/socket");
    sandbox_start(box, NULL);
    static const char *const names[] = { "compiled", "compiled/socket", "caches/compiled" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct stat status;
        assert_int_equal(stat(sandbox_path(box, names[i]), &status), 0);
        assert_int_equal(status.st_mode & 077, 0);
    }
}

static void clients_find_a_socket_that_the_file_moved(void **state)
{
    struct sandbox *box = *state;
    unsetenv("COMPILED_SOCKET");
    setenv("XDG_RUNTIME_DIR", sandbox_path(box, "runtime"), 1);
    sandbox_start(box, "--config",
                  sandbox_write(box, "c", sandbox_printf(box, "socket = %s", box->socket)), NULL);
    WAIT_UNTIL(sandbox_has(box, "runtime/compiled/socket"));
    assert_exits(sandbox_ctl(box, "ping", NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(the_last_source_of_a_setting_wins),
        sandbox_test(bad_settings_are_named),
        sandbox_test(a_misplaced_password_is_not_repeated),
        sandbox_test(without_a_home_the_setting_is_named),
        sandbox_test(a_relative_path_needs_a_working_directory),
        sandbox_test(without_proc_the_cause_is_named),
        sandbox_test(a_second_daemon_leaves_the_first_alone),
        sandbox_test(a_daemon_whose_socket_is_removed_makes_way),
        sandbox_test(unsafe_socket_directories_are_refused),
        sandbox_test(a_file_in_the_sockets_place_is_kept),
        sandbox_test(the_defaults_are_owner_only),
        sandbox_test(clients_find_a_socket_that_the_file_moved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
