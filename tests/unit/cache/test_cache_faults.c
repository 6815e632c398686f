#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>

#include "shared/paths.h"
#include "tests/support/caches.h"

/* Replaces the C library's, so that a directory's name says what its file system is like. */
int statfs(const char *file, struct statfs *buf)
{
    int result = (int)syscall(SYS_statfs, file, buf);
    if (strstr(file, "/on-nfs"))
        buf->f_type = NFS_SUPER_MAGIC;
    if (strstr(file, "/on-a-full-disk"))
        buf->f_bavail = 0;
    return result;
}

static void assert_works(struct cache *cache)
{
    store(cache, 1000, 5000);
    assert_true(hits(cache, 1000));
}

static void overwrite(const char *path, off_t offset, const void *bytes, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_int_equal(pwrite(fd, bytes, size, offset), size);
}

static void fill_and_close(struct sandbox *box, int entries)
{
    AUTO_CACHE struct cache *cache = open_cache(box, 10 * MEGABYTE);
    for (int i = 1; i <= entries; i++)
        store(cache, i, 3000);
}

static void damaged_entries_are_counted_misses(void **state)
{
    fill_and_close(*state, 5);
    tamper(*state, "UPDATE body SET envelope = substr(envelope, 1, 1000) WHERE id = 1;"
                   "UPDATE body SET envelope = CAST(substr(envelope, 1, 1000) || 'flip' || "
                   "substr(envelope, 1005) AS BLOB) WHERE id = 2;"
                   "UPDATE body SET envelope = (SELECT envelope FROM body WHERE id = 5) "
                   "WHERE id = 3;"
                   "DELETE FROM body WHERE id = 4");
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    for (int i = 1; i <= 4; i++) {
        assert_false(hits(cache, i));
        store(cache, i, 3000);
        assert_true(hits(cache, i));
    }
    assert_true(hits(cache, 5));
    assert_int_equal(counter(cache, "damaged"), 4);
}

static void verifying_finds_damage_before_a_job_does(void **state)
{
    fill_and_close(*state, 3);
    tamper(*state, "UPDATE body SET envelope = x'01' WHERE id = 2");
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    assert_int_equal(number_in(cache_verify(cache, NULL), "damaged"), 1);
    assert_int_equal(number_in(cache_verify(cache, NULL), "checked"), 2);
}

static void a_damaged_attachment_is_a_counted_miss(void **state)
{
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    assert_int_equal(truncate(store_attached(*state, cache, 1, 5000), 100), 0);
    assert_int_equal(unlink(store_attached(*state, cache, 2, 5000)), 0);
    assert_false(hits(cache, 1));
    assert_false(hits(cache, 2));
    assert_int_equal(counter(cache, "damaged"), 2);
}

static void a_damaged_header_starts_a_new_cache(void **state)
{
    fill_and_close(*state, 1);
    overwrite(cache_file(*state, "cache.db"), 0, "not a database", 14);
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    assert_false(hits(cache, 1));
    assert_int_equal(counter(cache, "damaged"), 1);
    assert_works(cache);
}

static void assert_replaced_once(struct sandbox *box)
{
    AUTO_CACHE struct cache *cache = open_cache(box, 10 * MEGABYTE);
    assert_works(cache);
    assert_false(hits(cache, 1));
    assert_int_equal(counter(cache, "damaged"), 1);
    cache_close(TAKE(cache));
    path_remove_tree(box->cache);
}

static void damage_that_sqlite_calls_something_else_heals(void **state)
{
    static const char *const scripts[] = {
        "DROP TABLE body",
        "PRAGMA user_version = 0",
        "INSERT INTO body VALUES (2, x'00')",
    };
    for (size_t i = 0; i < COUNT_OF(scripts); i++) {
        fill_and_close(*state, 1);
        tamper(*state, scripts[i]);
        assert_replaced_once(*state);
    }
    static const off_t format_numbers[] = { 18, 47 };
    for (size_t i = 0; i < COUNT_OF(format_numbers); i++) {
        fill_and_close(*state, 1);
        overwrite(cache_file(*state, "cache.db"), format_numbers[i], "\x7f", 1);
        assert_replaced_once(*state);
    }
}

/* The first is what a statement meets in an sqlite that lacks one of its features. */
static void a_rejected_statement_is_not_damage(void **state)
{
    static const char *const actions[] = { "no_such_function()", "raise(ABORT, 'no')" };
    fill_and_close(*state, 1);
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        tamper(*state, sandbox_printf(
                           *state, "CREATE TRIGGER trap BEFORE INSERT ON body BEGIN SELECT %s; END",
                           actions[i]));
        assert_false(try_store(cache, 2, 100, NULL));
        tamper(*state, "DROP TRIGGER trap");
    }
    assert_works(cache);
    assert_true(hits(cache, 1));
    assert_int_equal(counter(cache, "damaged"), 0);
}

