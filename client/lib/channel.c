#include "client/lib/channel.h"

#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/un.h>

#include "client/lib/threads.h"
#include "proto/protocol.h"
#include "shared/paths.h"

enum {
    COMMAND_SEND_TIMEOUT_MS = 1000,
    COMMAND_REPLY_TIMEOUT_MS = 30000,
};

/* Carries one request at a time. The receive is posted together with the send, which therefore
 * needs no callback and wakes no thread. */
struct slot {
    struct channel *channel;
    nng_ctx context;
    nng_aio *sending, *receiving;
    void *tag;
    SLIST_ENTRY(slot) in_all, in_idle;
};

struct channel {
    nng_socket socket;
    const struct channel_events *events;
    void *owner;
    atomic_bool connected, foreign_peer, lost;

    pthread_mutex_t lock; /* for the two lists */
    SLIST_HEAD(, slot) all, idle;
};

/* nng's state is the process's, so this is too. */
static atomic_bool forked;

static void note_fork(void)
{
    forked = true;
}

static void prepare_process(void)
{
    pthread_atfork(NULL, NULL, note_fork);
}

bool channel_check_process(struct error *err)
{
    return !forked || error_set(err, ERR_FORKED,
                                "this process was forked after connecting to the compile daemon: "
                                "exec first, or connect only after forking");
}

static Pb__Reply *take_reply(nng_msg *message)
{
    ProtobufCBinaryData bytes = { nng_msg_len(message), nng_msg_body(message) };
    Pb__Reply *reply = message_unpack(&pb__reply__descriptor, bytes);
    nng_msg_free(message);
    if (!reply) {
        reply = message_new(&pb__reply__descriptor);
        reply->failure = failure_from_error(
            &(struct error){ ERR_VERSION, "the reply is not in the compile daemon's protocol" });
    }
    return reply;
}

static void on_received(void *argument)
{
    struct slot *slot = argument;
    struct channel *channel = slot->channel;
    bool received = nng_aio_result(slot->receiving) == 0;
    Pb__Reply *reply = received ? take_reply(nng_aio_get_msg(slot->receiving)) : NULL;

    nng_aio_wait(slot->sending);
    if (nng_aio_result(slot->sending) != 0)
        nng_msg_free(nng_aio_get_msg(slot->sending));
    if (!received)
        channel->lost = true;

    pthread_mutex_lock(&channel->lock);
    void *tag = slot->tag;
    SLIST_INSERT_HEAD(&channel->idle, slot, in_idle);
    pthread_mutex_unlock(&channel->lock);
    channel->events->answered(channel->owner, tag, reply);
}

static void free_slot(struct slot *slot)
{
    nng_aio_free(slot->receiving);
    nng_aio_free(slot->sending);
    free(slot);
}

static int add_slot(struct channel *channel)
{
    struct slot *slot = calloc(1, sizeof *slot);
    slot->channel = channel;
    int status = nng_aio_alloc(&slot->sending, NULL, NULL);
    if (status == 0)
        status = nng_aio_alloc(&slot->receiving, on_received, slot);
    if (status == 0)
        status = nng_ctx_open(&slot->context, channel->socket);
    if (status != 0) {
        free_slot(slot);
        return status;
    }
    nng_aio_set_timeout(slot->sending, NNG_DURATION_INFINITE);
    nng_aio_set_timeout(slot->receiving, NNG_DURATION_INFINITE);
    SLIST_INSERT_HEAD(&channel->all, slot, in_all);
    SLIST_INSERT_HEAD(&channel->idle, slot, in_idle);
    return 0;
}

bool channel_send(struct channel *channel, ProtobufCBinaryData request, void *tag,
                  struct error *err)
{
    LOCKED(&channel->lock);
    nng_msg *message;
    int status = SLIST_EMPTY(&channel->idle) ? add_slot(channel) : 0;
    if (status == 0)
        status = nng_msg_alloc(&message, request.len);
    if (status != 0)
        return error_set(err, ERR_SYSTEM, "cannot send a request: %s", nng_strerror(status));
    memcpy(nng_msg_body(message), request.data, request.len);

    struct slot *slot = SLIST_FIRST(&channel->idle);
    SLIST_REMOVE_HEAD(&channel->idle, in_idle);
    slot->tag = tag;
    nng_aio_set_msg(slot->sending, message);
    nng_ctx_send(slot->context, slot->sending);
    nng_ctx_recv(slot->context, slot->receiving);
    return true;
}

