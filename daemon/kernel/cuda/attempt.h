/* One watched run of NVRTC: on a thread of the worker, or else in a child process. */
#pragma once

#include "daemon/cache/witness.h"
#include "daemon/kernel/cuda/nvrtc.h"

struct attempt {
    const struct nvrtc *nvrtc;
    struct nvrtc_input input;
    const Pb__Context *context;
    struct witness *witness;
    bool shows_clock;
    const char *scratch; /* where NVRTC may write; null unless it precompiles or loads a header */

    /* Set by the run: the size of the headers that it read. */
    uint64_t text_size;
};

/* As nvrtc_compile. The witness is told what was read, and is left for the caller to finish. */
Pb__Outcome *attempt_run(struct attempt *attempt);
