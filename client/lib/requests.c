/* Turns what callers ask for into requests. The messages here are on the stack, and borrow. */
#include <string.h>

#include "client/lib/client.h"
#include "client/lib/umask.h"
#include "proto/graph.pb-c.h"
#include "proto/kernel.pb-c.h"
#include "proto/protocol.h"
#include "shared/memory.h"
#include "shared/paths.h"

/* client_send, or client_call. */
typedef compiled_job *sender(compiled_client *client, const Pb__Request *request,
                             struct error *err);

size_t client_count_strings(const char *const *strings)
{
    size_t count = 0;
    while (strings && strings[count])
        count++;
    return count;
}

static compiled_job *send_job(sender *send, compiled_client *client, Pb__Job *job,
                              struct error *err)
{
    Pb__Request request = PB__REQUEST__INIT;
    request.job = job;
    return send(client, &request, err);
}

/* Completes the context. A directory that has been deleted has no name, and none is sent. */
static compiled_job *send_in_context(sender *send, compiled_client *client, Pb__Context context,
                                     const char *kind, const char *label, const void *spec,
                                     struct error *err)
{
    AUTO_FREE char *directory = getcwd(NULL, 0);
    if (!directory && errno == ENOMEM) {
        error_no_memory(err);
        return NULL;
    }
    AUTO_FREE char *view = path_view();
    context.directory = directory;
    context.environment = environ;
    context.n_environment = client_count_strings((const char *const *)environ);
    context.mount_namespace = view;
    context.has_umask = umask_read(&context.umask);

    Pb__Job job = PB__JOB__INIT;
    job.kind = (char *)kind;
    job.label = (char *)label;
    job.context = &context;
    if (spec)
        MESSAGE_SET(&job, spec, message_pack(spec));
    AUTO_FREE uint8_t *packed = job.spec.data;
    if (!allocated(view, err) || (spec && !allocated(packed, err)))
        return NULL;
    return send_job(send, client, &job, err);
}

static compiled_job *send_spec(sender *send, compiled_client *client, const char *kind,
                               const char *label, const void *spec, struct error *err)
{
    return send_in_context(send, client, (Pb__Context)PB__CONTEXT__INIT, kind, label, spec, err);
}

compiled_job *client_submit_uncached(compiled_client *client, const char *kind, const char *label,
                                     const void *spec, struct error *err)
{
    Pb__Context context = PB__CONTEXT__INIT;
    MESSAGE_SET(&context, without_cache, true);
    return send_in_context(client_send, client, context, kind, label, spec, err);
}

compiled_job *client_submit(compiled_client *client, const char *kind, const char *label,
                            const void *spec, struct error *err)
{
    return send_spec(client_send, client, kind, label, spec, err);
}

compiled_job *client_compile(compiled_client *client, const char *kind, const char *label,
                             const void *spec, struct error *err)
{
    return send_spec(client_call, client, kind, label, spec, err);
}

static bool check_kernel(const compiled_kernel *kernel, struct error *err)
{
    if (!kernel->source && !kernel->path)
        return error_set(err, ERR_USAGE, "a kernel needs a source or a path");
    return (unsigned)kernel->language <= COMPILED_CUDA ||
           error_set(err, ERR_USAGE, "%d is not a compiled_language", (int)kernel->language);
}

static compiled_job *send_kernel(sender *send, compiled_client *client,
                                 const compiled_kernel *kernel, struct error *err)
{
    if (!check_kernel(kernel, err))
        return NULL;
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    spec.language = (Pb__KernelSpec__Language)kernel->language;
    if (kernel->source)
        MESSAGE_SET(&spec, source,
                    ((ProtobufCBinaryData){ strlen(kernel->source), (uint8_t *)kernel->source }));
    spec.path = (char *)kernel->path;
    spec.compiler = (char *)kernel->compiler;
    spec.flags = (char **)kernel->flags;
    spec.n_flags = client_count_strings(kernel->flags);
    spec.entries = (char **)kernel->entries;
    spec.n_entries = client_count_strings(kernel->entries);
    spec.architecture = (char *)kernel->architecture;
    const char *label = kernel->label ? kernel->label : kernel->path;
    return send_spec(send, client, "kernel", label, &spec, err);
}

compiled_job *compiled_submit_kernel(compiled_client *client, const compiled_kernel *kernel,
                                     compiled_error *error)
{
    return send_kernel(client_send, client, kernel, own_error(error));
}

compiled_job *compiled_compile_kernel(compiled_client *client, const compiled_kernel *kernel,
                                      compiled_error *error)
{
    return send_kernel(client_call, client, kernel, own_error(error));
}

static compiled_job *send_graph(sender *send, compiled_client *client, const char *text,
                                size_t size, const char *label, struct error *err)
{
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    spec.text = (ProtobufCBinaryData){ size, (uint8_t *)text };
    return send_spec(send, client, "graph", label, &spec, err);
}

compiled_job *compiled_submit_graph(compiled_client *client, const char *text, size_t size,
                                    const char *label, compiled_error *error)
{
    return send_graph(client_send, client, text, size, label, own_error(error));
}

compiled_job *compiled_compile_graph(compiled_client *client, const char *text, size_t size,
                                     const char *label, compiled_error *error)
{
    return send_graph(client_call, client, text, size, label, own_error(error));
}

bool compiled_ping(compiled_client *client, compiled_error *error)
{
    Pb__Job job = PB__JOB__INIT;
    job.kind = JOB_KIND_PING;
    AUTO_JOB compiled_job *answered = send_job(client_call, client, &job, own_error(error));
    return answered != NULL;
}

char *client_report(compiled_client *client, Pb__Command command, const char *subject,
                    struct error *err)
{
    Pb__Request request = PB__REQUEST__INIT;
    MESSAGE_SET(&request, command, command);
    request.subject = (char *)subject;
    AUTO_JOB compiled_job *job = client_call(client, &request, err);
    if (!job)
        return NULL;
    const char *report = client_reply(job)->report;
    char *copy = strdup(report ? report : "{}");
    return allocated(copy, err) ? copy : NULL;
}

char *compiled_status(compiled_client *client, compiled_error *error)
{
    return client_report(client, PB__COMMAND__STATUS, NULL, own_error(error));
}

bool compiled_quiesce(compiled_client *client, compiled_error *error)
{
    AUTO_FREE char *report = client_report(client, PB__COMMAND__QUIESCE, NULL, own_error(error));
    return report != NULL;
}

bool compiled_wake(compiled_client *client, compiled_error *error)
{
    AUTO_FREE char *report = client_report(client, PB__COMMAND__WAKE, NULL, own_error(error));
    return report != NULL;
}
