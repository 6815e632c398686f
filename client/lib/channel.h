/* One connection to one daemon, over nng. It never reconnects: when the daemon goes, it is lost.
 *
 * Each request has a context of its own, so replies may come in any order. Every request that was
 * sent is reported exactly once, at the latest during channel_close. */
#pragma once

#include "proto/message.h"

struct channel;

/* Both are called on nng's threads, and may send but not close. */
struct channel_events {
    /* `reply` is the callee's, and null if the connection ended first. */
    void (*answered)(void *owner, void *tag, Pb__Reply *reply);
    void (*lost)(void *owner);
};

/* False in a process that was forked after a channel was opened, where nng would abort or hang.
 * No other function may be called there. */
bool channel_check_process(struct error *err);

/* Fails with ERR_NOT_FOUND if nothing listens, and ERR_UNAVAILABLE if a new try may work. Refuses
 * a socket that another user could be behind. */
struct channel *channel_open(const char *path, const struct channel_events *events, void *owner,
                             struct error *err);
void channel_close(struct channel *channel);

bool channel_is_lost(const struct channel *channel);

/* Copies the packed request and returns at once. */
bool channel_send(struct channel *channel, ProtobufCBinaryData request, void *tag,
                  struct error *err);

/* Sends a bare command and waits for its reply, which is null if none comes. For one thread at a
 * time. */
Pb__Reply *channel_command(struct channel *channel, Pb__Command command);
