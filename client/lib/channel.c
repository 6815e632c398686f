#include "client/lib/channel.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/socket.h>

#include "client/lib/dial.h"
#include "client/lib/frame.h"
#include "proto/protocol.h"
#include "shared/memory.h"
#include "shared/threads.h"

enum {
    INBOX_SIZE = 64 << 10,
    COMMAND_PATIENCE_MS = 30000,
};

struct request {
    void *tag; /* the channel itself, for channel_command's; null once it has been answered */
    uint8_t prefix[FRAME_PREFIX_SIZE];
    struct iovec unwritten[2]; /* of the prefix, and of the sender's bytes */
    STAILQ_ENTRY(request) in_outbox;
};

struct inbox {
    uint8_t *bytes;
    size_t used, capacity;
    size_t unwanted; /* bytes yet to come of a reply that there is no memory for */
};

struct channel {
    int socket, poller;
    const struct channel_events *events;
    void *owner;
    pthread_t thread;
    atomic_bool lost;
    struct inbox inbox; /* the thread's own */

    pthread_mutex_t lock; /* guards what follows */
    STAILQ_HEAD(, request) outbox;
    bool awaits_room;

    struct request requests[PROTOCOL_MAX_OUTSTANDING]; /* by id */
    uint32_t next_id;
    size_t outstanding;

    uint8_t command[16];
    Pb__Reply *command_reply;
    pthread_cond_t command_ended;
};

static void await_room(struct channel *channel, bool wanted)
{
    struct epoll_event interest = { .events = wanted ? EPOLLIN | EPOLLOUT : EPOLLIN };
    if (channel->awaits_room != wanted)
        epoll_ctl(channel->poller, EPOLL_CTL_MOD, channel->socket, &interest);
    channel->awaits_room = wanted;
}

static bool is_written(const struct request *request)
{
    return request->unwritten[0].iov_len + request->unwritten[1].iov_len == 0;
}

static void note_written(struct request *request, size_t count)
{
    for (size_t i = 0; i < COUNT_OF(request->unwritten); i++) {
        struct iovec *piece = &request->unwritten[i];
        size_t step = count < piece->iov_len ? count : piece->iov_len;
        *piece = (struct iovec){ (uint8_t *)piece->iov_base + step, piece->iov_len - step };
        count -= step;
    }
}

/* A failed write ends the channel through its thread, which first reads what has arrived. */
static void write_outbox(struct channel *channel)
{
    struct request *first;
    while ((first = STAILQ_FIRST(&channel->outbox))) {
        struct msghdr rest = { .msg_iov = first->unwritten,
                               .msg_iovlen = COUNT_OF(first->unwritten) };
        ssize_t count = sendmsg(channel->socket, &rest, MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0 && errno == EAGAIN)
            break;
        if (count < 0)
            shutdown(channel->socket, SHUT_RDWR);
        note_written(first, count < 0 ? SIZE_MAX : (size_t)count);
        if (is_written(first))
            STAILQ_REMOVE_HEAD(&channel->outbox, in_outbox);
    }
    await_room(channel, first != NULL);
}

static uint32_t claim_id(struct channel *channel)
{
    while (channel->requests[channel->next_id].tag)
        channel->next_id = (channel->next_id + 1) % COUNT_OF(channel->requests);
    channel->outstanding++;
    return channel->next_id;
}

/* Returns the tag, or null if no such request has been written and is unanswered. */
static void *release_id(struct channel *channel, uint32_t id)
{
    LOCKED(&channel->lock);
    if (id >= COUNT_OF(channel->requests) || !channel->requests[id].tag ||
        !is_written(&channel->requests[id]))
        return NULL;
    channel->outstanding--;
    return TAKE(channel->requests[id].tag);
}

bool channel_send(struct channel *channel, ProtobufCBinaryData bytes, void *tag)
{
    LOCKED(&channel->lock);
    if (channel->lost || channel->outstanding == COUNT_OF(channel->requests))
        return false;
    uint32_t id = claim_id(channel);
    struct request *request = &channel->requests[id];
    *request = (struct request){
        .tag = tag,
        .unwritten = { { request->prefix, sizeof request->prefix }, { bytes.data, bytes.len } },
    };
    frame_write_prefix(&(struct frame){ id, bytes }, request->prefix);
    STAILQ_INSERT_TAIL(&channel->outbox, request, in_outbox);
    if (!channel->awaits_room)
        write_outbox(channel);
    return true;
}

Pb__Reply *channel_command(struct channel *channel, Pb__Command command)
{
    Pb__Request request = PB__REQUEST__INIT;
    request.version = PROTOCOL_VERSION;
    MESSAGE_SET(&request, command, command);
    size_t size = pb__request__pack(&request, channel->command);
    bool sent = channel_send(channel, (ProtobufCBinaryData){ size, channel->command }, channel);

    uint64_t deadline_us = deadline_in(COMMAND_PATIENCE_MS);
    LOCKED(&channel->lock);
    while (sent && !channel->command_reply && !channel->lost &&
           wait_before(&channel->command_ended, &channel->lock, deadline_us))
        continue;
    return TAKE(channel->command_reply);
}

