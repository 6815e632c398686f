/* NVRTC's C interface, loaded at run time. */
#pragma once

#include "daemon/kernel/cuda/toolkit.h"
#include "daemon/worker/kind.h"

struct nvrtc;

/* It stays loaded for the life of the process. */
struct nvrtc *nvrtc_load(const struct toolkit *toolkit, struct error *err);

bool nvrtc_can_precompile(const struct nvrtc *nvrtc);

struct nvrtc_input {
    const char *name;
    const char *source;
    const GPtrArray *options;
    char *const *entries; /* C++ names, such as scale<float> */
    size_t entry_count;
};

/* An entry whose module is a cubin, PTX or an IR, as the options ask, and never empty; or a
 * failure. */
Pb__Outcome *nvrtc_compile(const struct nvrtc *nvrtc, const struct nvrtc_input *input);
