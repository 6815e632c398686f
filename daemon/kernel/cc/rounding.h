/* The ways, besides flags, in which code lets the compiler choose how its arithmetic rounds. Such
 * code may round differently once it is inlined (call_graph.h). */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* Whether preprocessed text has a pragma or an attribute that may let a sum be reordered. */
bool rounding_may_reorder(const char *expanded);

/* Whether it gives a function a target of its own, which may have fused multiply-add. */
bool rounding_may_fuse(const char *expanded);

/* Whether the module multiplies or divides complex numbers. gcc works those out exactly once it
 * knows the operands. */
bool rounding_has_complex_products(ProtobufCBinaryData module);
