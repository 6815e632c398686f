/* Builds several jobs as one translation unit, so that they pay once for starting the compiler,
 * reading the prelude and linking.
 *
 * A batch counts only if its bodies draw no diagnostic but their own warnings, and the module shows
 * nothing that its jobs could share or notice. A job that is suspected of spoiling one, or that
 * might round differently in it (call_graph.h), is left out, to be built alone. */
#pragma once

#include "daemon/kernel/cc/unit.h"

/* Equal for units that can share a batch. */
struct digest batch_tag(const struct unit *unit);

/* Sets the outcome of each unit that it could build, and leaves the others null. */
void batch_build(struct unit *const *units, size_t count, struct scratch *scratch,
                 Pb__Outcome **outcomes);
