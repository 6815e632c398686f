/* Admits jobs, and keeps track of whose they are. */
#include "daemon/cache/history.h"
#include "daemon/server/internal.h"
#include "daemon/worker/kind.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/units.h"

enum {
    MAX_OPEN_JOBS = 16384,

    /* Admitted even then, so that those who filled the queue cannot lock the others out. */
    JOBS_EVERY_CLIENT_GETS = 8,
};

#define MAX_OPEN_BYTES ((size_t)1 << 30)

static const struct error cancelled = { ERR_CANCELLED, "the job was cancelled" };

struct open_job {
    struct call *call;
    GList link;
    struct submission *submission; /* null if it is parked */
    size_t size;
};

static bool check_job(const struct server *server, const Pb__Job *job, struct error *err)
{
    if (!job)
        return error_set(err, ERR_USAGE, "the request to submit holds no job");
    const struct job_kind *kind = job_kind_find(job->kind);
    if (!kind || kind->internal)
        return error_set(err, ERR_USAGE, "this daemon (%s) has no job of kind '%.64s'",
                         COMPILED_VERSION, job->kind);

    const char *theirs = job->context ? job->context->mount_namespace : NULL;
    const char *ours = server->mount_namespace;
    if (kind->reads_client_files && theirs && !g_str_equal(theirs, ours))
        return error_set(err, ERR_USAGE,
                         "the daemon has another mount namespace or root, and might read other "
                         "files than you mean; set COMPILED_SOCKET to a new path to get your own");
    return true;
}

static bool check_room(const struct server *server, const struct client *client, size_t size,
                       struct error *err)
{
    if (server->draining && !server_parks_jobs(server))
        return error_set(err, ERR_UNAVAILABLE, "the daemon is shutting down");
    if (client->jobs.length >= PROTOCOL_MAX_OUTSTANDING)
        return error_set(err, ERR_BUSY, "this connection has %d jobs open, which is the limit",
                         PROTOCOL_MAX_OUTSTANDING);
    if (server->job_count >= MAX_OPEN_JOBS && client->jobs.length >= JOBS_EVERY_CLIENT_GETS)
        return error_set(err, ERR_BUSY, "the queue is full: the limit is %d jobs", MAX_OPEN_JOBS);
    if (server->job_bytes + size > MAX_OPEN_BYTES && client->jobs.length > 0)
        return error_set(err, ERR_BUSY, "the queue is full: the limit is %s of requests",
                         format_size(MAX_OPEN_BYTES).text);
    return true;
}

static struct call *close_job(struct open_job *job)
{
    struct call *call = job->call;
    struct server *server = call->server;
    g_queue_unlink(&call->client->jobs, &job->link);
    server->job_bytes -= job->size;
    if (job->submission && --server->job_count == 0)
        server->config.load_changed(server->config.data);
    g_free(job);
    return call;
}

static void on_answer(void *job, const struct answer *answer)
{
    call_answer(close_job(job), answer);
}

void handle_submit(struct call *call)
{
    struct server *server = call->server;
    size_t size = pb__request__get_packed_size(call->request);
    struct error err;
    if (!check_job(server, call->request->job, &err) ||
        !check_room(server, call->client, size, &err)) {
        if (err.code == ERR_BUSY)
            history_count(server->config.cache, "refused");
        call_fail(call, &err);
        return;
    }
    struct open_job *job = g_new(struct open_job, 1);
    *job = (struct open_job){ .call = call, .link.data = job, .size = size };
    g_queue_push_tail_link(&call->client->jobs, &job->link);
    server->job_bytes += size;
    if (server_parks_jobs(server))
        return;
    if (server->job_count++ == 0)
        server->config.load_changed(server->config.data);
    job->submission = engine_submit(server->config.engine, TAKE(call->request->job),
                                    call->client->id, on_answer, job);
}

static void abandon(struct open_job *job, const struct error *reason)
{
    if (job->submission)
        engine_cancel(job->submission);
    call_fail(close_job(job), reason);
}

/* A job that has just ended is not found, and that is no fault of the client's. */
void handle_cancel(struct call *call)
{
    for (GList *link = call->client->jobs.head; link; link = link->next) {
        struct open_job *job = link->data;
        if (job->call->request->has_ticket && job->call->request->ticket == call->request->ticket) {
            abandon(job, &cancelled);
            break;
        }
    }
    call_succeed(call);
}

void handle_cancel_all(struct call *call)
{
    client_abandon_jobs(call->client, &cancelled);
    call_succeed(call);
}

void client_abandon_jobs(struct client *client, const struct error *reason)
{
    while (client->jobs.tail)
        abandon(client->jobs.tail->data, reason);
}
