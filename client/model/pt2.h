/* Reads the archive that torch.export.save writes. No pickle in it is ever read. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "client/model/weight.h"
#include "shared/error.h"

/* All that it points to lasts until pt2_free(). */
struct pt2 {
    ProtobufCBinaryData program; /* JSON, for GraphSpec's syntax EXPORTED_PROGRAM */

    /* Tied weights have one address. A write to a weight reaches neither the file nor another
     * process, but pt2_check_weights() may undo it. */
    struct weight *weights;
    size_t weight_count;

    struct archive *archive; /* private */
};

/* Maps the file, and reads no weight that can be used in place. An error starts with the path. */
struct pt2 *pt2_open(const char *path, struct error *err);

/* Reads every weight once, to compare it with its checksum. */
bool pt2_check_weights(const struct pt2 *pt2, struct error *err);

/* Accepts null. */
void pt2_free(struct pt2 *pt2);
