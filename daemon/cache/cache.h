/* The persistent store of finished jobs.
 *
 * Every function is safe from any thread and may block, so the event loop calls none of them
 * between opening and closing. Stored bytes are input: damage is a miss, never an error. */
#pragma once

#include <jansson.h>

#include "daemon/cache/entry.pb-c.h"
#include "daemon/cache/key.h"
#include "shared/error.h"

struct cache;

struct cache *cache_open(const char *directory, uint64_t size_limit, struct error *err);
void cache_close(struct cache *cache);

/* An empty directory of this daemon's own for builds in progress, on the cache's file system so
 * that attachments move by renaming. It goes at close, or at the next open after a crash. Ask for
 * each build, since it moves while that file system is full; this alone never blocks. */
const char *cache_scratch(const struct cache *cache);

/* An entry under the key whose evidence holds in `context`, or null. If there were entries but
 * none held, `*change` is an allocated sentence that says why. */
Pb__Entry *cache_lookup(struct cache *cache, const struct key *key, const Pb__Context *context,
                        char **change);

/* The newest entry with the alias, whether or not it is still a hit. */
Pb__Entry *cache_find(struct cache *cache, const char *alias, struct error *err);

/* Moves the entry's attachment into the cache and updates its path. Evicts as needed. */
bool cache_store(struct cache *cache, const struct key *key, const Pb__Job *job, Pb__Entry *entry,
                 struct error *err);

/* Gives back memory and does the upkeep that was put off, before the daemon falls idle. */
void cache_rest(struct cache *cache);

/* Reports for `compilectl cache`. */
json_t *cache_stats(struct cache *cache, struct error *err);
json_t *cache_list(struct cache *cache, struct error *err);
json_t *cache_verify(struct cache *cache, struct error *err);
json_t *cache_clear(struct cache *cache, struct error *err);
