/* Reports from the history. */
#include "daemon/cache/history.h"
#include "daemon/cache/internal.h"

enum {
    MAX_RECENT = 200,
    MAX_STAGE_DEPTH = 4,
    MAX_STAGES = 64,
};

#define SELECT_JOB                                                                             \
    "SELECT id, key, kind, label, source, iif(error ISNULL, 'ok', 'error') AS status, error, " \
    "ended_us, elapsed_us, explanation FROM job "

static void add_count(void *name, void *amount, void *counters)
{
    json_int_t total = json_integer_value(json_object_get(counters, name)) + *(int64_t *)amount;
    json_object_set_new(counters, name, json_integer(total));
}

/* Never fails: without a database there are still the counts that could not be written. */
json_t *history_counters(struct cache *cache)
{
    static const char *const always_shown[] = {
        "hits",          "misses", "joined",        "uncached",  "errors",
        "time_saved_us", "stores", "failed_stores", "evictions", "damaged",
    };
    json_t *counters = json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(always_shown); i++)
        json_object_set_new(counters, always_shown[i], json_integer(0));

    pthread_mutex_lock(&cache->flushing);
    struct session *session = database_read(cache->database);
    for (sqlite3_stmt *row = SQL_ROW(session, "SELECT name, value FROM counter"); row;
         row = session_next(session, row))
        add_count((void *)row_text(row, 0), &(int64_t){ sqlite3_column_int64(row, 1) }, counters);
    session_end(session, NULL);
    backlog_visit_counts(cache->backlog, add_count, counters);
    pthread_mutex_unlock(&cache->flushing);
    return counters;
}

/* Makes rows of SELECT_JOB fit to show, and returns them. */
static json_t *present(json_t *jobs)
{
    size_t i;
    json_t *job;
    json_array_foreach(jobs, i, job)
    {
        const char *text = json_string_value(json_object_get(job, "explanation"));
        json_object_update_new(job, json_loads(text, 0, NULL));
        json_object_del(job, "explanation");
    }
    return jobs;
}

json_t *history_recent(struct cache *cache, struct error *err)
{
    history_flush(cache);
    struct session *session = database_read(cache->database);
    json_t *jobs = SQL_OBJECTS(session, SELECT_JOB "WHERE parent ISNULL ORDER BY id DESC LIMIT ?",
                               sql_integer(MAX_RECENT));
    return session_report(session, json_pack("{so}", "jobs", present(jobs)), err);
}

/* A job's stages are those that ended while it ran. */
static void add_stages(struct session *session, json_t *job, int depth)
{
    if (depth == MAX_STAGE_DEPTH || !json_object_get(job, "reason"))
        return;
    json_t *stages = SQL_OBJECTS(
        session,
        SELECT_JOB "WHERE parent = ?2 AND id < ?1 AND id > (SELECT coalesce(max(id), 0) FROM job "
                   "WHERE key = ?2 AND id < ?1 AND explanation NOTNULL) "
                   "ORDER BY explanation ISNULL, id LIMIT ?3",
        sql_integer(json_integer_value(json_object_get(job, "id"))),
        sql_text(json_string_value(json_object_get(job, "key"))), sql_integer(MAX_STAGES));
    json_object_set_new(job, "stages", present(stages));
    for (size_t i = 0; i < json_array_size(stages); i++)
        add_stages(session, json_array_get(stages, i), depth + 1);
}

/* Of the jobs that match: one that a client sent before a stage, a miss before a hit, and then the
 * latest. A path matches by its end, since it may have been given from another directory. */
static json_t *find_job(struct session *session, const char *subject)
{
    json_auto_t *matches =
        SQL_OBJECTS(session,
                    SELECT_JOB "WHERE iif(?1 ISNULL, explanation NOTNULL, label = ?1"
                               " OR substr(label, -length(?1) - 1) = '/' || ?1"
                               " OR substr(?1, -length(label) - 1) = '/' || label"
                               " OR (length(?1) >= 4 AND substr(key, 1, length(?1)) = ?1)) "
                               "ORDER BY parent NOTNULL, explanation ISNULL, id DESC LIMIT 1",
                    sql_text(subject));
    return json_incref(json_array_get(present(matches), 0));
}

json_t *history_why(struct cache *cache, const char *subject, struct error *err)
{
    history_flush(cache);
    struct session *session = database_read(cache->database);
    json_t *job = find_job(session, subject);
    if (job) {
        add_stages(session, job, 0);
        json_int_t hits = SQL_INTEGER(
            session, "SELECT count(*) FROM job WHERE key = ? AND id > ? AND explanation ISNULL",
            sql_text(json_string_value(json_object_get(job, "key"))),
            sql_integer(json_integer_value(json_object_get(job, "id"))));
        json_object_set_new(job, "hits_since", json_integer(hits));
    } else {
        struct error absent;
        if (subject)
            error_set(&absent, ERR_NOT_FOUND, "no recent job has the label or key %s", subject);
        else
            error_set(&absent, ERR_NOT_FOUND, "no recent job has missed the cache");
        session_fail(session, &absent);
    }
    return session_report(session, job, err);
}
