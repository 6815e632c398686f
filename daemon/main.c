#include <glib.h>
#include <stdio.h>

#include "daemon/log_file.h"
#include "daemon/pool/zygote.h"
#include "daemon/process.h"
#include "daemon/supervisor.h"
#include "daemon/worker/serve.h"
#include "shared/clock.h"
#include "shared/hard_limits.h"
#include "shared/scope.h"

enum {
    EXIT_USAGE = 2
};

static bool serve(struct options *options, struct listener *listener, struct error *err)
{
    struct budget budget;
    if (!process_check_proc(err) || !budget_plan(&budget, err))
        return false;
    const char *limits = options->auto_started ? getenv(HARD_LIMITS_VARIABLE) : NULL;
    switch (listener_claim(listener, options->socket, limits, err)) {
    case CLAIM_FAILED:
        return false;
    case CLAIM_LOST:
        return options->auto_started ||
               error_set(err, ERR_USAGE, "a daemon is already listening on %s", options->socket);
    case CLAIM_WON:
        break;
    }
    if (!listener->activated && !options->auto_started && !options->exit_after_demanded)
        options->exit_after_us = NEVER;
    if (options->auto_started && !options->log_file)
        options->log_file = log_file_rotate(options->socket);
    if (options->log_file && !log_open(options->log_file, err))
        return false;
    return process_leave_strangers(err) && supervisor_run(options, &budget, listener, err);
}

static int run_daemon(struct options *options)
{
    log_init(options->log_level);
    if (options->auto_started)
        process_disinherit();
    process_prepare();

    struct listener listener = LISTENER_INIT;
    struct error err;
    bool served = serve(options, &listener, &err);
    listener_release(&listener);
    g_free(listener.path);
    if (!served)
        fprintf(stderr, "compiled: %s\n", err.message);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc == 3 && g_str_equal(argv[1], ZYGOTE_ARGUMENT)) {
        log_init(LEVEL_WARNING);
        return zygote_main(argv[2], worker_warm, worker_serve);
    }

    CLEANUP(options_clear) struct options options = { 0 };
    struct error err;
    switch (options_read(&options, argc, argv, &err)) {
    case OPTIONS_READY:
        return run_daemon(&options);
    case OPTIONS_ANSWERED:
        return EXIT_SUCCESS;
    case OPTIONS_INVALID:
        break;
    }
    fprintf(stderr, "compiled: %s\nTry 'compiled --help'.\n", err.message);
    return EXIT_USAGE;
}
