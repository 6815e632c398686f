/* Which waiting rounds go to which worker, and when another worker is forked. */
#include "daemon/pool/internal.h"
#include "daemon/pool/nursery.h"
#include "daemon/pool/outcome.h"
#include "shared/clock.h"
#include "shared/log.h"

enum {
    MAX_BATCH = 32,
    MAX_FORK_FAILURES = 10,
};

/* What a further worker and its compiler may well take. */
#define MEMORY_RESERVE (UINT64_C(512) << 20)

struct search {
    const struct pool *pool;
    uint64_t now_us;
    uint64_t next_ready_us;
};

struct batch_load {
    unsigned workers;
    uint64_t weight;
};

static struct batch_load load_of_tag(const struct pool *pool, GBytes *tag)
{
    struct batch_load load = { 0 };
    for (unsigned i = 0; i < pool->workers->len; i++) {
        const struct worker *worker = WORKER_AT(pool, i);
        if (worker->state == WORKER_BUSY && queue_tags_equal(ROUND_AT(worker, 0)->item.tag, tag)) {
            load.workers++;
            for (unsigned j = 0; j < worker->rounds->len; j++)
                load.weight += ROUND_AT(worker, j)->item.weight;
        }
    }
    return load;
}

/* Each batch pays a fixed cost, so more batches than CPUs would only add work. */
static unsigned batch_slots(const struct pool *pool)
{
    return MIN(pool->config.workers, pool->cpus.count);
}

/* Rounds that wait to be batched need no place yet, until they would fill every batch. */
static bool has_place(const struct pool *pool)
{
    return pool_count(pool, WORKER_BUSY) + pool->reserved < pool->config.workers &&
           queue_length_of_tagged(pool->queue) < (size_t)MAX_BATCH * batch_slots(pool);
}

static bool can_start(const struct queue_item *item, void *data)
{
    struct search *search = data;
    const struct round *round = (const struct round *)item;
    if (round->granted)
        return has_place(search->pool);
    if (!item->tag)
        return true;
    uint64_t ready_us = MIN(round->ready_us, search->pool->gathered_us);
    if (ready_us > search->now_us) {
        search->next_ready_us = MIN(search->next_ready_us, ready_us);
        return false;
    }
    return load_of_tag(search->pool, item->tag).workers < batch_slots(search->pool);
}

static bool has_tag(const struct queue_item *item, void *tag)
{
    return queue_tags_equal(item->tag, tag);
}

/* An even share of all that has the tag. Counting what runs keeps the shares from dwindling. */
static uint64_t batch_share(const struct pool *pool, GBytes *tag)
{
    uint64_t total = queue_weight_of_tag(pool->queue, tag) + load_of_tag(pool, tag).weight;
    return (total + batch_slots(pool) - 1) / batch_slots(pool);
}

static void start(struct pool *pool, struct worker *worker, struct queue_item *item)
{
    GBytes *tag = item->tag;
    uint64_t share = tag ? batch_share(pool, tag) : 0, taken = 0;
    do {
        queue_take(pool->queue, item);
        g_ptr_array_add(worker->rounds, item);
        taken += item->weight;
    } while (taken < share && worker->rounds->len < MAX_BATCH &&
             (item = queue_peek(pool->queue, has_tag, tag)));
    worker_assign(worker);
}

/* The most recently used, so that a trickle of jobs lets the others age and retire. */
static struct worker *idle_worker(const struct pool *pool, const char *runtime)
{
    struct worker *best = NULL;
    for (unsigned i = 0; i < pool->workers->len; i++) {
        struct worker *worker = WORKER_AT(pool, i);
        if (worker->state == WORKER_IDLE && (!runtime || g_str_equal(worker->runtime, runtime)) &&
            (!best || worker->since_us > best->since_us))
            best = worker;
    }
    return best;
}

/* One worker is always allowed: nothing would ever finish otherwise. */
static bool may_grow(struct pool *pool, uint64_t now_us)
{
    unsigned live = pool_live_count(pool);
    if (live >= pool->config.workers || now_us < pool->no_fork_until_us)
        return false;
    bool was_short = pool->memory_short;
    pool->memory_short =
        live > 0 && capacity_free_memory(pool->config.system_root) < MEMORY_RESERVE;
    if (pool->memory_short && !was_short)
        log_warning("memory is short: keeping to %u of %u workers", live, pool->config.workers);
    if (pool->memory_short)
        pool->no_fork_until_us = now_us + FORK_PAUSE_MS * US_PER_MS;
    return !pool->memory_short;
}

/* A retry gets a new worker: whatever killed the first may have reached the idle ones too. */
static struct worker *worker_for(struct pool *pool, const struct round *round, uint64_t now_us,
                                 struct error *err)
{
    struct worker *worker = round->crashes ? NULL : idle_worker(pool, round->runtime);
    if (worker)
        return worker;
    if (!may_grow(pool, now_us)) {
        struct worker *unsuitable = idle_worker(pool, NULL);
        if (!unsuitable || (now_us < pool->no_fork_until_us && !pool->memory_short))
            return NULL;
        worker_dismiss(unsuitable);
    }
    return worker_fork(pool, round->runtime, err);
}

static bool is_starved(const struct pool *pool, const struct error *fork_error)
{
    return fork_error->code != ERR_NONE && pool->fork_failures >= MAX_FORK_FAILURES &&
           pool_count(pool, WORKER_BUSY) == 0;
}

/* False if the round must go on waiting. */
static bool place(struct pool *pool, struct round *round, uint64_t now_us)
{
    struct error err;
    err.code = ERR_NONE;
    struct worker *worker = worker_for(pool, round, now_us, &err);
    if (worker) {
        start(pool, worker, &round->item);
        return true;
    }
    if (!is_starved(pool, &err))
        return false;
    queue_take(pool->queue, &round->item);
    round_finish(round, outcome_of_error(&err), 0);
    return true;
}

static void grant(struct pool *pool, struct round *reservation)
{
    queue_take(pool->queue, &reservation->item);
    pool->reserved++;
    reservation->granted(reservation->request.data);
}

/* An idle daemon does not poll for what it cannot have; the next event tries again. */
static uint64_t keep_minimum(struct pool *pool, uint64_t now_us)
{
    struct error err;
    while (pool_live_count(pool) < pool->config.min_workers) {
        if (!may_grow(pool, now_us) || !worker_fork(pool, PLAIN_RUNTIME, &err))
            return pool->memory_short || pool->fork_failures >= MAX_FORK_FAILURES
                       ? NEVER
                       : pool->no_fork_until_us;
    }
    return NEVER;
}

uint64_t dispatch_waiting(struct pool *pool, uint64_t now_us)
{
    struct search search = { pool, now_us, NEVER };
    for (struct queue_item *item; (item = queue_peek(pool->queue, can_start, &search));) {
        struct round *round = (struct round *)item;
        if (round->granted)
            grant(pool, round);
        else if (!place(pool, round, now_us))
            return pool->no_fork_until_us > now_us ? pool->no_fork_until_us : NEVER;
    }
    uint64_t retry_us = keep_minimum(pool, now_us);
    return MIN(search.next_ready_us, retry_us);
}
