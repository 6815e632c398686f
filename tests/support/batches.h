/* Kernels that wait together for the daemon, and so may share a batch. */
#pragma once

#include "tests/support/kernels.h"

enum company {
    BATCHED,
    ALONE,
    EITHER
};

struct sample {
    enum company company;
    const char *text;
};

struct trial {
    compiled_language language;
    const char *header; /* included by every sample */
    const char *const *flags;
};

/* Keeps the only worker busy until the test writes "go", so that all jobs wait together. Tests
 * first build their prelude alone: once it is known to be light, no job leaves to await a stage. */
void hold_the_pool(struct sandbox *box);

/* Lets the worker go on once that many jobs wait. */
void release_the_pool(struct sandbox *box, size_t jobs);

bool was_batched(compiled_job *job);

/* Submits the samples together. Each must keep the company that it names, and give the value and
 * the diagnostics of the compiler alone. */
void run_trial(struct sandbox *box, struct trial trial, const struct sample *samples, size_t count);
