/* What the files of the pool share. */
#pragma once

#include "daemon/pool/capacity.h"
#include "daemon/pool/pool.h"
#include "daemon/pool/queue.h"
#include "shared/error.h"

enum {
    FORK_PAUSE_MS = 100
};

struct round {
    struct queue_item item; /* first, so that the queue's item is the round */
    struct pool_request request;
    void (*granted)(void *data); /* set if this is only a reservation */
    const char *runtime;
    struct worker *worker; /* null while it waits */
    uint64_t ready_us;     /* at the latest */
    unsigned crashes;
    bool cancelled; /* but still part of a running batch */
};

enum worker_state {
    WORKER_IDLE,
    WORKER_BUSY,
    WORKER_LEAVING
};

struct worker {
    struct pool *pool;
    uint32_t number;
    pid_t pid; /* 0 until it has been forked */
    char *runtime;
    char *scratch;           /* of its latest order */
    struct conduit *conduit; /* null once it is leaving */
    enum worker_state state;
    uint64_t since_us;   /* when it entered that state */
    uint64_t checked_us; /* that, or when it was last checked for signs of life */
    GPtrArray *rounds;   /* those that it holds */
    uint64_t jobs_done;
};

struct pool {
    uv_prepare_t before_waiting; /* decisions are made once per turn of the loop */
    uv_timer_t alarm;            /* for limits, batches and back-off; off while idle */
    struct timer *quiesce_timer;
    struct pool_config config;
    struct cpu_allowance cpus;
    const char *size_reason;

    struct nursery *nursery;
    struct queue *queue;
    GPtrArray *workers;
    unsigned reserved; /* places that have been granted */
    uint32_t next_number;
    GArray *watchers; /* of pool_when_steady */

    bool changed; /* since the last decisions */
    bool quiesced;
    bool quiesce_requested;
    bool memory_short;
    uint64_t last_work_us;
    uint64_t gathered_us; /* when rounds stop waiting for company, unless another comes */
    uint64_t no_fork_until_us;
    uint64_t memory_check_us;
    unsigned fork_failures; /* in a row */
};

/* worker.c: one worker's life, and the fate of the rounds that it holds. */
struct worker *worker_fork(struct pool *pool, const char *runtime, struct error *err);
void worker_assign(struct worker *worker);
void worker_dismiss(struct worker *worker);
void worker_cancel(struct worker *worker);
void worker_stop_for_limit(struct worker *worker, const char *counter, const struct error *limit);
void worker_on_forked(void *data, uint32_t number, pid_t pid);
void worker_on_ended(void *data, uint32_t number, const char *how);
void worker_free(void *data);
void round_finish(struct round *round, Pb__Outcome *outcome, uint64_t cost_us);
void round_free(struct round *round);
unsigned pool_count(const struct pool *pool, enum worker_state state);
unsigned pool_live_count(const struct pool *pool);

/* Each acts on what is due, and returns when it next needs to be called, or NEVER. */
uint64_t dispatch_waiting(struct pool *pool, uint64_t now_us);
uint64_t enforce_limits(struct pool *pool, uint64_t now_us);
uint64_t quiesce_idle(struct pool *pool, uint64_t now_us);

void quiesce_end(struct pool *pool);

#define WORKER_AT(pool, index) ((struct worker *)g_ptr_array_index((pool)->workers, index))
#define ROUND_AT(worker, index) ((struct round *)g_ptr_array_index((worker)->rounds, index))
