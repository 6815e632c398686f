/* The library lives in other people's programs, so there a failed allocation is an error like any
 * other. */
#pragma once

#include "shared/error.h"

#define OUT_OF_MEMORY "out of memory"

/* Returns false, as error_set does. */
static inline bool error_no_memory(struct error *err)
{
    error_set(err, ERR_LIMIT, OUT_OF_MEMORY);
    return false;
}

/* Whether an allocation succeeded. */
static inline bool allocated(const void *memory, struct error *err)
{
    return memory || error_no_memory(err);
}
