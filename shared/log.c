#include "shared/log.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "shared/clock.h"
#include "shared/escape.h"
#include "shared/io.h"
#include "shared/scope.h"

enum {
    QUOTA_LINES = 10,
    QUOTA_SECONDS = 60,
};

static const char *const names[] = {
    [LEVEL_ERROR] = "error",
    [LEVEL_WARNING] = "warning",
    [LEVEL_INFO] = "info",
    [LEVEL_DEBUG] = "debug",
};

static enum log_level threshold = LEVEL_WARNING;
static bool to_journal;
static int destination = STDERR_FILENO;

bool log_parse_level(const char *text, enum log_level *level, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (names[i] && strcmp(names[i], text) == 0) {
            *level = (enum log_level)i;
            return true;
        }
    }
    return error_set(err, ERR_USAGE, "'%s' is none of error, warning, info and debug", text);
}

static bool stderr_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    char identity[48];
    snprintf(identity, sizeof identity, "%llu:%llu", (unsigned long long)status.st_dev,
             (unsigned long long)status.st_ino);
    return strcmp(stream, identity) == 0;
}

void log_init(enum log_level most_verbose)
{
    threshold = most_verbose;
    to_journal = stderr_is_journal();
}

bool log_open(const char *path, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_set_errno(err, "cannot write the log file %s", path);
    destination = fd;
    to_journal = false;
    return true;
}

void log_take_stderr(void)
{
    dup2(destination, STDERR_FILENO);
}

static int write_prefix(char *line, size_t size, enum log_level level)
{
    if (to_journal)
        return snprintf(line, size, "<%d>", (int)level);

    struct timespec now;
    struct tm calendar;
    clock_gettime(CLOCK_REALTIME, &now);
    size_t used = strftime(line, size, "%FT%T", gmtime_r(&now.tv_sec, &calendar));
    return (int)used +
           snprintf(line + used, size - used, ".%03ldZ %s: ", now.tv_nsec / 1000000, names[level]);
}

static void write_line(enum log_level level, const char *format, va_list args)
{
    if (level > threshold)
        return;
    char line[2048], message[sizeof line];
    size_t used = (size_t)write_prefix(line, sizeof line, level);
    vsnprintf(message, sizeof message, format, args);
    escape_controls(line + used, sizeof line - used, message, strlen(message));

    /* A client's text must not forge a line of its own. */
    for (; line[used]; used++) {
        if (line[used] == '\n' || line[used] == '\t')
            line[used] = ' ';
    }
    line[used++] = '\n';
    io_write_all(destination, line, used);
}

void log_write(enum log_level level, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    write_line(level, format, args);
    va_end(args);
}

void log_warning_within(struct log_quota *quota, const char *format, ...)
{
    uint64_t now_us = clock_now_us();
    if (now_us >= quota->renewal_us) {
        quota->renewal_us = now_us + QUOTA_SECONDS * US_PER_SECOND;
        quota->used = 0;
    }
    unsigned used = ++quota->used;
    if (used > QUOTA_LINES)
        return;
    va_list args;
    va_start(args, format);
    write_line(LEVEL_WARNING, format, args);
    va_end(args);
    if (used == QUOTA_LINES)
        log_write(LEVEL_WARNING, "further warnings of that kind are left out for up to %d s",
                  QUOTA_SECONDS);
}
