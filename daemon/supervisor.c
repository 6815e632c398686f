#include "daemon/supervisor.h"

#include <malloc.h>
#include <systemd/sd-daemon.h>

#include "daemon/cache/history.h"
#include "daemon/cache/memo.h"
#include "daemon/loop/loop.h"
#include "daemon/server/server.h"
#include "shared/clock.h"
#include "shared/paths.h"
#include "shared/scope.h"

enum {
    FLUSH_POLL_MS = 1,
    FLUSH_PATIENCE_SECONDS = 5, /* for a client that does not read its last replies */
};

static const int stop_signals[] = { SIGTERM, SIGINT };

struct supervisor {
    uv_loop_t loop;
    const struct options *options;
    const struct budget *budget;
    struct listener *listener;
    struct cache *cache;
    struct remote *remote; /* or null */
    struct pool *pool;
    struct engine *engine;
    struct server *server;

    uv_signal_t signals[COUNT_OF(stop_signals)];
    uv_timer_t exit_timer; /* while serving, for --exit-after; while draining, for the flush */
    uv_timer_t rest_timer;
    uv_fs_event_t socket_watch;
    bool quiesced;
    bool signalled;
    bool draining;
    uint64_t flush_until_us;
};

static void stop(struct supervisor *supervisor)
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_close((uv_handle_t *)&supervisor->signals[i], NULL);
        signal(stop_signals[i], SIG_IGN); /* the cache is yet to be closed */
    }
    uv_close((uv_handle_t *)&supervisor->exit_timer, NULL);
    uv_close((uv_handle_t *)&supervisor->rest_timer, NULL);
    uv_close((uv_handle_t *)&supervisor->socket_watch, NULL);
    if (supervisor->server)
        server_free(TAKE(supervisor->server));
    pool_free(supervisor->pool);
    if (supervisor->remote)
        remote_close(TAKE(supervisor->remote));
}

static void stop_once_flushed(uv_timer_t *timer)
{
    struct supervisor *supervisor = timer->data;
    uint64_t now_us = clock_now_us();
    if (server_part(supervisor->server, now_us < supervisor->flush_until_us))
        stop(supervisor);
    else
        loop_arm(timer, stop_once_flushed, now_us + FLUSH_POLL_MS * US_PER_MS);
}

static void rest_cache(void *cache)
{
    cache_rest(cache);
    malloc_trim(0);
}

static void rest(uv_timer_t *timer)
{
    struct supervisor *supervisor = timer->data;
    server_rest(supervisor->server);
    if (supervisor->remote)
        remote_rest(supervisor->remote);
    loop_offload(&supervisor->loop, rest_cache, NULL, supervisor->cache);
}

static void exit_when_idle(uv_timer_t *timer);

/* Hits do not wake the pool, so after them the daemon tidies up by a timer of its own. */
static void plan_ahead(void *data)
{
    struct supervisor *supervisor = data;
    const struct options *options = supervisor->options;
    uint64_t idle_since_us = server_job_count(supervisor->server) == 0 ? clock_now_us() : NEVER;
    if (supervisor->draining) {
        supervisor->flush_until_us =
            clock_after(idle_since_us, FLUSH_PATIENCE_SECONDS * US_PER_SECOND);
        loop_arm(&supervisor->exit_timer, stop_once_flushed, idle_since_us);
        return;
    }
    loop_arm(&supervisor->exit_timer, exit_when_idle,
             clock_after(idle_since_us, options->exit_after_us));
    loop_arm(&supervisor->rest_timer, rest,
             supervisor->quiesced ? clock_after(idle_since_us, options->quiesce_after_us) : NEVER);
}

static void drain(struct supervisor *supervisor, const char *cause)
{
    if (supervisor->draining)
        return;
    size_t jobs = server_job_count(supervisor->server);
    log_info("stopping (%s), with %zu jobs to finish", cause, jobs);
    sd_notifyf(0, "STOPPING=1\nSTATUS=Finishing %zu jobs", jobs);
    supervisor->draining = true;
    listener_release(supervisor->listener);
    server_drain(supervisor->server);
    plan_ahead(supervisor);
}

static void exit_when_idle(uv_timer_t *timer)
{
    drain(timer->data, "idle for --exit-after");
}

static void on_shutdown_request(void *supervisor)
{
    drain(supervisor, "asked by a client");
}

/* Nobody could reach this daemon again, and its lock would keep a successor from starting. */
static void on_socket_change(uv_fs_event_t *watch, const char *name, int events, int status)
{
    (void)name, (void)events, (void)status;
    struct supervisor *supervisor = watch->data;
    if (!listener_has_name(supervisor->listener))
        drain(supervisor, "its socket was removed or replaced");
}

/* The first signal lets the jobs finish; a second does not. */
static void on_stop_signal(uv_signal_t *handle, int signal_number)
{
    struct supervisor *supervisor = handle->data;
    if (supervisor->signalled)
        server_abandon_jobs(supervisor->server);
    supervisor->signalled = true;
    drain(supervisor, g_strsignal(signal_number));
}