Pb__Reply *channel_command(struct channel *channel, Pb__Command command)
{
    Pb__Request request = PB__REQUEST__INIT;
    request.version = PROTOCOL_VERSION;
    MESSAGE_SET(&request, command, command);
    ProtobufCBinaryData bytes = message_pack(&request);
    nng_msg *message;
    bool answered = nng_send(channel->socket, bytes.data, bytes.len, 0) == 0 &&
                    nng_recvmsg(channel->socket, &message, 0) == 0;
    free(bytes.data);
    return answered ? take_reply(message) : NULL;
}

/* What the peer sends gets loaded and run. Root counts, as systemd may hold the socket. */
static bool is_trusted_peer(nng_pipe pipe)
{
    uint64_t user;
    return nng_pipe_get_uint64(pipe, NNG_OPT_IPC_PEER_UID, &user) == 0 &&
           (user == geteuid() || user == 0);
}

static void on_pipe(nng_pipe pipe, nng_pipe_ev event, void *argument)
{
    struct channel *channel = argument;
    if (event == NNG_PIPE_EV_REM_POST) {
        channel->lost = true;
        channel->events->lost(channel->owner);
    } else if (atomic_exchange(&channel->connected, true)) {
        nng_pipe_close(pipe); /* nng has redialled, and this would be another daemon */
    } else if (!is_trusted_peer(pipe)) {
        channel->foreign_peer = true;
        nng_pipe_close(pipe);
    }
}

static int open_socket(struct channel *channel)
{
    SIGNALS_BLOCKED; /* the first call starts nng's threads */
    int status = nng_req0_open(&channel->socket);
    if (status != 0)
        return status;
    /* Resending would duplicate long jobs and hide a dead daemon. */
    nng_socket_set_ms(channel->socket, NNG_OPT_REQ_RESENDTIME, NNG_DURATION_INFINITE);
    nng_socket_set_ms(channel->socket, NNG_OPT_SENDTIMEO, COMMAND_SEND_TIMEOUT_MS);
    nng_socket_set_ms(channel->socket, NNG_OPT_RECVTIMEO, COMMAND_REPLY_TIMEOUT_MS);
    nng_socket_set_size(channel->socket, NNG_OPT_RECVMAXSZ, PROTOCOL_MAX_REPLY_SIZE);
    nng_pipe_notify(channel->socket, NNG_PIPE_EV_ADD_PRE, on_pipe, channel);
    return nng_pipe_notify(channel->socket, NNG_PIPE_EV_REM_POST, on_pipe, channel);
}

static bool report_absent(const char *path, struct error *err)
{
    return error_set(err, ERR_NOT_FOUND, "no daemon listens at %s", path);
}

static bool check_path(const char *path, struct error *err)
{
    size_t limit = sizeof(struct sockaddr_un){ 0 }.sun_path - 1;
    if (strlen(path) > limit)
        return error_set(err, ERR_USAGE,
                         "the socket's path is longer than %zu bytes, so set COMPILED_SOCKET to a "
                         "shorter one: %s",
                         limit, path);
    AUTO_FREE char *directory = path_directory(path);
    if (access(directory, F_OK) < 0 && errno == ENOENT)
        return report_absent(path, err);
    return path_check_private(directory, err) || error_prefix(err, "the socket's directory");
}

static bool dial(struct channel *channel, const char *path, struct error *err)
{
    AUTO_FREE char *url = path_printf("ipc://%s", path);
    int status = open_socket(channel);
    if (status == 0)
        status = nng_dial(channel->socket, url, NULL, 0);
    if (status == NNG_ECONNREFUSED || status == NNG_ENOENT)
        return report_absent(path, err);
    if (channel->foreign_peer)
        return error_set(err, ERR_USAGE, "%s is unsafe: another user listens on it", path);
    return status == 0 || error_set(err, ERR_UNAVAILABLE, "cannot connect to the daemon at %s: %s",
                                    path, nng_strerror(status));
}

struct channel *channel_open(const char *path, const struct channel_events *events, void *owner,
                             struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!check_path(path, err))
        return NULL;
    pthread_once(&once, prepare_process);

    struct channel *channel = malloc(sizeof *channel);
    *channel = (struct channel){ .events = events, .owner = owner };
    pthread_mutex_init(&channel->lock, NULL);
    if (dial(channel, path, err))
        return channel;
    channel_close(channel);
    return NULL;
}

bool channel_is_lost(const struct channel *channel)
{
    return channel->lost;
}

void channel_close(struct channel *channel)
{
    channel->lost = true;
    nng_close(channel->socket);
    while (!SLIST_EMPTY(&channel->all)) {
        struct slot *slot = SLIST_FIRST(&channel->all);
        SLIST_REMOVE_HEAD(&channel->all, in_all);
        nng_aio_wait(slot->receiving);
        free_slot(slot);
    }
    pthread_mutex_destroy(&channel->lock);
    free(channel);
}
