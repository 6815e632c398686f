#include "client/cli/memory.h"

#include <glib.h>
#include <jansson.h>
#include <signal.h>

#include "shared/io.h"
#include "shared/memory.h"
#include "shared/scope.h"

static _Noreturn void give_up(void)
{
    static const char message[] = "compilectl: " OUT_OF_MEMORY "\n";
    io_write_all(STDERR_FILENO, message, sizeof message - 1);
    _exit(EXIT_FAILURE);
}

static void on_glib_error(const char *domain, GLogLevelFlags level, const char *message, void *data)
{
    if (errno == ENOMEM)
        give_up();
    g_log_default_handler(domain, level, message, data);
}

/* Where GLib cannot even format its error, it aborts with errno as malloc left it. */
static void on_abort(int signal_number)
{
    (void)signal_number;
    if (errno == ENOMEM)
        give_up();
}

void cli_exit_when_memory_runs_out(void)
{
    signal(SIGABRT, on_abort);
    g_log_set_handler("GLib", G_LOG_LEVEL_ERROR | G_LOG_FLAG_FATAL, on_glib_error, NULL);
    json_set_alloc_funcs(g_malloc, g_free);
}
