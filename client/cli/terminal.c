#include "client/cli/terminal.h"

#include <glib.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "shared/escape.h"
#include "shared/io.h"

struct guard {
    int fd;
    GString *unwritten;
};

/* A write may end inside a character, so what follows its last ASCII byte waits for the next. All
 * output ends with a newline. */
static ssize_t write_escaped(void *cookie, const char *data, size_t size)
{
    struct guard *guard = cookie;
    GString *text = g_string_append_len(guard->unwritten, data, (gssize)size);
    size_t whole = text->len;
    while (whole > 0 && (unsigned char)text->str[whole - 1] >= 0x80)
        whole--;
    bool written = true;
    for (size_t done = 0; written && done < whole;) {
        char escaped[2 * BUFSIZ];
        done += escape_controls(escaped, sizeof escaped, text->str + done, whole - done);
        written = io_write_all(guard->fd, escaped, strlen(escaped));
    }
    g_string_erase(text, 0, (gssize)whole);
    return written ? (ssize_t)size : 0;
}

static FILE *open_guarded(struct guard *guard, int fd, int buffering)
{
    *guard = (struct guard){ fd, g_string_new(NULL) };
    FILE *stream = fopencookie(guard, "w", (cookie_io_functions_t){ .write = write_escaped });
    if (!stream)
        abort(); /* out of memory, which memory.c reports */
    setvbuf(stream, NULL, buffering, BUFSIZ);
    return stream;
}

/* In glibc these two are variables, which may be assigned. */
void terminal_guard_streams(void)
{
    static struct guard output, errors;
    stdout = open_guarded(&output, STDOUT_FILENO, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF);
    stderr = open_guarded(&errors, STDERR_FILENO, _IONBF);
}

char *terminal_strip_styles(const char *diagnostics)
{
    g_autoptr(GRegex) styles =
        g_regex_new("\\e\\[[0-9;]*[mK]|\\e]8;;[ -~]*(\\a|\\e\\\\)", G_REGEX_RAW, 0, NULL);
    char *plain = g_regex_replace_literal(styles, diagnostics, -1, 0, "", 0, NULL);
    return plain ? plain : g_strdup(diagnostics);
}
