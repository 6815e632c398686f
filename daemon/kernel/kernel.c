#include "daemon/kernel/kernel.h"

#include "daemon/kernel/cc/batch.h"
#include "daemon/kernel/cc/module.h"
#include "daemon/kernel/cc/prelude.h"
#include "daemon/kernel/common/spec.h"
#include "daemon/kernel/cuda/cuda.h"
#include "proto/message.h"

static Pb__KernelSpec *spec_of(const Pb__Job *job, struct error *err)
{
    Pb__KernelSpec *spec = message_unpack(&pb__kernel_spec__descriptor, job->spec);
    if (!spec)
        error_set(err, ERR_INPUT, "the kernel job is malformed");
    return spec;
}

static bool add_source_to_key(const Pb__KernelSpec *spec, const Pb__Context *context,
                              struct key *key, struct error *err)
{
    if (spec->path)
        key_add_string(key, spec->has_source ? "name" : "file", spec->path);
    if (spec->has_source) {
        key_add(key, "source", spec->source.data, spec->source.len);
    } else if (spec->path) {
        size_t size;
        AUTO_FREE char *text = spec_read_file(spec, context, &size, err);
        if (!text)
            return false;
        key_add(key, "source", text, size);
    } else if (spec->n_objects == 0) {
        return error_set(err, ERR_INPUT, "a kernel needs source text or a file");
    }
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
               : build_add_toolchain(spec, job->context, key, err);
}

static bool is_exported(const GArray *symbols, const char *name)
{
    for (size_t i = 0; i < symbols->len; i++) {
        const struct module_symbol *symbol = &g_array_index(symbols, struct module_symbol, i);
        if (symbol->is_exported && strcmp(symbol->name, name) == 0)
            return true;
    }
    return false;
}

/* For a job built alone, each entry is its own symbol. Takes the outcome. */
static Pb__Outcome *with_entries(Pb__Outcome *built, const Pb__KernelSpec *spec)
{
    AUTO_MESSAGE Pb__Outcome *outcome = built;
    if (!outcome->entry || spec->n_entries == 0)
        return TAKE(outcome);
    Pb__Product *product = outcome->entry->product;
    g_autoptr(GArray) symbols = module_dynamic_symbols(product->module);
    for (size_t i = 0; i < spec->n_entries; i++) {
        if (symbols && !is_exported(symbols, spec->entries[i])) {
            struct error err;
            error_set(
                &err, ERR_INPUT,
                "the module does not export the entry %s: define it, not as static or hidden, "
                "and in C++ as extern \"C\"",
                spec->entries[i]);
            Pb__Failure *failure = failure_from_error(&err);
            failure->diagnostics = TAKE(product->diagnostics);
            return outcome_of_failure(failure);
        }
        product_add_symbol(product, spec->entries[i], spec->entries[i]);
    }
    return TAKE(outcome);
}

static Pb__Outcome *build_plainly(const Pb__KernelSpec *spec, const Pb__Context *context,
                                  struct scratch *scratch, uint64_t *text_size)
{
    g_autoptr(Witness) witness = witness_new(context);
    struct build build = { context, spec, scratch, .witness = witness };
    Pb__Outcome *outcome = build_run(&build);
    *text_size = build.text_size;
    return with_entries(outcome, spec);
}

Pb__Outcome *kernel_build(const Pb__KernelSpec *spec, const Pb__Context *context,
                          struct scratch *scratch)
{
    uint64_t text_size;
    return build_plainly(spec, context, scratch, &text_size);
}

/* Null if the compiler has anything to say, which only a plain build would say exactly. */
static Pb__Outcome *build_on_prelude(const struct unit *unit, struct scratch *scratch)
{
    g_autoptr(GString) text = g_string_new(NULL);
    text_append_line_marker(text, unit->spec->path);
    g_string_append(text, unit->source->body->str);
    struct build build = {
        .context = unit->context,
        .spec = unit->spec,
        .scratch = scratch,
        .witness = unit->witness,
        .text = text,
        .has_split_text = true,
        .prelude = unit->prelude,
    };
    AUTO_MESSAGE Pb__Outcome *outcome = build_run(&build);
    return outcome_is_silent(outcome) ? with_entries(TAKE(outcome), unit->spec) : NULL;
}

static Pb__Outcome *build_alone(const struct unit *unit, struct scratch *scratch)
{
    Pb__Outcome *outcome = unit->prelude ? build_on_prelude(unit, scratch) : NULL;
    if (outcome)
        return outcome;
    uint64_t text_size;
    outcome = build_plainly(unit->spec, unit->context, scratch, &text_size);
    if (outcome_is_silent(outcome) && unit->source && unit->task->n_stages > 0)
        prelude_set_aside(unit);
    else if (outcome->entry)
        prelude_weigh(unit, text_size);
    return outcome;
}

/* Any state at all tells a later round from the first. */
static Pb__Outcome *another_round(const struct unit *unit, bool precompiled, bool batched)
{
    Pb__Needs *needs = message_new(&pb__needs__descriptor);
    MESSAGE_SET(needs, state, bytes_copy("", 1));
    if (precompiled)
        MESSAGE_APPEND(needs, stages, prelude_stage(unit));
    if (batched) {
        struct digest tag = batch_tag(unit);
        MESSAGE_SET(needs, batch_tag, bytes_copy(&tag, sizeof tag));
        MESSAGE_SET(needs, batch_weight, unit->source->tokens->len);
    }
    return outcome_of_needs(needs);
}

static Pb__Outcome *kernel_run(const Pb__Task *task, struct scratch *scratch)
{
    struct error err;
    Pb__KernelSpec *spec = spec_of(task->job, &err);
    if (!spec)
        return outcome_of_error(&err);
    if (spec->language == PB__KERNEL_SPEC__LANGUAGE__CUDA) {
        AUTO_MESSAGE Pb__KernelSpec *owned = spec;
        return cuda_run(task, owned, scratch);
    }
    g_autoptr(Unit) unit = unit_new(task, spec);
    if (!task->has_state) {
        bool precompiled = prelude_is_wanted(unit);
        if (precompiled || unit->outline)
            return another_round(unit, precompiled, unit->outline);
    }
    return build_alone(unit, scratch);
}

/* Those that the batch leaves out go back to the queue, to be spread over the workers. */
static void kernel_run_batch(Pb__Task *const *tasks, size_t count, struct scratch *scratch,
                             Pb__Outcome **outcomes)
{
    g_autofree struct unit **units = g_new(struct unit *, count);
    for (size_t i = 0; i < count; i++)
        units[i] = unit_new(tasks[i], spec_of(tasks[i]->job, NULL));
    batch_build(units, count, scratch, outcomes);
    for (size_t i = 0; i < count; i++) {
        if (!outcomes[i])
            outcomes[i] = another_round(units[i], units[i]->prelude, false);
        unit_free(units[i]);
    }
}

const struct job_kind kernel_job = {
    .name = "kernel",
    .reads_client_files = true,
    .key = kernel_key,
    .run = kernel_run,
    .run_batch = kernel_run_batch,
    .runtime = cuda_runtime,
    .warm = cuda_warm,
};