static void report(struct channel *channel, void *tag, Pb__Reply *reply)
{
    if (tag != channel) {
        channel->events->answered(channel->owner, tag, reply);
        return;
    }
    LOCKED(&channel->lock);
    reply_free(channel->command_reply);
    channel->command_reply = reply;
    pthread_cond_signal(&channel->command_ended);
}

/* Takes the reply. False if nothing waits for it. */
static bool deliver(struct channel *channel, uint32_t id, Pb__Reply *reply)
{
    void *tag = release_id(channel, id);
    if (tag)
        report(channel, tag, reply);
    else
        reply_free(reply);
    return tag != NULL;
}

/* Grows for a large reply, and shrinks again after it. */
static bool fit_inbox(struct inbox *inbox, size_t frame_size)
{
    size_t capacity = frame_size > INBOX_SIZE ? frame_size : INBOX_SIZE;
    uint8_t *bytes = capacity == inbox->capacity ? inbox->bytes : realloc(inbox->bytes, capacity);
    if (bytes) {
        inbox->bytes = bytes;
        inbox->capacity = capacity;
    }
    return inbox->capacity >= capacity;
}

/* Reads once, and reports the replies that are then whole. False if the stream is over. */
static bool receive(struct channel *channel, struct inbox *inbox)
{
    ssize_t count = recv(channel->socket, inbox->bytes + inbox->used, inbox->capacity - inbox->used,
                         MSG_DONTWAIT);
    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    inbox->used += (size_t)count;
    size_t at = inbox->unwanted < inbox->used ? inbox->unwanted : inbox->used;
    inbox->unwanted -= at;

    struct frame frame = { 0 };
    size_t size;
    while ((size = frame_read(inbox->bytes + at, inbox->used - at, &frame)) <= inbox->used - at) {
        if (size == 0 || !deliver(channel, frame.id, reply_unpack(frame.payload)))
            return false;
        at += size;
    }
    inbox->used -= at;
    if (at > 0)
        memmove(inbox->bytes, inbox->bytes + at, inbox->used);
    if (fit_inbox(inbox, size))
        return true;
    inbox->unwanted = size - inbox->used;
    inbox->used = 0;
    return deliver(channel, frame.id, reply_of_no_memory());
}

static void report_loss(struct channel *channel)
{
    shutdown(channel->socket, SHUT_RDWR);
    pthread_mutex_lock(&channel->lock);
    channel->lost = true;
    write_outbox(channel); /* every write fails now, which empties it */
    pthread_mutex_unlock(&channel->lock);

    for (uint32_t id = 0; id < COUNT_OF(channel->requests); id++) {
        void *tag = release_id(channel, id);
        if (tag)
            report(channel, tag, NULL);
    }
    channel->events->lost(channel->owner);
}

static void *run_channel(void *argument)
{
    struct channel *channel = argument;
    struct epoll_event ready;
    bool open = true;
    while (open && TEMP_FAILURE_RETRY(epoll_wait(channel->poller, &ready, 1, -1)) == 1) {
        if (ready.events & EPOLLOUT) {
            LOCKED(&channel->lock);
            write_outbox(channel);
        }
        open = ready.events == EPOLLOUT || receive(channel, &channel->inbox);
    }
    report_loss(channel);
    return NULL;
}

static void free_channel(struct channel *channel)
{
    release_fd(&channel->poller);
    release_fd(&channel->socket);
    free(channel->inbox.bytes);
    reply_free(channel->command_reply);
    pthread_cond_destroy(&channel->command_ended);
    pthread_mutex_destroy(&channel->lock);
    free(channel);
}

static bool start_channel(struct channel *channel, struct error *err)
{
    struct epoll_event interest = { .events = EPOLLIN };
    channel->poller = epoll_create1(EPOLL_CLOEXEC);
    if (channel->poller < 0 ||
        epoll_ctl(channel->poller, EPOLL_CTL_ADD, channel->socket, &interest) < 0)
        return error_set_errno(err, "cannot watch the connection");
    if (!fit_inbox(&channel->inbox, 0))
        return error_no_memory(err);
    return start_thread(&channel->thread, run_channel, channel, err);
}

struct channel *channel_open(const char *path, const struct channel_events *events, void *owner,
                             struct error *err)
{
    AUTO_CLOSE int socket = dial_daemon(path, err);
    if (socket < 0)
        return NULL;
    struct channel *channel = calloc(1, sizeof *channel); /* too large to build on the stack */
    if (!allocated(channel, err))
        return NULL;
    channel->socket = take_fd(&socket);
    channel->events = events;
    channel->owner = owner;
    pthread_mutex_init(&channel->lock, NULL);
    pthread_cond_init(&channel->command_ended, NULL);
    STAILQ_INIT(&channel->outbox);
    if (start_channel(channel, err))
        return channel;
    free_channel(channel);
    return NULL;
}

bool channel_is_lost(const struct channel *channel)
{
    return channel->lost;
}

void channel_close(struct channel *channel)
{
    shutdown(channel->socket, SHUT_RDWR);
    pthread_join(channel->thread, NULL);
    free_channel(channel);
}
