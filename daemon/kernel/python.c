#include "daemon/kernel/python.h"

#include <fcntl.h>
#include <signal.h>

#include "daemon/pool/zygote.h"
#include "daemon/worker/serve.h"
#include "proto/message.h"
#include "proto/python.pb-c.h"
#include "shared/log.h"
#include "shared/paths.h"

/* Set once, and only in a fork server. */
static const struct python_hooks *interpreter;

static Pb__PythonSpec *spec_of(const Pb__Job *job, struct error *err)
{
    Pb__PythonSpec *spec = message_unpack(&pb__python_spec__descriptor, job->spec);
    if (!spec)
        error_set(err, ERR_INPUT, "the %s job is malformed", job->kind);
    return spec;
}

static bool triton_key(const Pb__Job *job, struct key *key, struct error *err)
{
    AUTO_MESSAGE Pb__PythonSpec *spec = spec_of(job, err);
    if (!spec)
        return false;
    key_add_string(key, "source", spec->key);
    return spec->key || error_set(err, ERR_INPUT, "a triton job needs a key");
}

static char *python_runtime(const Pb__Job *job, const struct key *key)
{
    (void)key;
    AUTO_MESSAGE Pb__PythonSpec *spec = spec_of(job, NULL);
    return spec && spec->server ? worker_runtime_name(python_job.name, spec->server) : NULL;
}

/* Returns only if the server cannot be run. */
static void python_warm(const char *command)
{
    AUTO_FREE char *library = path_of_bundled(PYTHON_ZYGOTE_LIBRARY);
    if (!library)
        return;
    g_autofree char *quoted = g_shell_quote(library);
    g_autofree char *line = g_strconcat(command, " ", quoted, NULL);
    g_auto(GStrv) arguments = NULL;
    if (access(library, R_OK) < 0) {
        log_warning("%s: %s", library, g_strerror(errno));
    } else if (g_shell_parse_argv(line, NULL, &arguments, NULL)) {
        /* Otherwise a thread that some import starts could take the signal from the zygote. */
        sigset_t child_ended;
        sigemptyset(&child_ended);
        sigaddset(&child_ended, SIGCHLD);
        sigprocmask(SIG_BLOCK, &child_ended, NULL);
        fcntl(ZYGOTE_CONTROL_FD, F_SETFD, 0);
        execv(arguments[0], arguments);
        log_warning("%s: %s", arguments[0], g_strerror(errno));
    }
}

static Pb__Outcome *outcome_of_bytes(ProtobufCBinaryData bytes)
{
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    entry->product = message_new(&pb__product__descriptor);
    MESSAGE_SET(entry->product, module, bytes_copy(bytes.data, bytes.len));
    if (bytes.len == 0)
        entry->uncached_reason = g_strdup("the client compiles it for itself");
    return outcome_of_entry(entry);
}

static Pb__Outcome *call_interpreter(const ProtobufCBinaryData *request)
{
    struct error err;
    if (!interpreter) {
        error_set(&err, ERR_SYSTEM, "the Python fork server cannot be run; see the daemon's log");
        return outcome_of_error(&err);
    }
    ProtobufCBinaryData reply = { 0 };
    enum error_code code = interpreter->call(request, &reply);
    if (code == ERR_NONE)
        return outcome_of_bytes(reply);
    error_set(&err, code, "the Python call raised an exception");
    Pb__Failure *failure = failure_from_error(&err);
    failure->diagnostics = g_strndup((const char *)reply.data, reply.len);
    return outcome_of_failure(failure);
}

static Pb__Outcome *triton_shortcut(const Pb__Job *job)
{
    AUTO_MESSAGE Pb__PythonSpec *spec = spec_of(job, NULL);
    return spec->server ? NULL : outcome_of_bytes(spec->value);
}

static Pb__Outcome *python_run(const Pb__Task *task, struct scratch *scratch)
{
    (void)scratch;
    struct error err;
    AUTO_MESSAGE Pb__PythonSpec *spec = spec_of(task->job, &err);
    if (!spec)
        return outcome_of_error(&err);
    return call_interpreter(&spec->call);
}

const struct job_kind python_job = {
    .name = "python",
    .reads_client_files = true,
    .runtime = python_runtime,
    .run = python_run,
    .warm = python_warm,
};

const struct job_kind triton_job = {
    .name = "triton",
    .reads_client_files = true,
    .key = triton_key,
    .shortcut = triton_shortcut,
    .runtime = python_runtime,
    .run = python_run,
};

static void prepare_to_fork(const char *runtime)
{
    (void)runtime;
    interpreter->before_fork();
}

static void serve_with_interpreter(int conduit)
{
    interpreter->after_fork();
    worker_serve(conduit);
}

void compiled_python_zygote(const struct python_hooks *hooks)
{
    interpreter = hooks;
    log_init(LEVEL_WARNING);
    _exit(zygote_main(NULL, prepare_to_fork, serve_with_interpreter));
}
