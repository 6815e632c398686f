/* A progress bar on standard error, drawn only if that is a terminal. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct progress {
    size_t total;
    bool enabled, on_screen;
};

/* A single step gets no bar. */
struct progress progress_start(size_t total);
void progress_draw(struct progress *progress, size_t done, size_t failed);

/* Call this before printing anything else, and at the end. */
void progress_erase(struct progress *progress);
