/* Turns what a traced build does into evidence.
 *
 * Files are seen exactly, and so are the variables that gcc, clang and binutils ask for. What else
 * a wrapper may consult is inferred; see wrappers.h. */
#pragma once

#include "daemon/cache/witness.h"
#include "daemon/kernel/watch/programs.h"
#include "daemon/kernel/watch/trace.h"

/* Keeps the directory's name out of debug information, so that -g jobs hit from anywhere. */
#define ANONYMOUS_DIRECTORY "/proc/self/cwd"
#define FLAG_HIDING_DIRECTORY "-fdebug-prefix-map=" ANONYMOUS_DIRECTORY "=."

struct watch;

/* `arguments` are the compiler's, or null if the tree is this process's own code. All that is
 * passed must outlive the watch. */
struct watch *watch_new(struct witness *witness, const Pb__Context *context,
                        char *const *arguments);
void watch_free(struct watch *watch);
typedef struct watch Watch;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Watch, watch_free)

/* What lies under this directory is the daemon's own, and neither an input nor a side effect. */
void watch_exempt(struct watch *watch, const char *directory);

/* A trace_plan's `observe`, with the watch as its `observer`. */
void watch_observe(const struct trace_event *event, void *observer);

/* Tells the witness what shows only once the tree has ended. */
void watch_finish(struct watch *watch);

/* The size of the sources and headers that were read. */
uint64_t watch_text_size(const struct watch *watch);
