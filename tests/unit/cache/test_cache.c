#include "daemon/cache/directory.h"
#include "daemon/cache/evidence.pb-c.h"
#include "tests/support/caches.h"

static bool lists_share_a_key(char **a, size_t a_count, char **b, size_t b_count)
{
    struct key *first = key_new("test"), *second = key_new("test");
    key_add_list(first, "flags", a, a_count);
    key_add_list(second, "flags", b, b_count);
    key_seal(first);
    key_seal(second);
    bool equal = digest_equal(&first->digest, &second->digest);
    key_free(first);
    key_free(second);
    return equal;
}

static void different_lists_have_different_keys(void **state)
{
    (void)state;
    assert_true(lists_share_a_key((char *[]){ "a", "b" }, 2, (char *[]){ "a", "b" }, 2));
    assert_false(lists_share_a_key((char *[]){ "a", "b" }, 2, (char *[]){ "b", "a" }, 2));
    assert_false(lists_share_a_key((char *[]){ "a", "b" }, 2, (char *[]){ "a\nb" }, 1));
    assert_false(lists_share_a_key((char *[]){ "a\\nb" }, 1, (char *[]){ "a\nb" }, 1));
    assert_false(lists_share_a_key((char *[]){ "" }, 1, NULL, 0));
}

static void a_key_holds_the_build_id(void **state)
{
    struct sandbox *box = *state;
    const char *notes =
        sandbox_run(box, "readelf", "-n", sandbox_printf(box, "/proc/%d/exe", getpid()), NULL)->out;
    assert_contains(notes, "Build ID: ");
    g_autofree char *id = g_strndup(strstr(notes, "Build ID: ") + strlen("Build ID: "), 40);

    struct key *key = sandbox_own(box, key_new("test"), (GDestroyNotify)key_free);
    size_t size;
    const char *value =
        g_bytes_get_data(g_array_index(key->parts, struct key_part, 1).value, &size);
    assert_non_null(g_strstr_len(value, size, id));
}

static void entries_survive_a_rest_and_a_restart(void **state)
{
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    assert_false(hits(cache, 1));
    store(cache, 1, 100000);
    assert_true(hits(cache, 1));
    cache_rest(cache);
    assert_true(hits(cache, 1));
    cache_close(cache);
    cache = open_cache(*state, 10 * MEGABYTE);
    assert_true(hits(cache, 1));
    assert_false(hits(cache, 2));
}

static void store_for_directory(struct cache *cache, char *directory, size_t size)
{
    AUTO_MESSAGE Pb__Entry *entry = numbered_entry(1, size);
    Pb__Evidence evidence = PB__EVIDENCE__INIT;
    evidence.directory = directory;
    MESSAGE_APPEND(entry, evidence, message_pack(&evidence));
    assert_true(store_entry(cache, 1, entry, NULL));
}

/* The size of the module that is found, or 0. */
static size_t look_up_from(struct cache *cache, char *directory, char **change)
{
    Pb__Context context = PB__CONTEXT__INIT;
    context.directory = directory;
    struct key *key = numbered_key(1);
    AUTO_MESSAGE Pb__Entry *entry = cache_lookup(cache, key, &context, change);
    key_free(key);
    return entry ? entry->product->module.len : 0;
}

static void evidence_chooses_among_the_entries_of_a_key(void **state)
{
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    store_for_directory(cache, "/usr", 10);
    store_for_directory(cache, "/etc", 20);
    AUTO_FREE char *change = NULL;
    assert_int_equal(look_up_from(cache, "/usr", &change), 10);
    assert_int_equal(look_up_from(cache, "/etc", &change), 20);
    assert_null(change);
    assert_int_equal(look_up_from(cache, "/", &change), 0);
    assert_contains(change, "/etc");

    for (int i = 0; i < 20; i++)
        store_for_directory(cache, "/var", 30);
    assert_int_equal(number_in(cache_stats(cache, NULL), "entries"), 8);
}

static void an_alias_finds_its_newest_entry(void **state)
{
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    for (int i = 1; i <= 2; i++) {
        AUTO_MESSAGE Pb__Entry *entry = numbered_entry(i, i);
        MESSAGE_APPEND(entry, aliases, strdup("name"));
        assert_true(store_entry(cache, i, entry, NULL));
    }
    struct error err;
    AUTO_MESSAGE Pb__Entry *found = cache_find(cache, "name", &err);
    assert_int_equal(found->product->module.len, 2);

    assert_int_equal(number_in(cache_clear(cache, NULL), "removed"), 2);
    assert_null(cache_find(cache, "name", &err));
    assert_int_equal(err.code, ERR_NOT_FOUND);
}

