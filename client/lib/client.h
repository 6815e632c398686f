/* What the rest of the client side may use of the library beyond compiled.h: any request, any
 * kind of job, and the messages behind a result. */
#pragma once

#include <compiled.h>

#include "proto/message.h"

/* `compiled_error` is `struct error` under its public name. Either may be null. */
static inline struct error *own_error(compiled_error *error)
{
    return (struct error *)error;
}

static inline compiled_error *public_error(struct error *err)
{
    return (compiled_error *)err;
}

#define AUTO_JOB CLEANUP(release_job)
#define AUTO_CLIENT CLEANUP(release_client)
#define AUTO_MODULE CLEANUP(release_module)

static inline void release_job(compiled_job **job)
{
    compiled_job_free(*job);
}

static inline void release_client(compiled_client **client)
{
    compiled_disconnect(*client);
}

static inline void release_module(compiled_module **module)
{
    compiled_module_free(*module);
}

/* Sends any request without waiting. Fills in its version and ticket. */
compiled_job *client_send(compiled_client *client, const Pb__Request *request, struct error *err);

/* Sends a job of any kind, with this process's context, without waiting. `spec` is the kind's own
 * message; it and `label` may be null. */
compiled_job *client_submit(compiled_client *client, const char *kind, const char *label,
                            const void *spec, struct error *err);

/* As client_submit, but the job and its stages are built, and neither looked up nor stored. */
compiled_job *client_submit_uncached(compiled_client *client, const char *kind, const char *label,
                                     const void *spec, struct error *err);

/* These two send and wait, and return only a job that succeeded. */
compiled_job *client_call(compiled_client *client, const Pb__Request *request, struct error *err);
compiled_job *client_compile(compiled_client *client, const char *kind, const char *label,
                             const void *spec, struct error *err);

/* The allocated JSON that answers a command. `subject` may be null. */
char *client_report(compiled_client *client, Pb__Command command, const char *subject,
                    struct error *err);

/* These belong to the job. The reply is null while the job is unfinished, and the product unless
 * it succeeded with one. */
const Pb__Reply *client_reply(const compiled_job *job);
const Pb__Product *client_product(const compiled_job *job);

/* compiled_load for a product from anywhere. Needs no client. */
compiled_module *client_load_product(const Pb__Product *product, struct error *err);

/* Of an array that ends with null, or is null. */
size_t client_count_strings(const char *const *strings);
