/* The pool: runs rounds of jobs on workers, and knows nothing of their kinds.
 *
 * Workers are forked when work waits and retired when it has not for a while. A worker's death
 * touches only the rounds that it held. Everything here runs on the event loop. */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <stdbool.h>
#include <uv.h>

#include "daemon/pool/task.pb-c.h"

struct pool_config {
    unsigned workers;      /* 0: as many as there are CPUs to use */
    unsigned most_workers; /* that there are descriptors for; 0: any number */
    unsigned min_workers;
    uint64_t quiesce_after_us;
    uint64_t job_timeout_us;
    uint64_t job_memory; /* 0: no limit */

    const char *executable;  /* see nursery_new */
    const char *system_root; /* see capacity.h */

    const char *cache_directory;
    unsigned log_level;
    const char *(*scratch)(void *data); /* where workers are to make their directories now */
    void (*state_changed)(void *data, bool quiesced);
    void (*noticed)(void *data, const char *counter); /* a crash, or a limit that was reached */
    void *data;
};

struct pool_request {
    Pb__Task *task; /* borrowed until `done` or pool_cancel, as `runtime` is */
    uint32_t client;
    bool urgent;         /* part of a job that has begun, so ahead of the client's new ones */
    const char *runtime; /* or null */
    GBytes *batch_tag;   /* or null */
    uint32_t batch_weight;
    bool expects_company; /* others with the tag may be about to arrive */

    /* Owns the outcome. Never called from within pool_submit. */
    void (*done)(void *data, Pb__Outcome *outcome, uint64_t cost_us);
    void *data;
};

struct pool;
struct round;

struct pool *pool_new(uv_loop_t *loop, const struct pool_config *config);

unsigned pool_size(const struct pool *pool);

/* Every round must have ended. Returns once no worker or compiler is left. */
void pool_free(struct pool *pool);

/* The round is valid until `done` or pool_cancel. */
struct round *pool_submit(struct pool *pool, const struct pool_request *request);

/* Waits in the client's turn, as a round would, and calls `granted` when a worker could take one.
 * That worker's place is then kept from other reservations until pool_cancel. */
struct round *pool_reserve(struct pool *pool, uint32_t client, void (*granted)(void *data),
                           void *data);

/* Stops the work, unless other rounds share its batch. `done` is not called. */
void pool_cancel(struct pool *pool, struct round *round);

/* Another client wants this round too; it should wait no longer than that client's own would. */
void pool_share(struct pool *pool, struct round *round, uint32_t client);

/* Idle workers go now, and busy ones when they are done. */
void pool_quiesce(struct pool *pool);
void pool_wake(struct pool *pool);

/* Calls back once every worker that is starting has a pid and every one that is leaving is gone. */
void pool_when_steady(struct pool *pool, void (*steady)(void *data), void *data);

/* Adds `state`, `workers`, `pool` and `queue` to a status report. */
void pool_describe(const struct pool *pool, json_t *status);
