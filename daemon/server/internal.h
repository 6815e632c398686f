/* What the files of the server share. */
#pragma once

#include "daemon/job/errands.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/server.h"

struct client {
    uint32_t id;
    GQueue jobs; /* struct open_job */
};

struct server {
    struct server_config config;
    struct errands *errands;
    struct endpoint *endpoint;
    struct relay *relay;
    GHashTable *clients; /* id -> struct client */
    char *socket_path;
    char *mount_namespace;
    uint64_t started_us;
    bool activated;
    bool draining;

    size_t job_count; /* that have been started */
    size_t job_bytes;
    size_t errand_count;
};

/* A request on its way to a reply. Whoever gets one must answer it, exactly once. */
struct call {
    struct server *server;
    struct client *client; /* gone once it leaves, which also ends its jobs */
    Pb__Request *request;
    struct exchange *exchange;
};

/* Whether a job that comes now is to wait here, not started, until the daemon exits. */
static inline bool server_parks_jobs(const struct server *server)
{
    return server->draining && server->activated && server->job_count > 0;
}

/* call.c: each of these ends the call. */
void call_reply(struct call *call, Pb__Reply *reply);
void call_succeed(struct call *call);
void call_fail(struct call *call, const struct error *err);
void call_answer(struct call *call, const struct answer *answer);

/* jobs.c */
void handle_submit(struct call *call);
void handle_cancel(struct call *call);
void handle_cancel_all(struct call *call);
void client_abandon_jobs(struct client *client, const struct error *reason);

/* reports.c */
void handle_report(struct call *call);
void handle_status(struct call *call);
void handle_find(struct call *call);
