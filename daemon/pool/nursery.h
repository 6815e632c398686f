/* The supervisor's side of the zygotes: starts them on demand, asks them for workers, reaps them,
 * and kills what a dead one leaves behind. It takes every child of the process for its own. */
#pragma once

#include <stdint.h>
#include <uv.h>

#include "shared/error.h"

/* The runtime of the plain zygote, which stays once it has started. */
#define PLAIN_RUNTIME ""

struct nursery;

struct nursery_events {
    void (*forked)(void *data, uint32_t worker, pid_t pid);

    /* Comes exactly once for each worker. `how` completes "the worker ...". */
    void (*ended)(void *data, uint32_t worker, const char *how);
    void *data;
};

/* `executable` runs zygote_main when given ZYGOTE_ARGUMENT and a runtime. */
struct nursery *nursery_new(uv_loop_t *loop, const char *executable, struct nursery_events events);

/* Returns once nothing that it started is left, without further events. */
void nursery_free(struct nursery *nursery);

/* Returns the new worker's conduit, which takes orders at once; closing it kills the worker. */
int nursery_fork(struct nursery *nursery, const char *runtime, uint32_t worker, struct error *err);

/* Kills the runtime's zygote if it has yet to fork a worker, so that the next job tries afresh. */
void nursery_abandon_warming(struct nursery *nursery, const char *runtime);

/* For a worker that is overdue to start or to end: kills its zygote, unless that is still warming.
 * Its workers then end, and the next job starts another. */
void nursery_replace_silent(struct nursery *nursery, const char *runtime);

/* When the first of the warmed zygotes that have no worker lost its last; NEVER if none has. */
uint64_t nursery_unused_since(const struct nursery *nursery);

/* Stops the warmed zygotes that have had no worker since `time_us` or earlier. */
void nursery_stop_unused(struct nursery *nursery, uint64_t time_us);
