/* What Redis holds, and what claims need of the tier.
 *
 *   compiled:entries:KEY  a list of signed envelopes, newest first; they differ in their evidence
 *   compiled:lease:KEY    LEASE_HELD while a host compiles; LEASE_UNSHARED if it had no entry
 *
 * A lease names no owner. It only saves work, so ending another host's by mistake costs at most a
 * second compile, and the account needs no scripts or transactions. */
#pragma once

#include "daemon/cache/envelope.h"
#include "daemon/cache/remote/link.h"
#include "daemon/cache/remote/remote.h"
#include "shared/clock.h"

#define ENTRIES_OF "compiled:entries:%s"
#define LEASE_OF "compiled:lease:%s"
#define LEASE_HELD "held"
#define LEASE_UNSHARED "unshared"

enum {
    LAST_ENTRY_INDEX = 7
};

/* Reference-counted, since claims and uploads may outlast its owner's interest. */
struct remote {
    uv_loop_t *loop;
    const struct remote_config *config;
    struct cache *cache;
    GBytes *secret;
    struct link *queries, *uploads; /* apart, so that no look-up waits behind an upload */
    struct refusal *refusal;
    int waiting, holding; /* claims */
};

static inline long long redis_milliseconds(uint64_t us)
{
    return (long long)MAX(us / US_PER_MS, 1);
}

struct seal remote_seal(const struct remote *remote, const struct digest_text *key);

/* Signs and sends a copy of the entry in the background, and then ends the lease if `leased`. */
void remote_upload(struct remote *remote, const struct digest_text *key, const Pb__Entry *entry,
                   bool leased);

/* Lets the hosts that wait go on: to take over, or each to compile for itself. */
void remote_release_lease(struct remote *remote, const struct digest_text *key);
void remote_renounce_lease(struct remote *remote, const struct digest_text *key);

void remote_renew_expiry(struct remote *remote, struct link *link, const struct digest_text *key);
