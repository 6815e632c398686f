/* A cache in a sandbox, with entries that are told apart by a number. */
#pragma once

#include <sqlite3.h>

#include "daemon/cache/history.h"
#include "tests/support/support.h"

#define MEGABYTE ((uint64_t)1 << 20)
#define AUTO_CACHE CLEANUP(release_cache)

static inline void release_cache(struct cache **cache)
{
    cache_close(*cache);
}

static inline struct cache *open_cache(struct sandbox *box, uint64_t size_limit)
{
    struct error err;
    struct cache *cache = cache_open(box->cache, size_limit, &err);
    assert_ok(cache, err);
    return cache;
}

static inline const char *cache_file(struct sandbox *box, const char *name)
{
    return sandbox_printf(box, "%s/%s", box->cache, name);
}

/* Runs SQL behind the cache's back. */
static inline void tamper(struct sandbox *box, const char *script)
{
    sqlite3 *database;
    assert_int_equal(sqlite3_open(cache_file(box, "cache.db"), &database), SQLITE_OK);
    sqlite3_busy_timeout(database, PATIENCE_MS);
    if (sqlite3_exec(database, script, NULL, NULL, NULL) != SQLITE_OK)
        fail_msg("%s: %s", script, sqlite3_errmsg(database));
    sqlite3_close(database);
}

/* Takes the report. */
static inline json_int_t number_in(json_t *report, const char *name)
{
    G_GNUC_UNUSED json_auto_t *owned = report;
    assert_true(json_is_integer(json_object_get(report, name)));
    return json_integer_value(json_object_get(report, name));
}

static inline json_int_t counter(struct cache *cache, const char *name)
{
    return number_in(history_counters(cache), name);
}

static inline struct key *numbered_key(int number)
{
    struct key *key = key_new("test");
    key_add(key, "number", &number, sizeof number);
    key_seal(key);
    return key;
}

/* Its module does not compress, and follows from the number. */
static inline Pb__Entry *numbered_entry(int number, size_t size)
{
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    entry->product = message_new(&pb__product__descriptor);
    uint8_t *bytes = malloc(size + 1);
    uint64_t state = number;
    for (size_t i = 0; i < size; i++)
        bytes[i] = (state = state * 6364136223846793005U + 1442695040888963407U) >> 56;
    MESSAGE_SET(entry->product, module, ((ProtobufCBinaryData){ size, bytes }));
    return entry;
}

static inline bool store_entry(struct cache *cache, int number, Pb__Entry *entry, struct error *err)
{
    struct key *key = numbered_key(number);
    Pb__Job job = PB__JOB__INIT;
    job.kind = "test";
    bool stored = cache_store(cache, key, &job, entry, err);
    key_free(key);
    return stored;
}

static inline bool try_store(struct cache *cache, int number, size_t size, struct error *err)
{
    AUTO_MESSAGE Pb__Entry *entry = numbered_entry(number, size);
    return store_entry(cache, number, entry, err);
}

static inline void store(struct cache *cache, int number, size_t size)
{
    struct error err;
    assert_ok(try_store(cache, number, size, &err), err);
}

static inline Pb__Entry *look_up(struct cache *cache, int number)
{
    struct key *key = numbered_key(number);
    AUTO_FREE char *change = NULL;
    Pb__Entry *entry = cache_lookup(cache, key, NULL, &change);
    key_free(key);
    return entry;
}

/* A hit must be the entry that was stored. */
static inline bool hits(struct cache *cache, int number)
{
    AUTO_MESSAGE Pb__Entry *entry = look_up(cache, number);
    if (!entry)
        return false;
    ProtobufCBinaryData module = entry->product->module;
    AUTO_MESSAGE Pb__Entry *expected = numbered_entry(number, module.len);
    assert_true(module.len > 0);
    assert_int_equal(memcmp(module.data, expected->product->module.data, module.len), 0);
    return true;
}

/* Returns where the attachment's one file has gone. */
static inline const char *store_attached(struct sandbox *box, struct cache *cache, int number,
                                         size_t size)
{
    AUTO_MESSAGE Pb__Entry *entry = numbered_entry(number, 16);
    entry->attachment = g_strdup_printf("%s/%d", cache_scratch(cache), number);
    assert_int_equal(g_mkdir_with_parents(entry->attachment, 0700), 0);
    g_autofree char *contents = g_strnfill(size, 'x');
    assert_true(g_file_set_contents_full(sandbox_printf(box, "%s/file", entry->attachment),
                                         contents, size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
    struct error err;
    assert_ok(store_entry(cache, number, entry, &err), err);
    return sandbox_printf(box, "%s/file", entry->attachment);
}

static inline const char *write_sine_graph(struct sandbox *box, int length, int stage)
{
    return sandbox_write(
        box, "sine.txt",
        sandbox_printf(box,
                       "class Sine(torch.nn.Module):\n"
                       "    def forward(self, x: \"f32[%d]\"):\n"
                       "        # Annotation: {'pp_stage': %d}\n"
                       "        wave: \"f32[%d]\" = torch.ops.aten.sin.default(x)\n"
                       "        return (wave,)\n",
                       length, stage, length));
}
