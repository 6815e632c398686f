/* Reads the archive that torch.export.save writes. No pickle in it is ever read. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "client/model/weight.h"
#include "shared/error.h"

/* All that it points to lasts until pt2_free(). */
struct pt2 {
    ProtobufCBinaryData program; /* for GraphSpec's syntax EXPORTED_PROGRAM */

    /* Tied weights have one address. A weight lies in a private mapping of the file, or on the heap
     * if the file has it deflated or misaligned. */
    struct weight *weights;
    size_t weight_count;

    char *path; /* private, as is the rest */
    struct zip *zip;
    void *own_program;
};

/* Maps the file, and reads no weight that can be used in place, unless it `copies` them all to the
 * heap. An error starts with the path. */
struct pt2 *pt2_open(const char *path, bool copies, struct error *err);

/* Reads every weight once, to compare it with its checksum. That leaves none resident. */
bool pt2_check_weights(const struct pt2 *pt2, struct error *err);

/* Accepts null. */
void pt2_free(struct pt2 *pt2);
