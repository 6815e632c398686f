/* The CUDA side of "kernel" jobs: device code to a cubin or PTX, through NVRTC.
 *
 * NVRTC is slow to load and to compile for the first time, so a fork server does both for its
 * workers. Nothing here is linked against CUDA. */
#pragma once

#include "daemon/worker/kind.h"
#include "proto/kernel.pb-c.h"

/* Adds the architecture and which NVRTC it is. Fails, saying what to install, if there is none. */
bool cuda_add_toolchain(const Pb__KernelSpec *spec, const Pb__Context *context, struct key *key,
                        struct error *err);

/* A job kind's `runtime`, which is null unless the job is CUDA; its `run`; and its `warm`. */
char *cuda_runtime(const Pb__Job *job, const struct key *key);
Pb__Outcome *cuda_run(const Pb__Task *task, const Pb__KernelSpec *spec, struct scratch *scratch);
void cuda_warm(const char *runtime);
