#include "daemon/server/connection.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/loop/loop.h"
#include "daemon/server/frames.h"
#include "daemon/server/listener.h"
#include "proto/framing.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/clock.h"
#include "shared/log.h"

enum {
    GREETING_PATIENCE_SECONDS = 10,

    /* Past PROTOCOL_MAX_OUTSTANDING jobs are refused at once, so a reader always gets below it. */
    MAX_REPLIES_OWED = 2 * PROTOCOL_MAX_OUTSTANDING,
};

struct connection {
    GQueue *list;
    GList link;
    const char *inner_path;
    uv_pipe_t outer; /* to the client */
    uv_pipe_t inner; /* to nng, once the client has greeted */
    uv_timer_t greeting_timer;
    unsigned open_handles;

    struct frame_scanner requests, replies;
    GByteArray *partial_request; /* or null */
    bool inner_connected;
    bool farewell_sent;
};

static bool is_closed(const uv_pipe_t *pipe)
{
    return uv_is_closing((const uv_handle_t *)pipe);
}

static bool is_backed_up(const uv_pipe_t *pipe)
{
    return !is_closed(pipe) && uv_stream_get_write_queue_size((const uv_stream_t *)pipe) > 0;
}

static uint64_t replies_owed(const struct connection *connection)
{
    return connection->requests.messages + connection->farewell_sent - connection->replies.messages;
}

static void on_closed(uv_handle_t *handle)
{
    struct connection *connection = handle->data;
    if (--connection->open_handles == 0)
        g_free(connection);
}

static void close_outer(struct connection *connection)
{
    if (!is_closed(&connection->outer))
        uv_close((uv_handle_t *)&connection->outer, on_closed);
    g_clear_pointer(&connection->partial_request, g_byte_array_unref);
}

static void close_all(struct connection *connection)
{
    if (is_closed(&connection->inner))
        return;
    close_outer(connection);
    uv_close((uv_handle_t *)&connection->inner, on_closed);
    uv_close((uv_handle_t *)&connection->greeting_timer, on_closed);
    g_queue_unlink(connection->list, &connection->link);
}

static void on_request_bytes(uv_stream_t *stream, ssize_t result, const uv_buf_t *buffer);
static void on_reply_bytes(uv_stream_t *stream, ssize_t result, const uv_buf_t *buffer);

static void set_reading(uv_pipe_t *pipe, uv_read_cb on_bytes, bool wanted)
{
    if (is_closed(pipe))
        return;
    if (wanted)
        uv_read_start((uv_stream_t *)pipe, loop_lend_buffer, on_bytes); /* harmless to repeat */
    else
        uv_read_stop((uv_stream_t *)pipe);
}

/* Brings the connection in line with what has just happened to it. */
static void regulate(struct connection *connection)
{
    bool owes = connection->inner_connected &&
                (!connection->replies.greeted || replies_owed(connection) > 0);
    if (is_closed(&connection->outer) && !owes)
        close_all(connection);
    if (connection->inner_connected)
        set_reading(&connection->inner, on_reply_bytes, !is_backed_up(&connection->outer));
    set_reading(&connection->outer, on_request_bytes,
                !is_backed_up(&connection->inner) && replies_owed(connection) < MAX_REPLIES_OWED);
}

static void on_failure(uv_pipe_t *pipe)
{
    struct connection *connection = pipe->data;
    if (pipe == &connection->outer)
        connection_hang_up(connection);
    else
        close_all(connection);
}

static void on_written(uv_write_t *request, int status)
{
    uv_pipe_t *pipe = (uv_pipe_t *)request->handle;
    g_free(request->data);
    g_free(request);
    if (status < 0)
        on_failure(pipe);
    regulate(pipe->data);
}

/* Takes the bytes. */
static bool queue_write(uv_pipe_t *pipe, void *bytes, size_t size)
{
    uv_buf_t buffer = uv_buf_init(bytes, (unsigned)size);
    uv_write_t *request = g_new(uv_write_t, 1);
    request->data = bytes;
    if (uv_write(request, (uv_stream_t *)pipe, &buffer, 1, on_written) == 0)
        return true;
    g_free(bytes);
    g_free(request);
    return false;
}

static bool write_to(uv_pipe_t *pipe, const void *bytes, size_t size)
{
    uv_buf_t buffer = uv_buf_init((char *)bytes, (unsigned)size);
    int written = uv_try_write((uv_stream_t *)pipe, &buffer, 1);
    if (written < 0 && written != UV_EAGAIN)
        return false;
    size_t left = size - (size_t)MAX(written, 0);
    return left == 0 || queue_write(pipe, g_memdup2(buffer.base + size - left, left), left);
}

