#include "daemon/cache/database.h"

#include <glib.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/cache/directory.h"
#include "shared/log.h"
#include "shared/paths.h"
#include "shared/scope.h"

enum {
    BUSY_TIMEOUT_MS = 2000, /* for another daemon's transaction */
};

static const char schema[] = {
#include "daemon/cache/embedded/schema.sql.inc"
};

struct session {
    struct database *database;
    pthread_mutex_t mutex, next_in_line;
    sqlite3 *handle;        /* null while disconnected */
    ino_t inode;            /* of the file that `handle` has open */
    GHashTable *statements; /* prepared, by the address of their text */
    struct error failure;
    bool damaged;
};

struct database {
    char *directory, *path, *log_path, *index_path;
    uint64_t log_size;
    struct backlog *backlog;
    atomic_uint replacements;
    struct session reader, writer;
};

static bool has_failed(const struct session *session)
{
    return session->failure.code != ERR_NONE;
}

void session_fail(struct session *session, const struct error *err)
{
    if (!has_failed(session))
        session->failure = *err;
}

void session_condemn(struct session *session, const char *reason)
{
    if (has_failed(session))
        return;
    session->damaged = true;
    error_set(&session->failure, ERR_CACHE, "%s is damaged: %s", session->database->path, reason);
}

/* Our statements are fixed and fit the schema, so one that sqlite rejects means damage too. */
static bool means_damage(int status)
{
    return status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR ||
           status == SQLITE_CONSTRAINT || status == SQLITE_READONLY;
}

static bool check(struct session *session, int status)
{
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return true;
    const char *message = sqlite3_errmsg(session->handle);
    if (means_damage(status))
        session_condemn(session, message);
    else if (!has_failed(session))
        error_set(&session->failure, ERR_CACHE, "%s: %s", session->database->path, message);
    return false;
}

static void run_script(struct session *session, const char *script)
{
    if (!has_failed(session))
        check(session, sqlite3_exec(session->handle, script, NULL, NULL, NULL));
}

static int bind_value(sqlite3_stmt *statement, int index, const struct sql_value *value)
{
    if (value->type == SQLITE_INTEGER)
        return sqlite3_bind_int64(statement, index, value->number);
    if (value->type == SQLITE_TEXT)
        return sqlite3_bind_text(statement, index, value->data, -1, SQLITE_TRANSIENT);
    return sqlite3_bind_blob64(statement, index, value->data, value->number, SQLITE_STATIC);
}

sqlite3_stmt *session_query(struct session *session, const char *sql,
                            const struct sql_value *values)
{
    if (has_failed(session))
        return NULL;
    sqlite3_stmt *statement = g_hash_table_lookup(session->statements, sql);
    if (!statement) {
        if (!check(session, sqlite3_prepare_v2(session->handle, sql, -1, &statement, NULL)))
            return NULL;
        g_hash_table_insert(session->statements, (void *)sql, statement);
    }
    sqlite3_reset(statement);
    for (int i = 0; values[i].type; i++)
        check(session, bind_value(statement, i + 1, &values[i]));
    return session_next(session, statement);
}

sqlite3_stmt *session_next(struct session *session, sqlite3_stmt *row)
{
    if (has_failed(session))
        return NULL;
    int status = sqlite3_step(row);
    return check(session, status) && status == SQLITE_ROW ? row : NULL;
}

int64_t row_first_integer(sqlite3_stmt *row)
{
    int64_t number = row ? sqlite3_column_int64(row, 0) : 0;
    sqlite3_reset(row);
    return number;
}

const char *row_text(sqlite3_stmt *row, int column)
{
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text ? text : "";
}

ProtobufCBinaryData row_blob(sqlite3_stmt *row, int column)
{
    uint8_t *data = (uint8_t *)sqlite3_column_blob(row, column);
    return (ProtobufCBinaryData){ .len = sqlite3_column_bytes(row, column), .data = data };
}