static void a_restored_copy_is_not_damage(void **state)
{
    struct sandbox *box = *state;
    fill_and_close(box, 1);
    tamper(box, sandbox_printf(box, "VACUUM INTO '%s'", sandbox_path(box, "copy")));
    assert_int_equal(rename(sandbox_path(box, "copy"), cache_file(box, "cache.db")), 0);
    AUTO_CACHE struct cache *cache = open_cache(box, 10 * MEGABYTE);
    assert_works(cache);
    assert_true(hits(cache, 1));
}

static void random_damage_never_gives_a_wrong_entry(void **state)
{
    struct sandbox *box = *state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    const char *path = cache_file(box, "cache.db");
    for (int round = 0; round < 40; round++) {
        path_remove_tree(box->cache);
        fill_and_close(box, 10);
        struct stat status;
        assert_int_equal(stat(path, &status), 0);

        /* The start of a page says how to read the rest. */
        for (int i = 0; i < 3; i++) {
            uint32_t noise = g_rand_int(random);
            off_t page = g_rand_int_range(random, 1, status.st_size / 4096);
            overwrite(path, page * 4096 + g_rand_int_range(random, 0, i ? 4092 : 16), &noise, 4);
        }
        AUTO_CACHE struct cache *cache = open_cache(box, 10 * MEGABYTE);
        for (int i = 1; i <= 10; i++) {
            if (!hits(cache, i))
                store(cache, i, 3000);
        }
        json_decref(cache_verify(cache, NULL));
        assert_works(cache);
    }
}

static void files_cut_short_under_an_open_cache_heal(void **state)
{
    static const char *const names[] = { "cache.db", "cache.db-wal", "cache.db-shm" };
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_works(cache);
        assert_int_equal(truncate(cache_file(*state, names[i]), 10), 0);
        hits(cache, 1000);
        assert_works(cache);
        cache_rest(cache);
    }
}

static void a_vanished_directory_comes_back(void **state)
{
    struct sandbox *box = *state;
    AUTO_CACHE struct cache *cache = open_cache(box, 10 * MEGABYTE);
    store(cache, 1, 100);
    cache_rest(cache);
    assert_true(hits(cache, 1));
    path_remove_tree(box->cache);
    assert_false(hits(cache, 1));
    assert_int_equal(access(cache_scratch(cache), W_OK), 0);
    assert_works(cache);

    cache_close(cache);
    cache = open_cache(box, 10 * MEGABYTE);
    assert_true(hits(cache, 1000));
}

static void failed_writes_lose_only_their_own_entries(void **state)
{
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    store(cache, 1, 100);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){ MEGABYTE / 4, usual.rlim_max });
    bool stored = try_store(cache, 2, MEGABYTE, NULL);
    setrlimit(RLIMIT_FSIZE, &usual);

    assert_false(stored);
    assert_true(hits(cache, 1));
    assert_int_equal(counter(cache, "failed_stores"), 1);
    assert_int_equal(counter(cache, "damaged"), 0);
    assert_works(cache);
}

static void builds_move_off_a_full_disk(void **state)
{
    struct sandbox *box = *state;
    box->cache = sandbox_path(box, "on-a-full-disk");
    AUTO_CACHE struct cache *cache = open_cache(box, 10 * MEGABYTE);
    assert_false(g_str_has_prefix(cache_scratch(cache), box->cache));
    assert_int_equal(access(cache_scratch(cache), W_OK), 0);
}

static void assert_refused(const char *directory, enum error_code code, const char *reason)
{
    struct error err;
    assert_null(cache_open(directory, MEGABYTE, &err));
    assert_int_equal(err.code, code);
    assert_contains(err.message, reason);
    assert_contains(err.message, "--cache-dir");
}

static void unfit_directories_are_refused(void **state)
{
    struct sandbox *box = *state;
    const char *open = sandbox_path(box, "open"), *link = sandbox_path(box, "link");
    assert_int_equal(mkdir(open, 0) | chmod(open, 0777) | symlink(open, link), 0);
    assert_refused(open, ERR_USAGE, "every user can write");
    assert_refused(link, ERR_USAGE, "every user can write");
    assert_refused(sandbox_write(box, "file", ""), ERR_USAGE, "not a directory");
    assert_refused(sandbox_path(box, "on-nfs"), ERR_USAGE, "(NFS)");
    assert_refused(sandbox_path(box, "on-nfs"), ERR_USAGE, "Redis");
    assert_false(sandbox_has(box, "on-nfs/cache.db"));
}

