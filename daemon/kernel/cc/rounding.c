#include "daemon/kernel/cc/rounding.h"

#include <string.h>

#include "daemon/kernel/common/words.h"

#define PRAGMA "^[ \\t]*#[ \\t]*pragma"

static bool has_match(const char *pattern, const char *text)
{
    return g_regex_match_simple(pattern, text, G_REGEX_RAW | G_REGEX_MULTILINE, 0);
}

bool rounding_may_reorder(const char *expanded)
{
    return has_match(PRAGMA "((?=.*simd).*reduction|.*\\bvectorize)", expanded) ||
           has_match("optimize(__)?\\s*\\(\\s*\"", expanded);
}

bool rounding_may_fuse(const char *expanded)
{
    return has_match("target(_clones)?(__)?[\\s(]*\"", expanded);
}

/* Each such product has a call of the compiler's run time, for the case of a NaN. */
bool rounding_has_complex_products(ProtobufCBinaryData module)
{
    const char *const *names = WORDS("__mulhc3", "__mulsc3", "__muldc3", "__mulxc3", "__multc3",
                                     "__divhc3", "__divsc3", "__divdc3", "__divxc3", "__divtc3");
    while (*names && !memmem(module.data, module.len, *names, strlen(*names)))
        names++;
    return *names;
}
