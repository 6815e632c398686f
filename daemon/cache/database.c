#include "daemon/cache/database.h"

#include <glib.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "daemon/cache/directory.h"
#include "daemon/cache/inspect.h"
#include "shared/log.h"
#include "shared/paths.h"
#include "shared/scope.h"

enum {
    BUSY_TIMEOUT_MS = 2000, /* for another daemon's transaction */
};

struct session {
    struct database *database;
    pthread_mutex_t mutex, next_in_line;
    sqlite3 *handle;        /* null while disconnected */
    ino_t inode;            /* of the file that `handle` has open */
    GHashTable *statements; /* prepared, by the address of their text */
    struct error failure;
    bool damaged;
    bool alone; /* it locks others out, and so needs no file for the log's index */
};

struct database {
    char *directory, *path, *log_path, *index_path, *journal_path;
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

static bool check(struct session *session, int status)
{
    if (status == SQLITE_OK || status == SQLITE_ROW || status == SQLITE_DONE)
        return true;
    if (has_failed(session))
        return false;
    g_autofree char *message = g_strdup(sqlite3_errmsg(session->handle));
    if (inspect_is_damaged(session->handle, status))
        session_condemn(session, message);
    else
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

int64_t session_changes(const struct session *session)
{
    return has_failed(session) ? 0 : sqlite3_changes(session->handle);
}

int64_t session_inserted_id(const struct session *session)
{
    return has_failed(session) ? 0 : sqlite3_last_insert_rowid(session->handle);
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
    return version;
}

/* Not synced: there is nothing to lose yet, and a client is waiting. */
static void create_schema(struct session *session)
{
    g_autofree char *script = g_strdup_printf(
        "PRAGMA synchronous = OFF; PRAGMA page_size = %d; PRAGMA auto_vacuum = FULL;"
        "PRAGMA journal_mode = WAL; BEGIN; %s PRAGMA user_version = %d; COMMIT",
        DATABASE_PAGE_SIZE, database_schema, SCHEMA_VERSION);
    run_script(session, script);
}

/* A copy made by VACUUM INTO comes without a log. Reading from the file then makes its index. */
static void configure(struct session *session)
{
    uint64_t log_size = session->database->log_size;
    g_autofree char *script = g_strdup_printf(
        "PRAGMA journal_mode = WAL; PRAGMA user_version;"
        "PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = OFF;"
        "PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON; PRAGMA cache_size = -1024;"
        "PRAGMA journal_size_limit = %" PRIu64 "; PRAGMA wal_autocheckpoint = %" PRIu64,
        log_size, log_size / DATABASE_PAGE_SIZE);
    run_script(session, script);
}

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

static void refuse_file(struct session *session, const char *path)
{
    session->damaged = false;
    error_set(&session->failure, ERR_USAGE,
              "%s is not known to be compiled's, and is left as it is: move it, or choose another "
              "directory with --cache-dir or COMPILED_CACHE_DIR",
              path);
}

/* sqlite would delete whatever it finds under these names beside a new file. */
static void claim_names(struct session *session)
{
    const struct database *database = session->database;
    const char *paths[] = { database->path, database->log_path, database->index_path,
                            database->journal_path };
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        if (exists(paths[i])) {
            refuse_file(session, paths[i]);
            return;
        }
    }
    directory_mark(database->directory, &session->failure);
}

static bool has_contents(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_size > 0;
}

/* Without the directory's mark, only the whole schema proves that a file is ours. With it, the file
 * is ours however damaged, unless it is a sound database of something else. */
static void check_ownership(struct session *session, enum likeness likeness)
{
    const struct database *database = session->database;
    bool marked = directory_is_marked(database->directory);
    if (likeness == FILE_UNREADABLE && !session->damaged)
        return;
    if (marked ? likeness == FILE_FOREIGN : likeness != FILE_COMPLETE) {
        sqlite3_db_config(session->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE,
                          has_contents(database->log_path), NULL);
        refuse_file(session, database->path);
    } else if (!marked) {
        directory_mark(database->directory, NULL);
    }
}

static void check_schema(struct session *session)
{
    int64_t version = check_version(session);
    enum likeness likeness =
        has_failed(session) ? FILE_UNREADABLE : inspect_schema(session->handle);
    if (likeness == FILE_UNREADABLE)
        check(session, sqlite3_errcode(session->handle));
    check_ownership(session, likeness);
    if (likeness == FILE_EMPTY)
        create_schema(session);
    else if (version != SCHEMA_VERSION)
        session_condemn(session, "its schema version is unknown");
}

/* The directory's lock keeps anyone from pairing one file with the log of its replacement. */
static void connect_session(struct session *session)
{
    const struct database *database = session->database;
    if (!directory_prepare(database->directory, &session->failure))
        return;
    AUTO_CLOSE int lock = directory_lock(database->directory, LOCK_EX);
    if (!directory_is_marked(database->directory) && !has_contents(database->path))
        claim_names(session);
    if (has_failed(session))
        return;

    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    check(session, sqlite3_open_v2(database->path, &session->handle, flags, NULL));
    session->inode = inode_of(database->path);
    sqlite3_busy_timeout(session->handle, BUSY_TIMEOUT_MS);
    if (session->alone)
        run_script(session, "PRAGMA locking_mode = EXCLUSIVE");
    check_schema(session);
    configure(session);
}

static void disconnect_session(struct session *session)
{
    g_hash_table_remove_all(session->statements);
    sqlite3_close(TAKE(session->handle));
}

/* Deleting comes before closing, so that sqlite leaves the files alone as it closes. False if
 * another file has taken its place already. */
static bool delete_file(struct session *session)
{
    const struct database *database = session->database;
    AUTO_CLOSE int lock = directory_lock(database->directory, LOCK_EX);
    bool same = inode_of(database->path) == session->inode;
    if (same) {
        unlink(database->log_path);
        unlink(database->index_path);
        unlink(database->path);
    }
    disconnect_session(session);
    return same;
}

static void discard_file(struct session *session)
{
    if (!delete_file(session))
        return;
    log_warning("%s; starting an empty cache", session->failure.message);
    atomic_fetch_add(&session->database->replacements, 1);
    backlog_count(session->database->backlog, "damaged", 1);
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

static void begin_transaction(struct session *session)
{
    SQL_RUN(session, "BEGIN IMMEDIATE");
    check_version(session);
}

struct session *database_write(struct database *database)
{
    borrow(&database->writer);
    ensure_connected(&database->writer);
    begin_transaction(&database->writer);
    return &database->writer;
}

struct session *database_salvage(struct database *database)
{
    struct session *session = &database->writer;
    borrow(session);
    ensure_connected(session);
    if (session->failure.code == ERR_CACHE && !session->handle) {
        session->alone = true;
        ensure_connected(session);
    }
    check_version(session);
    return session;
}

bool session_may_replace(const struct session *session)
{
    enum error_code code = session->failure.code;
    return code == ERR_NONE ||
           (code == ERR_CACHE && directory_is_marked(session->database->directory));
}

/* The reader must let go of the file too, or its space would not come back. */
void session_replace_file(struct session *session)
{
    struct session *reader = &session->database->reader;
    borrow(reader);
    if (!session->handle)
        session->inode = inode_of(session->database->path);
    delete_file(session);
    disconnect_session(reader);
    session->damaged = session->alone = reader->damaged = false;
    ensure_connected(session);
    pthread_mutex_unlock(&reader->mutex);
    begin_transaction(session);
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
    if (session->alone)
        disconnect_session(session);
    session->alone = false;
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
    database->path = path_printf("%s/" DATABASE_FILE_NAME, directory);
    database->log_path = path_printf("%s-wal", database->path);
    database->index_path = path_printf("%s-shm", database->path);
    database->journal_path = path_printf("%s-journal", database->path);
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

    /* The last to close a file deletes its log by name, which must not be a replacement's. */
    AUTO_CLOSE int lock =
        session->handle ? directory_lock(session->database->directory, LOCK_EX) : -1;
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
    free(database->journal_path);
    g_free(database);
}

unsigned database_replacements(const struct database *database)
{
    return atomic_load(&database->replacements);
}
