#include "daemon/server/relay.h"

#include <glib.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "daemon/loop.h"
#include "daemon/server/frames.h"
#include "daemon/server/listener.h"
#include "proto/protocol.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/scope.h"

enum {
    GREETING_PATIENCE_SECONDS = 10,

    /* Past PROTOCOL_MAX_OUTSTANDING jobs are refused at once, so a reader always gets below it. */
    MAX_REPLIES_OWED = 2 * PROTOCOL_MAX_OUTSTANDING,
};

/* Scalability protocols, version 0, REQ. */
static const char request_greeting[GREETING_SIZE] = { 0, 'S', 'P', 0, 0, 0x30, 0, 0 };

struct side {
    uv_pipe_t pipe;
    struct connection *connection;
    struct side *other;
    struct frame_counter read;
    bool reading;
    bool write_pending;
};

struct connection {
    struct relay *relay;
    GList link;
    struct side outer, inner;
    uv_timer_t greeting_timer;
    bool forwarding;
    bool closing;
    unsigned open_handles;
};

struct relay {
    uv_pipe_t listening;
    const char *inner_path;
    GQueue connections;
};

struct pending_write {
    uv_write_t request;
    char bytes[];
};

static void on_closed(uv_handle_t *handle)
{
    struct connection *connection = ((struct side *)handle->data)->connection;
    if (--connection->open_handles == 0)
        g_free(connection);
}

static void close_connection(struct connection *connection)
{
    if (connection->closing)
        return;
    connection->closing = true;
    g_queue_unlink(&connection->relay->connections, &connection->link);
    uv_close((uv_handle_t *)&connection->outer.pipe, on_closed);
    uv_close((uv_handle_t *)&connection->inner.pipe, on_closed);
    uv_close((uv_handle_t *)&connection->greeting_timer, on_closed);
}

static uint64_t replies_owed(const struct connection *connection)
{
    return connection->outer.read.messages - connection->inner.read.messages;
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer);

static void set_reading(struct side *side, bool reading)
{
    if (reading && !side->reading)
        uv_read_start((uv_stream_t *)&side->pipe, loop_lend_buffer, on_read);
    else if (!reading && side->reading)
        uv_read_stop((uv_stream_t *)&side->pipe);
    side->reading = reading;
}

/* The client is not heard until nng has greeted back, so that its hanging up cannot reach nng in
 * the middle of the handshake. */
static void regulate(struct connection *connection)
{
    if (connection->closing)
        return;
    bool greeted = connection->inner.read.greeting_seen == GREETING_SIZE;
    set_reading(&connection->inner, !connection->outer.write_pending);
    set_reading(&connection->outer, greeted && !connection->inner.write_pending &&
                                        replies_owed(connection) < MAX_REPLIES_OWED);
}

static void on_written(uv_write_t *request, int status)
{
    struct side *side = request->handle->data;
    g_free(request);
    side->write_pending = false;
    if (status < 0)
        close_connection(side->connection);
    regulate(side->connection);
}

static bool write_to(struct side *side, const char *bytes, size_t size)
{
    uv_stream_t *stream = (uv_stream_t *)&side->pipe;
    uv_buf_t buffer = uv_buf_init((char *)bytes, (unsigned)size);
    int written = uv_try_write(stream, &buffer, 1);
    if (written < 0 && written != UV_EAGAIN)
        return false;
    size_t left = size - (size_t)MAX(written, 0);
    if (left == 0)
        return true;

    struct pending_write *pending = g_malloc(sizeof *pending + left);
    buffer = uv_buf_init(memcpy(pending->bytes, bytes + size - left, left), (unsigned)left);
    side->write_pending = uv_write(&pending->request, stream, &buffer, 1, on_written) == 0;
    if (!side->write_pending)
        g_free(pending);
    return side->write_pending;
}

static void forward(struct side *from, const char *bytes, size_t size)
{
    frame_counter_feed(&from->read, (const uint8_t *)bytes, size);
    if (!write_to(from->other, bytes, size))
        close_connection(from->connection);
    regulate(from->connection);
}

static bool connect_inner(struct connection *connection)
{
    int fd = unix_connect(connection->relay->inner_path);
    if (fd < 0) {
        log_warning("refused a client: %s", g_strerror(errno));
        return false;
    }
    uv_pipe_open(&connection->inner.pipe, fd);
    uv_timer_stop(&connection->greeting_timer);
    connection->forwarding = true;
    return true;
}

