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

static const struct error cancelled = { ERR_CANCELLED, "the job was cancelled" };

struct open_job {
    struct call *call;
    GList link;
    struct submission *submission; /* null if it is parked or postponed */
    const Pb__Job *submitted;      /* the engine's, until it has answered */
    size_t size;

    /* Once it has been postponed; see replies.c. */
    size_t reply_size;
    Pb__Source first_source;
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
    size_t most_bytes = server->config.budget.request_bytes;
    if (server->job_bytes + size > most_bytes && client->jobs.length > 0)
        return error_set(err, ERR_BUSY, "the queue is full: the limit is %s of requests",
                         format_size(most_bytes).text);
    return true;
}

static void on_answer(void *data, const struct answer *answer);

static void start_job(struct open_job *job)
{
    struct call *call = job->call;
    struct server *server = call->server;
    call->client->reserved_bytes += job->reply_size;
    server->reserved_bytes += job->reply_size;
    if (server->job_count++ == 0)
        server->config.load_changed(server->config.data);
    job->submitted = call->request->job;
    job->submission = engine_submit(server->config.engine, TAKE(call->request->job),
                                    call->client->id, on_answer, job);
}

static void note_stopped(struct open_job *job)
{
    struct server *server = job->call->server;
    job->submission = NULL;
    job->call->client->reserved_bytes -= job->reply_size;
    server->reserved_bytes -= job->reply_size;
    if (--server->job_count == 0)
        server->config.load_changed(server->config.data);
}

static void postpone(struct open_job *job, size_t reply_size, Pb__Source source)
{
    struct call *call = job->call;
    note_stopped(job);
    call->request->job = message_copy(job->submitted);
    job->reply_size = reply_size;
    job->first_source = source;
    if (call->client->postponed.length == 0)
        g_queue_push_tail(&call->server->backlogged, call->client);
    g_queue_push_tail(&call->client->postponed, job);
}

static void end_postponement(struct open_job *job)
{
    struct client *client = job->call->client;
    if (g_queue_remove(&client->postponed, job) && client->postponed.length == 0)
        g_queue_remove(&job->call->server->backlogged, client);
}

void client_resume_job(struct client *client)
{
    struct open_job *job = g_queue_peek_head(&client->postponed);
    end_postponement(job);
    start_job(job);
}

static struct call *close_job(struct open_job *job)
{
    struct call *call = job->call;
    g_queue_unlink(&call->client->jobs, &job->link);
    call->server->job_bytes -= job->size;
    if (job->submission)
        note_stopped(job);
    else
        end_postponement(job);
    g_free(job);
    return call;
}

static void on_answer(void *data, const struct answer *answer)
{
    struct open_job *job = data;
    struct answer told = *answer;
    size_t size = answer_size(answer);
    if (job->reply_size > 0) {
        told.source = job->first_source;
    } else if (!replies_fit(job->call->server, job->call->client, size)) {
        postpone(job, size, answer->source);
        return;
    }
    call_answer(close_job(job), &told);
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
    if (!server_parks_jobs(server))
        start_job(job);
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
