/* Kernel calls whose arguments are worked out ahead, so that a run does little but call them.
 *
 * This serves a program with no symbol and no step but kernel calls, under a host that observes no
 * step and supplies no memory. Every run of it makes the same calls, but for the addresses of
 * inputs and outputs. Temporaries have fixed places in one block of the pool. One run at a time
 * uses the prepared calls and their frame; any other goes step by step. */
#pragma once

#include "client/run/frame.h"

/* Sets the program's `prepared`, if it qualifies. False for want of memory. */
bool prepared_new(compiled_program *program);
void prepared_free(struct prepared *prepared);

/* The frame for this run, or null. It is handed back in place of being closed. */
struct frame *prepared_acquire(const compiled_program *program, const compiled_host *host);
void prepared_release(struct frame *frame);

/* Does the steps of every run, once that frame has its inputs and kept buffers. */
bool prepared_run(struct frame *frame, struct error *err);