static void a_newer_schema_is_refused_unharmed(void **state)
{
    struct sandbox *box = *state;
    fill_and_close(box, 1);
    tamper(box, "DROP TABLE counter; PRAGMA user_version = 99");
    const char *before = sandbox_run(box, "cksum", cache_file(box, "cache.db"), NULL)->out;
    assert_refused(box->cache, ERR_VERSION, "version 99, and this compiled reads version 1");
    assert_string_equal(sandbox_run(box, "cksum", cache_file(box, "cache.db"), NULL)->out, before);
}

static void an_upgrade_by_another_daemon_is_not_taken_for_damage(void **state)
{
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    assert_works(cache);
    tamper(*state, "BEGIN IMMEDIATE; ALTER TABLE body RENAME TO newer; PRAGMA user_version = 2;"
                   "COMMIT");
    struct error err;
    assert_false(hits(cache, 1000));
    assert_false(try_store(cache, 1, 100, &err));
    assert_int_equal(err.code, ERR_VERSION);
    cache_close(TAKE(cache));
    tamper(*state, "SELECT * FROM newer");
}

/* Stores until it is killed, or `count` times, and checks each hit that it gets. */
static pid_t start_writer(struct sandbox *box, int first, int count)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    struct cache *cache = open_cache(box, 2 * MEGABYTE);
    for (int i = 0; i != count; i++) {
        int number = (first + i) % 100;
        if (!hits(cache, number) && number % 10)
            try_store(cache, number, 50000, NULL);
        else if (number % 10 == 0)
            store_attached(box, cache, number, 50000);
        if (i == 20)
            sandbox_write(box, "writing", "");
    }
    cache_close(cache);
    _exit(0);
}

static void assert_undamaged(struct cache *cache)
{
    assert_true(number_in(cache_verify(cache, NULL), "checked") > 0);
    assert_int_equal(counter(cache, "damaged"), 0);
}

static void processes_share_a_directory(void **state)
{
    pid_t writers[4];
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        writers[i] = start_writer(*state, i * 25, 150);
    for (size_t i = 0; i < COUNT_OF(writers); i++)
        assert_int_equal(process_wait(writers[i]), 0);
    AUTO_CACHE struct cache *cache = open_cache(*state, 2 * MEGABYTE);
    assert_undamaged(cache);
}

static void clearing_fails_no_other_process(void **state)
{
    pid_t writer = start_writer(*state, 0, 300);
    WAIT_UNTIL(sandbox_has(*state, "writing"));
    AUTO_CACHE struct cache *cache = open_cache(*state, 2 * MEGABYTE);
    history_count(cache, "marks");
    for (int i = 0; i < 20; i++)
        assert_true(number_in(cache_clear(cache, NULL), "removed") >= 0);
    assert_int_equal(process_wait(writer), 0);
    assert_works(cache);
    assert_int_equal(counter(cache, "marks"), 1);
}

static void a_kill_during_a_store_leaves_nothing_behind(void **state)
{
    struct sandbox *box = *state;
    const char *building = cache_file(box, "building");
    for (int round = 0; round < 10; round++) {
        unlink(sandbox_path(box, "writing"));
        pid_t writer = start_writer(box, round * 7, -1);
        WAIT_UNTIL(sandbox_has(box, "writing"));
        kill(writer, SIGKILL);
        assert_int_equal(process_wait(writer), 128 + SIGKILL);
    }
    AUTO_CACHE struct cache *cache = open_cache(box, 2 * MEGABYTE);
    assert_undamaged(cache);
    cache_close(TAKE(cache));
    assert_string_equal(sandbox_run(box, "ls", "-A", building, NULL)->out, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(damaged_entries_are_counted_misses),
        sandbox_test(verifying_finds_damage_before_a_job_does),
        sandbox_test(a_damaged_attachment_is_a_counted_miss),
        sandbox_test(a_damaged_header_starts_a_new_cache),
        sandbox_test(damage_that_sqlite_calls_something_else_heals),
        sandbox_test(a_rejected_statement_is_not_damage),
        sandbox_test(a_restored_copy_is_not_damage),
        sandbox_test(random_damage_never_gives_a_wrong_entry),
        sandbox_test(files_cut_short_under_an_open_cache_heal),
        sandbox_test(a_vanished_directory_comes_back),
        sandbox_test(failed_writes_lose_only_their_own_entries),
        sandbox_test(builds_move_off_a_full_disk),
        sandbox_test(unfit_directories_are_refused),
        sandbox_test(a_newer_schema_is_refused_unharmed),
        sandbox_test(an_upgrade_by_another_daemon_is_not_taken_for_damage),
        sandbox_test(processes_share_a_directory),
        sandbox_test(clearing_fails_no_other_process),
        sandbox_test(a_kill_during_a_store_leaves_nothing_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
