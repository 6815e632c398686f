/* One job's dealings with Redis:
 *
 *   look -> an entry holds: take it
 *        -> wait for a worker, bid for the lease, and look again
 *               -> an entry holds: take it
 *               -> won: compile, renewing the lease
 *               -> lost: poll the lease until it ends, then look
 *
 * Once the job's budget for waiting on Redis is spent, it compiles.
 */
#include "daemon/cache/evidence.h"
#include "daemon/cache/history.h"
#include "daemon/cache/remote/budget.h"
#include "daemon/cache/remote/internal.h"
#include "daemon/loop/loop.h"
#include "shared/log.h"

#define SHORTEST_POLL_US (10 * US_PER_MS)
#define LONGEST_POLL_US US_PER_SECOND

/* A holder may be stuck, yet alive and renewing. */
#define LONGEST_WAIT_US (600 * US_PER_SECOND)

enum {
    /* Holders whose entries are no use here, as on another processor, are not queued behind. */
    MAX_WAITS = 3,

    /* Polling after each eighth of the time waited so far adds at most that much to it. */
    POLL_FRACTION = 8,
    RENEWALS_PER_LEASE = 3,
};

enum bid {
    BID_NONE,
    BID_LOST,
    BID_WON,
    BID_REFUSED
};

/* Each of its timers, each command under way and an examination have a reference. */
struct remote_claim {
    struct remote *remote;
    struct key *key;
    struct digest_text name;
    Pb__Job *job;                      /* without its spec */
    const struct claim_events *events; /* null once it is decided or has ended */
    void *data;
    uv_timer_t timer; /* for polls or renewals */

    struct budget *budget; /* reference-counted */
    uv_timer_t deadline;
    bool asking; /* the job is waiting for a reply */

    enum bid bid;
    bool leased, waiting;
    unsigned waits;
    uint64_t first_outbid_us;

    /* A thread has these during an examination. */
    GPtrArray *envelopes;
    Pb__Entry *entry;
    unsigned rejected;
};

static void clear_claim(void *data)
{
    struct remote_claim *claim = data;
    message_free(claim->entry);
    message_free(claim->job);
    key_free(claim->key);
    g_ptr_array_unref(claim->envelopes);
    g_rc_box_release(claim->budget);
    remote_close(claim->remote);
}

static void claim_release(struct remote_claim *claim)
{
    g_rc_box_release_full(claim, clear_claim);
}

static void release_claim(struct remote_claim **claim)
{
    claim_release(*claim);
}

/* For a callback's own reference. */
#define AUTO_CLAIM CLEANUP(release_claim)

/* Sends a command whose reply comes to a callback with a reference. */
#define ASK(claim, replied, ...) \
    (link_send((claim)->remote->queries, replied, claim, __VA_ARGS__) && g_rc_box_acquire(claim))

static void set_waiting(struct remote_claim *claim, bool waiting)
{
    claim->remote->waiting += waiting - claim->waiting;
    claim->waiting = waiting;
}

static void renew_lease(uv_timer_t *timer)
{
    const struct remote_claim *claim = timer->data;
    link_send(claim->remote->queries, NULL, NULL, "PEXPIRE " LEASE_OF " %lld", claim->name.text,
              redis_milliseconds(claim->remote->config->lease_us));
}

static void hold_lease(struct remote_claim *claim)
{
    uint64_t period_ms = redis_milliseconds(claim->remote->config->lease_us / RENEWALS_PER_LEASE);
    uv_timer_start(&claim->timer, renew_lease, period_ms, period_ms);
    claim->leased = true;
    claim->remote->holding++;
}

/* Returns whether it had the lease, which the caller must then end. */
static bool stop_holding(struct remote_claim *claim)
{
    bool leased = claim->leased;
    if (leased)
        uv_timer_stop(&claim->timer);
    claim->leased = false;
    claim->remote->holding -= leased;
    return leased;
}

static void stop_asking(struct remote_claim *claim, bool charged)
{
    if (claim->asking)
        budget_end_wait(claim->budget, clock_now_us(), charged);
    claim->asking = false;
    uv_timer_stop(&claim->deadline);
}

