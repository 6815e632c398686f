/* What the programs round a compiler consult, and whether that can reach the result.
 *
 * A wrapper may count its runs, log the time or wait for a lock. That makes no difference to the
 * result unless it also steers the compiler: chooses an argument or a variable, or writes a file
 * for it. */
#pragma once

#include "daemon/cache/witness.h"
#include "daemon/kernel/watch/programs.h"
#include "daemon/kernel/watch/trace.h"

struct wrappers;

/* As for watch_new. */
struct wrappers *wrappers_new(struct witness *witness, const Pb__Context *context,
                              char *const *arguments);
void wrappers_free(struct wrappers *wrappers);

/* A process of any role is first seen running this program, with these arguments. */
void wrappers_note_program(struct wrappers *wrappers, const char *program, char *const *arguments);

/* A program of any role is about to use an input, or to write outside the daemon's directories. */
void wrappers_note_path(struct wrappers *wrappers, const char *program, enum role role,
                        const struct trace_event *event);

/* A program has asked for a variable that can change a module. */
void wrappers_note_variable(struct wrappers *wrappers, const char *name);

/* A program consults something that differs on every run, such as "the clock". */
void wrappers_note_volatile_input(struct wrappers *wrappers, const char *program, const char *what);

void wrappers_finish(struct wrappers *wrappers);
