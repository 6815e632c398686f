/* An artifact with its code loaded: what a graph's programs share.
 *
 * With COMPILED_DEBUG_DIR set, the sources are written there beside the module, for perf and gdb.
 */
#pragma once

#include <stdatomic.h>

#include "client/run/artifact.h"
#include "client/run/blas.h"
#include "client/run/matmul.h"
#include "client/run/openmp.h"

/* Where a tensor lies. A run reads this table rather than the plan, whose messages are scattered
 * and have left the cache by the time that a large kernel ends. */
struct location {
    uint32_t buffer;
    bool is_fixed; /* no symbol decides the offset or the end */
    size_t offset, end;
};

struct code {
    atomic_size_t references;
    struct artifact *artifact;
    compiled_module *module;
    kernel_function **kernels;
    struct location *locations;           /* by tensor */
    const struct product_form **products; /* by step; null for all but matrix products */
    struct openmp openmp;
    struct blas blas;
    compiled_pool *pool;
};

/* Takes the artifact, even if it fails. */
struct code *code_new(struct artifact *artifact, struct error *err);

/* Before any program of it runs, or is shared between threads. */
bool code_load_kernels(struct code *code, struct error *err);

struct code *code_ref(struct code *code);
void code_unref(struct code *code);
