/* libcompiled: have the compile daemon build kernels and tensor graphs, and load the results.
 *
 * Every function may be called from any thread, on the same client and the same job at once,
 * except that nothing may be used while or after it is freed. None prints, exits or raises a
 * signal. Arguments are copied, so they need not outlive the call.
 *
 * A function that fails returns NULL or false and fills in `error`, which may be NULL.
 *
 * A client and its unfinished jobs belong to the process that made them. In a forked child they
 * fail with COMPILED_ERROR_FORKED; it connects for itself. Loaded modules keep working there. */
#ifndef COMPILED_H
#define COMPILED_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#define COMPILED_API __attribute__((visibility("default")))

/* The library's version, such as "0.1.0". */
COMPILED_API const char *compiled_version(void);

/* Errors */

typedef enum compiled_code {
    COMPILED_OK,
    COMPILED_ERROR_INPUT,       /* the job is at fault, such as source that does not compile */
    COMPILED_ERROR_USAGE,       /* a bad argument or setting */
    COMPILED_ERROR_UNAVAILABLE, /* no daemon answers */
    COMPILED_ERROR_BUSY,        /* the daemon is full; trying again later may work */
    COMPILED_ERROR_LIMIT,       /* past a limit of size, nesting, time or memory */
    COMPILED_ERROR_CANCELLED,
    COMPILED_ERROR_TIMEOUT, /* a wait ran out; the job goes on */
    COMPILED_ERROR_CRASHED, /* a worker died on every try */
    COMPILED_ERROR_VERSION, /* the daemon or a stored format has another version */
    COMPILED_ERROR_FORKED,
    COMPILED_ERROR_NOT_FOUND,
    COMPILED_ERROR_SYSTEM,
    COMPILED_ERROR_CACHE,
} compiled_code;

typedef struct __attribute__((may_alias)) compiled_error {
    compiled_code code;
    char message[1024];
} compiled_error;

/* Clients */

typedef struct compiled_client compiled_client;

/* Zero in any field is its default. */
typedef struct compiled_options {
    const char *socket; /* $COMPILED_SOCKET, or the user's own */
    const char *daemon; /* what to start: $COMPILED_DAEMON, or the one installed with the library */
    bool no_autostart;  /* also set by COMPILED_AUTOSTART=0 */
} compiled_options;

/* Connects, first starting a daemon if none listens. `options` may be NULL. If the daemon later
 * goes away, the client connects again and resends its unanswered jobs, a few times each. The
 * caller owns the client. */
COMPILED_API compiled_client *compiled_connect(const compiled_options *options,
                                               compiled_error *error);

/* Frees the client, which may be NULL. Its unfinished jobs end as cancelled. Jobs and modules
 * stay valid until they are freed themselves. */
COMPILED_API void compiled_disconnect(compiled_client *client);

/* Passes an empty job through a worker. */
COMPILED_API bool compiled_ping(compiled_client *client, compiled_error *error);

/* The JSON that `compilectl status --json` prints. Wakes no worker. The caller free()s it. */
COMPILED_API char *compiled_status(compiled_client *client, compiled_error *error);

/* Has idle workers exit now, and starts workers ahead of the next job. */
COMPILED_API bool compiled_quiesce(compiled_client *client, compiled_error *error);
COMPILED_API bool compiled_wake(compiled_client *client, compiled_error *error);

/* Has the daemon finish its jobs and exit, and returns once it is gone. */
COMPILED_API bool compiled_shutdown(compiled_client *client, compiled_error *error);

/* Jobs */

typedef struct compiled_job compiled_job;

typedef enum compiled_language {
    COMPILED_C,
    COMPILED_CXX,
    COMPILED_CUDA,
} compiled_language;

/* Set `source`, `path` or both; zero in any other field is its default. The compiler runs with
 * the directory and environment that the process has when it submits the job. */
typedef struct compiled_kernel {
    compiled_language language;
    const char *source;         /* the text */
    const char *path;           /* a file to compile; with `source`, only its name in messages */
    const char *compiler;       /* found on PATH; cc or c++ */
    const char *const *flags;   /* ended by NULL; the module is a shared object unless one is -c */
    const char *const *entries; /* ended by NULL; naming the functions that you will call lets the
                                   kernel be built in a batch with others */
    const char *architecture;   /* for CUDA: sm_90 gives a cubin, compute_90 PTX */
    const char *label;          /* its name in `compilectl status` and `why`; `path` */
} compiled_kernel;

