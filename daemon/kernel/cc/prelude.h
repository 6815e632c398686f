/* Precompiles a heavy prelude once a second source shows that it is shared.
 *
 * The precompiled header is the attachment of a stage, so the cache counts it, evicts it and knows
 * when it is stale. It is only ever a short cut: a build whose body draws a diagnostic is done
 * again without it. */
#pragma once

#include "daemon/kernel/cc/header_warnings.h"

extern const struct job_kind prelude_job;

/* The stage that precompiles the unit's prelude. */
Pb__Job *prelude_stage(const struct unit *unit);

/* Equal for units whose preludes compile alike. */
struct digest prelude_identity(const struct unit *unit);

/* Notes that the unit has the prelude, and says whether to ask for the stage. */
bool prelude_is_wanted(const struct unit *unit);

/* Stops asking for a while: it was of no use. */
void prelude_set_aside(const struct unit *unit);

/* Learns from a build without the stage how much text the prelude brings in, at most. */
void prelude_weigh(const struct unit *unit, uint64_t text_size);

/* Those of the unit's prelude, which is tried now unless it is precompiled. May be null. */
struct header_warnings *prelude_warnings(const struct unit *unit, struct scratch *scratch);
