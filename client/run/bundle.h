/* Reads the files that proto/bundle.proto describes. The result is the best variant that this CPU
 * runs, or else the last. All of the file that it uses has been checked against its checksum. */
#pragma once

#include "client/run/artifact.h"
#include "shared/digest.h"

#define BUNDLE_MAGIC "\211CMODEL\n"

struct bundle_trailer {
    uint64_t index_size;
    struct digest index_checksum;
};

/* The weights stay in the file's pages, which other processes share. */
struct artifact *bundle_map(const char *path, struct error *err);

struct artifact *bundle_copy(const void *bytes, size_t size, struct error *err);
