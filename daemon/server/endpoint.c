#include "daemon/server/endpoint.h"

#include <fcntl.h>
#include <glib.h>
#include <nng/nng.h>
#include <nng/protocol/reqrep0/rep.h>
#include <sched.h>

#include "daemon/loop/loop.h"
#include "proto/message.h"

struct event {
    enum {
        CLIENT_ARRIVED,
        CLIENT_LEFT,
        CLIENT_REQUESTED
    } what;
    uint32_t client;
    Pb__Request *request;
    struct exchange *exchange;
};

/* Cooked sockets with a context for each request: raw ones drop replies silently. */
struct exchange {
    struct endpoint *endpoint;
    nng_ctx context;
    nng_aio *aio;
    bool replying;
};

struct endpoint {
    uv_async_t wakeup;
    struct endpoint_events events;
    nng_socket socket;
    int directory, socket_file;
    char path[32];

    pthread_mutex_t lock; /* guards what follows */
    GArray *inbox;        /* struct event */
    GPtrArray *spare;     /* exchanges to use again, since making one is slow */
    GHashTable *exchanges;
    bool closing;
};

static void post(struct endpoint *endpoint, struct event event)
{
    pthread_mutex_lock(&endpoint->lock);
    g_array_append_val(endpoint->inbox, event);
    pthread_mutex_unlock(&endpoint->lock);
    uv_async_send(&endpoint->wakeup);
}

static void on_completion(void *data);

static struct exchange *exchange_new(struct endpoint *endpoint)
{
    struct exchange *exchange = g_new0(struct exchange, 1);
    exchange->endpoint = endpoint;
    if (nng_ctx_open(&exchange->context, endpoint->socket) != 0 ||
        nng_aio_alloc(&exchange->aio, on_completion, exchange) != 0)
        g_error("out of memory for a request");
    g_hash_table_add(endpoint->exchanges, exchange);
    return exchange;
}

/* Waits for a callback that is under way, so never call it from one, or with the lock held. */
static void exchange_free(void *data)
{
    struct exchange *exchange = data;
    nng_aio_free(exchange->aio);
    nng_ctx_close(exchange->context);
    g_free(exchange);
}

/* One receive is always posted: without it nng would not notice a client's death. */
static void receive_next(struct endpoint *endpoint)
{
    struct exchange *exchange = NULL;
    pthread_mutex_lock(&endpoint->lock);
    if (!endpoint->closing)
        exchange = endpoint->spare->len > 0
                       ? g_ptr_array_steal_index_fast(endpoint->spare, endpoint->spare->len - 1)
                       : exchange_new(endpoint);
    pthread_mutex_unlock(&endpoint->lock);
    if (exchange) {
        exchange->replying = false;
        nng_ctx_recv(exchange->context, exchange->aio);
    }
}

void exchange_drop(struct exchange *exchange)
{
    struct endpoint *endpoint = exchange->endpoint;
    pthread_mutex_lock(&endpoint->lock);
    g_ptr_array_add(endpoint->spare, exchange);
    pthread_mutex_unlock(&endpoint->lock);
}

static void on_received(struct exchange *exchange)
{
    struct endpoint *endpoint = exchange->endpoint;
    nng_msg *message = nng_aio_get_msg(exchange->aio);
    ProtobufCBinaryData body = { nng_msg_len(message), nng_msg_body(message) };
    struct event event = {
        .what = CLIENT_REQUESTED,
        .client = (uint32_t)nng_pipe_id(nng_msg_get_pipe(message)),
        .request = message_unpack(&pb__request__descriptor, body),
        .exchange = exchange,
    };
    nng_msg_free(message);
    post(endpoint, event);
    receive_next(endpoint);
}

static void on_completion(void *data)
{
    struct exchange *exchange = data;
    bool failed = nng_aio_result(exchange->aio) != 0;
    if (exchange->replying) {
        if (failed)
            nng_msg_free(nng_aio_get_msg(exchange->aio));
        exchange_drop(exchange);
    } else if (failed) {
        receive_next(exchange->endpoint);
        exchange_drop(exchange);
    } else {
        on_received(exchange);
    }
}

void exchange_reply(struct exchange *exchange, const Pb__Reply *reply)
{
    nng_msg *message;
    if (nng_msg_alloc(&message, pb__reply__get_packed_size(reply)) != 0)
        g_error("out of memory for a reply");
    pb__reply__pack(reply, nng_msg_body(message));
    exchange->replying = true;
    nng_aio_set_msg(exchange->aio, message);
    nng_ctx_send(exchange->context, exchange->aio);
}

static void on_pipe_event(nng_pipe pipe, nng_pipe_ev what, void *data)
{
    post(data, (struct event){ .what = what == NNG_PIPE_EV_ADD_PRE ? CLIENT_ARRIVED : CLIENT_LEFT,
                               .client = (uint32_t)nng_pipe_id(pipe) });
}

static void deliver_events(uv_async_t *wakeup)
{
    struct endpoint *endpoint = wakeup->data;
    const struct endpoint_events *to = &endpoint->events;
    size_t count;
    pthread_mutex_lock(&endpoint->lock);
    g_autofree struct event *events = g_array_steal(endpoint->inbox, &count);
    pthread_mutex_unlock(&endpoint->lock);

    for (size_t i = 0; i < count; i++) {
        if (events[i].what == CLIENT_ARRIVED)
            to->arrived(to->data, events[i].client);
        else if (events[i].what == CLIENT_LEFT)
            to->left(to->data, events[i].client);
        else
            to->requested(to->data, events[i].client, events[i].request, events[i].exchange);
    }
}