/* These return at once, with a job that the caller owns. `text` is a graph's JSON document or
 * what PyTorch printed; `label` may be NULL. */
COMPILED_API compiled_job *compiled_submit_kernel(compiled_client *client,
                                                  const compiled_kernel *kernel,
                                                  compiled_error *error);
COMPILED_API compiled_job *compiled_submit_graph(compiled_client *client, const char *text,
                                                 size_t size, const char *label,
                                                 compiled_error *error);

/* These submit and wait, and return only a job that succeeded. */
COMPILED_API compiled_job *compiled_compile_kernel(compiled_client *client,
                                                   const compiled_kernel *kernel,
                                                   compiled_error *error);
COMPILED_API compiled_job *compiled_compile_graph(compiled_client *client, const char *text,
                                                  size_t size, const char *label,
                                                  compiled_error *error);

#define COMPILED_FOREVER (-1)

/* True if the job succeeded. After COMPILED_ERROR_TIMEOUT it goes on, and may be waited for
 * again; a timeout of 0 only looks. A failed job's message ends with as much of its diagnostics
 * as fits. */
COMPILED_API bool compiled_job_wait(compiled_job *job, int timeout_ms, compiled_error *error);

/* Ends an unfinished job at once with COMPILED_ERROR_CANCELLED. The daemon stops the work unless
 * another job needs it. */
COMPILED_API void compiled_job_cancel(compiled_job *job);

/* Cancels the job if it is unfinished, and frees it. `job` may be NULL. */
COMPILED_API void compiled_job_free(compiled_job *job);

/* Event loops */

/* A descriptor that polls as readable while compiled_next_finished has a job to return, or -1.
 * The client owns it: neither read it nor close it. */
COMPILED_API int compiled_descriptor(compiled_client *client, compiled_error *error);

/* The job that finished first among those from compiled_submit_* that have been neither returned
 * here, waited for to their end nor freed. NULL if there is none within the timeout. The job
 * still belongs to whoever submitted it. */
COMPILED_API compiled_job *compiled_next_finished(compiled_client *client, int timeout_ms);

/* A pointer of the caller's own, to tell jobs apart. */
COMPILED_API void compiled_job_set_data(compiled_job *job, void *data);
COMPILED_API void *compiled_job_data(const compiled_job *job);

/* Results. What these return belongs to the job, and is NULL while the job is unfinished. */

/* The cache key. */
COMPILED_API const char *compiled_job_key(const compiled_job *job);

/* "compiled", "cache", "joined" or "remote"; NULL if the job failed. */
COMPILED_API const char *compiled_job_source(const compiled_job *job);

/* The compiler's warnings and errors in full; NULL if there were none. */
COMPILED_API const char *compiled_job_diagnostics(const compiled_job *job);

/* Why the result was not cached; NULL if it was. */
COMPILED_API const char *compiled_job_uncached_reason(const compiled_job *job);

/* The bytes of the shared object, object, cubin or PTX. PTX ends with a NUL. */
COMPILED_API const void *compiled_job_output(const compiled_job *job, size_t *size);

/* The name in that output of a name in the source, such as the mangled form of a CUDA template's
 * instance. It is `name` itself if the kernel named no entries, and NULL if it is not among them.
 */
COMPILED_API const char *compiled_job_symbol(const compiled_job *job, const char *name);

/* Modules */

typedef struct compiled_module compiled_module;

/* Waits for the job and loads its shared object, touching no file. Jobs that share an object
 * share one copy of it, static variables included. The caller owns the module, which may outlive
 * the job and the client. */
COMPILED_API compiled_module *compiled_load(compiled_job *job, compiled_error *error);

/* The address of a function or variable, by its name in the job's source. It is valid until the
 * module is freed. */
COMPILED_API void *compiled_module_symbol(const compiled_module *module, const char *name,
                                          compiled_error *error);

/* `module` may be NULL. */
COMPILED_API void compiled_module_free(compiled_module *module);

#ifdef __cplusplus
}
#endif

#endif