static bool send_farewell(struct connection *connection)
{
    Pb__Request request = PB__REQUEST__INIT;
    request.version = PROTOCOL_VERSION;
    MESSAGE_SET(&request, command, PB__COMMAND__CANCEL_ALL);
    uint8_t frame[32] = { FRAME_TYPE, [FRAME_HEADER_SIZE] = FRAME_ID_MARK };
    size_t length =
        FRAME_ID_SIZE + pb__request__pack(&request, frame + FRAME_HEADER_SIZE + FRAME_ID_SIZE);
    frame[FRAME_HEADER_SIZE - 1] = (uint8_t)length;
    connection->farewell_sent = true;
    return write_to(&connection->inner, frame, FRAME_HEADER_SIZE + length);
}

void connection_hang_up(struct connection *connection)
{
    if (is_closed(&connection->outer))
        return;
    close_outer(connection);
    if (replies_owed(connection) > 0 && !send_farewell(connection))
        close_all(connection);
    regulate(connection);
}

static bool connect_inner(struct connection *connection)
{
    int fd = unix_connect(connection->inner_path);
    if (fd < 0) {
        log_warning("refused a client: %s", g_strerror(errno));
        return false;
    }
    uv_pipe_open(&connection->inner, fd);
    uv_timer_stop(&connection->greeting_timer);
    return connection->inner_connected = true;
}

/* Passes on the request that was begun earlier, and these bytes, which end where one does. */
static bool pass_requests(struct connection *connection, const char *bytes, size_t size)
{
    if (!connection->inner_connected && !connect_inner(connection))
        return false;
    g_autoptr(GByteArray) begun = TAKE(connection->partial_request);
    size_t begun_size = 0;
    void *begun_bytes = begun ? g_byte_array_steal(begun, &begun_size) : NULL;
    return (!begun || queue_write(&connection->inner, begun_bytes, begun_size)) &&
           write_to(&connection->inner, bytes, size);
}

static void hold_back(struct connection *connection, const char *bytes, size_t size)
{
    if (!connection->partial_request)
        connection->partial_request = g_byte_array_new();
    g_byte_array_append(connection->partial_request, (const uint8_t *)bytes, (unsigned)size);
}

static void on_request_bytes(uv_stream_t *stream, ssize_t result, const uv_buf_t *buffer)
{
    struct connection *connection = stream->data;
    size_t size = (size_t)MAX(result, 0);
    size_t whole = frame_scan(&connection->requests, (const uint8_t *)buffer->base, size);
    if (whole > 0 && !pass_requests(connection, buffer->base, whole))
        close_all(connection);
    else if (result < 0 || connection->requests.broken)
        connection_hang_up(connection);
    else if (whole < size)
        hold_back(connection, buffer->base + whole, size - whole);
    regulate(connection);
}

static void on_reply_bytes(uv_stream_t *stream, ssize_t result, const uv_buf_t *buffer)
{
    struct connection *connection = stream->data;
    size_t size = (size_t)MAX(result, 0);
    frame_scan(&connection->replies, (const uint8_t *)buffer->base, size);
    if (result < 0)
        close_all(connection);
    else if (!is_closed(&connection->outer) && !write_to(&connection->outer, buffer->base, size))
        connection_hang_up(connection);
    regulate(connection);
}

static void on_no_greeting(uv_timer_t *timer)
{
    connection_hang_up(timer->data);
}

struct connection *connection_accept(uv_stream_t *listening, GQueue *list)
{
    struct connection *connection = g_new(struct connection, 1);
    *connection = (struct connection){
        .list = list,
        .link.data = connection,
        .outer.data = connection,
        .inner.data = connection,
        .greeting_timer.data = connection,
        .open_handles = 3,
        .requests = { .greeting = REQUEST_GREETING, .max_payload = PROTOCOL_MAX_REQUEST_SIZE },
        .replies = { .greeting = REPLY_GREETING, .max_payload = SIZE_MAX },
    };
    uv_pipe_init(listening->loop, &connection->outer, 0);
    uv_pipe_init(listening->loop, &connection->inner, 0);
    uv_timer_init(listening->loop, &connection->greeting_timer);
    uv_accept(listening, (uv_stream_t *)&connection->outer);
    g_queue_push_tail_link(list, &connection->link);
    return connection;
}

int connection_socket(const struct connection *connection)
{
    int fd = -1;
    uv_fileno((const uv_handle_t *)&connection->outer, &fd);
    return fd;
}

/* Every client of nng's protocols greets first, without waiting to be greeted. */
void connection_start(struct connection *connection, const char *inner_path)
{
    connection->inner_path = inner_path;
    loop_arm(&connection->greeting_timer, on_no_greeting,
             clock_now_us() + GREETING_PATIENCE_SECONDS * US_PER_SECOND);
    regulate(connection);
}

/* When an nng client sees a hang-up it drops what it has not read yet, so written is not enough. */
bool connection_is_settled(const struct connection *connection)
{
    int unread = 0;
    ioctl(connection_socket(connection), SIOCOUTQ, &unread);
    return replies_owed(connection) == 0 && !is_backed_up(&connection->outer) && unread == 0;
}
