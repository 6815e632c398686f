/* Takes clients' requests to the engine, the pool and the cache, and their answers back. */
#pragma once

#include "daemon/job/engine.h"
#include "daemon/options.h"
#include "daemon/server/listener.h"

struct server_config {
    const struct options *options;
    struct cache *cache;
    struct remote *remote; /* or null */
    struct pool *pool;
    struct engine *engine;

    void (*shutdown_requested)(void *data);
    void (*load_changed)(void *data); /* the first job came, or the last one went */
    void *data;
};

struct server;

/* Takes the listener's descriptor. */
struct server *server_start(uv_loop_t *loop, struct listener *listener,
                            const struct server_config *config, struct error *err);

/* Accepts no more clients or jobs; those that it has go on. */
void server_drain(struct server *server);

/* Answers every open job with ERR_UNAVAILABLE. */
void server_abandon_jobs(struct server *server);

size_t server_job_count(const struct server *server);

/* Whether every request has been answered, and every answer written to its client. */
bool server_is_settled(const struct server *server);

/* Whether a request is being served on another thread, or waits for the pool. */
bool server_has_errands(const struct server *server);

void server_rest(struct server *server);

/* It must have no job and no errand. */
void server_free(struct server *server);
