/* The readers of what a compiler reports about a batch: its call graph and its warnings. */
#include <stdint.h>

#include "daemon/kernel/cc/call_graph.h"
#include "daemon/kernel/cc/own_warnings.h"
#include "shared/scope.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autofree char *text = g_strndup((const char *)data, size);
    g_autoptr(CallGraph) from_gcc = call_graph_from_gcc(text);
    g_autoptr(CallGraph) from_llvm = call_graph_from_llvm(text, "unit_");
    call_graph_keeps_rounding(from_gcc, "unit_0_", false);
    call_graph_keeps_rounding(from_llvm, "unit_0_", false);

    CLEANUP(own_warnings_release) struct own_warnings own = own_warnings_new("k.c", NULL);
    g_autofree char *rest = own_warnings_deal(text, &(struct own_warnings *){ &own }, 1);
    g_autofree char *whole = own_warnings_among(&own, rest);
    g_assert(strlen(whole) == strlen(text));
    return 0;
}
