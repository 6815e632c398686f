/* The stream between the supervisor and a worker: messages, each after its length. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <uv.h>

/* The supervisor's end, which never blocks. */
struct channel;

/* `received` owns the message. It gets null, once, if the stream ends or holds anything else. */
struct channel *channel_open(uv_loop_t *loop, int fd, const ProtobufCMessageDescriptor *expected,
                             void (*received)(void *data, void *message), void *data);
void channel_send(struct channel *channel, const void *message);
void channel_close(struct channel *channel);

/* The worker's end, which does. Null or false if the supervisor has hung up. */
void *channel_read(int fd, const ProtobufCMessageDescriptor *expected);
bool channel_write(int fd, const void *message);
