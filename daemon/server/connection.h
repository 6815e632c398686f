/* One client's bytes on their way to nng and back.
 *
 * In nng 1.5 a peer that hangs up during the handshake stops the listener, and one that hangs up
 * while a message is half moved can stop the thread that closes pipes, both for good. So nng gets
 * only whole, valid messages, and its socket is closed only when it owes no reply: for a client
 * that has gone, the connection asks for its jobs to be dropped and discards the answers.
 *
 * It reads from one side no faster than the other takes, and stops reading from a client that is
 * owed too many replies, so that one which floods or never reads holds up only itself. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <uv.h>

struct connections {
    uv_loop_t *loop;
    const char *inner_path; /* nng's socket */
    GHashTable *by_number;  /* those that have not closed */
    uint32_t last_number;
    size_t largest_request; /* past this, nng gets only the size */
    size_t unread;          /* bytes of replies that have been made and not passed on */

    void (*reply_passed)(void *data); /* or dropped */
    void *data;
};

/* Takes both sockets. nng's first request on `inner` is the connection's own, and gets no reply:
 * its ticket is the connection's number, which is never 0. */
void connection_open(struct connections *all, int outer, int inner);

/* These accept the number of a connection that has closed. */
void connection_expect_reply(struct connections *all, uint32_t number, size_t size);
size_t connection_unread(const struct connections *all, uint32_t number);

size_t connections_count(const struct connections *all);

/* Each connection that is hung up on closes once nng has nothing more to say on it. A settled one
 * has a reply to every request, which the client has read. */
void connections_hang_up(struct connections *all, bool settled_only);

/* The settled one that has been quiet the longest, if for that long. */
void connections_hang_up_idlest(struct connections *all, uint64_t quiet_us);

/* Those with unread replies of which they have taken nothing for that long. */
void connections_hang_up_stalled(struct connections *all, uint64_t quiet_us);
