/* Stands between the public socket and nng's private one.
 *
 * nng can neither adopt an activated socket nor be trusted with a peer that hangs up at a bad
 * moment. So libuv accepts, checks the peer's user, and leaves the rest to connection.h. */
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

/* Hangs up on the clients that have read all their replies, or on all. Each connection goes once
 * nng has nothing more to say on it. */
void relay_hang_up(struct relay *relay, bool settled_only);

size_t relay_connection_count(const struct relay *relay);

/* It must have no connection. */
void relay_free(struct relay *relay);
