/* The cache's sqlite file, which replaces itself when it is damaged or deleted. A file that cannot
 * be shown to be the cache's is refused, and never changed.
 *
 * There is one connection for reading and one for writing, so a lookup never waits for a store.
 * A thread borrows one for a session. A session's first failure sticks: later statements do
 * nothing, and session_end reports it. The log is synced at checkpoints, not at commits: a power
 * cut may cost the latest entries, but leaves the file whole. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>
#include <sqlite3.h>

#include "daemon/cache/backlog.h"
#include "shared/error.h"

#define DATABASE_FILE_NAME "cache.db"

enum {
    SCHEMA_VERSION = 1,
    DATABASE_PAGE_SIZE = 4096,
};

struct database;
struct session;

/* Connects on first use. The write-ahead log is kept near `log_size`. Damage is counted in the
 * backlog. */
struct database *database_new(const char *directory, uint64_t log_size, struct backlog *backlog);
void database_free(struct database *database);

/* Closes the connections, which gives back their memory and the log's space, until next use. */
void database_disconnect(struct database *database);

/* How many times this daemon has replaced the file for damage. */
unsigned database_replacements(const struct database *database);

/* Neither fails here. A writing session is one transaction. */
struct session *database_read(struct database *database);
struct session *database_write(struct database *database);

/* A session that reads what is to outlast the file. It needs no room on the disk. */
struct session *database_salvage(struct database *database);

/* Whether the file of such a session is known to be ours, and of our version. */
bool session_may_replace(const struct session *session);

/* If so: deletes the file, and goes on as a writing session on an empty one. */
void session_replace_file(struct session *session);

/* Commits, or rolls back after a failure. Rows that were read do not outlive it. */
bool session_end(struct session *session, struct error *err);

/* Fail the session: with an error, or so that the file is replaced. */
void session_fail(struct session *session, const struct error *err);
void session_condemn(struct session *session, const char *reason);

struct sql_value {
    int type; /* SQLITE_INTEGER and so on; 0 ends a list */
    int64_t number;
    const void *data;
};

static inline struct sql_value sql_integer(int64_t number)
{
    return (struct sql_value){ .type = SQLITE_INTEGER, .number = number };
}

static inline struct sql_value sql_text(const char *text_or_null)
{
    return (struct sql_value){ .type = SQLITE_TEXT, .data = text_or_null };
}

static inline struct sql_value sql_blob(ProtobufCBinaryData bytes)
{
    return (struct sql_value){ SQLITE_BLOB, (int64_t)bytes.len, bytes.data };
}

/* Each takes a session, a string literal, and the values of its parameters; blobs are borrowed.
 * SQL_ROW runs the statement as far as its first row, and is null if there is none. */
#define SQL_ROW(session, ...) SQL_WITH_VALUES(session, __VA_ARGS__, { 0 })
#define SQL_RUN(session, ...) ((void)SQL_ROW(session, __VA_ARGS__))
#define SQL_INTEGER(session, ...) row_first_integer(SQL_ROW(session, __VA_ARGS__))
#define SQL_OBJECTS(session, ...) session_objects(session, SQL_ROW(session, __VA_ARGS__))
#define SQL_WITH_VALUES(session, sql, ...) \
    session_query(session, "" sql, (const struct sql_value[]){ __VA_ARGS__ })

sqlite3_stmt *session_query(struct session *session, const char *sql,
                            const struct sql_value *values);

/* Of the last statement: how many rows it changed, and the id of the row that it added. 0 after a
 * failure. (RETURNING came with sqlite 3.35, and RHEL 9 has 3.34.) */
int64_t session_changes(const struct session *session);
int64_t session_inserted_id(const struct session *session);

/* The row after this one, or null. */
sqlite3_stmt *session_next(struct session *session, sqlite3_stmt *row);

/* This row and the rest, as objects with a member for each column that is not null. */
json_t *session_objects(struct session *session, sqlite3_stmt *row);

/* 0 if there is no row. */
int64_t row_first_integer(sqlite3_stmt *row);

/* Borrowed. A null column is empty. */
const char *row_text(sqlite3_stmt *row, int column);
ProtobufCBinaryData row_blob(sqlite3_stmt *row, int column);
