/* The work towards one result: rounds on the pool, the stages between them, and the store. */
#include "daemon/job/internal.h"
#include "daemon/job/stages.h"
#include "daemon/loop/loop.h"
#include "daemon/worker/serve.h"
#include "proto/message.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/paths.h"

/* Far more than any kind needs: past it, one is going in circles. */
enum {
    MAX_ROUNDS = 64
};

struct flight {
    struct engine *engine;
    struct digest id;
    struct submission *founder; /* whose job runs, even if it has left */
    uint64_t founded_us;
    GQueue waiters;

    /* What it waits for: exactly one is set. */
    struct round *round; /* or a reservation, for a claim */
    struct stages *awaited;
    bool pinned; /* by a thread, or while it lands; so its last waiter must not free it */

    struct remote_claim *claim; /* on the remote tier; also waited for, before the first round */
    unsigned rounds;
    Pb__Outcome *outcome; /* the latest */
    struct stages *ended; /* what the next round is given */
    struct legacy legacy; /* of every stage and round so far */
    Pb__Task task;        /* borrows from all of the above */
    char *runtime;
};

static bool uses_cache(const struct submission *submission)
{
    return submission->key && !submission->job->context->without_cache;
}

static void stop_boarding(struct flight *flight)
{
    if (g_hash_table_lookup(flight->engine->flights, &flight->id) == flight)
        g_hash_table_remove(flight->engine->flights, &flight->id);
}

static void leave_pool(void *data)
{
    struct flight *flight = data;
    if (flight->round)
        pool_cancel(flight->engine->pool, TAKE(flight->round));
}

static void flight_free(struct flight *flight)
{
    leave_pool(flight);
    claim_end(flight->claim);
    stages_free(flight->awaited);
    stages_free(flight->ended);
    legacy_clear(&flight->legacy);
    message_free(flight->outcome);
    submission_release(flight->founder);
    g_free(flight->runtime);
    g_free(flight);
}

static void land(struct flight *flight)
{
    stop_boarding(flight);
    struct landing *landing = g_rc_box_new(struct landing);
    landing->source = flight->outcome->has_source ? flight->outcome->source : PB__SOURCE__COMPILED;
    landing->outcome = TAKE(flight->outcome);

    flight->pinned = true; /* an answer may cancel other waiters */
    for (GList *link; (link = g_queue_pop_head_link(&flight->waiters));) {
        struct submission *waiter = link->data;
        waiter->flight = NULL;
        submission_receive(waiter, landing, flight->founder, flight->founded_us);
    }
    landing_release(landing);
    flight_free(flight);
}

static void fail(struct flight *flight, const struct error *err)
{
    message_free(flight->outcome);
    flight->outcome = outcome_of_error(err);
}

static void store(void *data)
{
    struct flight *flight = data;
    const struct submission *founder = flight->founder;
    Pb__Entry *entry = flight->outcome->entry;
    struct error err;
    if (entry->uncached_reason)
        error_set(&err, ERR_CACHE, "%s", entry->uncached_reason);
    else if (cache_store(flight->engine->cache, founder->key, founder->job, entry, &err))
        return;
    else
        log_warning("a result was not cached: %s", err.message);

    /* The result is still good, unless its files had nowhere to stay. */
    if (entry->attachment) {
        path_remove_tree(entry->attachment);
        fail(flight, &err);
    }
}

static void after_store(void *data)
{
    struct flight *flight = data;
    flight->engine->stores++;
    land(flight);
}

static void offload(struct flight *flight, void (*work)(void *), void (*done)(void *))
{
    flight->pinned = true;
    loop_offload(flight->engine->loop, work, done, flight);
}

static void on_round_done(void *data, Pb__Outcome *outcome, uint64_t cost_us);

static uint32_t client_to_charge(const struct flight *flight)
{
    return ((const struct submission *)flight->waiters.head->data)->client;
}

