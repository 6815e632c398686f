#include "daemon/server/relay.h"

#include <sys/socket.h>
#include <unistd.h>

#include "daemon/server/connection.h"
#include "shared/log.h"

/* Reference-counted: closing its handle may end before or after its owner frees it. */
struct relay {
    uv_pipe_t listening;
    const char *inner_path;
    GQueue connections;
};

static bool may_serve(const struct relay *relay, int client)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(client, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return false;
    if (peer.uid != geteuid()) {
        log_warning("refused process %d of user %u: only user %u is served", (int)peer.pid,
                    (unsigned)peer.uid, (unsigned)geteuid());
        return false;
    }
    if (relay->connections.length > RELAY_MAX_CONNECTIONS) {
        log_warning("refused process %d: the limit is %d connections", (int)peer.pid,
                    RELAY_MAX_CONNECTIONS);
        return false;
    }
    return true;
}

static void on_connection(uv_stream_t *listening, int status)
{
    struct relay *relay = listening->data;
    if (status < 0) {
        log_warning("cannot accept a client: %s", uv_strerror(status));
        return;
    }
    struct connection *connection = connection_accept(listening, &relay->connections);
    if (may_serve(relay, connection_socket(connection)))
        connection_start(connection, relay->inner_path);
    else
        connection_hang_up(connection);
}

struct relay *relay_start(uv_loop_t *loop, int listening, const char *inner_path, struct error *err)
{
    struct relay *relay = g_rc_box_new0(struct relay);
    relay->inner_path = inner_path;
    relay->listening.data = g_rc_box_acquire(relay);
    uv_pipe_init(loop, &relay->listening, 0);
    int status = uv_pipe_open(&relay->listening, listening);
    if (status == 0)
        status = uv_listen((uv_stream_t *)&relay->listening, SOMAXCONN, on_connection);
    if (status == 0)
        return relay;
    error_set(err, ERR_SYSTEM, "cannot accept clients: %s", uv_strerror(status));
    relay_free(relay);
    return NULL;
}

static void release_relay(uv_handle_t *listening)
{
    g_rc_box_release(listening->data);
}

void relay_stop_accepting(struct relay *relay)
{
    if (!uv_is_closing((uv_handle_t *)&relay->listening))
        uv_close((uv_handle_t *)&relay->listening, release_relay);
}

void relay_hang_up(struct relay *relay, bool settled_only)
{
    for (GList *link = relay->connections.head, *next; link; link = next) {
        next = link->next;
        if (!settled_only || connection_is_settled(link->data))
            connection_hang_up(link->data);
    }
}

size_t relay_connection_count(const struct relay *relay)
{
    return relay->connections.length;
}

void relay_free(struct relay *relay)
{
    relay_stop_accepting(relay);
    g_rc_box_release(relay);
}
