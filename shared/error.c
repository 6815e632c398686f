#include "shared/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "shared/escape.h"

/* Messages quote users' text, and any program may print them. */
static void format_message(struct error *err, const char *format, va_list args)
{
    char raw[ERROR_MESSAGE_SIZE];
    vsnprintf(raw, sizeof raw, format, args);
    escape_controls(err->message, sizeof err->message, raw, strlen(raw));
}

static void append_cause(struct error *err, const char *cause)
{
    size_t used = strlen(err->message);
    char raw[ERROR_MESSAGE_SIZE + 2];
    snprintf(raw, sizeof raw, ": %s", cause);
    escape_controls(err->message + used, sizeof err->message - used, raw, strlen(raw));
}

bool error_set(struct error *err, enum error_code code, const char *format, ...)
{
    if (!err)
        return false;
    va_list args;
    va_start(args, format);
    format_message(err, format, args);
    va_end(args);
    err->code = code;
    return false;
}

bool error_set_errno(struct error *err, const char *format, ...)
{
    if (!err)
        return false;
    int number = errno;
    va_list args;
    va_start(args, format);
    format_message(err, format, args);
    va_end(args);

    char buffer[128];
    append_cause(err, strerror_r(number, buffer, sizeof buffer));
    err->code = ERR_SYSTEM;
    errno = number;
    return false;
}

bool error_prefix(struct error *err, const char *format, ...)
{
    if (!err)
        return false;
    struct error cause = *err;
    va_list args;
    va_start(args, format);
    format_message(err, format, args);
    va_end(args);
    append_cause(err, cause.message);
    return false;
}
