/* The cache's faults as a client of a real daemon meets them. */
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include "shared/paths.h"
#include "tests/support/caches.h"
#include "tests/support/jobs.h"

static void assert_answer(struct sandbox *box, int number, const char *source)
{
    compiled_job *job = submit_number(box, NULL, NULL, number);
    assert_job_gives(job, number);
    assert_string_equal(compiled_job_source(job), source);
}

static void hits_and_counters_survive_a_restart(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_answer(box, 1, "compiled");
    sandbox_stop(box);
    sandbox_start(box, NULL);
    assert_answer(box, 1, "cache");
    assert_int_equal(sandbox_status_number(box, "workers"), 0);
    assert_int_equal(sandbox_status_number(box, "counters.misses"), 1);
    assert_int_equal(sandbox_status_number(box, "counters.hits"), 1);
    json_t *recent = sandbox_ctl_json(box, "cache", "recent", "--json", NULL);
    assert_int_equal(json_array_size(json_object_get(recent, "jobs")), 2);
}

static void a_damaged_or_deleted_cache_is_rebuilt(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_answer(box, 1, "compiled");
    tamper(box, "UPDATE body SET envelope = substr(envelope, 1, 500)");
    assert_answer(box, 1, "compiled");
    assert_int_equal(sandbox_status_number(box, "counters.damaged"), 1);
    assert_contains(sandbox_ctl(box, "why", NULL)->out, "damaged");

    sandbox_kill(box);
    unlink(cache_file(box, "cache.db-wal"));
    sandbox_write(box, "cache/cache.db", "This is long enough to be taken for a header.");
    sandbox_start(box, NULL);
    assert_answer(box, 1, "compiled");

    path_remove_tree(box->cache);
    assert_answer(box, 1, "compiled");
    assert_answer(box, 1, "cache");
}

static void two_daemons_share_a_directory(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    const char *socket = sandbox_path(box, "second");
    pid_t second = sandbox_spawn(
        box, "second.log",
        (const char *[]){ sandbox_built(box, "bin/compiled"), "--socket", socket, NULL });
    compiled_client *other;
    WAIT_UNTIL((other = compiled_connect(&(compiled_options){ .socket = socket }, NULL)));
    sandbox_own(box, other, (GDestroyNotify)compiled_disconnect);

    compiled_job *jobs[] = { submit_number(box, NULL, NULL, 1), submit_number(box, other, NULL, 1),
                             submit_number(box, other, NULL, 2) };
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_job_gives(jobs[i], i < 2 ? 1 : 2);
    assert_answer(box, 2, "cache");
    assert_true(compiled_shutdown(other, NULL));
    assert_int_equal(process_wait(second), 0);
    assert_answer(box, 3, "compiled");
    assert_int_equal(sandbox_status_number(box, "counters.misses") +
                         sandbox_status_number(box, "counters.hits"),
                     5);
}

static void a_failed_store_still_returns_the_result(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_answer(box, 1, "compiled");

    /* The zygote is running by now, so the limit does not reach the compiler. */
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(
        prlimit(box->daemon, RLIMIT_FSIZE, &(struct rlimit){ 4096, usual.rlim_max }, NULL), 0);
    assert_answer(box, 2, "compiled");
    assert_answer(box, 1, "cache");
    assert_int_equal(sandbox_status_number(box, "counters.failed_stores"), 1);

    assert_int_equal(prlimit(box->daemon, RLIMIT_FSIZE, &usual, NULL), 0);
    assert_answer(box, 2, "compiled");
    assert_answer(box, 2, "cache");
}

static void unmount(void *directory)
{
    umount2(directory, MNT_DETACH);
}

/* In a mount namespace of this program's own. Skips the test without the privilege. */
static void mount_cache(struct sandbox *box, unsigned long flags)
{
    assert_true(path_make_private(box->cache, NULL));
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("cache", box->cache, "tmpfs", flags, "size=2m,mode=700") < 0)
        skip();
    sandbox_own(box, (void *)box->cache, unmount);
}

static void a_full_noexec_disk_fails_no_job(void **state)
{
    struct sandbox *box = *state;
    mount_cache(box, MS_NOEXEC);
    const char *filler = cache_file(box, "filler");
    sandbox_run(box, "cp", "/dev/zero", filler, NULL);
    sandbox_start(box, NULL);
    assert_answer(box, 1, "compiled");

    unlink(filler);
    assert_answer(box, 1, "compiled");
    sandbox_run(box, "cp", "/dev/zero", filler, NULL);
    assert_answer(box, 1, "cache");
    assert_answer(box, 2, "compiled");
}

static void assert_clears_when_full(struct sandbox *box)
{
    assert_contains(sandbox_ctl(box, "cache", "clear", NULL)->out, "removed 1 ");
    assert_int_equal(sandbox_status_number(box, "counters.hits"), 1);
    unlink(cache_file(box, "filler"));
    assert_answer(box, 1, "compiled");
}

static void a_full_disk_can_be_cleared(void **state)
{
    struct sandbox *box = *state;
    mount_cache(box, 0);
    const char *filler = cache_file(box, "filler");
    sandbox_start(box, NULL);
    assert_answer(box, 1, "compiled");
    assert_answer(box, 1, "cache");
    sandbox_run(box, "cp", "/dev/zero", filler, NULL);
    assert_clears_when_full(box);

    /* This daemon has no room even to open the database. */
    sandbox_stop(box);
    sandbox_run(box, "cp", "/dev/zero", filler, NULL);
    sandbox_start(box, NULL);
    assert_clears_when_full(box);
}

static void assert_daemon_refuses(struct sandbox *box, const char *reason)
{
    const struct finished_program *daemon =
        sandbox_run(box, sandbox_built(box, "bin/compiled"), NULL);
    assert_int_not_equal(daemon->status, 0);
    assert_contains(daemon->err, reason);
    assert_contains(daemon->err, "COMPILED_CACHE_DIR");
}

static void a_read_only_directory_is_refused(void **state)
{
    mount_cache(*state, MS_RDONLY);
    assert_daemon_refuses(*state, "Read-only");
}

static void a_daemon_that_cannot_start_names_the_setting(void **state)
{
    struct sandbox *box = *state;
    cache_close(open_cache(box, MEGABYTE));
    tamper(box, "PRAGMA user_version = 7");
    assert_daemon_refuses(box, "schema version 7");

    assert_exits(sandbox_run(box, "chmod", "777", box->cache, NULL), 0);
    assert_daemon_refuses(box, "every user can write");
    const struct finished_program *doctor = sandbox_ctl(box, "doctor", NULL);
    assert_exits(doctor, 3);
    assert_contains(doctor->out, "every user can write");

    const char *variables[] = { "COMPILED_CACHE_DIR", "XDG_CACHE_HOME", "HOME", "USER" };
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        unsetenv(variables[i]);
    assert_daemon_refuses(box, "HOME is not set");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        /* These come before any connection, whose threads would stay in the old namespace. */
        sandbox_test(a_read_only_directory_is_refused),
        sandbox_test(a_full_noexec_disk_fails_no_job),
        sandbox_test(a_full_disk_can_be_cleared),

        sandbox_test(hits_and_counters_survive_a_restart),
        sandbox_test(a_damaged_or_deleted_cache_is_rebuilt),
        sandbox_test(two_daemons_share_a_directory),
        sandbox_test(a_failed_store_still_returns_the_result),
        sandbox_test(a_daemon_that_cannot_start_names_the_setting),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
