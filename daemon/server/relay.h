/* Stands between the public socket and nng's private one.
 *
 * nng can neither adopt an activated socket nor be trusted with a peer that hangs up at a bad
 * moment. So the relay accepts, checks the peer's user and that there is room, and leaves the rest
 * to connection.h. */
#pragma once

#include "daemon/server/budget.h"
#include "daemon/server/connection.h"
#include "daemon/server/listener.h"

struct relay;

/* Takes the listener's socket and spare, and adds its clients to `connections`. That and the budget
 * must outlive the relay. */
struct relay *relay_start(struct listener *listener, struct connections *connections,
                          const struct budget *budget, unsigned workers, struct error *err);

/* Accepts no more clients, and frees the relay. Its connections go on. */
void relay_stop(struct relay *relay);
