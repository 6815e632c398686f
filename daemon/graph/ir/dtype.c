#include "daemon/graph/ir/dtype.h"

#include <string.h>

enum dtype_category dtype_category(enum dtype dtype)
{
    if (dtype == DTYPE_BOOL)
        return CATEGORY_BOOL;
    if (dtype <= DTYPE_I64 || (dtype >= DTYPE_U16 && dtype <= DTYPE_U64))
        return CATEGORY_INTEGER;
    return dtype >= DTYPE_C32 && dtype <= DTYPE_C128 ? CATEGORY_COMPLEX : CATEGORY_FLOAT;
}

bool dtype_find(const char *name, enum dtype *dtype)
{
    for (unsigned each = 0; each < DTYPE_LIMIT; each++) {
        const struct dtype_def *def = dtype_def(each);
        if (def && (strcmp(name, def->name) == 0 || strcmp(name, def->torch_name) == 0)) {
            *dtype = each;
            return true;
        }
    }
    return false;
}
