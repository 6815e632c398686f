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

struct code {
    atomic_size_t references;
    struct artifact *artifact;
    compiled_module *module;
    kernel_function **kernels;
    const struct product_form **products; /* by step; null for all but matrix products */
    struct openmp openmp;
    struct blas blas;
    compiled_pool *pool;
};

/* Takes the artifact, even if it fails. */
struct code *code_load(struct artifact *artifact, struct error *err);
struct code *code_ref(struct code *code);
void code_unref(struct code *code);
