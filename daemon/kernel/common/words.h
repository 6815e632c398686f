/* Tests of a string against a few literal ones. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

#define IS_ONE_OF(text, ...) g_strv_contains(WORDS(__VA_ARGS__), text)
#define STARTS_WITH_ONE_OF(text, ...) matches_any(g_str_has_prefix, text, WORDS(__VA_ARGS__))
#define ENDS_WITH_ONE_OF(text, ...) matches_any(g_str_has_suffix, text, WORDS(__VA_ARGS__))

static inline bool matches_any(gboolean (*matches)(const char *, const char *), const char *text,
                               const char *const *words)
{
    for (; *words; words++) {
        if (matches(text, *words))
            return true;
    }
    return false;
}
