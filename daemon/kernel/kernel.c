#include "daemon/kernel/kernel.h"

#include <fcntl.h>

#include "daemon/cache/context.h"
#include "daemon/cache/fingerprint.h"
#include "daemon/kernel/cc/cc.h"
#include "daemon/kernel/cc/flags.h"
#include "daemon/kernel/cc/toolchain.h"
#include "daemon/kernel/common/spec.h"
#include "daemon/kernel/cuda/cuda.h"
#include "proto/message.h"
#include "proto/protocol.h"

static Pb__KernelSpec *spec_of(const Pb__Job *job, struct error *err)
{
    Pb__KernelSpec *spec = message_unpack(&pb__kernel_spec__descriptor, job->spec);
    if (!spec)
        error_set(err, ERR_INPUT, "the kernel job is malformed");
    return spec;
}

/* A large file goes by its digest, which is remembered. `compilectl why` quotes a small one. */
static bool add_file_to_key(const Pb__KernelSpec *spec, const Pb__Context *context, struct key *key,
                            struct error *err)
{
    if (*spec->path != '/' && !context_has_directory(context))
        return context_refuse_path(context, spec->path, err);
    g_autofree char *path = context_path(context, spec->path);
    struct stat status;
    struct fingerprint file;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size > LARGE_FILE_SIZE &&
        (size_t)status.st_size <= PROTOCOL_MAX_REQUEST_SIZE &&
        fingerprint_file(AT_FDCWD, path, &status, &file)) {
        key_add_string(key, "digest of the source", digest_text(&file.digest).text);
        return true;
    }
    size_t size;
    AUTO_FREE char *text = spec_read_file(spec, context, &size, err);
    if (text)
        key_add(key, "source", text, size);
    return text;
}

static bool add_source_to_key(const Pb__KernelSpec *spec, const Pb__Context *context,
                              struct key *key, struct error *err)
{
    if (spec->path)
        key_add_string(key, spec->has_source ? "name" : "file", spec->path);
    if (spec->has_source)
        key_add(key, "source", spec->source.data, spec->source.len);
    else if (spec->path)
        return add_file_to_key(spec, context, key, err);
    else if (spec->n_objects == 0)
        return error_set(err, ERR_INPUT, "a kernel needs source text or a file");
    return true;
}

static void add_objects_to_key(const Pb__KernelSpec *spec, struct key *key)
{
    g_autoptr(GString) digests = g_string_new(NULL);
    for (size_t i = 0; i < spec->n_objects; i++) {
        struct digest digest = digest_of(spec->objects[i].data, spec->objects[i].len);
        g_string_append_printf(digests, "%s\n", digest_text(&digest).text);
    }
    if (spec->n_objects > 0)
        key_add_string(key, "objects", digests->str);
}

static bool kernel_key(const Pb__Job *job, struct key *key, struct error *err)
{
    AUTO_MESSAGE Pb__KernelSpec *spec = spec_of(job, err);
    if (!spec)
        return false;
    if (flags_summarize(spec).names_output)
        return error_set(
            err, ERR_INPUT,
            "the flags may not name an output with -o: the module is the job's result");
    key_add_list(key, "flags", spec->flags, spec->n_flags);
    key_add_list(key, "entries", spec->entries, spec->n_entries);
    add_objects_to_key(spec, key);
    if (!add_source_to_key(spec, job->context, key, err))
        return false;
    return spec->language == PB__KERNEL_SPEC__LANGUAGE__CUDA
               ? cuda_add_toolchain(spec, job->context, key, err)
               : toolchain_add_to_key(spec, job->context, key, err);
}

static Pb__Outcome *kernel_run(const Pb__Task *task, struct scratch *scratch)
{
    struct error err;
    AUTO_MESSAGE Pb__KernelSpec *spec = spec_of(task->job, &err);
    if (!spec)
        return outcome_of_error(&err);
    return spec->language == PB__KERNEL_SPEC__LANGUAGE__CUDA ? cuda_run(task, spec, scratch)
                                                             : cc_run(task, TAKE(spec), scratch);
}

const struct job_kind kernel_job = {
    .name = "kernel",
    .reads_client_files = true,
    .key = kernel_key,
    .run = kernel_run,
    .run_batch = cc_run_batch,
    .runtime = cuda_runtime,
    .warm = cuda_warm,
};
