/* The instruction sets that code is generated for. */
#pragma once

#include "daemon/graph/plan/backend.h"

struct target {
    struct backend backend; /* first, so that its functions can find the rest */
    const char *name;
    size_t vector_bytes;

    /* Each ends with a null. */
    const char *const *compile_flags; /* all that a unit needs, for gcc and clang alike */
    const char *const *link_flags;
    const char *const *cpu_features; /* as /proc/cpuinfo names them */

    const char *sleef_suffixes[3]; /* of its functions for vectors of 16, 32 and 64 bytes */
};

/* By a name such as "avx2". Null and "native" give the best that this CPU runs. */
const struct target *target_find(const char *name, struct error *err);
bool target_runs_here(const struct target *target);
