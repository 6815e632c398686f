/* Takes clients' requests to the engine, the pool and the cache, and their answers back. */
#pragma once

#include "daemon/job/engine.h"
#include "daemon/server/budget.h"
#include "daemon/server/listener.h"

struct server_config {
    /* What clients are told. */
    bool auto_started;
    uint64_t quiesce_after_us, exit_after_us;

    struct budget budget;
    struct cache *cache;
    struct remote *remote; /* or null */
    struct pool *pool;
    struct engine *engine;

    void (*shutdown_requested)(void *data);
    void (*load_changed)(void *data); /* the first job came, the last went, or more are promised */
    void *data;
};

struct server;

/* Takes the listener's descriptor. */
struct server *server_start(uv_loop_t *loop, struct listener *listener,
                            const struct server_config *config, struct error *err);

/* Starts no more jobs; those that it has go on. New clients and jobs are turned away, to go to a
 * successor. A service manager starts none while this daemon lives, so under one they are kept
 * waiting here, where status still answers, and are turned away at the end. */
void server_drain(struct server *server);

/* Answers every open job with ERR_UNAVAILABLE. */
void server_abandon_jobs(struct server *server);

size_t server_job_count(const struct server *server);

/* Hangs up on clients; if patiently, only on those that have read all their replies. Call it again
 * until it returns true: then nothing is left to do. */
bool server_part(struct server *server, bool patiently);

void server_rest(struct server *server);

/* Only before it has served, or once it has parted. */
void server_free(struct server *server);
