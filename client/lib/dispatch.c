#include "client/lib/dispatch.h"

#include <string.h>
#include <sys/eventfd.h>

#include "proto/protocol.h"
#include "shared/memory.h"
#include "shared/threads.h"

enum {
    /* Bounds what a job that kills its daemon can do. */
    MAX_SENDS = 5,

    /* The rest of a connection's allowance is kept for cancelling and status. */
    MAX_OUTSTANDING_WORK = PROTOCOL_MAX_OUTSTANDING - 16,
};

struct link {
    compiled_client *client;
    struct channel *channel; /* null while it closes */
    size_t outstanding;
    bool retired;  /* takes no new job */
    bool outdated; /* its daemon is to be told to make way */
    struct job_list held_cancels;
    LIST_ENTRY(link) in_client;
};

compiled_job *dispatch_new_job(compiled_client *client, const Pb__Request *request)
{
    Pb__Request sent = *request;
    sent.version = PROTOCOL_VERSION;
    bool is_work = request->command == PB__COMMAND__SUBMIT;
    if (is_work)
        MESSAGE_SET(&sent, ticket, ++client->last_ticket);

    ProtobufCBinaryData packed = message_pack(&sent);
    compiled_job *job = packed.data ? malloc(sizeof *job) : NULL;
    if (!job) {
        free(packed.data);
        return NULL;
    }
    *job = (compiled_job){
        .client = client,
        .request = packed,
        .ticket = sent.ticket,
        .is_work = is_work,
        .finished = PTHREAD_COND_INITIALIZER,
    };
    return job;
}

static void enlist(compiled_job *job, struct job_list *list)
{
    job->list = list;
    TAILQ_INSERT_TAIL(list, job, in_list);
}

void dispatch_unlist(compiled_job *job)
{
    compiled_client *client = job->client;
    struct job_list *list = TAKE(job->list);
    if (!list)
        return;
    TAILQ_REMOVE(list, job, in_list);
    if (list == &client->finished && TAILQ_EMPTY(list) && client->descriptor >= 0)
        eventfd_read(client->descriptor, &(eventfd_t){ 0 });
}

void dispatch_disown(compiled_job *job)
{
    dispatch_unlist(job);
    job->disowned = true;
    if (job->link)
        return;
    pthread_cond_destroy(&job->finished);
    reply_free(job->reply);
    free(job->request.data);
    free(job);
}

static void announce(compiled_job *job)
{
    compiled_client *client = job->client;
    if (TAILQ_EMPTY(&client->finished) && client->descriptor >= 0)
        eventfd_write(client->descriptor, 1);
    enlist(job, &client->finished);
    pthread_cond_signal(&client->any_finished);
}

static void finish(compiled_job *job, Pb__Reply *reply)
{
    dispatch_unlist(job);
    if (!job->link)
        free(TAKE(job->request.data));
    job->reply = reply;
    pthread_cond_broadcast(&job->finished);
    if (job->announced)
        announce(job);
}

static void fail(compiled_job *job, const struct error *err)
{
    finish(job, reply_of_error(err));
}

static void fail_held(compiled_client *client, const struct error *err)
{
    while (!TAILQ_EMPTY(&client->held_commands))
        fail(TAILQ_FIRST(&client->held_commands), err);
    while (!TAILQ_EMPTY(&client->held_work))
        fail(TAILQ_FIRST(&client->held_work), err);
}

static bool has_held(const compiled_client *client)
{
    return !TAILQ_EMPTY(&client->held_commands) || !TAILQ_EMPTY(&client->held_work);
}

static void hold(compiled_job *job)
{
    enlist(job, job->is_work ? &job->client->held_work : &job->client->held_commands);
}

static bool is_open(const struct link *link)
{
    return link->channel && !channel_is_lost(link->channel);
}

static void send_from(struct job_list *list, struct link *link, size_t max_outstanding)
{
    compiled_job *job;
    while ((job = TAILQ_FIRST(list)) && link->outstanding < max_outstanding && link->channel &&
           channel_send(link->channel, job->request, job)) {
        dispatch_unlist(job);
        job->link = link;
        job->sends++;
        link->outstanding++;
    }
}

static struct link *usable_link(const compiled_client *client)
{
    struct link *link = LIST_FIRST(&client->links);
    return link && !link->retired && is_open(link) ? link : NULL;
}

static void send_held(compiled_client *client)
{
    struct link *link = usable_link(client);
    if (link) {
        send_from(&client->held_commands, link, PROTOCOL_MAX_OUTSTANDING);
        send_from(&client->held_work, link, MAX_OUTSTANDING_WORK);
    } else if (has_held(client)) {
        pthread_cond_signal(&client->keeper_needed);
    }
}

void dispatch_start(compiled_job *job)
{
    hold(job);
    send_held(job->client);
}

/* A ticket means something only on the link that its job was sent on. */
static void send_cancel(struct link *link, uint64_t ticket)
{
    Pb__Request request = PB__REQUEST__INIT;
    MESSAGE_SET(&request, command, PB__COMMAND__CANCEL);
    MESSAGE_SET(&request, ticket, ticket);
    compiled_job *cancel = dispatch_new_job(link->client, &request);
    if (!cancel)
        return; /* the job then runs to its end, and its reply is dropped */
    cancel->disowned = true;
    enlist(cancel, &link->held_cancels);
    send_from(&link->held_cancels, link, PROTOCOL_MAX_OUTSTANDING);
}

