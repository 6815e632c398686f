/* Counters and recent jobs, kept beside the cache across restarts. */
#pragma once

#include "daemon/cache/cache.h"

struct job_record {
    const Pb__Job *job;
    const struct key *key;
    const struct key *parent; /* for a stage, the job that needed it */
    Pb__Source source;
    const Pb__Failure *failure;  /* null if it succeeded */
    const char *change;          /* from cache_lookup, or null */
    const char *uncached_reason; /* or null */
    uint64_t elapsed_us;
    uint64_t cost_us; /* of the entry */
};

/* A record without a key, such as a ping's, is left out. These two copy, never block and are for
 * the event loop. The reports below include them. */
void history_record(struct cache *cache, const struct job_record *record);
void history_count(struct cache *cache, const char *counter);

/* These block, as the functions of cache.h do. */
json_t *history_counters(struct cache *cache);
json_t *history_recent(struct cache *cache, struct error *err);

/* What made a job miss. `subject` is a label, a key's prefix, or null for the last miss. */
json_t *history_why(struct cache *cache, const char *subject, struct error *err);
