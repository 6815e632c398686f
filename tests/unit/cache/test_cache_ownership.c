/* A cache in a directory that holds a user's files too. */
#include <sys/stat.h>

#include "daemon/cache/memo.h"
#include "shared/paths.h"
#include "tests/support/caches.h"

static const char *write_in_cache(struct sandbox *box, const char *name, const char *text)
{
    assert_true(path_make_private(box->cache, NULL));
    return sandbox_write(box, sandbox_printf(box, "cache/%s", name), text);
}

static void other_files_outlast_all_upkeep(void **state)
{
    static const char *const names[] = {
        "memo",
        MEMO_FILE_NAME,
        "notes.txt",
        "attachments/contract.pdf",
        "attachments/scans/1.png",
        "building/site/plan.txt",
        "building/2024-20240101/plan.txt",
    };
    struct sandbox *box = *state;
    for (size_t i = 0; i < COUNT_OF(names); i++)
        write_in_cache(box, names[i], "precious");
    for (int round = 0; round < 2; round++) {
        AUTO_CACHE struct cache *cache = open_cache(box, MEGABYTE);
        memo_locate(box->cache);
        memo_store(MEMO_SMALL_FILE, &(struct digest){ 0 }, &(struct digest){ 0 });
        const char *evicted = store_attached(box, cache, 1, MEGABYTE / 2);
        const char *cleared = store_attached(box, cache, 2, MEGABYTE / 2);
        assert_int_not_equal(access(evicted, F_OK), 0);
        assert_int_equal(number_in(cache_verify(cache, NULL), "damaged"), 0);
        assert_int_equal(number_in(cache_clear(cache, NULL), "removed"), 1);
        assert_int_not_equal(access(cleared, F_OK), 0);
    }
    for (size_t i = 0; i < COUNT_OF(names); i++)
        assert_string_equal(sandbox_read(box, sandbox_printf(box, "cache/%s", names[i])),
                            "precious");
}

static void other_files_do_not_count_towards_the_size(void **state)
{
    struct sandbox *box = *state;
    write_in_cache(box, "attachments/film", sandbox_printf(box, "%*s", 4 << 20, ""));
    AUTO_CACHE struct cache *cache = open_cache(box, 4 * MEGABYTE);
    store_attached(box, cache, 1, MEGABYTE);
    assert_in_range(number_in(cache_stats(cache, NULL), "size"), MEGABYTE, 2 * MEGABYTE);
}

/* The names and contents of all that is in the directory. */
static const char *contents(struct sandbox *box)
{
    return sandbox_run(box, "sh", "-c", "cd \"$0\" && ls -A && cksum *", box->cache, NULL)->out;
}

static void assert_refused_untouched(struct sandbox *box, const char *name)
{
    const char *before = contents(box);
    struct error err;
    assert_null(cache_open(box->cache, MEGABYTE, &err));
    assert_contains(err.message, cache_file(box, name));
    assert_contains(err.message, "--cache-dir");
    assert_string_equal(contents(box), before);
    path_remove_tree(box->cache);
}

static void a_file_with_one_of_the_databases_names_is_refused(void **state)
{
    static const char *const names[] = { "cache.db", "cache.db-wal", "cache.db-shm",
                                         "cache.db-journal" };
    static const char *const texts[] = { "", "This is long enough to be taken for a header." };
    for (size_t i = 0; i < COUNT_OF(names) * COUNT_OF(texts); i++) {
        const char *name = names[i / COUNT_OF(texts)];
        write_in_cache(*state, name, texts[i % COUNT_OF(texts)]);
        assert_refused_untouched(*state, name);
    }
}

static void another_programs_database_is_refused(void **state)
{
    static const char *const scripts[] = {
        "CREATE TABLE mine (a); INSERT INTO mine VALUES (1)",
        "CREATE TABLE entry (id INTEGER PRIMARY KEY); PRAGMA user_version = 1",
        "PRAGMA journal_mode = WAL; CREATE TABLE mine (a)",
        "CREATE TABLE mine (a); PRAGMA user_version = -3",
        "CREATE TABLE mine (a); PRAGMA user_version = 20",
    };
    struct sandbox *box = *state;
    for (size_t i = 0; i < 2 * COUNT_OF(scripts); i++) {
        bool after_our_own = i % 2;
        if (after_our_own)
            cache_close(open_cache(box, MEGABYTE));
        write_in_cache(box, "cache.db", "");
        tamper(box, scripts[i / 2]);
        assert_refused_untouched(box, "cache.db");
    }
}

static void a_directory_that_is_replaced_under_the_cache_is_safe(void **state)
{
    struct sandbox *box = *state;
    AUTO_CACHE struct cache *cache = open_cache(box, MEGABYTE);
    store(cache, 1, 100);
    assert_int_equal(rename(box->cache, sandbox_path(box, "moved")), 0);
    assert_int_equal(mkdir(sandbox_path(box, "theirs"), 0700), 0);
    sandbox_write(box, "theirs/cache.db", "precious, and as long as a header");
    while (rename(sandbox_path(box, "theirs"), box->cache) < 0)
        path_remove_tree(box->cache); /* the cache's thread has made it again */

    assert_false(try_store(cache, 2, 100, NULL));
    assert_null(cache_clear(cache, NULL));
    assert_contains(sandbox_read(box, "cache/cache.db"), "precious");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(other_files_outlast_all_upkeep),
        sandbox_test(other_files_do_not_count_towards_the_size),
        sandbox_test(a_file_with_one_of_the_databases_names_is_refused),
        sandbox_test(another_programs_database_is_refused),
        sandbox_test(a_directory_that_is_replaced_under_the_cache_is_safe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