static void an_attachment_comes_and_goes_with_its_entry(void **state)
{
    AUTO_CACHE struct cache *cache = open_cache(*state, 10 * MEGABYTE);
    const char *file = store_attached(*state, cache, 1, 4 * MEGABYTE);
    AUTO_MESSAGE Pb__Entry *entry = look_up(cache, 1);
    assert_true(g_str_has_prefix(file, entry->attachment));
    assert_int_equal(access(file, R_OK), 0);

    store_attached(*state, cache, 2, 4 * MEGABYTE);
    store_attached(*state, cache, 3, 4 * MEGABYTE);
    assert_false(hits(cache, 1));
    assert_int_equal(access(file, F_OK), -1);
    assert_true(hits(cache, 2));
}

static void disk_use_stays_near_the_limit(void **state)
{
    struct sandbox *box = *state;
    AUTO_CACHE struct cache *cache = open_cache(box, 10 * MEGABYTE);
    uint64_t most = 0;
    for (int i = 0; i < 1000; i++) {
        store(cache, i, 1 + i * 7919 % 200000);
        assert_true(hits(cache, 0)); /* in constant use, so never the one to go */
        most = MAX(most, directory_summarize(box->cache).disk_use);
    }
    assert_in_range(most, 9 * MEGABYTE, 11 * MEGABYTE);
    assert_false(hits(cache, 1));
    assert_true(hits(cache, 950));
    assert_int_equal(counter(cache, "evictions") + number_in(cache_stats(cache, NULL), "entries"),
                     1000);

    cache_close(cache);
    cache = open_cache(box, MEGABYTE);
    WAIT_UNTIL(directory_summarize(box->cache).disk_use < MEGABYTE * 5 / 4);
    assert_true(hits(cache, 950));
}

static void a_store_does_not_pay_for_a_lowered_limit(void **state)
{
    AUTO_CACHE struct cache *small = open_cache(*state, 2 * MEGABYTE);
    store(small, 0, 1000);
    AUTO_CACHE struct cache *large = open_cache(*state, 100 * MEGABYTE);
    WAIT_UNTIL(counter(large, "stores") == 1); /* written after the upkeep that follows opening */
    for (int i = 1; i <= 100; i++)
        store(large, i, 100000);

    store(small, 101, 100000);
    assert_in_range(number_in(cache_stats(small, NULL), "entries"), 80, 99);
}

static void an_oversize_entry_evicts_nothing(void **state)
{
    AUTO_CACHE struct cache *cache = open_cache(*state, MEGABYTE);
    store(cache, 1, 1000);
    struct error err;
    assert_false(try_store(cache, 2, 2 * MEGABYTE, &err));
    assert_contains(err.message, "--cache-size");
    assert_true(hits(cache, 1));
}

/* Bytes read stand in for time: a scan of any table or index would read megabytes. */
static void a_hundred_thousand_entries_are_never_scanned(void **state)
{
    struct sandbox *box = *state;
    cache_close(open_cache(box, MEGABYTE));
    tamper(box, "PRAGMA synchronous = OFF;"
                "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n LIMIT 100000) "
                "INSERT INTO entry SELECT i, printf('%051d', i), 'test', NULL, 1, 1, 0, i FROM n;"
                "INSERT INTO body SELECT id, x'00' FROM entry;"
                "INSERT INTO alias SELECT id, id FROM entry");
    uint64_t full = directory_summarize(box->cache).disk_use / 15 * 16;

    long before = process_number(getpid(), "io", "rchar:");
    AUTO_CACHE struct cache *cache = open_cache(box, full);
    store(cache, 1, 100000);
    assert_true(hits(cache, 1));
    assert_false(hits(cache, 2));
    assert_null(cache_find(cache, "absent", NULL));
    cache_rest(cache);
    /* The upkeep that follows opening may still be evicting, and counts when it is done. */
    WAIT_UNTIL(counter(cache, "evictions") + number_in(cache_stats(cache, NULL), "entries") ==
               100001);
    assert_true(counter(cache, "evictions") > 0);
    assert_in_range(process_number(getpid(), "io", "rchar:") - before, 0, 4 * MEGABYTE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(different_lists_have_different_keys),
        sandbox_test(a_key_holds_the_build_id),
        sandbox_test(entries_survive_a_rest_and_a_restart),
        sandbox_test(evidence_chooses_among_the_entries_of_a_key),
        sandbox_test(an_alias_finds_its_newest_entry),
        sandbox_test(an_attachment_comes_and_goes_with_its_entry),
        sandbox_test(disk_use_stays_near_the_limit),
        sandbox_test(a_store_does_not_pay_for_a_lowered_limit),
        sandbox_test(an_oversize_entry_evicts_nothing),
        sandbox_test(a_hundred_thousand_entries_are_never_scanned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
