/* One connection to one daemon. It never reconnects: when the daemon goes, it is lost.
 *
 * It speaks nng's REQ/REP on a plain socket, without libnng, whose version 1.5.2 hangs for good if
 * a connection ends in the middle of a message, and which cannot be used after a fork.
 *
 * Senders write directly, and never block. The channel's own thread writes what did not fit, and
 * delivers replies in the order that they come. Every request that was sent is reported exactly
 * once, at the latest during channel_close. */
#pragma once

#include "client/lib/reply.h"

struct channel;

/* Both are called on the channel's thread, and may send but not close. */
struct channel_events {
    /* `reply` is the callee's, and null if the connection ended first. */
    void (*answered)(void *owner, void *tag, Pb__Reply *reply);
    void (*lost)(void *owner);
};

/* Fails as dial_daemon does. */
struct channel *channel_open(const char *path, const struct channel_events *events, void *owner,
                             struct error *err);
void channel_close(struct channel *channel);

bool channel_is_lost(const struct channel *channel);

/* Returns at once, and borrows the packed request until it is reported. False if the channel is
 * lost, or already has PROTOCOL_MAX_OUTSTANDING requests unanswered. `tag` must not be null. */
bool channel_send(struct channel *channel, ProtobufCBinaryData bytes, void *tag);

/* Sends a bare command and waits for its reply, which is null if none comes. For one thread at a
 * time. */
Pb__Reply *channel_command(struct channel *channel, Pb__Command command);
