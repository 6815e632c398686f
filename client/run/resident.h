/* The buffers that a model's program has before any run: its weights, which it shares with the
 * artifact, and its state, of which each program has its own copy. */
#pragma once

#include <pthread.h>

#include "client/run/frame.h"

struct residents {
    pthread_mutex_t lock; /* held during a run, if there is state */
    struct slot slots[];  /* by buffer */
};

/* Whether a program of the whole graph needs a buffer's contents from its artifact, given whether
 * the steps that run once have been run for it. */
bool is_resident(const compiled_program *program, uint32_t buffer, bool packed);

/* Sets the program's `residents`, if its artifact has weights. Fails if one is missing. */
bool residents_new(compiled_program *program, struct error *err);
void residents_free(compiled_program *program);
