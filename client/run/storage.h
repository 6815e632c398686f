/* Counted references to memory, and the pool that recycles the library's own.
 *
 * A pool keeps freed blocks by size class and hands out the most recent first, which is the one
 * most likely to be in the CPU's cache. It takes no more than twice the most that recent runs have
 * had in use at once, and frees a block that none of them has needed. It lives until its owner and
 * its last block have let go. All is thread-safe. */
#pragma once

#include <compiled_run.h>
#include <stdatomic.h>

#include "shared/error.h"
#include "shared/scope.h"

#define AUTO_STORAGE CLEANUP(storage_release)

enum {
    STORAGE_ALIGNMENT = 64
};

struct storage {
    atomic_size_t references;
    char *data;

    /* A block of a pool, */
    compiled_pool *pool;
    unsigned size_class;
    unsigned last_run;
    struct storage *next_free;

    /* or the host's memory, which may lie within `parent`. */
    void *handle;
    void (*release)(void *handle);
    struct storage *parent;
};

struct storage *storage_allocate(compiled_pool *pool, size_t size, struct error *err);

/* Zeroed memory of no pool, for a value that is kept for long. */
struct storage *storage_allocate_lasting(size_t size, struct error *err);

/* A private mapping of a whole file. Its pages are shared until they are written. */
struct storage *storage_map_file(const char *path, size_t *size, struct error *err);

/* For lasting memory, once it is written for good and while it has one reference. If the same bytes
 * have been shared through this pool and are still in use, `data` moves to those. That is how the
 * graphs of one model come to hold one copy of its packed weights. */
void storage_share(struct storage *storage, compiled_pool *pool);

/* From now on, blocks that are not in use take no more than `spare` bytes. It starts as SIZE_MAX.
 */
void pool_limit_spare(compiled_pool *pool, size_t spare);

/* After each run, since runs are how the pool tells what is recent. */
void pool_count_run(compiled_pool *pool);

/* Takes over the value's duty to release, and a new reference to `parent`, which may be null. If it
 * fails, it releases the value. */
bool storage_adopt(struct storage **storage, compiled_value *value, struct storage *parent,
                   struct error *err);

/* These accept null. */
struct storage *storage_ref(struct storage *storage);
void storage_unref(struct storage *storage);

static inline void storage_release(struct storage **storage)
{
    storage_unref(*storage);
}

/* Makes a borrowed tensor value own a copy of its shape and strides, and a reference. False for
 * want of memory. */
bool value_hold(compiled_value *value, struct storage *storage);