/* Every client of nng's protocols greets first, without waiting to be greeted. */
static void hear_greeting(struct connection *connection, const char *bytes, size_t size)
{
    size_t seen = connection->outer.read.greeting_seen;
    size_t fresh = MIN(size, GREETING_SIZE - seen);
    if (memcmp(bytes, request_greeting + seen, fresh) != 0) {
        close_connection(connection);
    } else if (seen + fresh < GREETING_SIZE) {
        frame_counter_feed(&connection->outer.read, (const uint8_t *)bytes, size);
    } else if (connect_inner(connection) && write_to(&connection->inner, request_greeting, seen)) {
        forward(&connection->outer, bytes, size);
    } else {
        close_connection(connection);
    }
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    struct side *side = stream->data;
    if (size < 0)
        close_connection(side->connection);
    else if (size > 0 && side->connection->forwarding)
        forward(side, buffer->base, (size_t)size);
    else if (size > 0)
        hear_greeting(side->connection, buffer->base, (size_t)size);
}

static void on_no_greeting(uv_timer_t *timer)
{
    close_connection(((struct side *)timer->data)->connection);
}

static int socket_of(const struct side *side)
{
    int fd = -1;
    uv_fileno((const uv_handle_t *)&side->pipe, &fd);
    return fd;
}

static bool may_serve(const struct connection *connection)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(socket_of(&connection->outer), SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return false;
    if (peer.uid != geteuid()) {
        log_warning("refused process %d of user %u: only user %u is served", (int)peer.pid,
                    (unsigned)peer.uid, (unsigned)geteuid());
        return false;
    }
    if (connection->relay->connections.length > RELAY_MAX_CONNECTIONS) {
        log_warning("refused process %d: the limit is %d connections", (int)peer.pid,
                    RELAY_MAX_CONNECTIONS);
        return false;
    }
    return true;
}

static void init_side(struct connection *connection, struct side *side, struct side *other)
{
    *side = (struct side){ .pipe.data = side, .connection = connection, .other = other };
    uv_pipe_init(connection->relay->listening.loop, &side->pipe, 0);
    connection->open_handles++;
}

static void on_connection(uv_stream_t *listening, int status)
{
    if (status < 0) {
        log_warning("cannot accept a client: %s", uv_strerror(status));
        return;
    }
    struct connection *connection = g_new(struct connection, 1);
    *connection = (struct connection){
        .relay = listening->data,
        .link.data = connection,
        .greeting_timer.data = &connection->outer,
        .open_handles = 1,
    };
    uv_timer_init(listening->loop, &connection->greeting_timer);
    init_side(connection, &connection->outer, &connection->inner);
    init_side(connection, &connection->inner, &connection->outer);
    g_queue_push_tail_link(&connection->relay->connections, &connection->link);

    if (uv_accept(listening, (uv_stream_t *)&connection->outer.pipe) < 0 ||
        !may_serve(connection)) {
        close_connection(connection);
        return;
    }
    loop_arm(&connection->greeting_timer, on_no_greeting,
             clock_now_us() + GREETING_PATIENCE_SECONDS * US_PER_SECOND);
    set_reading(&connection->outer, true);
}

struct relay *relay_start(uv_loop_t *loop, int listening, const char *inner_path, struct error *err)
{
    struct relay *relay = g_rc_box_new0(struct relay);
    relay->inner_path = inner_path;
    relay->listening.data = relay;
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
        uv_close((uv_handle_t *)&((struct relay *)g_rc_box_acquire(relay))->listening,
                 release_relay);
}

/* When nng sees a hang-up it drops what it has not read yet, so written is not enough. */
static bool has_unread_output(const struct side *side)
{
    int unread = 0;
    return side->write_pending || (ioctl(socket_of(side), SIOCOUTQ, &unread) == 0 && unread > 0);
}

bool relay_is_settled(const struct relay *relay)
{
    for (GList *link = relay->connections.head; link; link = link->next) {
        const struct connection *connection = link->data;
        if (replies_owed(connection) > 0 || has_unread_output(&connection->outer))
            return false;
    }
    return true;
}

size_t relay_connection_count(const struct relay *relay)
{
    return relay->connections.length;
}

void relay_free(struct relay *relay)
{
    relay_stop_accepting(relay);
    while (relay->connections.head)
        close_connection(relay->connections.head->data);
    g_rc_box_release(relay);
}
