#include "client/cli/progress.h"

#include <glib.h>
#include <stdio.h>
#include <unistd.h>

/* Written straight to the descriptor, since the stream would escape it. */
#define ERASE_LINE "\r\033[K"

struct progress progress_start(size_t total)
{
    bool capable = isatty(STDERR_FILENO) && g_strcmp0(g_getenv("TERM"), "dumb") != 0;
    return (struct progress){ .total = total, .enabled = total > 1 && capable };
}

void progress_draw(struct progress *progress, size_t done, size_t failed)
{
    static const char full[] = "########################";
    if (!progress->enabled)
        return;
    int width = sizeof full - 1;
    int filled = (int)(done * (size_t)width / progress->total);
    fflush(stdout);
    dprintf(STDERR_FILENO, ERASE_LINE "[%-*.*s] %zu/%zu", width, filled, full, done,
            progress->total);
    if (failed > 0)
        dprintf(STDERR_FILENO, ", %zu failed", failed);
    progress->on_screen = true;
}

void progress_erase(struct progress *progress)
{
    if (progress->on_screen)
        dprintf(STDERR_FILENO, ERASE_LINE);
    progress->on_screen = false;
}
