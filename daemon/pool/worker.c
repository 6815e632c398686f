/* One worker's life as the supervisor sees it, and the fate of the rounds that it holds. */
#include "daemon/loop/loop.h"
#include "daemon/pool/conduit.h"
#include "daemon/pool/internal.h"
#include "daemon/pool/nursery.h"
#include "daemon/pool/outcome.h"
#include "proto/message.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/paths.h"

enum {
    MAX_CRASHES = 2
};

void round_free(struct round *round)
{
    g_bytes_unref(round->item.tag);
    g_free(round);
}

void round_finish(struct round *round, Pb__Outcome *outcome, uint64_t cost_us)
{
    if (round->cancelled)
        message_free(outcome);
    else
        round->request.done(round->request.data, outcome, cost_us);
    round_free(round);
}

unsigned pool_count(const struct pool *pool, enum worker_state state)
{
    unsigned count = 0;
    for (unsigned i = 0; i < pool->workers->len; i++)
        count += WORKER_AT(pool, i)->state == state;
    return count;
}

unsigned pool_live_count(const struct pool *pool)
{
    return pool->workers->len - pool_count(pool, WORKER_LEAVING);
}

static void enter(struct worker *worker, enum worker_state state)
{
    uint64_t now_us = clock_now_us();
    if (worker->state == WORKER_BUSY)
        worker->pool->last_work_us = now_us;
    worker->state = state;
    worker->since_us = worker->checked_us = now_us;
    worker->pool->changed = true;
}

void worker_dismiss(struct worker *worker)
{
    if (worker->state == WORKER_LEAVING)
        return;
    conduit_close(TAKE(worker->conduit));
    enter(worker, WORKER_LEAVING);
}

/* Finishing one round may cancel another, which must then find itself held by nobody. */
static GPtrArray *take_rounds(struct worker *worker)
{
    for (unsigned i = 0; i < worker->rounds->len; i++)
        ROUND_AT(worker, i)->worker = NULL;
    GPtrArray *rounds = worker->rounds;
    worker->rounds = g_ptr_array_new();
    return rounds;
}

static bool is_valid(const Pb__Delivery *delivery, const struct worker *worker)
{
    if (!delivery || worker->state != WORKER_BUSY || delivery->n_outcomes != worker->rounds->len)
        return false;
    for (size_t i = 0; i < delivery->n_outcomes; i++) {
        const Pb__Outcome *outcome = delivery->outcomes[i];
        if (!!outcome->entry + !!outcome->failure + !!outcome->needs != 1)
            return false;
    }
    return true;
}

static void retry_alone(struct pool *pool, struct round *round)
{
    g_clear_pointer(&round->item.tag, g_bytes_unref);
    round->item.urgent = true;
    queue_push(pool->queue, &round->item);
}

/* A compiler that crashed gets as many tries as a worker that did. */
static void settle_delivered(struct pool *pool, struct round *round, Pb__Outcome *outcome,
                             uint64_t cost_us)
{
    if (!round->cancelled && outcome->failure && outcome->failure->code == ERR_CRASHED &&
        ++round->crashes < MAX_CRASHES) {
        message_free(outcome);
        retry_alone(pool, round);
    } else {
        round_finish(round, outcome, cost_us);
    }
}

static void on_delivery(void *data, void *message)
{
    struct worker *worker = data;
    AUTO_MESSAGE Pb__Delivery *delivery = message;
    if (!is_valid(delivery, worker)) {
        worker_dismiss(worker); /* its rounds are settled when the zygote says how it ended */
        return;
    }
    g_autoptr(GPtrArray) rounds = take_rounds(worker);
    uint64_t cost_us = (clock_now_us() - worker->since_us) / rounds->len;
    worker->jobs_done += rounds->len;
    enter(worker, WORKER_IDLE);

    delivery->n_outcomes = 0; /* they pass to the rounds */
    for (unsigned i = 0; i < rounds->len; i++)
        settle_delivered(worker->pool, rounds->pdata[i], delivery->outcomes[i], cost_us);
}

static void note_fork_failure(struct pool *pool)
{
    pool->fork_failures++;
    pool->no_fork_until_us = clock_now_us() + FORK_PAUSE_MS * US_PER_MS;
}

