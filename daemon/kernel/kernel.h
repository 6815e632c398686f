/* Jobs of kind "kernel": C and C++ through the client's own compiler. See kernel.proto.
 *
 * A job's first round builds it, unless a short cut is open: then it asks for its precompiled
 * prelude (prelude.h), for company (batch.h) or for both, and a later round builds it. */
#pragma once

#include "daemon/worker/kind.h"
#include "proto/kernel.pb-c.h"

extern const struct job_kind kernel_job;

/* Builds at once in this worker, for another kind's round. Returns an entry, whose evidence and
 * uncached reason the caller must pass on to its own, or a failure. */
Pb__Outcome *kernel_build(const Pb__KernelSpec *spec, const Pb__Context *context,
                          struct scratch *scratch);
