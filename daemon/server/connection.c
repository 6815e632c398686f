#include "daemon/server/connection.h"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/loop/loop.h"
#include "daemon/server/frames.h"
#include "proto/framing.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/clock.h"

enum {
    GREETING_PATIENCE_SECONDS = 10,

    /* Past PROTOCOL_MAX_OUTSTANDING jobs are refused at once, so a reader always gets below it. */
    MAX_REPLIES_OWED = 2 * PROTOCOL_MAX_OUTSTANDING,
};

static const uint8_t own_id[FRAME_ID_SIZE] = { FRAME_ID_MARK };

struct connection {
    struct connections *all;
    uint32_t number;
    uv_pipe_t outer; /* to the client */
    uv_pipe_t inner; /* to nng */
    uv_timer_t greeting_timer;
    unsigned open_handles;

    struct frame_scanner requests, replies;
    GByteArray *partial_request; /* or null */
    bool discarding;             /* the rest of that request */
    size_t unread;
    uint64_t passed_us; /* when it opened, or the client last took bytes of a reply */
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

static void note_passed(struct connection *connection, size_t size)
{
    size = MIN(size, connection->unread); /* nng's greeting is no reply */
    connection->unread -= size;
    connection->all->unread -= size;
    connection->passed_us = clock_now_us();
}

static void close_all(struct connection *connection)
{
    if (is_closed(&connection->inner))
        return;
    close_outer(connection);
    uv_close((uv_handle_t *)&connection->inner, on_closed);
    uv_close((uv_handle_t *)&connection->greeting_timer, on_closed);
    g_hash_table_remove(connection->all->by_number, GUINT_TO_POINTER(connection->number));
    note_passed(connection, connection->unread);
    connection->all->reply_passed(connection->all->data);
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
    bool owes = !connection->replies.greeted || replies_owed(connection) > 0;
    if (is_closed(&connection->outer) && !owes)
        close_all(connection);
    /* Every client of nng's protocols greets first, without waiting to be greeted. */
    bool awaits_greeting = !connection->requests.greeted && !is_closed(&connection->outer);
    set_reading(&connection->inner, on_reply_bytes,
                !awaits_greeting && !is_backed_up(&connection->outer));
    set_reading(&connection->outer, on_request_bytes,
                !is_backed_up(&connection->inner) && replies_owed(connection) < MAX_REPLIES_OWED);
}

static void hang_up(struct connection *connection);

static void on_failure(uv_pipe_t *pipe)
{
    struct connection *connection = pipe->data;
    if (pipe == &connection->outer)
        hang_up(connection);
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

static bool send_request(struct connection *connection, const uint8_t *id, Pb__Request request)
{
    request.version = PROTOCOL_VERSION;
    uint8_t frame[32] = { FRAME_TYPE };
    memcpy(frame + FRAME_HEADER_SIZE, id, FRAME_ID_SIZE);
    size_t length =
        FRAME_ID_SIZE + pb__request__pack(&request, frame + FRAME_HEADER_SIZE + FRAME_ID_SIZE);
    frame[FRAME_HEADER_SIZE - 1] = (uint8_t)length;
    return write_to(&connection->inner, frame, FRAME_HEADER_SIZE + length);
}

static bool send_introduction(struct connection *connection)
{
    Pb__Request request = PB__REQUEST__INIT;
    MESSAGE_SET(&request, ticket, connection->number);
    return write_to(&connection->inner, REQUEST_GREETING, GREETING_SIZE) &&
           send_request(connection, own_id, request);
}

static bool send_farewell(struct connection *connection)
{
    Pb__Request request = PB__REQUEST__INIT;
    MESSAGE_SET(&request, command, PB__COMMAND__CANCEL_ALL);
    connection->farewell_sent = true;
    return send_request(connection, own_id, request);
}

static void hang_up(struct connection *connection)
{
    if (is_closed(&connection->outer))
        return;
    close_outer(connection);
    if (replies_owed(connection) > 0 && !send_farewell(connection))
        close_all(connection);
    regulate(connection);
}

/* Passes on the request that was begun earlier, and these bytes, which end where one does. */
static bool pass_requests(struct connection *connection, const char *bytes, size_t size)
{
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
    connection->discarding =
        connection->partial_request->len >= FRAME_HEADER_SIZE + FRAME_ID_SIZE &&
        connection->requests.length - FRAME_ID_SIZE > connection->all->largest_request;
}

/* Returns how many of the bytes belonged to a request that is too large. */
static size_t discard(struct connection *connection, const char *bytes, size_t size)
{
    struct frame_scanner *requests = &connection->requests;
    if (!connection->discarding)
        return 0;
    Pb__Request substitute = PB__REQUEST__INIT;
    MESSAGE_SET(&substitute, discarded_size, requests->length - FRAME_ID_SIZE);
    size = MIN(size, FRAME_HEADER_SIZE + requests->length - requests->seen);
    if (frame_scan(requests, (const uint8_t *)bytes, size) > 0) {
        g_autoptr(GByteArray) begun = TAKE(connection->partial_request);
        connection->discarding = false;
        if (!send_request(connection, begun->data + FRAME_HEADER_SIZE, substitute))
            close_all(connection);
    }
    return size;
}

/* Returns how many of the bytes were the client's greeting, which nng has had from us. */
static size_t take_greeting(struct connection *connection, const char *bytes, size_t size)
{
    struct frame_scanner *requests = &connection->requests;
    size = MIN(size, GREETING_SIZE - requests->seen);
    if (frame_scan(requests, (const uint8_t *)bytes, size) > 0)
        uv_timer_stop(&connection->greeting_timer);
    return size;
}

static void on_request_bytes(uv_stream_t *stream, ssize_t result, const uv_buf_t *buffer)
{
    struct connection *connection = stream->data;
    size_t size = (size_t)MAX(result, 0);
    size_t skipped = connection->requests.greeted ? discard(connection, buffer->base, size)
                                                  : take_greeting(connection, buffer->base, size);
    if (is_closed(&connection->outer))
        return;
    const char *bytes = buffer->base + skipped;
    size -= skipped;
    size_t whole = frame_scan(&connection->requests, (const uint8_t *)bytes, size);
    if (whole > 0 && !pass_requests(connection, bytes, whole))
        close_all(connection);
    else if (result < 0 || connection->requests.broken)
        hang_up(connection);
    else if (whole < size)
        hold_back(connection, bytes + whole, size - whole);
    regulate(connection);
}

static void on_reply_bytes(uv_stream_t *stream, ssize_t result, const uv_buf_t *buffer)
{
    struct connection *connection = stream->data;
    size_t size = (size_t)MAX(result, 0);
    size_t whole = frame_scan(&connection->replies, (const uint8_t *)buffer->base, size);
    note_passed(connection, size);
    if (result < 0)
        close_all(connection);
    else if (!is_closed(&connection->outer) && !write_to(&connection->outer, buffer->base, size))
        hang_up(connection);
    regulate(connection);
    if (whole > 0)
        connection->all->reply_passed(connection->all->data);
}

static void on_no_greeting(uv_timer_t *timer)
{
    hang_up(timer->data);
}

static struct connection *find(const struct connections *all, uint32_t number)
{
    return g_hash_table_lookup(all->by_number, GUINT_TO_POINTER(number));
}

void connection_open(struct connections *all, int outer, int inner)
{
    while (++all->last_number == 0 || find(all, all->last_number))
        continue;
    struct connection *connection = g_new(struct connection, 1);
    *connection = (struct connection){
        .all = all,
        .number = all->last_number,
        .outer.data = connection,
        .inner.data = connection,
        .greeting_timer.data = connection,
        .open_handles = 3,
        .requests = { .greeting = REQUEST_GREETING, .max_payload = PROTOCOL_MAX_REQUEST_SIZE },
        .replies = { .greeting = REPLY_GREETING, .max_payload = SIZE_MAX },
        .passed_us = clock_now_us(),
    };
    g_hash_table_insert(all->by_number, GUINT_TO_POINTER(connection->number), connection);
    uv_pipe_init(all->loop, &connection->outer, 0);
    uv_pipe_init(all->loop, &connection->inner, 0);
    uv_pipe_open(&connection->outer, outer);
    uv_pipe_open(&connection->inner, inner);
    uv_timer_init(all->loop, &connection->greeting_timer);
    loop_arm(&connection->greeting_timer, on_no_greeting,
             connection->passed_us + GREETING_PATIENCE_SECONDS * US_PER_SECOND);
    if (!send_introduction(connection))
        close_all(connection);
    regulate(connection);
}

void connection_expect_reply(struct connections *all, uint32_t number, size_t size)
{
    struct connection *connection = find(all, number);
    if (!connection)
        return;
    if (connection->unread == 0)
        connection->passed_us = clock_now_us(); /* it was not stalled, but waiting */
    size += FRAME_HEADER_SIZE + FRAME_ID_SIZE;
    connection->unread += size;
    all->unread += size;
}

size_t connection_unread(const struct connections *all, uint32_t number)
{
    const struct connection *connection = find(all, number);
    return connection ? connection->unread : 0;
}

size_t connections_count(const struct connections *all)
{
    return g_hash_table_size(all->by_number);
}

/* When an nng client sees a hang-up it drops what it has not read yet, so written is not enough. */
static bool is_settled(const struct connection *connection)
{
    if (replies_owed(connection) > 0 || is_backed_up(&connection->outer))
        return false;
    int fd = -1, unread = 0;
    uv_fileno((const uv_handle_t *)&connection->outer, &fd);
    ioctl(fd, SIOCOUTQ, &unread);
    return unread == 0;
}

void connections_hang_up(struct connections *all, bool settled_only)
{
    g_autoptr(GList) list = g_hash_table_get_values(all->by_number);
    for (GList *link = list; link; link = link->next) {
        if (!settled_only || is_settled(link->data))
            hang_up(link->data);
    }
}

static bool is_idle(const struct connection *connection)
{
    bool owes_greeting = connection->requests.greeted && !connection->replies.greeted;
    return !is_closed(&connection->outer) && !owes_greeting && !connection->partial_request &&
           is_settled(connection);
}

void connections_hang_up_idlest(struct connections *all, uint64_t quiet_us)
{
    struct connection *idlest = NULL;
    uint64_t before_us = clock_now_us() - quiet_us;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, all->by_number);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);) {
        struct connection *connection = value;
        if (connection->passed_us < before_us && is_idle(connection)) {
            idlest = connection;
            before_us = connection->passed_us;
        }
    }
    if (idlest)
        hang_up(idlest);
}

void connections_hang_up_stalled(struct connections *all, uint64_t quiet_us)
{
    g_autoptr(GList) list = g_hash_table_get_values(all->by_number);
    for (GList *link = list; link; link = link->next) {
        struct connection *connection = link->data;
        if (connection->unread > 0 && connection->passed_us + quiet_us < clock_now_us())
            hang_up(connection);
    }
}
