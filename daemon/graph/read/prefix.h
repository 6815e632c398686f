/* What loggers put before each line of a message: "[rank0]:V0102 11:31:13.71 1368 a.py:32] ". */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct prefix {
    const char *text;
    size_t length;
};

/* What stands in `line` before `end`, without the spaces around it. */
struct prefix prefix_before(const char *line, const char *end);

/* The rest of a line that starts with the prefix, or null. Numbers may differ, but for ranks and
 * process ids if `same_process` is set. */
const char *prefix_skip(struct prefix prefix, const char *line, bool same_process);

/* -1 if it names none. */
int64_t prefix_rank(struct prefix prefix);
