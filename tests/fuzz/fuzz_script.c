/* The reader of wrappers' shell scripts. */
#include "daemon/kernel/watch/scripts.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(Witness) witness = witness_new(NULL);
    struct scripts *scripts = scripts_new(witness);
    scripts_add(scripts, text, "bash");
    scripts_have_one_command(scripts);
    scripts_free(scripts);
    return 0;
}
