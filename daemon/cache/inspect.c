#include "daemon/cache/inspect.h"

#include <stdint.h>
#include <string.h>

#include "shared/scope.h"

/* In sqlite's file format, this byte of the header is 1 or 2. */
enum {
    WRITE_VERSION_OFFSET = 18,
    LAST_WRITE_VERSION = 2,
};

const char database_schema[] = {
#include "daemon/cache/embedded/schema.sql.inc"
};

static void release_statement(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

#define AUTO_STATEMENT CLEANUP(release_statement)

static int count_definitions(void)
{
    int count = 0;
    for (const char *at = database_schema; (at = strstr(at, "\nCREATE ")); at++)
        count++;
    return count;
}

/* sqlite keeps the text of each definition as it was written. */
enum likeness inspect_schema(sqlite3 *handle)
{
    static const char sql[] = "SELECT count(*), sum(instr(?, sql || ';') > 0) FROM sqlite_master";
    AUTO_STATEMENT sqlite3_stmt *counts = NULL;
    if (sqlite3_prepare_v2(handle, sql, -1, &counts, NULL) != SQLITE_OK ||
        sqlite3_bind_text(counts, 1, database_schema, -1, SQLITE_STATIC) != SQLITE_OK ||
        sqlite3_step(counts) != SQLITE_ROW)
        return FILE_UNREADABLE;
    int ours = sqlite3_column_int(counts, 1);
    if (ours == 0)
        return sqlite3_column_int(counts, 0) == 0 ? FILE_EMPTY : FILE_FOREIGN;
    return ours < count_definitions() ? FILE_INCOMPLETE : FILE_COMPLETE;
}

static bool means_corruption(int status)
{
    return status == SQLITE_CORRUPT || status == SQLITE_NOTADB;
}

/* Any sqlite can list a schema, unless the header names a format that does not exist. */
static bool lacks_schema(sqlite3 *handle)
{
    enum likeness likeness = inspect_schema(handle);
    int status = sqlite3_errcode(handle);
    if (likeness == FILE_UNREADABLE)
        return means_corruption(status) || status == SQLITE_ERROR;
    return likeness != FILE_COMPLETE;
}

/* Our statements break no constraint in a sound file. A new id is taken only if rows were lost. */
static bool has_contradictions(sqlite3 *handle)
{
    if (sqlite3_extended_errcode(handle) == SQLITE_CONSTRAINT_PRIMARYKEY)
        return true;
    static const char sql[] = "SELECT 1 FROM pragma_integrity_check WHERE integrity_check != 'ok'";
    AUTO_STATEMENT sqlite3_stmt *faults = NULL;
    int status = sqlite3_prepare_v2(handle, sql, -1, &faults, NULL);
    if (status == SQLITE_OK)
        status = sqlite3_step(faults);
    return status == SQLITE_ROW || means_corruption(status);
}

/* Read through sqlite, since closing a descriptor of our own would drop its locks. */
static bool has_unknown_write_version(sqlite3 *handle)
{
    sqlite3_file *file = NULL;
    uint8_t version = 0;
    sqlite3_file_control(handle, "main", SQLITE_FCNTL_FILE_POINTER, (void *)&file);
    if (file && file->pMethods)
        file->pMethods->xRead(file, &version, sizeof version, WRITE_VERSION_OFFSET);
    return version > LAST_WRITE_VERSION;
}

bool inspect_is_damaged(sqlite3 *handle, int status)
{
    switch (status) {
    case SQLITE_ERROR:
        return lacks_schema(handle);
    case SQLITE_CONSTRAINT:
        return has_contradictions(handle);
    case SQLITE_READONLY:
        return has_unknown_write_version(handle);
    default:
        return means_corruption(status);
    }
}
