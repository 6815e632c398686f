/* The input is a file; or, if it starts with a brace, a header that is given a length and data. */
#include <string.h>

#include "client/cli/safetensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t elements[64];
    g_autoptr(GHashTable) table = safetensors_table_new();
    if (size == 0 || data[0] != '{') {
        safetensors_parse(data, size, table, NULL);
        return 0;
    }
    uint64_t length = GUINT64_TO_LE(size);
    g_autofree uint8_t *file = g_malloc(sizeof length + size + sizeof elements);
    memcpy(mempcpy(mempcpy(file, &length, sizeof length), data, size), elements, sizeof elements);
    safetensors_parse(file, sizeof length + size + sizeof elements, table, NULL);
    return 0;
}
