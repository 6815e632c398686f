/* Opening the cache, and looking up and storing entries. */
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "daemon/cache/directory.h"
#include "daemon/cache/envelope.h"
#include "daemon/cache/evidence.h"
#include "daemon/cache/internal.h"
#include "shared/log.h"
#include "shared/paths.h"
#include "shared/units.h"

enum {
    /* Entries of one key differ in their evidence, as after a switch of branches. */
    MAX_ENTRIES_PER_KEY = 8,

    /* A job waits for its store, so that evicts little more than it adds, even if the limit has
     * just been lowered by gigabytes. */
    EVICTION_MARGIN = 1 << 20,
};

#define SELECT_ENTRY                                    \
    "SELECT id, key, envelope, attachment.name, stamp " \
    "FROM entry LEFT JOIN body USING (id) LEFT JOIN attachment USING (id) "

/* The daemon may have died in a store, or be back with a lower limit. */
static void tidy_after_opening(void *data)
{
    struct cache *cache = data;
    workspace_sweep(cache->workspace);
    struct session *session = database_write(cache->database);
    cache_sweep_attachments(cache, session);
    session_end(session, NULL);
    cache_evict(cache, UINT64_MAX);
}

static void write_backlog(void *cache)
{
    history_flush(cache);
}

/* A database that cannot be had just now, as on a full disk, is tried again at each use. */
static bool check_database(struct database *database, struct error *err)
{
    struct error cause;
    if (session_end(database_read(database), &cause))
        return true;
    if (cause.code != ERR_CACHE)
        return error_set(err, cause.code, "%s", cause.message);
    log_warning("%s; compiling without a cache for now", cause.message);
    return true;
}

static void cache_free(struct cache *cache)
{
    database_free(cache->database);
    backlog_free(cache->backlog);
    pthread_mutex_destroy(&cache->flushing);
    g_free(cache->attachments);
    g_free(cache->directory);
    g_free(cache);
}

struct cache *cache_open(const char *directory, uint64_t size_limit, struct error *err)
{
    uint64_t log_size = CLAMP(size_limit / 16, 64 << 10, 4 << 20);
    struct cache *cache = g_new0(struct cache, 1);
    cache->directory = g_canonicalize_filename(directory, NULL);
    cache->attachments = g_build_filename(cache->directory, "attachments", NULL);
    cache->size_limit = size_limit;
    pthread_mutex_init(&cache->flushing, NULL);
    cache->entry_room = size_limit - MIN(log_size, size_limit);
    cache->backlog = backlog_new((struct backlog_owner){
        .start = tidy_after_opening,
        .write = write_backlog,
        .free_job = history_free_job,
        .data = cache,
    });
    cache->database = database_new(cache->directory, log_size, cache->backlog);
    if (!check_database(cache->database, err)) {
        cache_free(cache);
        return NULL;
    }
    cache->workspace = workspace_new(cache->directory);
    backlog_start(cache->backlog);
    return cache;
}

void cache_close(struct cache *cache)
{
    if (!cache)
        return;
    backlog_stop(cache->backlog);
    history_flush(cache);
    workspace_free(cache->workspace);
    cache_free(cache);
}

const char *cache_scratch(const struct cache *cache)
{
    return workspace_path(cache->workspace);
}

void cache_rest(struct cache *cache)
{
    history_flush(cache);
    database_disconnect(cache->database);
    malloc_trim(0);
}

/* A row of SELECT_ENTRY, copied so that the connection is free while it is checked. */
struct stored {
    int64_t id;
    char *key, *attachment, *stamp;
    ProtobufCBinaryData envelope;
};

static struct stored copy_row(sqlite3_stmt *row)
{
    ProtobufCBinaryData envelope = row_blob(row, 2);
    return (struct stored){
        .id = sqlite3_column_int64(row, 0),
        .key = g_strdup(row_text(row, 1)),
        .envelope = bytes_copy(envelope.data, envelope.len),
        .attachment = g_strdup(row_text(row, 3)),
        .stamp = g_strdup(row_text(row, 4)),
    };
}

static void stored_clear(struct stored *stored)
{
    g_free(stored->key);
    g_free(stored->attachment);
    g_free(stored->stamp);
    free(stored->envelope.data);
}