/* One batch has one kind and one runtime, whatever the kinds choose as tags. */
static GBytes *batch_tag(const struct flight *flight, ProtobufCBinaryData chosen)
{
    struct hasher hasher;
    hasher_init(&hasher);
    hasher_add_string(&hasher, flight->runtime ? flight->runtime : flight->founder->job->kind);
    hasher_add(&hasher, chosen.data, chosen.len);
    struct digest digest = hasher_finish(&hasher);
    return g_bytes_new(&digest, sizeof digest);
}

static void run_round(struct flight *flight)
{
    bool had_turn = flight->round != NULL;
    leave_pool(flight);
    Pb__Job *job = flight->founder->job;
    const Pb__Needs *needs = flight->outcome ? flight->outcome->needs : NULL;
    g_autoptr(GBytes) tag = NULL;
    pb__task__init(&flight->task);
    flight->task.job = job;
    g_clear_pointer(&flight->runtime, g_free);
    if (needs) {
        flight->task.has_state = needs->has_state;
        flight->task.state = needs->state;
        flight->task.stages = stages_results(flight->ended, &flight->task.n_stages);
        if (needs->runtime)
            flight->runtime = worker_runtime_name(job->kind, needs->runtime);
        if (needs->has_batch_tag)
            tag = batch_tag(flight, needs->batch_tag);
    } else if (flight->founder->kind->runtime) {
        flight->runtime = flight->founder->kind->runtime(job, flight->founder->key);
    }
    struct pool_request request = {
        .task = &flight->task,
        .client = client_to_charge(flight),
        /* Batches wait behind the client's other jobs, which may yet join them. */
        .urgent = !tag && (needs || had_turn || flight->founder->parent),
        .runtime = flight->runtime,
        .batch_tag = tag,
        .batch_weight = needs ? needs->batch_weight : 0,
        .expects_company = tag && flight->engine->open_jobs > 1,
        .done = on_round_done,
        .data = flight,
    };
    flight->round = pool_submit(flight->engine->pool, &request);
}

static void on_stages_ended(void *data)
{
    struct flight *flight = data;
    flight->ended = TAKE(flight->awaited);
    stages_bequeath(flight->ended, &flight->legacy);
    run_round(flight);
}

static bool await_stages(struct flight *flight, struct error *err)
{
    if (++flight->rounds > MAX_ROUNDS)
        return error_set(err, ERR_SYSTEM, "the job did not finish in %d rounds", MAX_ROUNDS);
    Pb__Needs *needs = flight->outcome->needs;
    if (needs->n_stages == 0) {
        run_round(flight);
        return true;
    }
    flight->awaited = stages_start(needs, flight->founder, client_to_charge(flight),
                                   on_stages_ended, flight, err);
    return flight->awaited != NULL;
}

static void on_round_done(void *data, Pb__Outcome *outcome, uint64_t cost_us)
{
    struct flight *flight = data;
    flight->round = NULL;
    flight->legacy.cost_us += cost_us;
    stages_free(TAKE(flight->ended));
    message_free(flight->outcome);
    flight->outcome = outcome;

    if (outcome->needs) {
        struct error err;
        if (await_stages(flight, &err))
            return;
        fail(flight, &err);
    } else if (outcome->entry) {
        legacy_apply(&flight->legacy, outcome->entry);
        if (!uses_cache(flight->founder) && !outcome->entry->uncached_reason)
            outcome->entry->uncached_reason = g_strdup("its client has turned caching off");
    }
    if (flight->claim)
        claim_publish(flight->claim, flight->outcome->entry);
    if (flight->outcome->entry && flight->founder->key)
        offload(flight, store, after_store);
    else
        land(flight);
}

static void produce(struct flight *flight)
{
    if (flight->founder->shortcut)
        on_round_done(flight, TAKE(flight->founder->shortcut), 0);
    else
        run_round(flight);
}

static void bid(void *data)
{
    claim_bid(((struct flight *)data)->claim);
}

/* A shortcut is not worth a lease, and a stage's job has had its turn already. */
static void on_lacking(void *data)
{
    struct flight *flight = data;
    if (flight->founder->shortcut)
        produce(flight);
    else if (flight->founder->parent)
        bid(flight);
    else
        flight->round = pool_reserve(flight->engine->pool, client_to_charge(flight), bid, flight);
}

