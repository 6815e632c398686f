#include "daemon/pool/channel.h"

#include <glib.h>

#include "daemon/loop.h"
#include "proto/message.h"
#include "shared/io.h"

typedef uint32_t length_prefix;

struct channel {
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
    struct channel *channel = stream->data;
    if (size < 0) {
        uv_read_stop(stream);
        channel->received(channel->data, NULL);
        return;
    }
    if (!channel->partial)
        channel->partial = g_byte_array_new();
    g_byte_array_append(channel->partial, (const uint8_t *)buffer->base, (unsigned)size);
    if (!is_whole(channel->partial))
        return;

    g_autoptr(GByteArray) bytes = TAKE(channel->partial);
    ProtobufCBinaryData body = { bytes->len - sizeof(length_prefix),
                                 bytes->data + sizeof(length_prefix) };
    channel->received(channel->data, message_unpack(channel->expected, body));
}

struct channel *channel_open(uv_loop_t *loop, int fd, const ProtobufCMessageDescriptor *expected,
                             void (*received)(void *data, void *message), void *data)
{
    struct channel *channel = g_new(struct channel, 1);
    *channel = (struct channel){ .expected = expected, .received = received, .data = data };
    uv_pipe_init(loop, &channel->pipe, 0);
    channel->pipe.data = channel;
    uv_pipe_open(&channel->pipe, fd);
    uv_read_start((uv_stream_t *)&channel->pipe, loop_lend_buffer, on_read);
    return channel;
}

/* A write fails only if the worker is gone, which the reading side reports. */
static void on_written(uv_write_t *request, int status)
{
    (void)status;
    g_free(request->data);
    g_free(request);
}

void channel_send(struct channel *channel, const void *message)
{
    uv_buf_t framed = frame(message);
    uv_write_t *request = g_new(uv_write_t, 1);
    request->data = framed.base;
    int status = uv_write(request, (uv_stream_t *)&channel->pipe, &framed, 1, on_written);
    if (status < 0)
        on_written(request, status);
}

void channel_close(struct channel *channel)
{
    g_clear_pointer(&channel->partial, g_byte_array_unref);
    loop_close_and_free(&channel->pipe);
}

void *channel_read(int fd, const ProtobufCMessageDescriptor *expected)
{
    length_prefix length;
    if (!io_read_exactly(fd, &length, sizeof length))
        return NULL;
    g_autofree uint8_t *body = g_malloc(length);
    if (!io_read_exactly(fd, body, length))
        return NULL;
    return message_unpack(expected, (ProtobufCBinaryData){ length, body });
}

bool channel_write(int fd, const void *message)
{
    uv_buf_t framed = frame(message);
    g_autofree char *bytes = framed.base;
    return io_write_all(fd, bytes, framed.len);
}