static void decide(struct remote_claim *claim)
{
    stop_asking(claim, true);
    if (claim->rejected > 0)
        log_warning("entry %s in Redis is not signed with this fleet's key", claim->name.text);
    for (unsigned i = 0; i < claim->rejected; i++)
        history_count(claim->remote->cache, "remote_rejected");
    set_waiting(claim, false);
    const struct claim_events *events = TAKE(claim->events);
    events->decided(claim->data, TAKE(claim->entry));
}

static void decide_on_timer(uv_timer_t *timer)
{
    decide(timer->data);
}

static void decide_soon(struct remote_claim *claim)
{
    uv_timer_start(&claim->deadline, decide_on_timer, 0, 0);
}

static void give_up(uv_timer_t *timer)
{
    struct remote_claim *claim = timer->data;
    history_count(claim->remote->cache, "remote_timeouts");
    decide(claim);
}

/* False if there is no time left to. */
static bool start_asking(struct remote_claim *claim)
{
    if (claim->asking)
        return true;
    uint64_t now_us = clock_now_us(), deadline_us = budget_begin_wait(claim->budget, now_us);
    claim->asking = true;
    loop_arm(&claim->deadline, give_up, deadline_us);
    return now_us < deadline_us;
}

static void on_entries(void *data, const redisReply *reply);

static bool look(struct remote_claim *claim)
{
    return start_asking(claim) &&
           ASK(claim, on_entries, "LRANGE " ENTRIES_OF " 0 %d", claim->name.text, LAST_ENTRY_INDEX);
}

static void poll_lease(uv_timer_t *timer);

static bool poll_later(struct remote_claim *claim)
{
    uint64_t now_us = clock_now_us(), waited_us = now_us - claim->first_outbid_us;
    if (waited_us > LONGEST_WAIT_US)
        return false;
    set_waiting(claim, true);
    loop_arm(&claim->timer, poll_lease,
             now_us + CLAMP(waited_us / POLL_FRACTION, SHORTEST_POLL_US, LONGEST_POLL_US));
    return true;
}

static void on_lease(void *data, const redisReply *reply)
{
    AUTO_CLAIM struct remote_claim *claim = data;
    if (!claim->events)
        return;
    bool held = reply && reply->type == REDIS_REPLY_STRING && g_str_equal(reply->str, LEASE_HELD);
    bool ended = reply && reply->type == REDIS_REPLY_NIL;
    stop_asking(claim, !held);
    claim->bid = BID_NONE;
    if (!(held && poll_later(claim)) && !(ended && look(claim)))
        decide(claim);
}

static void poll_lease(uv_timer_t *timer)
{
    struct remote_claim *claim = timer->data;
    if (!start_asking(claim) || !ASK(claim, on_lease, "GET " LEASE_OF, claim->name.text))
        decide(claim);
}

static void on_bid(void *data, const redisReply *reply)
{
    AUTO_CLAIM struct remote_claim *claim = data;
    int type = reply ? reply->type : REDIS_REPLY_ERROR;
    claim->bid = type == REDIS_REPLY_STATUS ? BID_WON
                 : type == REDIS_REPLY_NIL  ? BID_LOST
                                            : BID_REFUSED;
    if (claim->bid == BID_WON && claim->events)
        hold_lease(claim);
    else if (claim->bid == BID_WON)
        remote_release_lease(claim->remote, &claim->name);
}

/* The second look catches a holder that finished since the first. */
void claim_bid(struct remote_claim *claim)
{
    if (!start_asking(claim) ||
        !ASK(claim, on_bid, "SET " LEASE_OF " " LEASE_HELD " NX PX %lld", claim->name.text,
             redis_milliseconds(claim->remote->config->lease_us)) ||
        !look(claim))
        decide_soon(claim);
}

/* With no entry to take. False if there is nothing left to try. */
static bool keep_trying(struct remote_claim *claim)
{
    if (claim->bid == BID_NONE && !claim->remote->config->read_only) {
        set_waiting(claim, false);
        claim->events->lacking(claim->data);
        return true;
    }
    if (claim->waits == 0)
        claim->first_outbid_us = clock_now_us();
    if (claim->bid != BID_LOST || claim->waits++ == MAX_WAITS || !poll_later(claim))
        return false;
    claim->events->outbid(claim->data);
    return true;
}

