/* What both sides need to know of the JSON that torch.export.save writes. PyTorch's
 * _export/serde/schema.py describes it. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "shared/dtype.h"
#include "shared/error.h"

enum {
    EXPORTED_SCHEMA_MAJOR = 8, /* a minor version only adds what older readers may pass over */
    EXPORTED_LAYOUT_STRIDED = 7,
};

/* A long program travels in gzip, and may be this long once it is inflated. */
#define EXPORTED_MAX_SIZE ((size_t)1 << 30)

/* A member that the client adds to the program, which does not say which weights share memory.
 * It lists groups of weights that overlap. A group lists [path, offset in elements], by offset. */
#define EXPORTED_SHARED_WEIGHTS "shared_weights"

/* From the schema's ScalarType, which is not ATen's. */
bool exported_dtype(const json_t *number, enum dtype *dtype, struct error *err);
