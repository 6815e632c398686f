/* The daemon's log: one line a call, safe from any thread and in forked children. */
#pragma once

#include <stdint.h>

#include "shared/error.h"

/* The numbers are syslog's priorities. */
enum log_level {
    LEVEL_ERROR = 3,
    LEVEL_WARNING = 4,
    LEVEL_INFO = 6,
    LEVEL_DEBUG = 7
};

bool log_parse_level(const char *text, enum log_level *level, struct error *err);

/* Lines go to standard error, in the journal's form where that is the journal. */
void log_init(enum log_level most_verbose);

/* Lines go to this file from now on. Call it before any thread starts. */
bool log_open(const char *path, struct error *err);

/* Points standard error, and so the log of children, where the lines go. */
void log_take_stderr(void);

void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

/* What one place in the code has written lately. */
struct log_quota {
    _Atomic uint64_t renewal_us;
    _Atomic unsigned used;
};

/* Each place may warn ten times a minute, so that a lasting fault cannot flood the log. */
void log_warning_within(struct log_quota *quota, const char *format, ...) PRINTF_LIKE(2);

#define log_warning(...)                         \
    do {                                         \
        static struct log_quota quota;           \
        log_warning_within(&quota, __VA_ARGS__); \
    } while (0)

#define log_error(...) log_write(LEVEL_ERROR, __VA_ARGS__)
#define log_info(...) log_write(LEVEL_INFO, __VA_ARGS__)
#define log_debug(...) log_write(LEVEL_DEBUG, __VA_ARGS__)
