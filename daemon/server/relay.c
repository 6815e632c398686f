#include "daemon/server/relay.h"

#include <sys/socket.h>

#include "daemon/loop/loop.h"
#include "proto/framing.h"
#include "proto/protocol.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/scope.h"

enum {
    NNG_RETRY_MS = 2,
    RETRY_MS = 100,

    /* A connection that has been quiet for this long gives its place to a new client. */
    IDLE_SECONDS = 1,
};

struct relay {
    uv_poll_t arrivals;
    uv_timer_t retry; /* while arrivals are not watched */
    int listening;
    int spare;
    int newcomer; /* admitted, but not yet connected to nng; or -1 */
    struct connections *connections;
    const struct budget *budget;
    unsigned workers;
};

static bool is_own_user(int client)
{
    struct ucred peer;
    if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return false;
    if (peer.uid != geteuid())
        log_warning("refused process %d of user %u: only user %u is served", (int)peer.pid,
                    (unsigned)peer.uid, (unsigned)geteuid());
    return peer.uid == geteuid();
}

static bool has_room(const struct relay *relay)
{
    return budget_has_connection(relay->budget, relay->workers,
                                 connections_count(relay->connections));
}

static bool make_room(struct relay *relay)
{
    if (has_room(relay))
        return true;
    connections_hang_up_idlest(relay->connections, IDLE_SECONDS * US_PER_SECOND);
    return has_room(relay);
}

static void refuse(const struct relay *relay, int client)
{
    size_t count = connections_count(relay->connections);
    log_warning("refused a client: there is no room for more than %zu connections%s", count,
                count < PROTOCOL_MAX_CONNECTIONS ? ", for want of descriptors (ulimit -n)" : "");
    send(client, FULL_NOTICE, sizeof FULL_NOTICE - 1, MSG_NOSIGNAL);
}

static int accept_client(const struct relay *relay)
{
    return accept4(relay->listening, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

/* Lends the spare descriptor to a client that could not be accepted, to tell it so. */
static bool refuse_with_spare(struct relay *relay)
{
    release_fd(&relay->spare);
    int client = accept_client(relay);
    bool refused = client >= 0;
    if (refused)
        refuse(relay, client);
    release_fd(&client);
    relay->spare = listener_open_spare();
    connections_hang_up_idlest(relay->connections, IDLE_SECONDS * US_PER_SECOND);
    errno = EMFILE;
    return refused;
}

/* Takes one client from the socket's queue, if one is there. False, with errno set, if that has to
 * wait: nng is behind, or there is not even a descriptor to refuse it with. */
static bool take_client(struct relay *relay)
{
    if (relay->newcomer < 0) {
        AUTO_CLOSE int client = accept_client(relay);
        if (client < 0 && (errno == EMFILE || errno == ENFILE))
            return refuse_with_spare(relay);
        if (client < 0)
            return errno == EAGAIN || errno == ECONNABORTED;
        if (!is_own_user(client))
            return true;
        if (!make_room(relay)) {
            refuse(relay, client);
            return true;
        }
        relay->newcomer = take_fd(&client);
    }
    int inner = unix_connect_with(relay->connections->inner_path, SOCK_NONBLOCK);
    if (inner >= 0)
        connection_open(relay->connections, take_fd(&relay->newcomer), inner);
    return inner >= 0;
}

static void on_arrival(uv_poll_t *arrivals, int status, int events);

static void on_retry(uv_timer_t *retry)
{
    struct relay *relay = retry->data;
    uv_poll_start(&relay->arrivals, UV_READABLE, on_arrival);
    on_arrival(&relay->arrivals, 0, UV_READABLE);
}

static void on_arrival(uv_poll_t *arrivals, int status, int events)
{
    (void)events;
    struct relay *relay = arrivals->data;
    if (status == 0 && take_client(relay))
        return;
    int cause = status < 0 ? -status : errno;
    if (cause != EAGAIN)
        log_warning("clients must wait: %s", g_strerror(cause));
    uv_poll_stop(arrivals);
    loop_arm(&relay->retry, on_retry,
             clock_now_us() + (cause == EAGAIN ? NNG_RETRY_MS : RETRY_MS) * US_PER_MS);
}

struct relay *relay_start(struct listener *listener, struct connections *connections,
                          const struct budget *budget, unsigned workers, struct error *err)
{
    g_autofree struct relay *relay = g_new(struct relay, 1);
    *relay = (struct relay){
        .arrivals.data = relay,
        .retry.data = relay,
        .listening = listener->fd,
        .spare = listener->spare,
        .newcomer = -1,
        .connections = connections,
        .budget = budget,
        .workers = workers,
    };
    int status = uv_poll_init(connections->loop, &relay->arrivals, listener->fd);
    if (status < 0) {
        error_set(err, ERR_SYSTEM, "cannot accept clients: %s", uv_strerror(status));
        return NULL;
    }
    listener->fd = listener->spare = -1;
    uv_timer_init(connections->loop, &relay->retry);
    uv_poll_start(&relay->arrivals, UV_READABLE, on_arrival);
    return TAKE(relay);
}

static void close_last_handle(uv_handle_t *arrivals)
{
    loop_close_and_free(&((struct relay *)arrivals->data)->retry);
}

void relay_stop(struct relay *relay)
{
    uv_timer_stop(&relay->retry);
    uv_close((uv_handle_t *)&relay->arrivals, close_last_handle);
    release_fd(&relay->listening);
    release_fd(&relay->spare);
    release_fd(&relay->newcomer);
}
