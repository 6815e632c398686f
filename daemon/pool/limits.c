/* --job-timeout and --job-memory, which both end the worker and with it the job's process tree; and
 * the deadline for a zygote or worker that has stopped. */
#include "daemon/pool/internal.h"
#include "daemon/pool/nursery.h"
#include "daemon/pool/process_tree.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/units.h"

enum {
    MEMORY_CHECK_MS = 20,

    /* A zygote answers within a millisecond. It gets half of --job-timeout, so that the job can
     * still be retried, within these bounds. */
    LEAST_PATIENCE_SECONDS = 1,
    MOST_PATIENCE_SECONDS = 5,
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

static uint64_t check_for_life(struct worker *worker, uint64_t now_us)
{
    if (worker->state == WORKER_IDLE && worker->pid != 0)
        return NEVER;
    uint64_t patience_us =
        CLAMP(worker->pool->config.job_timeout_us / 2, LEAST_PATIENCE_SECONDS * US_PER_SECOND,
              MOST_PATIENCE_SECONDS * US_PER_SECOND);
    if (now_us < worker->checked_us + patience_us)
        return worker->checked_us + patience_us;
    worker->checked_us = now_us;
    if (worker->pid == 0 || worker->state == WORKER_LEAVING) {
        nursery_replace_silent(worker->pool->nursery, worker->runtime);
    } else if (process_is_stopped(worker->pid)) {
        log_warning("worker %d has been stopped", (int)worker->pid);
        worker_dismiss(worker); /* its rounds are retried when it has ended */
    }
    return now_us + patience_us;
}

uint64_t enforce_limits(struct pool *pool, uint64_t now_us)
{
    bool check_memory = pool->config.job_memory && now_us >= pool->memory_check_us;
    if (check_memory)
        pool->memory_check_us = now_us + MEMORY_CHECK_MS * US_PER_MS;

    uint64_t next_us = NEVER;
    for (unsigned i = 0; i < pool->workers->len; i++) {
        struct worker *worker = WORKER_AT(pool, i);
        uint64_t check_us = check_for_life(worker, now_us);
        next_us = MIN(next_us, check_us);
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