static void examine(void *data)
{
    struct remote_claim *claim = data;
    claim->rejected = 0;
    for (size_t i = 0; i < claim->envelopes->len && !claim->entry; i++) {
        ProtobufCBinaryData envelope;
        envelope.data = (uint8_t *)g_bytes_get_data(claim->envelopes->pdata[i], &envelope.len);
        AUTO_MESSAGE Pb__Entry *entry = envelope_unpack(&pb__entry__descriptor, envelope,
                                                        remote_seal(claim->remote, &claim->name));
        AUTO_FREE char *change = NULL;
        if (!entry || entry->attachment)
            claim->rejected++;
        else if (evidence_holds(entry, claim->job->context, &change))
            claim->entry = TAKE(entry);
    }
    if (claim->entry)
        cache_store(claim->remote->cache, claim->key, claim->job, claim->entry, NULL);
}

static void after_examining(void *data)
{
    AUTO_CLAIM struct remote_claim *claim = data;
    g_ptr_array_set_size(claim->envelopes, 0);
    if (claim->entry)
        remote_renew_expiry(claim->remote, claim->remote->queries, &claim->name);
    if (claim->events && (claim->entry || !keep_trying(claim)))
        decide(claim);
}

static void on_entries(void *data, const redisReply *reply)
{
    AUTO_CLAIM struct remote_claim *claim = data;
    if (!claim->events)
        return;
    stop_asking(claim, true);
    if (!reply || reply->type != REDIS_REPLY_ARRAY) {
        decide(claim);
        return;
    }
    for (size_t i = 0; i < MIN(reply->elements, LAST_ENTRY_INDEX + 1); i++) {
        const redisReply *element = reply->element[i];
        if (element->type == REDIS_REPLY_STRING)
            g_ptr_array_add(claim->envelopes, g_bytes_new(element->str, element->len));
    }
    if (claim->envelopes->len > 0)
        loop_offload(claim->remote->loop, examine, after_examining, g_rc_box_acquire(claim));
    else
        after_examining(g_rc_box_acquire(claim));
}

static struct budget *budget_new(const struct remote *remote)
{
    struct budget *budget = g_rc_box_new0(struct budget);
    budget->left_us = remote->config->timeout_us;
    return budget;
}

struct remote_claim *claim_start(struct remote *remote, const struct key *key, const Pb__Job *job,
                                 const struct remote_claim *parent,
                                 const struct claim_events *events, void *data)
{
    Pb__Job outline = *job;
    outline.has_spec = false;
    struct remote_claim *claim = g_rc_box_new(struct remote_claim);
    *claim = (struct remote_claim){
        .remote = g_rc_box_acquire(remote),
        .key = key_share(key),
        .name = digest_text(&key->digest),
        .job = message_copy(&outline),
        .events = events,
        .data = data,
        .budget = parent ? g_rc_box_acquire(parent->budget) : budget_new(remote),
        .envelopes = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref),
    };
    uv_timer_init(remote->loop, &claim->timer);
    uv_timer_init(remote->loop, &claim->deadline);
    claim->timer.data = claim;
    claim->deadline.data = g_rc_box_acquire(claim);
    if (!look(claim))
        decide_soon(claim);
    return claim;
}

void claim_publish(struct remote_claim *claim, const Pb__Entry *entry)
{
    bool leased = stop_holding(claim);
    if (claim->remote->config->read_only)
        return;
    if (entry && !entry->uncached_reason && !entry->attachment)
        remote_upload(claim->remote, &claim->name, entry, leased);
    else if (leased)
        remote_renounce_lease(claim->remote, &claim->name);
}

static void on_timer_closed(uv_handle_t *timer)
{
    claim_release(timer->data);
}

void claim_end(struct remote_claim *claim)
{
    if (!claim)
        return;
    claim->events = NULL;
    stop_asking(claim, true);
    set_waiting(claim, false);
    if (stop_holding(claim))
        remote_release_lease(claim->remote, &claim->name);
    uv_close((uv_handle_t *)&claim->timer, on_timer_closed);
    uv_close((uv_handle_t *)&claim->deadline, on_timer_closed);
}
