/* Printed text and JSON documents. */
#include "tests/fuzz/graph.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return fuzz_graph(data, size, PB__GRAPH_SPEC__SYNTAX__PRINTED_OR_DOCUMENT);
}
