/* Sends each input as a request to a real server, engine and cache, and expects a reply. Every
 * worker dies at birth, so that no input gets to run a program. */
#include <nng/nng.h>
#include <nng/protocol/reqrep0/req.h>
#include <signal.h>

#include "daemon/server/frames.h"
#include "daemon/server/server.h"
#include "proto/message.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/paths.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct {
    char *directory;
    uv_loop_t loop;
    uv_async_t replied;
    struct listener listener;
    struct server *server;
    nng_socket client;
    nng_aio *reply;
    _Atomic bool done;
} rig;

static const char *scratch(void *data)
{
    (void)data;
    return rig.directory;
}

static void ignore(void *data)
{
    (void)data;
}

static void ignore_state(void *data, bool quiesced)
{
    (void)data, (void)quiesced;
}

static void ignore_notice(void *data, const char *counter)
{
    (void)data, (void)counter;
}

static void on_reply(void *data)
{
    (void)data;
    rig.done = true;
    uv_async_send(&rig.replied);
}

static void remove_directory(void)
{
    path_remove_tree(rig.directory);
}

static void start_server(const char *socket_path)
{
    struct pool_config pool = {
        .workers = 1,
        .quiesce_after_us = NEVER,
        .job_timeout_us = NEVER,
        .executable = "/bin/false",
        .system_root = "",
        .scratch = scratch,
        .state_changed = ignore_state,
        .noticed = ignore_notice,
    };
    struct error err;
    struct server_config config = {
        .cache = cache_open(rig.directory, 1 << 24, &err),
        .pool = pool_new(&rig.loop, &pool),
        .shutdown_requested = ignore,
        .load_changed = ignore,
    };
    config.engine = engine_new(&rig.loop, config.cache, NULL, config.pool);
    rig.listener = LISTENER_INIT;
    if (config.cache && budget_plan(&config.budget, &err) &&
        listener_claim(&rig.listener, socket_path, NULL, &err) == CLAIM_WON)
        rig.server = server_start(&rig.loop, &rig.listener, &config, &err);
    if (!rig.server)
        g_error("%s", err.message);
}

static void start(void)
{
    signal(SIGPIPE, SIG_IGN);
    log_init(LEVEL_ERROR);
    rig.directory = g_dir_make_tmp("compiled-fuzz-XXXXXX", NULL);
    atexit(remove_directory);
    uv_loop_init(&rig.loop);
    uv_async_init(&rig.loop, &rig.replied, NULL);

    g_autofree char *url = g_strconcat("ipc://", rig.directory, "/socket", NULL);
    start_server(url + strlen("ipc://"));
    nng_req0_open(&rig.client);
    nng_aio_alloc(&rig.reply, on_reply, NULL);
    nng_dial(rig.client, url, NULL, NNG_FLAG_NONBLOCK);
    uv_run(&rig.loop, UV_RUN_NOWAIT);
}

static void await_completion(void)
{
    while (!rig.done)
        uv_run(&rig.loop, UV_RUN_ONCE);
    rig.done = false;
    g_assert_cmpint(nng_aio_result(rig.reply), ==, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!rig.server)
        start();
    frame_scan(&(struct frame_scanner){ .greeted = true, .max_payload = 100 }, data, size);

    nng_msg *message;
    nng_msg_alloc(&message, 0);
    nng_msg_append(message, data, size);
    nng_aio_set_msg(rig.reply, message);
    nng_send_aio(rig.client, rig.reply);
    await_completion();
    nng_recv_aio(rig.client, rig.reply);
    await_completion();

    message = nng_aio_get_msg(rig.reply);
    ProtobufCBinaryData body = { nng_msg_len(message), nng_msg_body(message) };
    AUTO_MESSAGE Pb__Reply *reply = message_unpack(&pb__reply__descriptor, body);
    g_assert_nonnull(reply);
    nng_msg_free(message);
    return 0;
}
