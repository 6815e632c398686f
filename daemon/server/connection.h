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

struct connection;

/* Accepts a client, who is not heard until connection_start. The connection is in `list` until it
 * has closed, and then frees itself. */
struct connection *connection_accept(uv_stream_t *listening, GQueue *list);
int connection_socket(const struct connection *connection);

/* `inner_path` is nng's socket, and must outlive the connection. */
void connection_start(struct connection *connection, const char *inner_path);

/* May close the connection at once. */
void connection_hang_up(struct connection *connection);

/* Whether every request has a reply that the client has read. */
bool connection_is_settled(const struct connection *connection);
