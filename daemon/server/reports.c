/* Requests that only ask. They read the cache off the loop, and wake no worker. */
#include "daemon/cache/history.h"
#include "daemon/server/internal.h"
#include "proto/message.h"
#include "shared/clock.h"
#include "shared/units.h"

struct inquiry {
    struct call *call;
    struct cache *cache;
    json_t *report;
    Pb__Entry *entry;
    struct error err;
};

static json_t *(*const plain_reports[])(struct cache *cache, struct error *err) = {
    [PB__COMMAND__CACHE_STATS] = cache_stats,   [PB__COMMAND__CACHE_LIST] = cache_list,
    [PB__COMMAND__CACHE_VERIFY] = cache_verify, [PB__COMMAND__CACHE_CLEAR] = cache_clear,
    [PB__COMMAND__RECENT] = history_recent,
};

static void reply_to_inquiry(void *data)
{
    g_autofree struct inquiry *inquiry = data;
    json_auto_t *report = inquiry->report;
    AUTO_MESSAGE Pb__Entry *entry = inquiry->entry;
    struct server *server = inquiry->call->server;
    server->errand_count--;
    struct answer found = { .entry = entry, .source = PB__SOURCE__CACHE };
    g_autofree char *text = report ? json_dumps(report, JSON_COMPACT | JSON_ENCODE_ANY) : NULL;
    if (!replies_fit_report(server, inquiry->call->connection,
                            text ? strlen(text) : answer_size(&found))) {
        call_fail(inquiry->call,
                  &(struct error){ ERR_BUSY, "this connection has too many replies to read" });
    } else if (entry) {
        call_answer(inquiry->call, &found);
    } else if (report) {
        Pb__Reply reply = PB__REPLY__INIT;
        reply.report = text;
        call_reply(inquiry->call, &reply);
    } else {
        call_fail(inquiry->call, &inquiry->err);
    }
}

static void inquire(struct call *call, void (*work)(void *inquiry), void (*done)(void *inquiry))
{
    struct inquiry *inquiry = g_new0(struct inquiry, 1);
    inquiry->call = call;
    inquiry->cache = call->server->config.cache;
    call->server->errand_count++;
    errands_run(call->server->errands, call->client->id, work, done, inquiry);
}

static void make_report(void *data)
{
    struct inquiry *inquiry = data;
    const Pb__Request *request = inquiry->call->request;
    inquiry->report = request->command == PB__COMMAND__WHY
                          ? history_why(inquiry->cache, request->subject, &inquiry->err)
                          : plain_reports[request->command](inquiry->cache, &inquiry->err);
}

void handle_report(struct call *call)
{
    inquire(call, make_report, reply_to_inquiry);
}

static void find_entry(void *data)
{
    struct inquiry *inquiry = data;
    const char *alias = inquiry->call->request->subject;
    inquiry->entry = cache_find(inquiry->cache, alias ? alias : "", &inquiry->err);
}

void handle_find(struct call *call)
{
    inquire(call, find_entry, reply_to_inquiry);
}

/* A cache in trouble must not hide the rest of the status. */
static void describe_cache(void *data)
{
    struct inquiry *inquiry = data;
    json_t *cache = cache_stats(inquiry->cache, &inquiry->err);
    if (!cache)
        cache = json_pack("{s:s}", "error", inquiry->err.message);
    inquiry->report =
        json_pack("{s:o?, s:o}", "cache", cache, "counters", history_counters(inquiry->cache));
}

static void describe_daemon(void *data)
{
    struct inquiry *inquiry = data;
    const struct server *server = inquiry->call->server;
    const struct server_config *config = &server->config;
    json_t *status = json_pack(
        "{s:i, s:s, s:I, s:o?, s:s, s:s, s:b}",                                                //
        "pid", (int)getpid(),                                                                  //
        "version", COMPILED_VERSION,                                                           //
        "uptime_seconds", (json_int_t)((clock_now_us() - server->started_us) / US_PER_SECOND), //
        "socket", json_string(server->socket_path),                                            //
        "quiesce_after", format_duration(config->quiesce_after_us).text,                       //
        "exit_after", format_duration(config->exit_after_us).text,                             //
        "draining", server->draining);
    pool_describe(config->pool, status);
    if (config->remote)
        json_object_set_new(status, "remote", remote_describe(config->remote));
    json_t *queue = json_object_get(status, "queue");
    json_object_set_new(queue, "jobs", json_integer((json_int_t)server->job_count));
    json_object_set_new(queue, "joined",
                        json_integer((json_int_t)engine_count_joined(config->engine)));
    json_object_set_new(queue, "clients",
                        json_integer((json_int_t)connections_count(&server->connections)));
    json_object_update_new(status, inquiry->report);
    inquiry->report = status;
    reply_to_inquiry(inquiry);
}

void handle_status(struct call *call)
{
    inquire(call, describe_cache, describe_daemon);
}
