/* Clients, and the lives of their jobs. */
#include <assert.h>
#include <string.h>
#include <sys/eventfd.h>

#include "client/lib/dispatch.h"
#include "proto/protocol.h"
#include "shared/memory.h"
#include "shared/threads.h"
#include "shared/units.h"

static_assert(sizeof(compiled_error) == sizeof(struct error) &&
                  (int)COMPILED_ERROR_CACHE == (int)ERR_CACHE,
              "compiled_error and struct error are one type");

const char *compiled_version(void)
{
    return COMPILED_VERSION;
}

/* In a forked child the lock may be held for ever, so nothing of the client is touched there. */
static bool check_process(const compiled_client *client, struct error *err)
{
    return client->process == getpid() ||
           error_set(err, ERR_FORKED,
                     "this process was forked from the one that owns the client; call "
                     "compiled_connect again");
}

static void free_client(compiled_client *client)
{
    release_fd(&client->descriptor);
    destination_clear(&client->destination);
    pthread_cond_destroy(&client->keeper_needed);
    pthread_cond_destroy(&client->any_finished);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

static void drop_reference_and_unlock(compiled_client *client)
{
    bool last = --client->references == 0;
    pthread_mutex_unlock(&client->lock);
    if (last)
        free_client(client);
}

compiled_client *compiled_connect(const compiled_options *options, compiled_error *error)
{
    compiled_client *client = malloc(sizeof *client);
    if (!allocated(client, own_error(error)))
        return NULL;
    *client = (compiled_client){
        .process = getpid(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .references = 1,
        .held_commands = TAILQ_HEAD_INITIALIZER(client->held_commands),
        .held_work = TAILQ_HEAD_INITIALIZER(client->held_work),
        .finished = TAILQ_HEAD_INITIALIZER(client->finished),
        .any_finished = PTHREAD_COND_INITIALIZER,
        .descriptor = -1,
        .keeper_needed = PTHREAD_COND_INITIALIZER,
    };
    if (destination_init(&client->destination, options ? options : &(compiled_options){ 0 },
                         own_error(error)) &&
        dispatch_open(client, own_error(error)))
        return client;
    free_client(client);
    return NULL;
}

void compiled_disconnect(compiled_client *client)
{
    if (!client || !check_process(client, NULL))
        return;
    dispatch_close(client);
    pthread_mutex_lock(&client->lock);
    drop_reference_and_unlock(client);
}

bool compiled_shutdown(compiled_client *client, compiled_error *error)
{
    return check_process(client, own_error(error)) &&
           destination_stop_daemon(&client->destination, own_error(error));
}

/* The daemon would hang up, without a word, on a message that is too large. */
static bool check_size(const Pb__Request *request, struct error *err)
{
    enum {
        ENVELOPE_SIZE = 64
    };
    size_t size = pb__request__get_packed_size(request);
    return size <= PROTOCOL_MAX_REQUEST_SIZE - ENVELOPE_SIZE ||
           error_set(err, ERR_LIMIT, "the request is %s, and the limit is %s",
                     format_size(size).text, format_size(PROTOCOL_MAX_REQUEST_SIZE).text);
}

static compiled_job *start_job(compiled_client *client, const Pb__Request *request, bool announced,
                               struct error *err)
{
    if (!check_process(client, err) || !check_size(request, err))
        return NULL;
    compiled_job *job = dispatch_new_job(client, request);
    if (!allocated(job, err))
        return NULL;
    job->announced = announced;
    LOCKED(&client->lock);
    client->references++;
    dispatch_start(job);
    return job;
}

compiled_job *client_send(compiled_client *client, const Pb__Request *request, struct error *err)
{
    return start_job(client, request, true, err);
}

compiled_job *client_call(compiled_client *client, const Pb__Request *request, struct error *err)
{
    AUTO_JOB compiled_job *job = start_job(client, request, false, err);
    return job && compiled_job_wait(job, COMPILED_FOREVER, public_error(err)) ? TAKE(job) : NULL;
}

static bool await_reply(compiled_job *job, int timeout_ms, struct error *err)
{
    if (!check_process(job->client, NULL))
        return job->reply || check_process(job->client, err);
    uint64_t deadline_us = deadline_in(timeout_ms);
    LOCKED(&job->client->lock);
    while (!job->reply && wait_before(&job->finished, &job->client->lock, deadline_us))
        continue;
    if (!job->reply)
        return error_set(err, ERR_TIMEOUT, "the job is unfinished after %d ms", timeout_ms);
    dispatch_unlist(job);
    return true;
}

bool compiled_job_wait(compiled_job *job, int timeout_ms, compiled_error *error)
{
    if (!await_reply(job, timeout_ms, own_error(error)))
        return false;
    const Pb__Failure *failure = client_reply(job)->failure;
    const char *diagnostics = compiled_job_diagnostics(job);
    return !failure || error_set(own_error(error), failure->code, "%s%s%s", failure->message,
                                 diagnostics ? "\n" : "", diagnostics ? diagnostics : "");
}

void compiled_job_cancel(compiled_job *job)
{
    if (!check_process(job->client, NULL))
        return;
    LOCKED(&job->client->lock);
    dispatch_cancel(job);
}

void compiled_job_free(compiled_job *job)
{
    if (!job || !check_process(job->client, NULL))
        return;
    compiled_client *client = job->client;
    pthread_mutex_lock(&client->lock);
    job->announced = false;
    dispatch_cancel(job);
    dispatch_disown(job);
    drop_reference_and_unlock(client);
}

int compiled_descriptor(compiled_client *client, compiled_error *error)
{
    if (!check_process(client, own_error(error)))
        return -1;
    LOCKED(&client->lock);
    if (client->descriptor < 0)
        client->descriptor = eventfd(!TAILQ_EMPTY(&client->finished), EFD_CLOEXEC | EFD_NONBLOCK);
    if (client->descriptor < 0)
        error_set_errno(own_error(error), "cannot make a descriptor to poll");
    return client->descriptor;
}

compiled_job *compiled_next_finished(compiled_client *client, int timeout_ms)
{
    if (!check_process(client, NULL))
        return NULL;
    uint64_t deadline_us = deadline_in(timeout_ms);
    LOCKED(&client->lock);
    while (TAILQ_EMPTY(&client->finished) &&
           wait_before(&client->any_finished, &client->lock, deadline_us))
        continue;
    compiled_job *job = TAILQ_FIRST(&client->finished);
    if (job)
        dispatch_unlist(job);
    return job;
}
