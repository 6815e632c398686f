#include "shared/escape.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

/* The length of the UTF-8 character there, or 0. An overlong form, which could hide a control
 * character, is none; nor is a surrogate. */
static size_t decode(const uint8_t *text, size_t size, uint32_t *code)
{
    static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
    *code = text[0];
    if (text[0] < 0x80)
        return 1;
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;
    if (text[0] < 0xc0 || text[0] >= 0xf8 || length > size)
        return 0;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (text[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code < 0xe000;
    return *code >= least[length] && *code <= 0x10ffff && !surrogate ? length : 0;
}

static bool is_control(uint32_t code)
{
    return (code < 0x20 && code != '\n' && code != '\t') || (code >= 0x7f && code < 0xa0);
}

size_t escape_controls(char *copy, size_t room, const char *text, size_t size)
{
    size_t taken = 0, used = 0;
    while (taken < size) {
        uint32_t code;
        size_t length = decode((const uint8_t *)text + taken, size - taken, &code);
        char escape[16];
        const char *shown = escape;
        size_t width = length;
        if (length == 0)
            width = snprintf(escape, sizeof escape, "\\x%02x", (uint8_t)text[taken]);
        else if (is_control(code))
            width = snprintf(escape, sizeof escape, "\\u%04x", code);
        else
            shown = text + taken;
        if (used + width >= room)
            break;
        memcpy(copy + used, shown, width);
        used += width;
        taken += length ? length : 1;
    }
    copy[used] = '\0';
    return taken;
}