static void on_pool_state(void *data, bool quiesced)
{
    struct supervisor *supervisor = data;
    supervisor->quiesced = quiesced;
    if (!supervisor->draining)
        sd_notify(0, quiesced ? "STATUS=Quiesced" : "STATUS=Active");
    if (quiesced)
        rest(&supervisor->rest_timer);
}

static void on_pool_notice(void *data, const char *counter)
{
    history_count(((struct supervisor *)data)->cache, counter);
}

static const char *scratch_for_pool(void *data)
{
    return cache_scratch(((struct supervisor *)data)->cache);
}

static bool start_remote(struct supervisor *supervisor, struct error *err)
{
    const struct remote_config *config = &supervisor->options->remote;
    if (config->address)
        supervisor->remote = remote_open(&supervisor->loop, config, supervisor->cache, err);
    return supervisor->remote || !config->address;
}

static void start_pool(struct supervisor *supervisor)
{
    const struct options *options = supervisor->options;
    struct pool_config config = {
        .workers = options->workers,
        .most_workers = supervisor->budget->most_workers,
        .min_workers = options->min_workers,
        .quiesce_after_us = options->quiesce_after_us,
        .job_timeout_us = options->job_timeout_us,
        .job_memory = options->job_memory,
        .executable = "/proc/self/exe", /* still this build after an upgrade replaces the file */
        .system_root = "",
        .cache_directory = options->cache_dir,
        .log_level = options->log_level,
        .scratch = scratch_for_pool,
        .state_changed = on_pool_state,
        .noticed = on_pool_notice,
        .data = supervisor,
    };
    supervisor->pool = pool_new(&supervisor->loop, &config);
    supervisor->engine =
        engine_new(&supervisor->loop, supervisor->cache, supervisor->remote, supervisor->pool);
}

static bool start_server(struct supervisor *supervisor, struct error *err)
{
    struct server_config config = {
        .auto_started = supervisor->options->auto_started,
        .quiesce_after_us = supervisor->options->quiesce_after_us,
        .exit_after_us = supervisor->options->exit_after_us,
        .budget = *supervisor->budget,
        .cache = supervisor->cache,
        .remote = supervisor->remote,
        .pool = supervisor->pool,
        .engine = supervisor->engine,
        .shutdown_requested = on_shutdown_request,
        .load_changed = plan_ahead,
        .data = supervisor,
    };
    supervisor->server = server_start(&supervisor->loop, supervisor->listener, &config, err);
    return supervisor->server != NULL;
}

static void start_handles(struct supervisor *supervisor)
{
    for (size_t i = 0; i < COUNT_OF(stop_signals); i++) {
        uv_signal_init(&supervisor->loop, &supervisor->signals[i]);
        supervisor->signals[i].data = supervisor;
        uv_signal_start(&supervisor->signals[i], on_stop_signal, stop_signals[i]);
    }
    uv_timer_init(&supervisor->loop, &supervisor->exit_timer);
    uv_timer_init(&supervisor->loop, &supervisor->rest_timer);
    uv_fs_event_init(&supervisor->loop, &supervisor->socket_watch);
    supervisor->exit_timer.data = supervisor->rest_timer.data = supervisor;
    supervisor->socket_watch.data = supervisor;
}

/* Until here, what stops the daemon from starting reaches whoever started it. A client that did
 * so takes the end of standard error to mean that the socket is ready. */
static void announce(struct supervisor *supervisor)
{
    const struct options *options = supervisor->options;
    if (options->socket_configured) {
        g_autofree char *usual = path_default_socket();
        listener_advertise(supervisor->listener, usual);
    }
    if (!supervisor->listener->activated)
        uv_fs_event_start(&supervisor->socket_watch, on_socket_change, supervisor->listener->path,
                          0);
    log_take_stderr();
    log_info("compiled %s is listening on %s, with its cache in %s", COMPILED_VERSION,
             supervisor->listener->path, options->cache_dir);
    sd_notify(0, "READY=1\nSTATUS=Active");
    plan_ahead(supervisor);
}

bool supervisor_run(const struct options *options, const struct budget *budget,
                    struct listener *listener, struct error *err)
{
    struct supervisor supervisor = { .options = options, .budget = budget, .listener = listener };
    int status = uv_loop_init(&supervisor.loop);
    if (status < 0)
        return error_set(err, ERR_SYSTEM, "cannot start the event loop: %s", uv_strerror(status));
    start_handles(&supervisor);
    supervisor.cache = cache_open(options->cache_dir, options->cache_size, err);
    if (!supervisor.cache)
        return false;

    memo_locate(options->cache_dir);
    if (!memo_is_shared())
        log_warning("%s/" MEMO_FILE_NAME
                    " is another program's or cannot be written, so builds are "
                    "slower; move it away, or choose another --cache-dir",
                    options->cache_dir);
    bool started = start_remote(&supervisor, err);
    start_pool(&supervisor);
    started = started && start_server(&supervisor, err);
    if (started)
        announce(&supervisor);
    else
        stop(&supervisor);
    uv_run(&supervisor.loop, UV_RUN_DEFAULT);

    engine_free(supervisor.engine);
    cache_close(supervisor.cache);
    uv_loop_close(&supervisor.loop);
    if (started)
        log_info("stopped");
    return started;
}