void dispatch_cancel(compiled_job *job)
{
    if (job->reply)
        return;
    if (job->link && job->is_work && !job->client->closing)
        send_cancel(job->link, job->ticket);
    fail(job, &(struct error){ ERR_CANCELLED, "cancelled" });
}

/* Whether another daemon might do better. If so, the link is finished with. */
static bool retire_if_refused(struct link *link, const Pb__Reply *reply)
{
    enum error_code code = !reply ? ERR_UNAVAILABLE : reply->failure ? reply->failure->code : 0;
    bool outdated = code == ERR_VERSION && reply->auto_started &&
                    reply->version < PROTOCOL_VERSION && link->client->destination.autostart;
    if (code != ERR_UNAVAILABLE && !outdated)
        return false;
    link->outdated |= outdated && !link->retired;
    link->retired = true;
    return true;
}

static void settle(compiled_job *job, struct link *link, Pb__Reply *answer)
{
    AUTO_REPLY Pb__Reply *reply = answer;
    bool refused = retire_if_refused(link, reply);
    if (job->disowned) {
        dispatch_disown(job);
    } else if (job->reply) {
        return; /* cancelled */
    } else if (refused && job->client->closing) {
        dispatch_cancel(job);
    } else if (refused && job->sends < MAX_SENDS) {
        hold(job);
    } else if (reply) {
        finish(job, TAKE(reply));
    } else {
        struct error err;
        error_set(&err, ERR_UNAVAILABLE, "the daemon went away %d times before it answered",
                  job->sends);
        fail(job, &err);
    }
}

static void on_answered(void *owner, void *tag, Pb__Reply *reply)
{
    struct link *link = owner;
    compiled_client *client = link->client;
    compiled_job *job = tag;
    LOCKED(&client->lock);
    link->outstanding--;
    job->link = NULL;
    settle(job, link, reply);

    send_from(&link->held_cancels, link, PROTOCOL_MAX_OUTSTANDING);
    send_held(client);
    if (link->retired)
        pthread_cond_signal(&client->keeper_needed);
}

static void on_lost(void *owner)
{
    struct link *link = owner;
    LOCKED(&link->client->lock);
    pthread_cond_signal(&link->client->keeper_needed);
}

/* The next three let go of the lock while they block. */

static bool open_link(compiled_client *client, bool await_restart, struct error *err)
{
    static const struct channel_events events = { .answered = on_answered, .lost = on_lost };
    AUTO_FREE struct link *link = calloc(1, sizeof *link);
    if (!allocated(link, err))
        return false;
    link->client = client;
    TAILQ_INIT(&link->held_cancels);

    pthread_mutex_unlock(&client->lock);
    struct channel *channel =
        destination_reach(&client->destination, await_restart, &events, link, err);
    pthread_mutex_lock(&client->lock);
    if (!channel)
        return false;
    link->channel = channel;
    LIST_INSERT_HEAD(&client->links, link, in_client);
    link = NULL;
    return true;
}

static void close_link(struct link *link)
{
    compiled_client *client = link->client;
    LIST_REMOVE(link, in_client);
    struct channel *channel = TAKE(link->channel);

    pthread_mutex_unlock(&client->lock);
    channel_close(channel);
    pthread_mutex_lock(&client->lock);
    while (!TAILQ_EMPTY(&link->held_cancels))
        dispatch_disown(TAILQ_FIRST(&link->held_cancels));
    free(link);
}

static void dismiss_daemon(struct link *link)
{
    link->outdated = false;
    pthread_mutex_unlock(&link->client->lock);
    reply_free(channel_command(link->channel, PB__COMMAND__SHUTDOWN));
    pthread_mutex_lock(&link->client->lock);
}

/* Does one piece of the keeper's work. False if there is none. */
static bool keep(compiled_client *client)
{
    struct link *link;
    LIST_FOREACH(link, &client->links, in_client)
    {
        if (!is_open(link) || (link->retired && !link->outdated && link->outstanding == 0)) {
            close_link(link);
            return true;
        }
        if (link->outdated) {
            dismiss_daemon(link);
            return true;
        }
    }
    if (usable_link(client) || !has_held(client))
        return false;
    struct error err;
    if (open_link(client, true, &err))
        send_held(client);
    else
        fail_held(client, &err);
    return true;
}

static void *run_keeper(void *argument)
{
    compiled_client *client = argument;
    LOCKED(&client->lock);
    while (!client->closing) {
        if (!keep(client))
            pthread_cond_wait(&client->keeper_needed, &client->lock);
    }
    return NULL;
}

bool dispatch_open(compiled_client *client, struct error *err)
{
    LOCKED(&client->lock);
    if (!open_link(client, false, err))
        return false;
    if (start_thread(&client->keeper, run_keeper, client, err))
        return true;
    close_link(LIST_FIRST(&client->links));
    return false;
}

void dispatch_close(compiled_client *client)
{
    pthread_mutex_lock(&client->lock);
    client->closing = true;
    fail_held(client, &(struct error){ ERR_CANCELLED, "cancelled" });
    pthread_cond_signal(&client->keeper_needed);
    pthread_mutex_unlock(&client->lock);
    pthread_join(client->keeper, NULL);

    LOCKED(&client->lock);
    while (!LIST_EMPTY(&client->links))
        close_link(LIST_FIRST(&client->links));
}
