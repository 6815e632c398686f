/* What the cache's own files share. */
#pragma once

#include <pthread.h>

#include "daemon/cache/backlog.h"
#include "daemon/cache/cache.h"
#include "daemon/cache/database.h"
#include "daemon/cache/workspace.h"

struct cache {
    char *directory;
    char *attachments; /* a directory with one of its own for each attachment */
    uint64_t size_limit;
    uint64_t entry_room; /* what the limit leaves beside the write-ahead log */
    struct database *database;
    struct workspace *workspace;
    struct backlog *backlog;
    pthread_mutex_t flushing; /* held while counts are neither in the backlog nor committed */
};

/* A stored entry, read and checked. */
struct found {
    int64_t id;       /* 0 if there was none */
    Pb__Entry *entry; /* null if it was damaged, and so removed */
};

/* The newest entry of all whose id is below `before`. */
struct found cache_load_before(struct cache *cache, int64_t before);

/* Evicts the least recently used entries until the cache is within its limit, or `enough` bytes
 * have gone. */
void cache_evict(struct cache *cache, uint64_t enough);

/* For a new attachment's directory. Allocated. */
char *attachment_name(const struct digest_text *key);

/* Removes the attachments that no entry has, in a writing session; with a null one, all. */
void cache_sweep_attachments(const struct cache *cache, struct session *session);

/* Ends the session, and gives up the report if it failed. */
json_t *session_report(struct session *session, json_t *report, struct error *err);

/* Writes the backlog, as a transaction of its own. */
void history_flush(struct cache *cache);

/* Writes only when entries were last used, which eviction must know. */
void history_write_uses(struct cache *cache, struct session *session);

void history_free_job(void *job);
