/* A zip file whose stored entries are used where they lie. Minizip reads its directory. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "shared/error.h"

struct zip_entry {
    char *name;
    uint64_t size;

    char *data; /* private, as is the rest; null until it is asked for */
    bool is_copy, is_checked;
    uint64_t header_offset, offset, packed_size;
    int method;
    uint32_t crc;
};

struct zip {
    struct zip_entry *entries; /* by name */
    size_t count;

    FILE *file; /* private, as is the rest */
    char *mapping;
    size_t size;
    bool copies;
};

/* If it `copies`, no entry is used where it lies. */
struct zip *zip_open(const char *path, bool copies, struct error *err);
void zip_free(struct zip *zip); /* accepts null */

/* Null if no entry has that name. */
struct zip_entry *zip_find(const struct zip *zip, const char *format, ...) PRINTF_LIKE(2);

/* The entry's bytes, at one address however often they are asked for. They last as long as the zip.
 * Only copies are checked. `alignment` is at most that of malloc(). */
char *zip_map(struct zip *zip, struct zip_entry *entry, size_t alignment, struct error *err);

/* The same, and checked. */
const char *zip_read(struct zip *zip, struct zip_entry *entry, struct error *err);

/* Checks what zip_map() has given unchecked. */
bool zip_check_mapped(const struct zip *zip, struct error *err);
