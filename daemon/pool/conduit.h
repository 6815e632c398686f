/* The stream between the supervisor and a worker: messages, each after its length. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <uv.h>

/* The supervisor's end, which never blocks. */
struct conduit;

/* `received` owns the message. It gets null, once, if the stream ends or holds anything else. */
struct conduit *conduit_open(uv_loop_t *loop, int fd, const ProtobufCMessageDescriptor *expected,
                             void (*received)(void *data, void *message), void *data);
void conduit_send(struct conduit *conduit, const void *message);
void conduit_close(struct conduit *conduit);

/* The worker's end, which does. Null or false if the supervisor has hung up. */
void *conduit_read(int fd, const ProtobufCMessageDescriptor *expected);
bool conduit_write(int fd, const void *message);
