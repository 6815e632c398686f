/* Text for people: tables, and values as every command shows them. */
#pragma once

#include "shared/error.h"
#include "shared/units.h"

/* Enough of a key for `why` to find its job by. */
enum {
    SHORT_KEY_LENGTH = 12
};

/* Columns as wide as their widest cell. Cells are separated by tabs. A heading that starts with
 * '>' aligns its column to the right; with null headings the table has no heading line. */
struct table;
struct table *table_new(const char *headings);
void table_row(struct table *table, const char *format, ...) PRINTF_LIKE(2);

/* Prints the table and frees it. Every cell is made printable. */
void table_print(struct table *table);

/* A copy on one line, as it will be shown, so that its width is known. Free it with g_free(). */
char *printable(const char *text);

/* How long ago a time in microseconds since 1970 was. */
struct unit_text format_age(double time_us);
