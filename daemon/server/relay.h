/* Stands between the public socket and nng's private one.
 *
 * nng cannot adopt an activated socket, and a peer that hangs up before its handshake can stop
 * nng's listener for good. So libuv accepts, checks the peer's user and its greeting, and only then
 * passes bytes on. It reads from one side no faster than the other takes, and stops reading from a
 * client that is owed too many replies, so that one which floods or never reads holds up itself. */
#pragma once

#include <uv.h>

#include "shared/error.h"

enum {
    RELAY_MAX_CONNECTIONS = 1024
};

struct relay;

/* Takes `listening`. `inner_path` must outlive the relay. */
struct relay *relay_start(uv_loop_t *loop, int listening, const char *inner_path,
                          struct error *err);
void relay_stop_accepting(struct relay *relay);

/* Whether every request of every connected client has a reply that the client has read. */
bool relay_is_settled(const struct relay *relay);

size_t relay_connection_count(const struct relay *relay);
void relay_free(struct relay *relay);
