#include "daemon/graph/cpu/target.h"

#include <string.h>

#include "daemon/graph/cpu/helpers.h"
#include "daemon/graph/cpu/kernel.h"
#include "daemon/graph/cpu/routines.h"
#include "shared/cpu.h"
#include "shared/scope.h"

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* The code is vectorised already. It must keep every rounding, wrap its integers, and may read
 * memory through any type. */
#define COMMON_FLAGS                                                                 \
    "-O2", "-fno-tree-vectorize", "-ffp-contract=off", "-fno-math-errno", "-fwrapv", \
        "-fno-strict-aliasing", "-fno-stack-protector", "-fno-plt", "-w"
#define AVX2_FLAGS "-mavx2", "-mfma", "-mf16c", "-mbmi2"
#define AVX2_FEATURES "avx2", "fma", "f16c", "bmi2"

static const char *const link_flags[] = { "-Wl,--as-needed", "-lsleef", "-lm", NULL };

static const struct kernel_code *write_loops(const struct backend *backend, const struct body *body)
{
    return write_kernel(nest_build(body, ((const struct target *)backend)->vector_bytes));
}

#define WRITERS                                                            \
    .write_kernel = write_loops, .write_routine_call = write_routine_call, \
    .write_preamble = write_helpers, .write_routine = write_routine

/* What goes beyond these flags is written in assembly. */
#define AVX512_TARGET(...)                                                                     \
    .vector_bytes = 64,                                                                        \
    .compile_flags =                                                                           \
        LIST(COMMON_FLAGS, AVX2_FLAGS, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"), \
    .link_flags = link_flags,                                                                  \
    .cpu_features =                                                                            \
        LIST(AVX2_FEATURES, "avx512f", "avx512vl", "avx512bw", "avx512dq", __VA_ARGS__),       \
    .sleef_suffixes = { "avx2128", "avx2", "avx512f" }

/* The best first. */
static const struct target targets[] = {
    { .backend = { WRITERS, .arithmetic = { .bf16_pairs = true, .matrix_unit = true } },
      .name = "avx512_amx",
      AVX512_TARGET("avx512_bf16", "avx512_vnni", "amx_bf16") },
    { .backend = { WRITERS, .arithmetic = { .bf16_pairs = true } },
      .name = "avx512_bf16",
      AVX512_TARGET("avx512_bf16", "avx512_vnni") },
    { .backend = { WRITERS }, .name = "avx512", AVX512_TARGET(NULL) },
    { .backend = { WRITERS },
      .name = "avx2",
      .vector_bytes = 32,
      .compile_flags = LIST(COMMON_FLAGS, AVX2_FLAGS),
      .link_flags = link_flags,
      .cpu_features = LIST(AVX2_FEATURES),
      .sleef_suffixes = { "avx2128", "avx2" } },
    { .backend = { WRITERS },
      .name = "sse2",
      .vector_bytes = 16,
      .compile_flags = LIST(COMMON_FLAGS),
      .link_flags = link_flags,
      .cpu_features = LIST("sse2"),
      .sleef_suffixes = { "sse2" } },
    { .backend = { WRITERS },
      .name = "neon",
      .vector_bytes = 16,
      .compile_flags = LIST(COMMON_FLAGS),
      .link_flags = link_flags,
      .cpu_features = LIST("asimd"),
      .sleef_suffixes = { "advsimd" } },
};

bool target_runs_here(const struct target *target)
{
    const char *const *feature = target->cpu_features;
    while (*feature && cpu_has(*feature))
        feature++;
    return !*feature;
}

const struct target *target_find(const char *name, struct error *err)
{
    bool native = !name || strcmp(name, "native") == 0;
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        const struct target *target = &targets[i];
        if (native ? target_runs_here(target) : strcmp(name, target->name) == 0)
            return target;
    }
    error_set(
        err, ERR_USAGE,
        "unknown target \"%s\": use native, avx512_amx, avx512_bf16, avx512, avx2, sse2 or neon",
        native ? "native" : name);
    return NULL;
}