/* The socket's file is opened and unlinked at once. So nobody else can reach it, a crash leaves
 * nothing behind, and when nng unlinks its path on closing it finds an empty, deleted directory. */
static bool listen_privately(struct endpoint *endpoint, const char *parent, struct error *err)
{
    g_autofree char *directory = g_build_filename(parent, "nng-XXXXXX", NULL);
    if (!g_mkdtemp(directory))
        return error_set_errno(err, "cannot create a directory in %s", parent);
    endpoint->directory = open(directory, O_PATH | O_CLOEXEC);
    g_autofree char *url = g_strdup_printf("ipc:///proc/self/fd/%d/socket", endpoint->directory);
    int failure = nng_listen(endpoint->socket, url, NULL, 0);
    endpoint->socket_file = openat(endpoint->directory, "socket", O_PATH | O_CLOEXEC);
    unlinkat(endpoint->directory, "socket", 0);
    rmdir(directory);
    g_snprintf(endpoint->path, sizeof endpoint->path, "/proc/self/fd/%d", endpoint->socket_file);
    return failure == 0 ||
           error_set(err, ERR_SYSTEM, "cannot listen in %s: %s", directory, nng_strerror(failure));
}

static void limit_threads(void)
{
#if NNG_MAJOR_VERSION * 100 + NNG_MINOR_VERSION >= 108
    /* By default nng starts threads for every core of the host. */
    nng_init_set_parameter(NNG_INIT_NUM_TASK_THREADS, 2);
    nng_init_set_parameter(NNG_INIT_NUM_EXPIRE_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_POLLER_THREADS, 1);
    nng_init_set_parameter(NNG_INIT_NUM_RESOLVER_THREADS, 1);
#endif
}

/* The first call starts nng's threads, which inherit our policy. nng wakes them while holding
 * locks that they need, so they are made batch threads, which do not preempt their waker. That
 * counts when they must share its core, as they do while compilers run. */
static int open_socket(nng_socket *socket)
{
    const struct sched_param no_priority = { 0 };
    bool batch = sched_getscheduler(0) == SCHED_OTHER &&
                 sched_setscheduler(0, SCHED_BATCH, &no_priority) == 0;
    limit_threads();
    int failure = nng_rep0_open(socket);
    if (batch)
        sched_setscheduler(0, SCHED_OTHER, &no_priority);
    return failure;
}

struct endpoint *endpoint_open(uv_loop_t *loop, const char *parent, struct endpoint_events events,
                               struct error *err)
{
    nng_socket socket;
    int failure = open_socket(&socket);
    if (failure != 0) {
        error_set(err, ERR_SYSTEM, "cannot start nng: %s", nng_strerror(failure));
        return NULL;
    }
    struct endpoint *endpoint = g_new(struct endpoint, 1);
    *endpoint = (struct endpoint){
        .wakeup.data = endpoint,
        .events = events,
        .socket = socket,
        .directory = -1,
        .socket_file = -1,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .inbox = g_array_new(FALSE, FALSE, sizeof(struct event)),
        .spare = g_ptr_array_new(),
        .exchanges = g_hash_table_new(NULL, NULL),
    };
    uv_async_init(loop, &endpoint->wakeup, deliver_events);
    nng_socket_set_size(socket, NNG_OPT_RECVMAXSZ, 0); /* the relay enforces the limit */
    nng_pipe_notify(socket, NNG_PIPE_EV_ADD_PRE, on_pipe_event, endpoint);
    nng_pipe_notify(socket, NNG_PIPE_EV_REM_POST, on_pipe_event, endpoint);
    if (!listen_privately(endpoint, parent, err)) {
        endpoint_close(endpoint);
        return NULL;
    }
    receive_next(endpoint);
    return endpoint;
}

const char *endpoint_path(const struct endpoint *endpoint)
{
    return endpoint->path;
}

void endpoint_rest(struct endpoint *endpoint)
{
    size_t count;
    pthread_mutex_lock(&endpoint->lock);
    g_autofree void **spare = g_ptr_array_steal(endpoint->spare, &count);
    for (size_t i = 0; i < count; i++)
        g_hash_table_remove(endpoint->exchanges, spare[i]);
    pthread_mutex_unlock(&endpoint->lock);
    for (size_t i = 0; i < count; i++)
        exchange_free(spare[i]);
}

void endpoint_close(struct endpoint *endpoint)
{
    pthread_mutex_lock(&endpoint->lock);
    endpoint->closing = true;
    pthread_mutex_unlock(&endpoint->lock);
    nng_close(endpoint->socket);
    g_list_free_full(g_hash_table_get_keys(endpoint->exchanges), exchange_free);

    for (unsigned i = 0; i < endpoint->inbox->len; i++)
        message_free(g_array_index(endpoint->inbox, struct event, i).request);
    g_array_unref(endpoint->inbox);
    g_ptr_array_unref(endpoint->spare);
    g_hash_table_unref(endpoint->exchanges);
    release_fd(&endpoint->directory);
    release_fd(&endpoint->socket_file);
    loop_close_and_free(&endpoint->wakeup);
}