static void set_attachment(Pb__Entry *entry, char *path)
{
    free(entry->attachment);
    entry->attachment = path;
}

static Pb__Entry *open_stored(const struct cache *cache, const struct stored *stored,
                              const char *key)
{
    AUTO_MESSAGE Pb__Entry *entry =
        envelope_unpack(&pb__entry__descriptor, stored->envelope, (struct seal){ .name = key });
    if (!entry || !entry->attachment)
        return TAKE(entry);
    set_attachment(entry, path_printf("%s/%s", cache->attachments, stored->attachment));
    struct tree_summary now = directory_summarize(entry->attachment);
    return strcmp(digest_text(&now.stamp).text, stored->stamp) == 0 ? TAKE(entry) : NULL;
}

static void remove_damaged(struct cache *cache, const struct stored *stored)
{
    struct session *session = database_write(cache->database);
    SQL_RUN(session, "DELETE FROM entry WHERE id = ?", sql_integer(stored->id));
    bool present = session_changes(session) > 0;
    cache_sweep_attachments(cache, session);

    /* If it has gone already, then it was evicted while we were reading it. */
    if (!session_end(session, NULL) || present) {
        log_warning("cache entry %s is damaged and will be built again", stored->key);
        backlog_count(cache->backlog, "damaged", 1);
    }
}

/* Ends the session. An index can be damaged too, so a caller that knows the key passes it. */
static struct found load_row(struct cache *cache, struct session *session, sqlite3_stmt *row,
                             const char *key)
{
    CLEANUP(stored_clear) struct stored stored = row ? copy_row(row) : (struct stored){ 0 };
    if (!session_end(session, NULL) || !row)
        return (struct found){ 0 };
    Pb__Entry *entry = open_stored(cache, &stored, key ? key : stored.key);
    if (!entry)
        remove_damaged(cache, &stored);
    return (struct found){ .id = stored.id, .entry = entry };
}

struct found cache_load_before(struct cache *cache, int64_t before)
{
    struct session *session = database_read(cache->database);
    sqlite3_stmt *row =
        SQL_ROW(session, SELECT_ENTRY "WHERE id < ? ORDER BY id DESC LIMIT 1", sql_integer(before));
    return load_row(cache, session, row, NULL);
}

static struct found load_by_key(struct cache *cache, const char *key, int64_t before)
{
    struct session *session = database_read(cache->database);
    sqlite3_stmt *row =
        SQL_ROW(session, SELECT_ENTRY "WHERE key = ? AND id < ? ORDER BY id DESC LIMIT 1",
                sql_text(key), sql_integer(before));
    return load_row(cache, session, row, key);
}

Pb__Entry *cache_lookup(struct cache *cache, const struct key *key, const Pb__Context *context,
                        char **change)
{
    struct digest_text name = digest_text(&key->digest);
    AUTO_FREE char *first_change = NULL;
    struct found found = { .id = INT64_MAX };
    *change = NULL;
    for (int i = 0; i < MAX_ENTRIES_PER_KEY; i++) {
        found = load_by_key(cache, name.text, found.id);
        if (found.id == 0)
            break;
        AUTO_FREE char *difference = NULL;
        if (found.entry && evidence_holds(found.entry, context, &difference)) {
            backlog_use(cache->backlog, found.id);
            return found.entry;
        }
        if (!first_change)
            first_change = found.entry ? TAKE(difference) : strdup("its entry was damaged");
        message_free(found.entry);
    }
    workspace_refresh(cache->workspace); /* a build comes next */
    *change = TAKE(first_change);
    return NULL;
}

Pb__Entry *cache_find(struct cache *cache, const char *alias, struct error *err)
{
    struct session *session = database_read(cache->database);
    sqlite3_stmt *row =
        SQL_ROW(session, SELECT_ENTRY "WHERE id = (SELECT max(id) FROM alias WHERE name = ?)",
                sql_text(alias));
    struct found found = load_row(cache, session, row, NULL);
    if (!found.entry)
        error_set(err, ERR_NOT_FOUND, "the cache has nothing named %s", alias);
    return found.entry;
}

/* An entry on its way in. */
struct deposit {
    struct digest_text key;
    const Pb__Job *job;
    Pb__Entry *entry;
    ProtobufCBinaryData envelope;
    struct tree_summary attachment;
};

