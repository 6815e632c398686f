#include "daemon/pool/pool.h"

#include "daemon/loop/loop.h"
#include "daemon/pool/internal.h"
#include "daemon/pool/nursery.h"
#include "daemon/pool/timer.h"
#include "shared/clock.h"

/* Far less than the fixed cost that joining a batch saves. */
enum {
    /* A batch starts once no round has come for a pause, or its first has waited the longest. */
    GATHERING_PAUSE_MS = 10,
    LONGEST_GATHERING_MS = 100,
};

struct watcher {
    void (*steady)(void *data);
    void *data;
};

static bool is_steady(const struct pool *pool)
{
    for (unsigned i = 0; i < pool->workers->len; i++) {
        if (WORKER_AT(pool, i)->state == WORKER_LEAVING || WORKER_AT(pool, i)->pid == 0)
            return false;
    }
    return true;
}

static void call_watchers(struct pool *pool)
{
    for (unsigned i = 0; i < pool->watchers->len; i++) {
        struct watcher watcher = g_array_index(pool->watchers, struct watcher, i);
        watcher.steady(watcher.data);
    }
    g_array_set_size(pool->watchers, 0);
}

static void on_quiesce_timer(void *data)
{
    ((struct pool *)data)->changed = true;
}

static void on_alarm(uv_timer_t *alarm)
{
    ((struct pool *)alarm->data)->changed = true;
}

/* Events only note what happened. Acting here, once they are all in, lets rounds that arrive
 * together share a batch, and means that no callback runs within another. */
static void decide(uv_prepare_t *handle)
{
    struct pool *pool = handle->data;
    while (pool->changed) {
        pool->changed = false;
        uint64_t dispatch_us = dispatch_waiting(pool, clock_now_us());
        uint64_t now_us = clock_now_us();
        uint64_t limit_us = enforce_limits(pool, now_us);
        loop_arm(&pool->alarm, on_alarm, MIN(dispatch_us, limit_us));
        timer_set(pool->quiesce_timer, quiesce_idle(pool, now_us));
        if (pool->watchers->len > 0 && !pool->changed && is_steady(pool))
            call_watchers(pool);
    }
}

struct pool *pool_new(uv_loop_t *loop, const struct pool_config *config)
{
    struct pool *pool = g_new(struct pool, 1);
    *pool = (struct pool){
        .before_waiting.data = pool,
        .alarm.data = pool,
        .config = *config,
        .cpus = capacity_cpus(config->system_root),
        .size_reason = "--workers",
        .nursery = nursery_new(loop, config->executable,
                               (struct nursery_events){ worker_on_forked, worker_on_ended, pool }),
        .queue = queue_new(),
        .workers = g_ptr_array_new_with_free_func(worker_free),
        .watchers = g_array_new(FALSE, FALSE, sizeof(struct watcher)),
        .changed = true,
        .last_work_us = clock_now_us(),
    };
    if (config->workers == 0) {
        pool->config.workers = MAX(pool->cpus.count, config->min_workers);
        pool->size_reason =
            pool->cpus.count < config->min_workers ? "--min-workers" : pool->cpus.reason;
    }
    if (config->most_workers && pool->config.workers > config->most_workers) {
        pool->config.workers = config->most_workers;
        pool->config.min_workers = MIN(config->min_workers, config->most_workers);
        pool->size_reason = "the limit of open files";
    }
    pool->quiesce_timer = timer_start(loop, on_quiesce_timer, pool);
    uv_timer_init(loop, &pool->alarm);
    uv_prepare_init(loop, &pool->before_waiting);
    uv_prepare_start(&pool->before_waiting, decide);
    return pool;
}

unsigned pool_size(const struct pool *pool)
{
    return pool->config.workers;
}

static void close_last_handle(uv_handle_t *alarm)
{
    loop_close_and_free(&((struct pool *)alarm->data)->before_waiting);
}

void pool_free(struct pool *pool)
{
    uv_prepare_stop(&pool->before_waiting);
    call_watchers(pool);
    timer_stop(pool->quiesce_timer);
    g_ptr_array_unref(pool->workers);
    nursery_free(pool->nursery);
    queue_free(pool->queue);
    g_array_unref(pool->watchers);
    uv_close((uv_handle_t *)&pool->alarm, close_last_handle);
}

struct round *pool_submit(struct pool *pool, const struct pool_request *request)
{
    quiesce_end(pool);
    struct round *round = g_new(struct round, 1);
    *round = (struct round){
        .item.client = request->client,
        .item.urgent = request->urgent,
        .item.tag = request->batch_tag ? g_bytes_ref(request->batch_tag) : NULL,
        .item.weight = MAX(request->batch_weight, 1),
        .request = *request,
        .runtime = request->runtime ? request->runtime : PLAIN_RUNTIME,
    };
    if (request->expects_company) {
        round->ready_us = clock_now_us() + LONGEST_GATHERING_MS * US_PER_MS;
        pool->gathered_us = clock_now_us() + GATHERING_PAUSE_MS * US_PER_MS;
    }
    queue_push(pool->queue, &round->item);
    return round;
}

struct round *pool_reserve(struct pool *pool, uint32_t client, void (*granted)(void *data),
                           void *data)
{
    struct round *round =
        pool_submit(pool, &(struct pool_request){ .client = client, .data = data });
    round->granted = granted;
    return round;
}

void pool_cancel(struct pool *pool, struct round *round)
{
    pool->changed = true;
    round->cancelled = true;
    if (round->item.lane) {
        queue_remove(pool->queue, &round->item);
        round_free(round);
    } else if (round->granted) {
        pool->reserved--;
        round_free(round);
    } else if (round->worker) {
        worker_cancel(round->worker);
    }
}

void pool_share(struct pool *pool, struct round *round, uint32_t client)
{
    if (!round->item.lane || queue_length_of_client(pool->queue, client) + 1 >=
                                 queue_length_of_client(pool->queue, round->item.client))
        return;
    queue_remove(pool->queue, &round->item);
    round->item.client = client;
    queue_push(pool->queue, &round->item);
    pool->changed = true;
}

void pool_quiesce(struct pool *pool)
{
    pool->quiesce_requested = true;
    pool->changed = true;
}

void pool_wake(struct pool *pool)
{
    quiesce_end(pool);
    struct error logged;
    if (pool_live_count(pool) == 0)
        worker_fork(pool, PLAIN_RUNTIME, &logged);
}

void pool_when_steady(struct pool *pool, void (*steady)(void *data), void *data)
{
    struct watcher watcher = { steady, data };
    g_array_append_val(pool->watchers, watcher);
    pool->changed = true;
}
