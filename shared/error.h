/* Errors are values. Whoever handles one logs it, once. A message holds no control character but
 * newline and tab. */
#pragma once

#include <stdbool.h>

/* These numbers cross the wire and the public API: add to the end. */
enum error_code {
    ERR_NONE,
    ERR_INPUT,       /* the job or its input is at fault */
    ERR_USAGE,       /* a bad argument, option or setting */
    ERR_UNAVAILABLE, /* no daemon answers, or it is shutting down */
    ERR_BUSY,        /* a queue is full; trying again later may work */
    ERR_LIMIT,       /* past a limit of size, nesting, time or memory */
    ERR_CANCELLED,
    ERR_TIMEOUT, /* a wait ran out; the work goes on */
    ERR_CRASHED, /* a worker died on every try */
    ERR_VERSION, /* another protocol, schema or format version */
    ERR_FORKED,  /* the library was used across a fork */
    ERR_NOT_FOUND,
    ERR_SYSTEM,
    ERR_CACHE,
};

enum {
    ERROR_MESSAGE_SIZE = 1024
};

struct error {
    enum error_code code;
    char message[ERROR_MESSAGE_SIZE];
};

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* All three accept a null `err`, and return false so that a caller can `return error_set(...)`. */
bool error_set(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3);

/* ERR_SYSTEM, with ": " and the text of errno appended. Keeps errno. */
bool error_set_errno(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* Puts a place and ": " before the message. */
bool error_prefix(struct error *err, const char *format, ...) PRINTF_LIKE(2);
