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

/* `entry` is the callee's and is in the local cache by now; null is leave to compile. */
typedef void verdict_fn(void *data, Pb__Entry *entry);

/* Copies what it needs. `decided` is called once, later, unless the claim is ended first. */
struct remote_claim *claim_start(struct remote *remote, const struct key *key, const Pb__Job *job,
                                 verdict_fn *decided, void *data);

/* Shares what was compiled. Null, for a failure, tells waiting hosts to compile for themselves. */
void claim_publish(struct remote_claim *claim, const Pb__Entry *entry);

/* Passes on the lease if nothing was published. `claim` may be null. */
void claim_end(struct remote_claim *claim);
