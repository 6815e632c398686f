/* Giving back what is not used: idle workers after --quiesce-after, and warmed zygotes when they
 * have had no worker for as long again. Running work is never idle time. */
#include "daemon/pool/internal.h"
#include "daemon/pool/nursery.h"
#include "shared/clock.h"
#include "shared/log.h"

static void set_quiesced(struct pool *pool, bool quiesced)
{
    if (pool->quiesced == quiesced)
        return;
    pool->quiesced = quiesced;
    log_info("the pool is %s", quiesced ? "quiesced" : "awake");
    pool->config.state_changed(pool->config.data, quiesced);
}

static uint64_t due_at(const struct pool *pool, uint64_t idle_since_us)
{
    if (pool->quiesce_requested)
        return idle_since_us;
    return clock_after(idle_since_us, pool->config.quiesce_after_us);
}

/* The minimum is kept in plain workers, so that it never holds a heavy zygote. */
static uint64_t retire_workers(struct pool *pool, uint64_t now_us)
{
    uint64_t next_us = NEVER;
    unsigned live = pool_live_count(pool);
    for (unsigned i = 0; i < pool->workers->len; i++) {
        struct worker *worker = WORKER_AT(pool, i);
        bool kept = live <= pool->config.min_workers && g_str_equal(worker->runtime, PLAIN_RUNTIME);
        if (worker->state != WORKER_IDLE || kept)
            continue;
        if (due_at(pool, worker->since_us) <= now_us) {
            worker_dismiss(worker);
            live--;
        } else {
            next_us = MIN(next_us, due_at(pool, worker->since_us));
        }
    }
    return next_us;
}

static uint64_t retire_zygotes(struct pool *pool, uint64_t now_us)
{
    uint64_t since_us;
    while (due_at(pool, since_us = nursery_unused_since(pool->nursery)) <= now_us)
        nursery_stop_unused(pool->nursery, since_us);
    return due_at(pool, since_us);
}

static uint64_t fall_quiet(struct pool *pool, uint64_t now_us)
{
    if (pool->quiesced || queue_length(pool->queue) > 0 || pool_count(pool, WORKER_BUSY) > 0)
        return NEVER;
    if (now_us < due_at(pool, pool->last_work_us))
        return due_at(pool, pool->last_work_us);
    set_quiesced(pool, true);
    return NEVER;
}

uint64_t quiesce_idle(struct pool *pool, uint64_t now_us)
{
    uint64_t workers_us = retire_workers(pool, now_us);
    uint64_t zygotes_us = retire_zygotes(pool, now_us);
    uint64_t state_us = fall_quiet(pool, now_us);
    return MIN(workers_us, MIN(zygotes_us, state_us));
}

void quiesce_end(struct pool *pool)
{
    pool->quiesce_requested = false;
    pool->last_work_us = clock_now_us();
    pool->changed = true;
    set_quiesced(pool, false);
}