static json_t *column_json(sqlite3_stmt *row, int column)
{
    if (sqlite3_column_type(row, column) == SQLITE_INTEGER)
        return json_integer(sqlite3_column_int64(row, column));
    g_autofree char *text = g_utf8_make_valid(row_text(row, column), -1);
    return json_string(text);
}

json_t *session_objects(struct session *session, sqlite3_stmt *row)
{
    json_t *objects = json_array();
    for (; row; row = session_next(session, row)) {
        json_t *object = json_object();
        for (int i = 0; i < sqlite3_column_count(row); i++) {
            if (sqlite3_column_type(row, i) != SQLITE_NULL)
                json_object_set_new(object, sqlite3_column_name(row, i), column_json(row, i));
        }
        json_array_append_new(objects, object);
    }
    return objects;
}

static ino_t inode_of(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* 0 for a new file. */
static int64_t check_version(struct session *session)
{
    int64_t version = SQL_INTEGER(session, "PRAGMA user_version");
    if (version > SCHEMA_VERSION)
        error_set(&session->failure, ERR_VERSION,
                  "%s has schema version %" PRId64 ", and this compiled reads version %d: upgrade "
                  "compiled, or choose another directory with --cache-dir or COMPILED_CACHE_DIR",
                  session->database->path, version, SCHEMA_VERSION);
    else if (version != SCHEMA_VERSION && version != 0)
        session_condemn(session, "its schema version is unknown");
    return version;
}

/* Not synced: there is nothing to lose yet, and a client is waiting. */
static void create_schema(struct session *session)
{
    g_autofree char *script = g_strdup_printf(
        "PRAGMA synchronous = OFF; PRAGMA page_size = %d; PRAGMA auto_vacuum = FULL;"
        "PRAGMA journal_mode = WAL; BEGIN; %s PRAGMA user_version = %d; COMMIT",
        DATABASE_PAGE_SIZE, schema, SCHEMA_VERSION);
    run_script(session, script);
}

static void configure(struct session *session)
{
    uint64_t log_size = session->database->log_size;
    g_autofree char *script = g_strdup_printf(
        "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = OFF;"
        "PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON; PRAGMA cache_size = -1024;"
        "PRAGMA journal_size_limit = %" PRIu64 "; PRAGMA wal_autocheckpoint = %" PRIu64,
        log_size, log_size / DATABASE_PAGE_SIZE);
    run_script(session, script);
}

/* The directory's lock keeps anyone from pairing one file with the log of its replacement. */
static void connect_session(struct session *session)
{
    const struct database *database = session->database;
    if (!directory_prepare(database->directory, &session->failure))
        return;
    AUTO_CLOSE int lock = directory_lock(database->directory, LOCK_EX);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    check(session, sqlite3_open_v2(database->path, &session->handle, flags, NULL));
    session->inode = inode_of(database->path);
    sqlite3_busy_timeout(session->handle, BUSY_TIMEOUT_MS);

    if (check_version(session) == 0)
        create_schema(session);
    configure(session);
}

static void disconnect_session(struct session *session)
{
    g_hash_table_remove_all(session->statements);
    sqlite3_close(TAKE(session->handle));
}

/* Deleting comes before closing, so that sqlite leaves the files alone as it closes. */
static void discard_file(struct session *session)
{
    struct database *database = session->database;
    AUTO_CLOSE int lock = directory_lock(database->directory, LOCK_EX);
    if (inode_of(database->path) == session->inode) {
        log_warning("%s; starting an empty cache", session->failure.message);
        atomic_fetch_add(&database->replacements, 1);
        backlog_count(database->backlog, "damaged", 1);
        unlink(database->log_path);
        unlink(database->index_path);
        unlink(database->path);
    }
    disconnect_session(session);
}

/* sqlite maps the log's index, so touching one that was cut short would raise SIGBUS. */
static void check_files(struct session *session)
{
    const struct database *database = session->database;
    struct stat index;
    if (inode_of(database->path) != session->inode)
        disconnect_session(session);
    else if (stat(database->index_path, &index) < 0 || index.st_size < 32768)
        session_condemn(session, "the index of its log is missing or cut short");
}

static void start_afresh(struct session *session)
{
    if (session->damaged)
        discard_file(session);
    session->damaged = false;
    session->failure.code = ERR_NONE;
}

static void ensure_connected(struct session *session)
{
    if (session->handle)
        check_files(session);
    for (int attempt = 0; attempt < 2 && (session->damaged || attempt == 0); attempt++) {
        start_afresh(session);
        if (!session->handle)
            connect_session(session);
    }
    if (has_failed(session) && !session->damaged)
        disconnect_session(session);
}

/* A mutex alone would let a long run of sessions, as in clearing, keep a job waiting to its end. */
static void borrow(struct session *session)
{
    pthread_mutex_lock(&session->next_in_line);
    pthread_mutex_lock(&session->mutex);
    pthread_mutex_unlock(&session->next_in_line);
}

struct session *database_read(struct database *database)
{
    borrow(&database->reader);
    ensure_connected(&database->reader);
    return &database->reader;
}

struct session *database_write(struct database *database)
{
    struct session *session = &database->writer;
    borrow(session);
    ensure_connected(session);
    SQL_RUN(session, "BEGIN IMMEDIATE");
    check_version(session);
    return session;
}

static void finish_statements(struct session *session)
{
    for (sqlite3_stmt *s = NULL; (s = sqlite3_next_stmt(session->handle, s));)
        sqlite3_reset(s);
    if (!sqlite3_get_autocommit(session->handle))
        SQL_RUN(session, "COMMIT");
    if (!sqlite3_get_autocommit(session->handle))
        sqlite3_exec(session->handle, "ROLLBACK", NULL, NULL, NULL);
}

/* What looks like damage may be the work of a newer daemon that shares the directory. */
static void reconsider_damage(struct session *session)
{
    struct error damage = session->failure;
    session->failure.code = ERR_NONE;
    check_version(session);
    session->damaged = session->failure.code != ERR_VERSION;
    if (session->damaged)
        session->failure = damage;
}

bool session_end(struct session *session, struct error *err)
{
    if (session->handle)
        finish_statements(session);
    if (session->damaged)
        reconsider_damage(session);
    bool succeeded = !has_failed(session);
    if (!succeeded && err)
        *err = session->failure;
    start_afresh(session);
    pthread_mutex_unlock(&session->mutex);
    return succeeded;
}

static void finalize_statement(void *statement)
{
    sqlite3_finalize(statement);
}

static void session_init(struct session *session, struct database *database)
{
    session->database = database;
    session->statements = g_hash_table_new_full(NULL, NULL, NULL, finalize_statement);
    pthread_mutex_init(&session->mutex, NULL);
    pthread_mutex_init(&session->next_in_line, NULL);
}

static void session_destroy(struct session *session)
{
    g_hash_table_unref(session->statements);
    pthread_mutex_destroy(&session->mutex);
    pthread_mutex_destroy(&session->next_in_line);
}

struct database *database_new(const char *directory, uint64_t log_size, struct backlog *backlog)
{
    struct database *database = g_new0(struct database, 1);
    database->directory = g_strdup(directory);
    database->path = path_printf("%s/cache.db", directory);
    database->log_path = path_printf("%s-wal", database->path);
    database->index_path = path_printf("%s-shm", database->path);
    database->log_size = log_size;
    database->backlog = backlog;
    session_init(&database->reader, database);
    session_init(&database->writer, database);
    return database;
}

static void disconnect_when_free(struct session *session)
{
    borrow(session);
    if (session->handle)
        check_files(session);
    start_afresh(session);
    disconnect_session(session);
    pthread_mutex_unlock(&session->mutex);
}

void database_disconnect(struct database *database)
{
    disconnect_when_free(&database->reader);
    disconnect_when_free(&database->writer);
}

void database_free(struct database *database)
{
    database_disconnect(database);
    session_destroy(&database->reader);
    session_destroy(&database->writer);
    g_free(database->directory);
    free(database->path);
    free(database->log_path);
    free(database->index_path);
    g_free(database);
}

unsigned database_replacements(const struct database *database)
{
    return atomic_load(&database->replacements);
}
