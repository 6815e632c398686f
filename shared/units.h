/* Durations and sizes as people write them: 250ms, 1.5s, 10m, 2h; 512K, 5G. */
#pragma once

#include <stdint.h>

#include "shared/error.h"

struct unit_text {
    char text[24];
};

/* "off" and "0" are NEVER: every duration that users set is a time-out. */
bool parse_duration(const char *text, uint64_t *us, struct error *err);

/* Units are powers of 1024; a bare number is bytes. */
bool parse_size(const char *text, uint64_t *bytes, struct error *err);

struct unit_text format_duration(uint64_t us);
struct unit_text format_size(uint64_t bytes);
