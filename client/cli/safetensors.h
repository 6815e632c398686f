/* The safetensors format: a 64-bit length, a JSON header of that length, and the tensors' bytes. */
#pragma once

#include <dlpack/dlpack.h>
#include <glib.h>

#include "shared/error.h"

struct named_tensor {
    const char *name;
    DLTensor tensor;
};

/* A table from names to `DLTensor *`, which owns both. */
GHashTable *safetensors_table_new(void);

/* Adds the tensors to the table, replacing any of the same name. They keep `file` alive and lie in
 * it, perhaps unaligned. Writing to one never changes a file on disk. */
bool safetensors_parse(GBytes *file, GHashTable *table, struct error *err);
bool safetensors_read(const char *path, GHashTable *table, struct error *err);

/* For a tensor of such a table: why it is only a name, such as for an unknown dtype; or null. */
const char *safetensors_unusable(const DLTensor *tensor);

/* Takes tensors of any strides. */
bool safetensors_write(const char *path, const struct named_tensor *tensors, size_t count,
                       struct error *err);
