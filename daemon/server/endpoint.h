/* The nng REP socket, behind the relay. nng's threads receive and unpack; the events reach the
 * loop in the order in which they happened. A client is one connection. */
#pragma once

#include <uv.h>

#include "proto/compiled.pb-c.h"
#include "shared/error.h"

struct endpoint;

/* One request's right to a reply. */
struct exchange;

struct endpoint_events {
    void (*arrived)(void *data, uint32_t client);
    void (*left)(void *data, uint32_t client);

    /* Owns the request, which is null if the bytes were not one. May come after `left`. */
    void (*requested)(void *data, uint32_t client, Pb__Request *request, struct exchange *exchange);
    void *data;
};

/* Listens in a private directory under `parent`, which is gone again when this returns. */
struct endpoint *endpoint_open(uv_loop_t *loop, const char *parent, struct endpoint_events events,
                               struct error *err);

/* Where this process, and no other, can connect to it. */
const char *endpoint_path(const struct endpoint *endpoint);

/* Frees what a burst of requests left. */
void endpoint_rest(struct endpoint *endpoint);

/* Every exchange must have ended. */
void endpoint_close(struct endpoint *endpoint);

/* Ends the exchange. If the client has left, the reply is dropped. */
void exchange_reply(struct exchange *exchange, const Pb__Reply *reply);

/* Ends the exchange without a reply. */
void exchange_drop(struct exchange *exchange);