static void on_verdict(void *data, Pb__Entry *entry)
{
    struct flight *flight = data;
    if (!entry) {
        produce(flight);
        return;
    }
    flight->outcome = outcome_of_entry(entry);
    MESSAGE_SET(flight->outcome, source, PB__SOURCE__REMOTE);
    after_store(flight);
}

/* The nearest claim of a job that needs this stage, or null. */
static const struct remote_claim *enclosing_claim(const struct submission *stage)
{
    for (const struct submission *job = stage->parent; job && job->flight; job = job->parent) {
        if (job->flight->claim)
            return job->flight->claim;
    }
    return NULL;
}

/* For a job that this host's cache lacks. */
static void take_off(struct flight *flight)
{
    static const struct claim_events events = { on_lacking, leave_pool, on_verdict };
    const struct submission *founder = flight->founder;
    struct remote *remote = flight->engine->remote;
    if (remote && uses_cache(founder) && !founder->kind->host_only)
        flight->claim = claim_start(remote, founder->key, founder->job, enclosing_claim(founder),
                                    &events, flight);
    else
        produce(flight);
}

static void look_again(void *data)
{
    struct flight *flight = data;
    const struct submission *founder = flight->founder;
    g_autofree char *change = NULL;
    Pb__Entry *hit =
        cache_lookup(flight->engine->cache, founder->key, founder->job->context, &change);
    if (hit) {
        flight->outcome = outcome_of_entry(hit);
        MESSAGE_SET(flight->outcome, source, PB__SOURCE__CACHE);
    }
}

static void after_second_look(void *data)
{
    struct flight *flight = data;
    flight->pinned = false;
    if (flight->outcome)
        land(flight);
    else if (g_queue_is_empty(&flight->waiters))
        flight_free(flight);
    else
        take_off(flight);
}

static struct digest flight_id(const struct submission *submission)
{
    if (!submission->picky)
        return submission->key->digest;
    struct digest both[] = { submission->key->digest, submission->context_digest };
    return digest_of(both, sizeof both);
}

static void add_waiter(struct flight *flight, struct submission *submission)
{
    submission->flight = flight;
    g_queue_push_tail_link(&flight->waiters, &submission->waiting);
}

void flight_board(struct submission *submission)
{
    struct engine *engine = submission->engine;
    struct digest id = submission->key ? flight_id(submission) : (struct digest){ 0 };
    struct flight *flight = g_hash_table_lookup(engine->flights, &id);
    if (flight) {
        add_waiter(flight, submission);
        if (flight->round)
            pool_share(engine->pool, flight->round, submission->client);
        return;
    }

    flight = g_new(struct flight, 1);
    *flight = (struct flight){
        .engine = engine,
        .id = id,
        .founder = g_rc_box_acquire(submission),
        .founded_us = clock_now_us(),
    };
    add_waiter(flight, submission);
    if (submission->key)
        g_hash_table_insert(engine->flights, &flight->id, flight);

    /* An identical flight may have landed between the look-up and now. */
    if (uses_cache(submission) && submission->stores_seen != engine->stores)
        offload(flight, look_again, after_second_look);
    else
        take_off(flight);
}

void flight_leave(struct submission *submission)
{
    struct flight *flight = TAKE(submission->flight);
    g_queue_unlink(&flight->waiters, &submission->waiting);
    if (!g_queue_is_empty(&flight->waiters))
        return;
    stop_boarding(flight);
    if (!flight->pinned)
        flight_free(flight);
}

size_t engine_count_joined(const struct engine *engine)
{
    size_t joined = 0;
    GHashTableIter flights;
    g_hash_table_iter_init(&flights, engine->flights);
    for (void *value; g_hash_table_iter_next(&flights, NULL, &value);) {
        const struct flight *flight = value;
        for (GList *link = flight->waiters.head; link; link = link->next)
            joined += link->data != flight->founder && !((struct submission *)link->data)->parent;
    }
    return joined;
}
