/* The steps that run once, and the results that a program keeps from them.
 *
 * A plan only marks the steps that could. One does if all that it touches is the same in every run
 * and it writes no output, which in a region that runs alone may not be so. The first run holds the
 * lock while it does them; after that nothing here changes. */
#pragma once

#include <pthread.h>

#include "client/run/frame.h"

struct kept_buffer {
    uint32_t buffer;
    struct slot slot;
};

struct once {
    pthread_mutex_t lock;
    atomic_bool done;
    struct kept_buffer *kept;
    size_t kept_count;
    const void **addresses; /* by input: where each was in the run that did the steps */
};

/* Orders the program's steps, and sets its `once` if any runs once and the artifact lacks its
 * results. False for want of memory. */
bool once_plan(compiled_program *program);
void once_free(struct once *once);

static inline bool once_is_done(const compiled_program *program)
{
    return program->once && atomic_load_explicit(&program->once->done, memory_order_acquire);
}

/* Gives the frame the kept buffers, and first computes them if no run has. */
bool once_provide(struct frame *frame, const compiled_value *inputs, struct error *err);

typedef bool once_sink(uint32_t buffer, const struct slot *slot, void *context, struct error *err);

/* Does those steps for a program with no frozen input, and keeps nothing: each kept buffer goes to
 * the sink and is freed, so that the next can have its pages. */
bool once_stream(struct frame *frame, once_sink *sink, void *context, struct error *err);
