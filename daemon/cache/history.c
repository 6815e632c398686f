/* Recording jobs and counters. A miss is explained as it is written, by comparing its key with
 * its precedent: the last key that had the same label. */
#include "daemon/cache/history.h"

#include <string.h>

#include "daemon/cache/envelope.h"
#include "daemon/cache/explain.h"
#include "daemon/cache/internal.h"
#include "daemon/cache/secrets.h"

enum {
    MAX_TEXT = 400, /* of a label or a message */
};

/* A job_record that owns what it points to. */
struct ended_job {
    struct key *key;
    struct digest_text name, parent; /* `parent` is empty unless this is a stage */
    Pb__Source source;
    char *kind, *label, *error, *change, *uncached_reason;
    int64_t ended_us, elapsed_us;
};

static char *copy_text(const char *text)
{
    return text ? g_utf8_make_valid(text, strnlen(text, MAX_TEXT)) : NULL;
}

/* A message may quote a flag or a line of source. */
static char *copy_message(const char *message)
{
    g_autofree char *cut = copy_text(message);
    return cut ? secrets_hide(cut, strlen(cut)) : NULL;
}

void history_free_job(void *job)
{
    struct ended_job *ended = job;
    key_free(ended->key);
    g_free(ended->kind);
    g_free(ended->label);
    g_free(ended->error);
    g_free(ended->change);
    g_free(ended->uncached_reason);
    g_free(ended);
}

static const struct {
    const char *name, *job_counter, *stage_counter;
} sources[] = {
    [PB__SOURCE__COMPILED] = { "compiled", "misses", "stage_misses" },
    [PB__SOURCE__CACHE] = { "cache", "hits", "stage_hits" },
    [PB__SOURCE__JOINED] = { "joined", "joined", "stage_joined" },
    [PB__SOURCE__REMOTE] = { "remote", "remote_hits", "stage_remote_hits" },
};

static void count_job(struct backlog *backlog, const struct job_record *record)
{
    bool reused = !record->parent && record->source != PB__SOURCE__COMPILED;
    if (reused && record->cost_us > record->elapsed_us)
        backlog_count(backlog, "time_saved_us", record->cost_us - record->elapsed_us);
    if (record->parent)
        backlog_count(backlog, sources[record->source].stage_counter, 1);
    else if (record->failure)
        backlog_count(backlog, record->failure->code == ERR_CANCELLED ? "cancelled" : "errors", 1);
    else if (record->uncached_reason)
        backlog_count(backlog, "uncached", 1);
    else
        backlog_count(backlog, sources[record->source].job_counter, 1);
}

void history_record(struct cache *cache, const struct job_record *record)
{
    if (!record->key)
        return;
    count_job(cache->backlog, record);
    struct ended_job *job = g_new(struct ended_job, 1);
    *job = (struct ended_job){
        .key = key_share(record->key),
        .name = digest_text(&record->key->digest),
        .source = record->source,
        .kind = copy_text(record->job->kind),
        .label = copy_text(record->job->label ? record->job->label : ""),
        .error = copy_message(record->failure ? record->failure->message : NULL),
        .change = copy_message(record->change),
        .uncached_reason = copy_message(record->uncached_reason),
        .ended_us = g_get_real_time(),
        .elapsed_us = record->elapsed_us,
    };
    if (record->parent)
        job->parent = digest_text(&record->parent->digest);
    backlog_add_job(cache->backlog, job, record->source == PB__SOURCE__COMPILED);
}

void history_count(struct cache *cache, const char *counter)
{
    backlog_count(cache->backlog, counter, 1);
}

/* The history takes its room from the entries, so it is shorter in a small cache. */
static int64_t max_jobs(const struct cache *cache)
{
    return CLAMP(cache->size_limit >> 15, 16, 1000);
}

static uint64_t max_precedent_bytes(const struct cache *cache)
{
    return MIN(cache->size_limit / 16, 32 << 20);
}

struct precedent {
    char *label, *key; /* null if there is no precedent */
    bool failed;
    Pb__KeyText *text; /* null too if it has been cleared */
};

static void precedent_clear(struct precedent *precedent)
{
    g_free(precedent->label);
    g_free(precedent->key);
    message_free(precedent->text);
}

/* A new label is compared with the last job of its kind, of which it may be an edited copy. */
static struct precedent find_precedent(struct session *session, const struct ended_job *job)
{
    sqlite3_stmt *row =
        SQL_ROW(session,
                "SELECT label, key, failed, envelope FROM precedent WHERE id = coalesce("
                "(SELECT id FROM precedent WHERE kind = ?1 AND label = ?2),"
                "(SELECT id FROM precedent WHERE +kind = ?1 ORDER BY id DESC LIMIT 1))",
                sql_text(job->kind), sql_text(job->label));
    if (!row)
        return (struct precedent){ 0 };
    struct precedent precedent = {
        .label = g_utf8_make_valid(row_text(row, 0), -1),
        .key = g_strdup(row_text(row, 1)),
        .failed = sqlite3_column_int(row, 2),
    };
    precedent.text = envelope_unpack(&pb__key_text__descriptor, row_blob(row, 3),
                                     (struct seal){ .name = precedent.key });
    sqlite3_reset(row);
    return precedent;
}

