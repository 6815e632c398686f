/* --job-timeout and --job-memory. Both end the worker, and with it the job's process tree. */
#include "daemon/pool/internal.h"
#include "daemon/pool/process_tree.h"
#include "shared/clock.h"
#include "shared/units.h"

enum {
    MEMORY_CHECK_MS = 20
};

static uint64_t enforce_timeout(struct worker *worker, uint64_t now_us)
{
    uint64_t limit_us = worker->pool->config.job_timeout_us;
    uint64_t deadline_us = clock_after(worker->since_us, limit_us);
    if (now_us < deadline_us)
        return deadline_us;
    struct error limit;
    error_set(&limit, ERR_LIMIT, "the job ran for longer than --job-timeout (%s) and was stopped",
              format_duration(limit_us).text);
    worker_stop_for_limit(worker, "job_timeouts", &limit);
    return NEVER;
}

static void enforce_memory(struct worker *worker)
{
    uint64_t allowed = worker->pool->config.job_memory;
    uint64_t used = worker->pid ? process_tree_memory(worker->pid) : 0;
    if (used <= allowed)
        return;
    struct error limit;
    error_set(&limit, ERR_LIMIT, "the job used %s, more than --job-memory (%s), and was stopped",
              format_size(used).text, format_size(allowed).text);
    worker_stop_for_limit(worker, "job_memory_stops", &limit);
}

uint64_t enforce_limits(struct pool *pool, uint64_t now_us)
{
    bool check_memory = pool->config.job_memory && now_us >= pool->memory_check_us;
    if (check_memory)
        pool->memory_check_us = now_us + MEMORY_CHECK_MS * US_PER_MS;

    uint64_t next_us = NEVER;
    for (unsigned i = 0; i < pool->workers->len; i++) {
        struct worker *worker = WORKER_AT(pool, i);
        if (worker->state == WORKER_BUSY && check_memory)
            enforce_memory(worker);
        if (worker->state != WORKER_BUSY)
            continue;
        uint64_t deadline_us = enforce_timeout(worker, now_us);
        next_us = MIN(next_us, deadline_us);
        if (pool->config.job_memory)
            next_us = MIN(next_us, pool->memory_check_us);
    }
    return next_us;
}
