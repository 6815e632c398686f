/* What the files of the server share. */
#pragma once

#include "daemon/job/errands.h"
#include "daemon/server/connection.h"
#include "daemon/server/endpoint.h"
#include "daemon/server/server.h"

struct client {
    uint32_t id;
    uint32_t connection;   /* its number; 0 until its introduction */
    GQueue jobs;           /* struct open_job */
    GQueue postponed;      /* those of them that wait for room for their replies */
    size_t reserved_bytes; /* for the replies of those that have started again */
};

struct server {
    struct server_config config;
    struct errands *errands;
    struct endpoint *endpoint;
    struct relay *relay; /* null once no client is accepted */
    struct connections connections;
    GHashTable *clients; /* id -> struct client */
    char *socket_path;
    char *mount_namespace;
    uint64_t started_us;
    bool activated;
    bool draining;

    size_t job_count; /* that have been started */
    size_t job_bytes;
    size_t errand_count;

    GQueue backlogged; /* the clients with postponed jobs */
    size_t reserved_bytes;
    uv_timer_t stall_timer;
};

/* A request on its way to a reply. Whoever gets one must answer it, exactly once. */
struct call {
    struct server *server;
    struct client *client; /* gone once it leaves, which also ends its jobs */
    uint32_t connection;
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

/* About how large call_answer's reply is. */
size_t answer_size(const struct answer *answer);

/* replies.c */
bool replies_fit(const struct server *server, const struct client *client, size_t size);

/* For a reply that cannot be postponed, which is refused only to a client that is far behind. */
bool replies_fit_report(const struct server *server, uint32_t connection, size_t size);

void replies_watch(struct server *server); /* after they have grown */
void replies_resume(void *data);           /* the server; after they have shrunk */

/* jobs.c */
void handle_submit(struct call *call);
void handle_cancel(struct call *call);
void handle_cancel_all(struct call *call);
void client_resume_job(struct client *client);
void client_abandon_jobs(struct client *client, const struct error *reason);

/* reports.c */
void handle_report(struct call *call);
void handle_status(struct call *call);
void handle_find(struct call *call);
