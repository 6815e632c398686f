/* The C and C++ side of "kernel" jobs, through the client's own compiler.
 *
 * A job's first round builds it, unless a short cut is open: then it asks for its precompiled
 * prelude (prelude.h), for company (batch.h) or for both, and a later round builds it. */
#pragma once

#include "daemon/worker/kind.h"
#include "proto/kernel.pb-c.h"

/* A job kind's `run`, which takes ownership of the job's spec, and its `run_batch`. */
Pb__Outcome *cc_run(const Pb__Task *task, Pb__KernelSpec *spec, struct scratch *scratch);
void cc_run_batch(Pb__Task *const *tasks, size_t count, struct scratch *scratch,
                  Pb__Outcome **outcomes);
