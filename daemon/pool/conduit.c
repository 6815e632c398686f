#include "daemon/pool/conduit.h"

#include <glib.h>
#include <poll.h>

#include "daemon/loop/loop.h"
#include "proto/message.h"
#include "shared/io.h"

typedef uint32_t length_prefix;

struct conduit {
    uv_pipe_t pipe;
    const ProtobufCMessageDescriptor *expected;
    void (*received)(void *data, void *message);
    void *data;
    GByteArray *partial; /* null between messages, so that a large one is not kept */
};

static uv_buf_t frame(const void *message)
{
    length_prefix length = (length_prefix)protobuf_c_message_get_packed_size(message);
    uv_buf_t framed = uv_buf_init(g_malloc(sizeof length + length), sizeof length + length);
    memcpy(framed.base, &length, sizeof length);
    protobuf_c_message_pack(message, (uint8_t *)framed.base + sizeof length);
    return framed;
}

/* A worker answers each order once, so nothing follows a whole message. */
static bool is_whole(const GByteArray *bytes)
{
    length_prefix length;
    if (bytes->len < sizeof length)
        return false;
    memcpy(&length, bytes->data, sizeof length);
    return bytes->len - sizeof length >= length;
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    struct conduit *conduit = stream->data;
    if (size < 0) {
        uv_read_stop(stream);
        conduit->received(conduit->data, NULL);
        return;
    }
    if (!conduit->partial)
        conduit->partial = g_byte_array_new();
    g_byte_array_append(conduit->partial, (const uint8_t *)buffer->base, (unsigned)size);
    if (!is_whole(conduit->partial))
        return;

    g_autoptr(GByteArray) bytes = TAKE(conduit->partial);
    ProtobufCBinaryData body = { bytes->len - sizeof(length_prefix),
                                 bytes->data + sizeof(length_prefix) };
    conduit->received(conduit->data, message_unpack(conduit->expected, body));
}

struct conduit *conduit_open(uv_loop_t *loop, int fd, const ProtobufCMessageDescriptor *expected,
                             void (*received)(void *data, void *message), void *data)
{
    struct conduit *conduit = g_new(struct conduit, 1);
    *conduit = (struct conduit){ .expected = expected, .received = received, .data = data };
    uv_pipe_init(loop, &conduit->pipe, 0);
    conduit->pipe.data = conduit;
    uv_pipe_open(&conduit->pipe, fd);
    uv_read_start((uv_stream_t *)&conduit->pipe, loop_lend_buffer, on_read);
    return conduit;
}

/* A write fails only if the worker is gone, which the reading side reports. */
static void on_written(uv_write_t *request, int status)
{
    (void)status;
    g_free(request->data);
    g_free(request);
}

void conduit_send(struct conduit *conduit, const void *message)
{
    uv_buf_t framed = frame(message);
    uv_write_t *request = g_new(uv_write_t, 1);
    request->data = framed.base;
    int status = uv_write(request, (uv_stream_t *)&conduit->pipe, &framed, 1, on_written);
    if (status < 0)
        on_written(request, status);
}

void conduit_close(struct conduit *conduit)
{
    g_clear_pointer(&conduit->partial, g_byte_array_unref);
    loop_close_and_free(&conduit->pipe);
}

void *conduit_read(int fd, const ProtobufCMessageDescriptor *expected)
{
    /* A blocked read would also be woken, for nothing, when the supervisor takes our answer. */
    poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, -1);
    length_prefix length;
    if (!io_read_exactly(fd, &length, sizeof length))
        return NULL;
    g_autofree uint8_t *body = g_malloc(length);
    if (!io_read_exactly(fd, body, length))
        return NULL;
    return message_unpack(expected, (ProtobufCBinaryData){ length, body });
}

bool conduit_write(int fd, const void *message)
{
    uv_buf_t framed = frame(message);
    g_autofree char *bytes = framed.base;
    return io_write_all(fd, bytes, framed.len);
}
