/* For benchmark clients, which print their samples as JSON. */
#pragma once

#include <stdio.h>

#include "tests/support/support.h"

static inline void require(bool done, const compiled_error *error)
{
    if (done)
        return;
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, error->message);
    exit(EXIT_FAILURE);
}

static inline double seconds_since(uint64_t began_ns)
{
    return (double)(clock_now_ns() - began_ns) / 1e9;
}

static inline json_t *samples(double (*measure)(void *data), void *data, int count)
{
    json_t *all = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(all, json_real(measure(data)));
    return all;
}

static inline compiled_client *connect_or_exit(void)
{
    compiled_error error;
    compiled_client *client = compiled_connect(NULL, &error);
    require(client, &error);
    return client;
}

/* Waits for them all, and frees them. */
static inline void collect(compiled_job **jobs, int count)
{
    compiled_error error = { .message = "a job was not sent" };
    for (int i = 0; i < count; i++) {
        require(jobs[i] && compiled_job_wait(jobs[i], COMPILED_FOREVER, &error), &error);
        compiled_job_free(jobs[i]);
    }
}
