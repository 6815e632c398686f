/* The reader of the shared objects that a compiler makes. */
#include <elf.h>

#include "daemon/kernel/cc/module.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint8_t start[] = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64 };
    g_autofree uint8_t *bytes = g_memdup2(data, size);
    if (size >= sizeof start)
        memcpy(bytes, start, sizeof start);
    ProtobufCBinaryData module = { size, bytes };
    for (int all = 0; all <= 1; all++) {
        g_autoptr(GArray) symbols = (all ? module_all_symbols : module_dynamic_symbols)(module);
        for (size_t i = 0; symbols && i < symbols->len; i++)
            g_assert(strlen(g_array_index(symbols, struct module_symbol, i).name) < size);
    }
    module_count_initializers(module);
    module_is_easy_to_load(module);
    module_data_holds(module, "mark");
    return 0;
}
