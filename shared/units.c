#include "shared/units.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shared/clock.h"

struct unit {
    const char *suffix;
    double scale;
};

/* Largest first, and ended by a null suffix. Of those with one scale, the first is printed. */
static const struct unit duration_units[] = {
    { "h", 3600e6 }, { "m", 60e6 }, { "min", 60e6 }, { "s", 1e6 },
    { "ms", 1e3 },   { "us", 1 },   { 0 },
};
static const struct unit size_units[] = {
    { "T", 0x1p40 },   { "TB", 0x1p40 },  { "TiB", 0x1p40 }, { "G", 0x1p30 },   { "GB", 0x1p30 },
    { "GiB", 0x1p30 }, { "M", 0x1p20 },   { "MB", 0x1p20 },  { "MiB", 0x1p20 }, { "K", 0x1p10 },
    { "KB", 0x1p10 },  { "KiB", 0x1p10 }, { "B", 1 },        { "", 1 },         { 0 },
};

static bool parse_quantity(const char *text, const struct unit *units, uint64_t *result)
{
    if (!isdigit((unsigned char)text[0]))
        return false;
    char *suffix;
    double number = strtod(text, &suffix);
    suffix += strspn(suffix, " ");
    for (const struct unit *unit = units; unit->suffix; unit++) {
        if (strcasecmp(suffix, unit->suffix) == 0 && number * unit->scale < 0x1p62) {
            *result = (uint64_t)(number * unit->scale);
            return true;
        }
    }
    return false;
}

static struct unit_text format_quantity(uint64_t value, const struct unit *unit)
{
    while (unit->scale > 1 && (double)value < unit->scale)
        unit++;
    double number = (double)value / unit->scale;
    struct unit_text result;
    snprintf(result.text, sizeof result.text, number < 100 ? "%.3g%s" : "%.0f%s", number,
             unit->suffix);
    return result;
}

bool parse_duration(const char *text, uint64_t *us, struct error *err)
{
    if (strcmp(text, "off") == 0 || strcmp(text, "0") == 0)
        *us = 0;
    else if (!parse_quantity(text, duration_units, us))
        return error_set(err, ERR_USAGE, "'%s' is not a duration such as 250ms, 60s, 10m or off",
                         text);
    if (*us == 0)
        *us = NEVER;
    return true;
}

bool parse_size(const char *text, uint64_t *bytes, struct error *err)
{
    return parse_quantity(text, size_units, bytes) ||
           error_set(err, ERR_USAGE, "'%s' is not a size such as 512K, 100M or 5G", text);
}

struct unit_text format_duration(uint64_t us)
{
    return us == NEVER ? (struct unit_text){ "off" } : format_quantity(us, duration_units);
}

struct unit_text format_size(uint64_t bytes)
{
    return format_quantity(bytes, size_units);
}
