/* The input is a file; or, if it starts with a brace, a header that is given a length and data. */
#include "client/cli/safetensors.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t elements[64];
    GByteArray *bytes = g_byte_array_append(g_byte_array_new(), data, size);
    if (size > 0 && data[0] == '{') {
        uint64_t length = GUINT64_TO_LE(size);
        g_byte_array_prepend(bytes, (const uint8_t *)&length, sizeof length);
        g_byte_array_append(bytes, elements, sizeof elements);
    }
    /* A copy of the exact size, so that the sanitizer sees a read past its end. */
    g_autoptr(GBytes) file = g_bytes_new(bytes->data, bytes->len);
    g_byte_array_unref(bytes);
    g_autoptr(GHashTable) table = safetensors_table_new();
    safetensors_parse(file, table, NULL);
    return 0;
}
