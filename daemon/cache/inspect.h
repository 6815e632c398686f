/* Questions about an open sqlite file, on whose answers it is used, replaced or left alone. */
#pragma once

#include <sqlite3.h>
#include <stdbool.h>

extern const char database_schema[];

enum likeness {
    FILE_UNREADABLE, /* sqlite3_errcode says why */
    FILE_EMPTY,
    FILE_FOREIGN,
    FILE_INCOMPLETE, /* it has only some of the schema's definitions */
    FILE_COMPLETE,
};

enum likeness inspect_schema(sqlite3 *handle);

/* Whether the file itself is why a statement has just failed with `status`. It may as well be the
 * disk, the file's permissions or this version of sqlite, and a new file would mend none. */
bool inspect_is_damaged(sqlite3 *handle, int status);
