/* Reads the program that a .pt2 file holds, as JSON or as that in gzip.
 *
 * The arguments of `forward` become placeholders, and the weights that it uses attributes. Nested
 * graphs are inlined. What the export assumed of sizes is asserted first, and changed inputs are
 * written back last. */
#pragma once

#include "daemon/graph/ir/graph.h"

struct graph *exported_read(const char *text, size_t size, struct error *err);