static json_t *describe_miss(const struct ended_job *job, const struct precedent *precedent)
{
    if (job->uncached_reason)
        return json_sprintf("it cannot be cached: %s", job->uncached_reason);
    if (job->change)
        return json_string(job->change);
    if (!precedent->key)
        return json_sprintf("it is the first %s job on record", job->kind);
    if (g_str_equal(precedent->key, job->name.text))
        return json_string(precedent->failed ? "it failed last time, and failures are not cached"
                                             : "nothing changed, but its entry was evicted, "
                                               "cleared or could not be stored");
    if (g_str_equal(precedent->label, job->label))
        return json_string("it changed since the last time");
    return json_sprintf("it is new; the %s job before it was %s", job->kind,
                        *precedent->label ? precedent->label : "unnamed");
}

/* JSON text. */
static char *explain_miss(struct session *session, const struct ended_job *job,
                          const Pb__KeyText *text)
{
    CLEANUP(precedent_clear) struct precedent precedent = find_precedent(session, job);
    bool compare = precedent.text && !job->change && !job->uncached_reason;
    json_auto_t *explanation =
        json_pack("{so so}", "reason", describe_miss(job, &precedent), "changes",
                  compare ? explain_difference(precedent.text, text) : json_array());
    return json_dumps(explanation, JSON_COMPACT);
}

static bool is_precedent(struct session *session, const struct ended_job *job)
{
    return SQL_INTEGER(session,
                       "SELECT key = ? AND failed = ? AND length(envelope) > 0 FROM precedent "
                       "WHERE kind = ? AND label = ?",
                       sql_text(job->name.text), sql_integer(job->error != NULL),
                       sql_text(job->kind), sql_text(job->label));
}

static void set_precedent(struct session *session, const struct ended_job *job,
                          const Pb__KeyText *text)
{
    ProtobufCBinaryData envelope = envelope_pack(text, (struct seal){ .name = job->name.text });
    if (envelope.data)
        SQL_RUN(session,
                "REPLACE INTO precedent (kind, label, key, failed, envelope) VALUES (?,?,?,?,?)",
                sql_text(job->kind), sql_text(job->label), sql_text(job->name.text),
                sql_integer(job->error != NULL), sql_blob(envelope));
    free(envelope.data);
}

static void write_job(void *element, void *session)
{
    const struct ended_job *job = element;
    bool missed = job->source == PB__SOURCE__COMPILED;
    bool known = is_precedent(session, job);
    AUTO_MESSAGE Pb__KeyText *text = missed || !known ? explain_key(job->key) : NULL;
    AUTO_FREE char *explanation = missed ? explain_miss(session, job, text) : NULL;
    if (!known)
        set_precedent(session, job, text);
    SQL_RUN(session, "INSERT INTO job VALUES (NULL, ?, nullif(?, ''), ?, ?, ?, ?, ?, ?, ?)",
            sql_text(job->name.text), sql_text(job->parent.text), sql_text(job->kind),
            sql_text(job->label), sql_text(sources[job->source].name), sql_integer(job->ended_us),
            sql_integer(job->elapsed_us), sql_text(job->error), sql_text(explanation));
}

/* Misses are counted apart, so that no number of hits pushes out the miss that needs explaining. */
static void forget_old_jobs(const struct cache *cache, struct session *session)
{
    for (int missed = 0; missed <= 1; missed++)
        SQL_RUN(session,
                "DELETE FROM job WHERE (explanation NOTNULL) = ?1 AND id <= (SELECT id FROM job "
                "WHERE (explanation NOTNULL) = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)",
                sql_integer(missed), sql_integer(max_jobs(cache)));
    SQL_RUN(session,
            "DELETE FROM precedent WHERE id <= (SELECT id FROM (SELECT id, count(*) OVER newer AS "
            "n, sum(length(envelope)) OVER newer AS size FROM precedent WINDOW newer AS "
            "(ORDER BY id DESC)) WHERE n > ? OR size > ? LIMIT 1)",
            sql_integer(2 * max_jobs(cache)), sql_integer(max_precedent_bytes(cache)));
}

static void write_count(void *name, void *amount, void *session)
{
    SQL_RUN(
        session,
        "INSERT INTO counter VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = value + ?2",
        sql_text(name), sql_integer(*(const int64_t *)amount));
}

static void write_use(void *element, void *unused, void *session)
{
    (void)unused;
    const struct entry_use *use = element;
    SQL_RUN(session, "UPDATE entry SET hits = hits + ?, used_us = ? WHERE id = ?",
            sql_integer(use->hits), sql_integer(use->used_us), sql_integer(use->id));
}

void history_write_uses(struct cache *cache, struct session *session)
{
    g_autoptr(GHashTable) uses = backlog_take_uses(cache->backlog);
    g_hash_table_foreach(uses, write_use, session);
}

void history_flush(struct cache *cache)
{
    pthread_mutex_lock(&cache->flushing);
    if (!backlog_is_empty(cache->backlog)) {
        struct session *session = database_write(cache->database);
        struct arrears arrears = backlog_take(cache->backlog);
        history_write_uses(cache, session);
        g_hash_table_foreach(arrears.counts, write_count, session);
        g_queue_foreach(&arrears.jobs, write_job, session);
        if (arrears.jobs.length > 0)
            forget_old_jobs(cache, session);
        backlog_settle(cache->backlog, &arrears, session_end(session, NULL));
    }
    pthread_mutex_unlock(&cache->flushing);
}
