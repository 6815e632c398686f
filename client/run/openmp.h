/* Runs a kernel's work items on the OpenMP runtime that the process already has, if it has one, so
 * that the host's threads and ours are the same threads. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "client/run/shares.h"

typedef int kernel_function(void *const *data, const int64_t *scalars, int64_t begin, int64_t end,
                            void *scratch);

struct openmp {
    void (*parallel)(void (*body)(void *), void *data, unsigned threads, unsigned flags);
    int (*max_threads)(void);
    void (*set_max_threads)(int);
    int (*team_size)(void);
    int (*thread_number)(void);
    unsigned generation; /* of the process that found it */
};

struct launch {
    kernel_function *kernel;
    void *const *data;
    const int64_t *scalars;
    int64_t items;
    int64_t grain; /* as in a plan's call, or 0 */
    struct cuts cuts;
    int team;    /* threads in the parallel region */
    int workers; /* how many of them get items */
    void *scratch;
    size_t scratch_size; /* for each worker */
};

/* With no OpenMP runtime on the machine, everything runs on the calling thread. */
struct openmp openmp_find(void);

/* The threads of a parallel region. `limit` is 0 for OpenMP's own. */
int openmp_team_size(const struct openmp *openmp, int limit);

/* Sets `team`, `workers` and `cuts` from `items`. */
void openmp_divide(const struct openmp *openmp, struct launch *launch, int64_t work, int limit);

/* Then sets `scratch_size` from what each worker needs, and returns the bytes for all. */
size_t launch_divide_scratch(struct launch *launch, int64_t size);

/* Returns 0, or a fault of the kernel's. */
int openmp_run(const struct openmp *openmp, const struct launch *launch);

/* The same for a kernel that calls a library built on OpenMP, which must start no threads. */
int openmp_run_library(const struct openmp *openmp, const struct launch *launch);
