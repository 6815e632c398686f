/* Eviction, and the reports and repairs of `compilectl cache`. */
#include "daemon/cache/directory.h"
#include "daemon/cache/history.h"
#include "daemon/cache/internal.h"
#include "daemon/cache/memo.h"
#include "proto/message.h"

enum {
    /* Short transactions keep the log small, and let stores in between. */
    EVICTIONS_PER_TRANSACTION = 64,
    MAX_LISTED = 1000,
};

/* Bytes in the database and the attachments. */
static uint64_t cache_size(struct session *session)
{
    int64_t pages =
        SQL_INTEGER(session, "PRAGMA page_count") - SQL_INTEGER(session, "PRAGMA freelist_count");
    return pages * DATABASE_PAGE_SIZE + SQL_INTEGER(session, "SELECT sum(size) FROM attachment");
}

static bool evict_one(struct session *session)
{
    SQL_RUN(session,
            "DELETE FROM entry WHERE id = (SELECT id FROM entry ORDER BY used_us LIMIT 1)");
    return session_changes(session) > 0;
}

static int evict_some(struct cache *cache, struct session *session, uint64_t target)
{
    int evicted = 0;
    history_write_uses(cache, session);
    while (evicted < EVICTIONS_PER_TRANSACTION && cache_size(session) > target &&
           evict_one(session))
        evicted++;
    cache_sweep_attachments(cache, session);
    return evicted;
}

void cache_evict(struct cache *cache, uint64_t enough)
{
    uint64_t target = 0;
    for (int evicted = EVICTIONS_PER_TRANSACTION; evicted == EVICTIONS_PER_TRANSACTION;) {
        struct session *session = database_write(cache->database);
        uint64_t size = cache_size(session);
        if (target == 0)
            target = MAX(cache->entry_room, size - MIN(size, enough));
        evicted = size > target ? evict_some(cache, session, target) : 0;
        if (!session_end(session, NULL))
            return;
        backlog_count(cache->backlog, "evictions", evicted);
    }
}

json_t *session_report(struct session *session, json_t *report, struct error *err)
{
    if (session_end(session, err))
        return report;
    json_decref(report);
    return NULL;
}

/* The directory may hold a user's files too, and any number of them. */
static uint64_t disk_use(const struct cache *cache, struct session *session)
{
    static const char *const names[] = { DATABASE_FILE_NAME, DATABASE_FILE_NAME "-wal",
                                         DATABASE_FILE_NAME "-shm", MEMO_FILE_NAME };
    uint64_t total = SQL_INTEGER(session, "SELECT sum(size) FROM attachment");
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *path = g_build_filename(cache->directory, names[i], NULL);
        total += directory_summarize(path).disk_use;
    }
    return total;
}

json_t *cache_stats(struct cache *cache, struct error *err)
{
    json_t *counters = history_counters(cache);
    g_autofree char *directory = g_utf8_make_valid(cache->directory, -1);
    struct session *session = database_read(cache->database);
    json_int_t size = disk_use(cache, session);
    json_t *kinds = SQL_OBJECTS(session, "SELECT * FROM tally WHERE entries > 0");
    json_int_t entries = SQL_INTEGER(session, "SELECT sum(entries) FROM tally");
    json_t *report = json_pack("{ss si sI sI sI so so}", "directory", directory, "schema",
                               SCHEMA_VERSION, "entries", entries, "size", size, "size_limit",
                               (json_int_t)cache->size_limit, "kinds", kinds, "counters", counters);
    return session_report(session, report, err);
}

json_t *cache_list(struct cache *cache, struct error *err)
{
    history_flush(cache);
    struct session *session = database_read(cache->database);
    json_t *entries = SQL_OBJECTS(session,
                                  "SELECT key, kind, label, size, cost_us, hits, used_us "
                                  "FROM entry ORDER BY used_us DESC LIMIT ?",
                                  sql_integer(MAX_LISTED));
    json_int_t total = SQL_INTEGER(session, "SELECT sum(entries) FROM tally");
    return session_report(session, json_pack("{so sI}", "entries", entries, "total", total), err);
}

static void check_structure(struct cache *cache)
{
    struct session *session = database_write(cache->database);
    sqlite3_stmt *verdict = SQL_ROW(session, "PRAGMA integrity_check(1)");
    if (verdict && !g_str_equal(row_text(verdict, 0), "ok"))
        session_condemn(session, row_text(verdict, 0));
    cache_sweep_attachments(cache, session);
    session_end(session, NULL);
}

json_t *cache_verify(struct cache *cache, struct error *err)
{
    unsigned replacements = database_replacements(cache->database);
    check_structure(cache);
    json_int_t checked = 0, damaged = 0;
    for (struct found found = { .id = INT64_MAX };
         (found = cache_load_before(cache, found.id)).id != 0; checked++) {
        damaged += !found.entry;
        message_free(found.entry);
    }
    json_t *report = json_pack("{sI sI sb}", "checked", checked, "damaged", damaged, "replaced",
                               database_replacements(cache->database) != replacements);
    return session_report(database_read(cache->database), report, err);
}