static uint64_t deposit_size(const struct deposit *deposit)
{
    return deposit->envelope.len + deposit->attachment.disk_use;
}

/* Moved within the transaction, since a sweep by any daemon needs one too. */
static void insert_attachment(const struct cache *cache, struct session *session, int64_t id,
                              const struct deposit *deposit)
{
    AUTO_FREE char *name = attachment_name(&deposit->key);
    AUTO_FREE char *path = path_printf("%s/%s", cache->attachments, name);
    SQL_RUN(session, "INSERT INTO attachment VALUES (?, ?, ?, ?)", sql_integer(id), sql_text(name),
            sql_integer(deposit->attachment.disk_use),
            sql_text(digest_text(&deposit->attachment.stamp).text));
    if (session_changes(session) == 0)
        return;
    if (g_mkdir_with_parents(cache->attachments, 0700) < 0 ||
        rename(deposit->entry->attachment, path) < 0) {
        struct error err;
        error_set_errno(&err, "cannot move %s into the cache", deposit->entry->attachment);
        session_fail(session, &err);
        return;
    }
    set_attachment(deposit->entry, TAKE(path));
    cache_sweep_attachments(cache, session);
}

static bool insert(struct cache *cache, const struct deposit *deposit, struct error *err)
{
    const Pb__Entry *entry = deposit->entry;
    struct session *session = database_write(cache->database);
    SQL_RUN(session,
            "DELETE FROM entry WHERE id IN "
            "(SELECT id FROM entry WHERE key = ? ORDER BY used_us DESC LIMIT -1 OFFSET ?)",
            sql_text(deposit->key.text), sql_integer(MAX_ENTRIES_PER_KEY - 1));
    SQL_RUN(
        session,
        "INSERT INTO entry (key, kind, label, size, cost_us, used_us) VALUES (?, ?, ?, ?, ?, ?)",
        sql_text(deposit->key.text), sql_text(deposit->job->kind), sql_text(deposit->job->label),
        sql_integer(deposit_size(deposit)), sql_integer(entry->cost_us),
        sql_integer(g_get_real_time()));
    int64_t id = session_inserted_id(session);
    SQL_RUN(session, "INSERT INTO body VALUES (?, ?)", sql_integer(id),
            sql_blob(deposit->envelope));
    for (size_t i = 0; i < entry->n_aliases; i++)
        SQL_RUN(session, "INSERT OR IGNORE INTO alias VALUES (?, ?)", sql_integer(id),
                sql_text(entry->aliases[i]));
    if (entry->attachment)
        insert_attachment(cache, session, id, deposit);
    return session_end(session, err);
}

/* One entry may not drive out nearly all the others. */
static bool check_fits(const struct cache *cache, const struct deposit *deposit, struct error *err)
{
    uint64_t size = deposit_size(deposit);
    if (!deposit->envelope.data)
        return error_set(err, ERR_LIMIT, "the result is too large to store");
    return size <= cache->entry_room / 4 * 3 ||
           error_set(err, ERR_LIMIT, "an entry of %s is too large for --cache-size %s",
                     format_size(size).text, format_size(cache->size_limit).text);
}

static bool insert_or_retry(struct cache *cache, const struct deposit *deposit, struct error *err)
{
    unsigned replaced = database_replacements(cache->database);
    return insert(cache, deposit, err) ||
           (database_replacements(cache->database) != replaced && insert(cache, deposit, err));
}

bool cache_store(struct cache *cache, const struct key *key, const Pb__Job *job, Pb__Entry *entry,
                 struct error *err)
{
    struct deposit deposit = { .key = digest_text(&key->digest), .job = job, .entry = entry };
    deposit.envelope = envelope_pack(entry, (struct seal){ .name = deposit.key.text });
    if (entry->attachment)
        deposit.attachment = directory_summarize(entry->attachment);
    bool stored = check_fits(cache, &deposit, err) && insert_or_retry(cache, &deposit, err);
    free(deposit.envelope.data);

    backlog_count(cache->backlog, stored ? "stores" : "failed_stores", 1);
    if (stored)
        cache_evict(cache, deposit_size(&deposit) + EVICTION_MARGIN);
    return stored;
}
