/* What the spelling of a watched path tells. */
#pragma once

#include <string.h>

#include "daemon/kernel/common/words.h"

/* A library, an object or a cache of the C library's, as opposed to a source, a script or data. */
static inline bool path_is_binary(const char *path)
{
    return ENDS_WITH_ONE_OF(path, ".so", ".a", ".o", "/gconv-modules.cache") ||
           strstr(path, ".so.");
}

/* Whether resolving `inner` passes through `path`. */
static inline bool path_is_on_the_way(const char *path, const char *inner)
{
    return g_str_has_prefix(inner, path) && strchr("/", inner[strlen(path)]);
}
