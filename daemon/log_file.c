#include "daemon/log_file.h"

#include <fcntl.h>
#include <glib.h>
#include <stdbool.h>
#include <stdio.h>

#include "shared/scope.h"

/* The heading that is written here, or the first line of a log that has none. */
#define FIRST_LINE_PATTERN "^(\\S+ info: )?compiled \\S+ (logs here for|is listening on) "

static bool is_absent_or_ours(const char *path)
{
    char start[128] = "";
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT;
    return pread(fd, start, sizeof start - 1, 0) > 0 &&
           g_regex_match_simple(FIRST_LINE_PATTERN, start, G_REGEX_RAW, 0);
}

static char *choose_path(const char *socket)
{
    g_autofree char *path = g_strconcat(socket, ".log", NULL);
    g_autofree char *previous = g_strconcat(path, ".old", NULL);
    if (is_absent_or_ours(path) && is_absent_or_ours(previous))
        return g_steal_pointer(&path);
    return g_strconcat(socket, ".compiled-log", NULL);
}

/* A file that cannot be made is reported by whoever opens it next. */
char *log_file_rotate(const char *socket)
{
    char *path = choose_path(socket);
    g_autofree char *previous = g_strconcat(path, ".old", NULL);
    rename(path, previous);
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd >= 0)
        dprintf(fd, "compiled %s logs here for pid %d\n", COMPILED_VERSION, (int)getpid());
    return path;
}
