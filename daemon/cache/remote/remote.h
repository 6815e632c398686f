/* The Redis tier, through which a fleet compiles each job once. For the event loop only.
 *
 * A host that misses its own cache makes a claim. The claim ends with another host's entry, or
 * with leave to compile; while another host holds the key's lease it waits, using no worker. An
 * entry is taken only if its signature is the fleet's and its evidence holds here. Any trouble
 * with Redis is leave to compile. */
#pragma once

#include <uv.h>

#include "daemon/cache/cache.h"
#include "daemon/cache/remote/config.h"

struct remote;
struct remote_claim;

/* Connects to nothing yet. `config` and `cache` must outlive the loop's run. */
struct remote *remote_open(uv_loop_t *loop, const struct remote_config *config, struct cache *cache,
                           struct error *err);

/* Every claim must have ended. The loop runs on until the uploads have. */
void remote_close(struct remote *remote);

/* Hangs up, so that an idle host costs Redis nothing. */
void remote_rest(struct remote *remote);

json_t *remote_describe(const struct remote *remote);

/* None is called from within a function here, nor after `decided` or claim_end. */
struct claim_events {
    /* No host has shared the result. Call claim_bid once there is a worker to compile it, so that
     * jobs which only queue here are left to hosts that can start them. */
    void (*lacking)(void *data);

    /* Another host has the lease. */
    void (*outbid)(void *data);

    /* `entry` is the callee's and is in the local cache by now; null is leave to compile. */
    void (*decided)(void *data, Pb__Entry *entry);
};

/* Copies what it needs of the key and the job. A stage passes the claim of the job that needs it as
 * `parent`, so that together they wait for one timeout; otherwise that is null. */
struct remote_claim *claim_start(struct remote *remote, const struct key *key, const Pb__Job *job,
                                 const struct remote_claim *parent,
                                 const struct claim_events *events, void *data);
void claim_bid(struct remote_claim *claim);

/* Shares what was compiled. Null, for a failure, tells waiting hosts to compile for themselves. */
void claim_publish(struct remote_claim *claim, const Pb__Entry *entry);

/* Passes on the lease if nothing was published. `claim` may be null. */
void claim_end(struct remote_claim *claim);
