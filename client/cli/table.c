#include "client/cli/table.h"

#include <glib.h>
#include <stdio.h>
#include <string.h>

#include "shared/escape.h"

enum {
    MAX_COLUMNS = 16,
    COLUMN_GAP = 2
};

struct table {
    GPtrArray *rows; /* of string vectors */
    int widths[MAX_COLUMNS];
    bool to_the_right[MAX_COLUMNS];
};

char *printable(const char *text)
{
    size_t size = strlen(text), room = size * strlen("\\u0000") + 1;
    char *copy = g_malloc(room);
    escape_controls(copy, room, text, size);
    return g_strdelimit(copy, "\n\t", ' ');
}

struct unit_text format_age(double time_us)
{
    double age_us = (double)g_get_real_time() - time_us;
    return format_duration(age_us > 0 ? (uint64_t)age_us : 0);
}

static int width_of(const char *cell)
{
    return (int)g_utf8_strlen(cell, -1);
}

static char **split_cells(const char *line)
{
    char **cells = g_strsplit(line, "\t", MAX_COLUMNS);
    for (char **cell = cells; *cell; cell++) {
        g_autofree char *raw = *cell;
        *cell = printable(raw);
    }
    return cells;
}

static void add_row(struct table *table, char **cells)
{
    for (int column = 0; cells[column]; column++)
        table->widths[column] = MAX(table->widths[column], width_of(cells[column]));
    g_ptr_array_add(table->rows, cells);
}

struct table *table_new(const char *headings)
{
    struct table *table = g_new0(struct table, 1);
    table->rows = g_ptr_array_new_with_free_func((GDestroyNotify)g_strfreev);
    if (!headings)
        return table;
    char **cells = split_cells(headings);
    for (int column = 0; cells[column]; column++) {
        table->to_the_right[column] = cells[column][0] == '>';
        if (table->to_the_right[column])
            memmove(cells[column], cells[column] + 1, strlen(cells[column]));
    }
    add_row(table, cells);
    return table;
}

void table_row(struct table *table, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    g_autofree char *line = g_strdup_vprintf(format, args);
    va_end(args);
    add_row(table, split_cells(line));
}

static void print_row(const struct table *table, char *const *cells)
{
    g_autoptr(GString) line = g_string_new(NULL);
    for (int column = 0; cells[column]; column++) {
        int padding = table->widths[column] - width_of(cells[column]);
        int before = table->to_the_right[column] ? padding : 0;
        g_string_append_printf(line, "%*s%s%*s", before, "", cells[column],
                               padding - before + COLUMN_GAP, "");
    }
    puts(g_strchomp(line->str));
}

void table_print(struct table *table)
{
    for (unsigned i = 0; i < table->rows->len; i++)
        print_row(table, table->rows->pdata[i]);
    g_ptr_array_unref(table->rows);
    g_free(table);
}
