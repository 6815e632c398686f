#include "daemon/server/server.h"

#include "daemon/loop/loop.h"
#include "daemon/server/internal.h"
#include "daemon/server/relay.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/clock.h"
#include "shared/paths.h"
#include "shared/units.h"

static void reply_when_steady(void *data)
{
    struct call *call = data;
    call->server->errand_count--;
    call_succeed(call);
}

/* So that a status asked for next shows the effect. */
static void steer_pool(struct call *call, void (*steer)(struct pool *pool))
{
    struct server *server = call->server;
    steer(server->config.pool);
    server->errand_count++;
    pool_when_steady(server->config.pool, reply_when_steady, call);
}

static void handle_quiesce(struct call *call)
{
    steer_pool(call, pool_quiesce);
}

static void handle_wake(struct call *call)
{
    const struct server_config *config = &call->server->config;
    config->load_changed(config->data);
    steer_pool(call, pool_wake);
}

static void handle_shutdown(struct call *call)
{
    const struct server_config *config = &call->server->config;
    config->shutdown_requested(config->data);
    call_succeed(call);
}

static void (*const handlers[])(struct call *call) = {
    [PB__COMMAND__SUBMIT] = handle_submit,      [PB__COMMAND__CANCEL] = handle_cancel,
    [PB__COMMAND__FIND] = handle_find,          [PB__COMMAND__STATUS] = handle_status,
    [PB__COMMAND__QUIESCE] = handle_quiesce,    [PB__COMMAND__WAKE] = handle_wake,
    [PB__COMMAND__SHUTDOWN] = handle_shutdown,  [PB__COMMAND__CACHE_STATS] = handle_report,
    [PB__COMMAND__CACHE_LIST] = handle_report,  [PB__COMMAND__CACHE_VERIFY] = handle_report,
    [PB__COMMAND__CACHE_CLEAR] = handle_report, [PB__COMMAND__RECENT] = handle_report,
    [PB__COMMAND__WHY] = handle_report,         [PB__COMMAND__CANCEL_ALL] = handle_cancel_all,
};

static bool check_call(const struct call *call, struct error *err)
{
    const Pb__Request *request = call->request;
    if (!call->client)
        return error_set(err, ERR_CANCELLED, "the client has left");
    if (!request)
        return error_set(err, ERR_USAGE, "the message is not a request of protocol version %d",
                         PROTOCOL_VERSION);
    if (request->version != PROTOCOL_VERSION && request->command != PB__COMMAND__SHUTDOWN)
        return error_set(
            err, ERR_VERSION,
            "the client speaks protocol version %u, and the daemon (%s) version %d; %s",
            request->version, COMPILED_VERSION, PROTOCOL_VERSION,
            request->version > PROTOCOL_VERSION
                ? "upgrade the daemon, and stop this one with `compilectl shutdown`"
                : "upgrade the client's libcompiled");
    if (request->has_discarded_size)
        return error_set(
            err, ERR_LIMIT,
            "the request has %s, and the daemon's limit of memory (ulimit -v and -d) allows %s",
            format_size(request->discarded_size).text,
            format_size(call->server->config.budget.largest_request).text);
    if ((size_t)request->command >= COUNT_OF(handlers))
        return error_set(err, ERR_USAGE, "this daemon (%s) has no command number %d",
                         COMPILED_VERSION, (int)request->command);
    return true;
}

static void on_request(void *data, uint32_t id, Pb__Request *request, struct exchange *exchange)
{
    struct server *server = data;
    struct client *client = g_hash_table_lookup(server->clients, GUINT_TO_POINTER(id));
    if (client && client->connection == 0) { /* the introduction; see connection_open */
        client->connection = request ? (uint32_t)request->ticket : UINT32_MAX;
        message_free(request);
        exchange_drop(exchange);
        return;
    }
    struct call *call = g_new(struct call, 1);
    *call = (struct call){ server, client, client ? client->connection : 0, request, exchange };
    struct error err;
    if (check_call(call, &err))
        handlers[request->command](call);
    else
        call_fail(call, &err);
}

static void on_arrival(void *data, uint32_t id)
{
    struct server *server = data;
    struct client *client = g_new0(struct client, 1);
    client->id = id;
    g_hash_table_insert(server->clients, GUINT_TO_POINTER(id), client);
}

static void on_departure(void *data, uint32_t id)
{
    struct server *server = data;
    struct client *client = g_hash_table_lookup(server->clients, GUINT_TO_POINTER(id));
    if (client)
        client_abandon_jobs(client, &(struct error){ ERR_CANCELLED, "the client has left" });
    g_hash_table_remove(server->clients, GUINT_TO_POINTER(id));
    replies_resume(server);
}

struct server *server_start(uv_loop_t *loop, struct listener *listener,
                            const struct server_config *config, struct error *err)
{
    struct server *server = g_new(struct server, 1);
    *server = (struct server){
        .config = *config,
        .errands = errands_new(loop),
        .clients = g_hash_table_new_full(NULL, NULL, NULL, g_free),
        .socket_path = g_strdup(listener->path),
        .mount_namespace = path_view(),
        .started_us = clock_now_us(),
        .activated = listener->activated,
        .connections = { .loop = loop,
                         .by_number = g_hash_table_new(NULL, NULL),
                         .largest_request = config->budget.largest_request,
                         .reply_passed = replies_resume,
                         .data = server },
        .stall_timer.data = server,
    };
    uv_timer_init(loop, &server->stall_timer);
    g_autofree char *directory = path_directory(listener->path);
    struct endpoint_events events = { on_arrival, on_departure, on_request, server };
    server->endpoint = endpoint_open(loop, directory, events, err);
    if (server->endpoint && listener_listen(listener, err)) {
        server->connections.inner_path = endpoint_path(server->endpoint);
        server->relay = relay_start(listener, &server->connections, &server->config.budget,
                                    pool_size(config->pool), err);
    }
    if (server->relay)
        return server;
    server_free(server);
    return NULL;
}

void server_drain(struct server *server)
{
    server->draining = true;
    if (!server_parks_jobs(server))
        g_clear_pointer(&server->relay, relay_stop);
}

void server_abandon_jobs(struct server *server)
{
    GHashTableIter clients;
    g_hash_table_iter_init(&clients, server->clients);
    for (void *client; g_hash_table_iter_next(&clients, NULL, &client);)
        client_abandon_jobs(client, &(struct error){ ERR_UNAVAILABLE, "the daemon was stopped" });
}

size_t server_job_count(const struct server *server)
{
    return server->job_count;
}

bool server_part(struct server *server, bool patiently)
{
    g_clear_pointer(&server->relay, relay_stop);
    if (patiently && server->backlogged.length > 0)
        return false;
    server_abandon_jobs(server);
    connections_hang_up(&server->connections, patiently);
    return connections_count(&server->connections) == 0 && server->errand_count == 0;
}

void server_rest(struct server *server)
{
    endpoint_rest(server->endpoint);
}

void server_free(struct server *server)
{
    g_clear_pointer(&server->relay, relay_stop);
    if (server->endpoint)
        endpoint_close(server->endpoint);
    errands_free(server->errands);
    g_hash_table_unref(server->clients);
    g_free(server->socket_path);
    g_free(server->mount_namespace);
    g_hash_table_unref(server->connections.by_number);
    loop_close_and_free(&server->stall_timer);
}
