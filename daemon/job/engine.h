/* Gets a job its answer: from the cache, an identical job in flight, the fleet or the pool.
 *
 * A submission is one party's wish for a result; a flight is the work towards one, which goes on
 * for as long as any submission waits for it. A flight's stages are submissions too. Everything
 * here runs on the event loop, which leaves keys, look-ups and stores to libuv's threads. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/cache/remote/remote.h"
#include "daemon/pool/pool.h"

/* Borrowed for the length of a callback. */
struct answer {
    const Pb__Entry *entry;     /* null on failure */
    const Pb__Failure *failure; /* null on success */
    Pb__Source source;
    const struct key *key; /* null if the job has none */
};

typedef void answer_fn(void *data, const struct answer *answer);

struct engine;
struct submission;

/* `remote` may be null. */
struct engine *engine_new(uv_loop_t *loop, struct cache *cache, struct remote *remote,
                          struct pool *pool);

/* Only once every submission has ended and the loop has run dry. */
void engine_free(struct engine *engine);

/* Takes the job, whose kind must exist. `answered` is called once, and never from within this
 * call; the submission is valid until then. */
struct submission *engine_submit(struct engine *engine, Pb__Job *job, uint32_t client,
                                 answer_fn *answered, void *data);

/* How many clients' jobs wait for a flight that another began. */
size_t engine_count_joined(const struct engine *engine);

/* `answered` will not be called. The work stops unless somebody else waits for it. */
void engine_cancel(struct submission *submission);
