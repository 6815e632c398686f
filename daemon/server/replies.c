/* Keeps the replies that clients have yet to read within the budget.
 *
 * A job's result that does not fit is dropped, and the job is postponed: it starts again, with its
 * room reserved, once the client has read enough. By then it is usually a hit. So a client that has
 * stopped costs its requests, and not a copy of each result. */
#include "daemon/loop/loop.h"
#include "daemon/server/internal.h"
#include "shared/clock.h"

enum {
    /* These always go: a connection's count of unread replies bounds them. */
    SMALL_REPLY_SIZE = 16 << 10,

    /* One client gets this part of the budget. */
    CLIENTS_SHARE = 4,

    /* While the budget is spent, a client that reads nothing for this long is hung up on. Its
     * library connects again and resends. */
    STALL_SECONDS = 2,
};

static bool is_spent(const struct server *server)
{
    return server->connections.unread + server->reserved_bytes >= server->config.budget.reply_bytes;
}

/* Any room takes a reply of any size, so the bounds are passed by one reply at most. */
static bool has_room(const struct server *server, const struct client *client)
{
    size_t held =
        connection_unread(&server->connections, client->connection) + client->reserved_bytes;
    return !is_spent(server) && held < server->config.budget.reply_bytes / CLIENTS_SHARE;
}

bool replies_fit(const struct server *server, const struct client *client, size_t size)
{
    return size <= SMALL_REPLY_SIZE || has_room(server, client);
}

bool replies_fit_report(const struct server *server, uint32_t connection, size_t size)
{
    return size <= SMALL_REPLY_SIZE ||
           connection_unread(&server->connections, connection) < server->config.budget.reply_bytes;
}

static void on_stall_timer(uv_timer_t *timer)
{
    struct server *server = timer->data;
    if (is_spent(server))
        connections_hang_up_stalled(&server->connections, STALL_SECONDS * US_PER_SECOND);
    replies_watch(server);
}

void replies_watch(struct server *server)
{
    if (is_spent(server) && !uv_is_active((uv_handle_t *)&server->stall_timer))
        loop_arm(&server->stall_timer, on_stall_timer, clock_now_us() + US_PER_SECOND);
}

void replies_resume(void *data)
{
    struct server *server = data;
    for (unsigned turns = server->backlogged.length; turns > 0 && !is_spent(server); turns--) {
        struct client *client = g_queue_pop_head(&server->backlogged);
        g_queue_push_tail(&server->backlogged, client); /* the next room goes to another first */
        while (client->postponed.length > 0 && has_room(server, client))
            client_resume_job(client);
    }
    replies_watch(server);
}
