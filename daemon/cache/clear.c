/* Clearing replaces the database, since deleting its rows would need room for the log, and would
 * leave their text in free pages. Only what holds nothing of a job's input is carried over. */
#include "daemon/cache/internal.h"
#include "daemon/cache/memo.h"
#include "shared/scope.h"

/* Arrays of rows. */
struct remains {
    json_t *counters, *precedents, *jobs;
    int64_t last_id; /* of any entry so far */
};

static struct remains read_remains(struct session *session)
{
    struct remains remains;
    remains.counters = SQL_OBJECTS(session, "SELECT name, value FROM counter");
    remains.last_id = SQL_INTEGER(session, "SELECT seq FROM sqlite_sequence WHERE name = 'entry'");
    remains.precedents =
        SQL_OBJECTS(session, "SELECT kind, label, key, failed FROM precedent ORDER BY id");
    remains.jobs = SQL_OBJECTS(
        session, "SELECT key, parent, kind, label, source, ended_us, elapsed_us, "
                 "error NOTNULL AS failed, explanation NOTNULL AS missed FROM job ORDER BY id");
    return remains;
}

static void remains_clear(struct remains *remains)
{
    json_decref(remains->counters);
    json_decref(remains->precedents);
    json_decref(remains->jobs);
}

static struct sql_value column(const json_t *row, const char *name)
{
    const json_t *value = json_object_get(row, name);
    return json_is_integer(value) ? sql_integer(json_integer_value(value))
                                  : sql_text(json_string_value(value));
}

/* Through the backlog, which keeps it if the disk is still full. */
static void restore_counter(struct backlog *backlog, const json_t *row)
{
    const char *name = json_string_value(json_object_get(row, "name"));
    if (name)
        backlog_count(backlog, name, json_integer_value(json_object_get(row, "value")));
}

static void restore_precedent(struct session *session, const json_t *row)
{
    SQL_RUN(session, "REPLACE INTO precedent VALUES (NULL, ?, ?, ?, ?, x'')", column(row, "kind"),
            column(row, "label"), column(row, "key"), column(row, "failed"));
}

static void restore_job(struct session *session, const json_t *row)
{
    SQL_RUN(session,
            "INSERT INTO job VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, iif(?, ?, NULL), iif(?, ?, NULL))",
            column(row, "key"), column(row, "parent"), column(row, "kind"), column(row, "label"),
            column(row, "source"), column(row, "ended_us"), column(row, "elapsed_us"),
            column(row, "failed"), sql_text("its message was cleared with the cache"),
            column(row, "missed"),
            sql_text("{\"reason\":\"the reason was cleared with the cache\",\"changes\":[]}"));
}

static void restore(struct cache *cache, struct session *session, const struct remains *remains)
{
    /* A lookup that is under way must not take a new entry for the one that it has read. */
    SQL_RUN(session,
            "INSERT INTO sqlite_sequence SELECT 'entry', ? WHERE NOT EXISTS "
            "(SELECT 1 FROM sqlite_sequence)",
            sql_integer(remains->last_id));
    for (size_t i = 0; i < json_array_size(remains->counters); i++)
        restore_counter(cache->backlog, json_array_get(remains->counters, i));
    for (size_t i = 0; i < json_array_size(remains->precedents); i++)
        restore_precedent(session, json_array_get(remains->precedents, i));
    for (size_t i = 0; i < json_array_size(remains->jobs); i++)
        restore_job(session, json_array_get(remains->jobs, i));
}

static json_t *replace_database(struct cache *cache, struct error *err)
{
    struct session *session = database_salvage(cache->database);
    json_int_t removed = SQL_INTEGER(session, "SELECT sum(entries) FROM tally");
    CLEANUP(remains_clear) struct remains remains = read_remains(session);
    if (!session_may_replace(session))
        return session_report(session, NULL, err);

    cache_sweep_attachments(cache, NULL);
    memo_clear();
    session_replace_file(session);
    restore(cache, session, &remains);
    session_end(session, NULL); /* the cache is clear even if there was no room for these */
    return json_pack("{sI}", "removed", removed);
}

json_t *cache_clear(struct cache *cache, struct error *err)
{
    workspace_sweep(cache->workspace);
    history_flush(cache);
    pthread_mutex_lock(&cache->flushing);
    json_t *report = replace_database(cache, err);
    pthread_mutex_unlock(&cache->flushing);
    cache_rest(cache);
    return report;
}
