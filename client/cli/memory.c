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

static void on_glib_message(const char *domain, GLogLevelFlags level, const char *message,
                            void *data)
{
    if ((level & G_LOG_LEVEL_ERROR) && errno == ENOMEM)
        give_up();
    g_log_default_handler(domain, level, message, data);
}

/* Where GLib has no memory even to report its error, it aborts, or tries again until the stack
 * ends. errno is then as malloc left it. */
static void on_fatal_signal(int signal_number)
{
    if (errno == ENOMEM)
        give_up();
    raise(signal_number);
}

void cli_exit_when_memory_runs_out(void)
{
    static char spare_stack[64 << 10];
    sigaltstack(&(stack_t){ .ss_sp = spare_stack, .ss_size = sizeof spare_stack }, NULL);
    struct sigaction action = { .sa_handler = on_fatal_signal,
                                .sa_flags = SA_ONSTACK | SA_RESETHAND };
    sigaction(SIGABRT, &action, NULL);
    sigaction(SIGSEGV, &action, NULL);
    g_log_set_default_handler(on_glib_message, NULL);
    json_set_alloc_funcs(g_malloc, g_free);
}