struct worker *worker_fork(struct pool *pool, const char *runtime, struct error *err)
{
    uint32_t number = ++pool->next_number;
    int fd = nursery_fork(pool->nursery, runtime, number, err);
    if (fd < 0) {
        if (pool->fork_failures == 0)
            log_warning("%s", err->message);
        note_fork_failure(pool);
        return NULL;
    }
    struct worker *worker = g_new(struct worker, 1);
    *worker = (struct worker){
        .pool = pool,
        .number = number,
        .runtime = g_strdup(runtime),
        .conduit =
            conduit_open(pool->alarm.loop, fd, &pb__delivery__descriptor, on_delivery, worker),
        .rounds = g_ptr_array_new(),
    };
    enter(worker, WORKER_IDLE);
    g_ptr_array_add(pool->workers, worker);
    return worker;
}

void worker_free(void *data)
{
    struct worker *worker = data;
    worker_dismiss(worker);
    for (unsigned i = 0; i < worker->rounds->len; i++)
        round_free(ROUND_AT(worker, i));
    g_ptr_array_unref(worker->rounds);
    g_free(worker->runtime);
    g_free(worker->scratch);
    g_free(worker);
}

/* Sends the rounds that have been put in `worker->rounds`. */
void worker_assign(struct worker *worker)
{
    g_autofree Pb__Task **tasks = g_new(Pb__Task *, worker->rounds->len);
    for (unsigned i = 0; i < worker->rounds->len; i++) {
        ROUND_AT(worker, i)->worker = worker;
        tasks[i] = ROUND_AT(worker, i)->request.task;
    }
    const struct pool_config *config = &worker->pool->config;
    g_free(worker->scratch);
    worker->scratch =
        g_strdup_printf("%s/worker-%u", config->scratch(config->data), worker->number);

    Pb__Order order = PB__ORDER__INIT;
    order.n_tasks = worker->rounds->len;
    order.tasks = tasks;
    order.scratch = worker->scratch;
    order.cache_directory = (char *)config->cache_directory;
    MESSAGE_SET(&order, log_level, config->log_level);
    conduit_send(worker->conduit, &order);
    enter(worker, WORKER_BUSY);
}

/* Nobody can tell which member of a batch was at fault, so each gets a fresh start. */
static void settle_lost_rounds(struct worker *worker, const struct error *cause)
{
    g_autoptr(GPtrArray) rounds = take_rounds(worker);
    for (unsigned i = 0; i < rounds->len; i++) {
        struct round *round = rounds->pdata[i];
        if (round->cancelled)
            round_free(round);
        else if (rounds->len > 1 || (cause->code == ERR_CRASHED && ++round->crashes < MAX_CRASHES))
            retry_alone(worker->pool, round);
        else
            round_finish(round, outcome_of_error(cause), 0);
    }
}

void worker_stop_for_limit(struct worker *worker, const char *counter, const struct error *limit)
{
    log_warning("worker %d: %s", (int)worker->pid, limit->message);
    worker->pool->config.noticed(worker->pool->config.data, counter);
    nursery_abandon_warming(worker->pool->nursery, worker->runtime);
    worker_dismiss(worker);
    settle_lost_rounds(worker, limit);
}

static struct worker *find_worker(const struct pool *pool, uint32_t number)
{
    for (unsigned i = 0; i < pool->workers->len; i++) {
        if (WORKER_AT(pool, i)->number == number)
            return WORKER_AT(pool, i);
    }
    return NULL;
}

void worker_on_forked(void *data, uint32_t number, pid_t pid)
{
    struct pool *pool = data;
    struct worker *worker = find_worker(pool, number);
    if (worker)
        worker->pid = pid;
    pool->fork_failures = 0;
    pool->changed = true;
    log_debug("worker %d started", (int)pid);
}

static bool holds_wanted_rounds(const struct worker *worker)
{
    for (unsigned i = 0; i < worker->rounds->len; i++) {
        if (!ROUND_AT(worker, i)->cancelled)
            return true;
    }
    return false;
}

void worker_cancel(struct worker *worker)
{
    if (!holds_wanted_rounds(worker))
        worker_dismiss(worker);
}

static void remove_scratch(void *path)
{
    path_remove_tree(path);
}

void worker_on_ended(void *data, uint32_t number, const char *how)
{
    struct pool *pool = data;
    struct worker *worker = find_worker(pool, number);
    if (holds_wanted_rounds(worker)) {
        log_warning("worker %d %s", (int)worker->pid, how);
        pool->config.noticed(pool->config.data, "worker_crashes");
    }
    if (worker->pid == 0)
        note_fork_failure(pool);
    worker_dismiss(worker);

    struct error cause;
    error_set(&cause, ERR_CRASHED, "the job's worker %s, and the job had been retried once", how);
    settle_lost_rounds(worker, &cause);
    if (worker->scratch)
        loop_offload(pool->alarm.loop, remove_scratch, g_free, TAKE(worker->scratch));
    g_ptr_array_remove(pool->workers, worker);
    pool->changed = true;
}
