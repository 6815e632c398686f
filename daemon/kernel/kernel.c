#include "daemon/kernel/kernel.h"

#include "daemon/cache/context.h"
#include "proto/kernel.pb-c.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/io.h"

static bool kernel_key(const Pb__Job *job, struct key *key, struct error *err)
{
    (void)err;
    key_add(key, "spec", job->spec.data, job->spec.len);
    return true;
}

static Pb__Outcome *kernel_run(const Pb__Task *task, struct scratch *scratch)
{
    struct error err;
    AUTO_MESSAGE Pb__KernelSpec *spec =
        message_unpack(&pb__kernel_spec__descriptor, task->job->spec);
    const char *directory = scratch_directory(scratch, &err);
    if (!directory || (!spec && !error_set(&err, ERR_INPUT, "not a kernel job")))
        return outcome_of_error(&err);

    bool is_c = spec->language == PB__KERNEL_SPEC__LANGUAGE__C;
    const char *name = spec->compiler ? spec->compiler : is_c ? "cc" : "c++";
    g_autofree char *compiler = context_find_command(task->job->context, name);
    g_autofree char *output = g_build_filename(directory, "module", NULL);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, compiler ? compiler : name, "-fPIC", "-shared", NULL);
    for (size_t i = !spec->has_source; i <= spec->n_objects; i++) {
        ProtobufCBinaryData data = i ? spec->objects[i - 1] : spec->source;
        g_autofree char *path = g_strdup_printf("%s/%zu.%s", directory, i,
                                                i      ? "o"
                                                : is_c ? "c"
                                                       : "cc");
        if (!io_replace_file(path, data.data, data.len, 0600, &err))
            return outcome_of_error(&err);
        g_strv_builder_add(builder, path);
    }
    if (spec->path && !spec->has_source)
        g_strv_builder_add(builder, spec->path);
    for (size_t i = 0; i < spec->n_flags; i++)
        g_strv_builder_add(builder, spec->flags[i]);
    g_strv_builder_add_many(builder, "-o", output, NULL);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);
    for (size_t i = 0; task->job->context && i < task->job->context->n_environment; i++)
        g_strv_builder_add(builder, task->job->context->environment[i]);
    g_auto(GStrv) environment = g_strv_builder_end(builder);

    char *diagnostics = NULL;
    int status = -1;
    g_spawn_sync(context_directory(task->job->context), arguments, environment, 0, NULL, NULL, NULL,
                 &diagnostics, &status, NULL);
    if (status != 0) {
        error_set(&err, ERR_INPUT, "%s failed", name);
        Pb__Failure *failure = failure_from_error(&err);
        failure->diagnostics = diagnostics;
        return outcome_of_failure(failure);
    }
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    entry->product = message_new(&pb__product__descriptor);
    entry->product->diagnostics = diagnostics;
    entry->product->has_module = true;
    entry->product->module.data =
        (uint8_t *)io_read_file(output, PROTOCOL_MAX_REPLY_SIZE, &entry->product->module.len, &err);
    for (size_t i = 0; i < spec->n_entries; i++) {
        Pb__Symbol *symbol = message_new(&pb__symbol__descriptor);
        symbol->entry = g_strdup(spec->entries[i]);
        symbol->name = g_strdup(spec->entries[i]);
        MESSAGE_APPEND(entry->product, symbols, symbol);
    }
    return outcome_of_entry(entry);
}

const struct job_kind kernel_job = {
    .name = "kernel", .reads_client_files = true, .key = kernel_key, .run = kernel_run
};
