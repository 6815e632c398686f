/* From a graph's canonical form to its plan and its module. */
#include "daemon/graph/canonical.h"
#include "daemon/graph/compile.h"
#include "daemon/graph/cpu/target.h"
#include "daemon/graph_job/graph_job.h"
#include "daemon/kernel/kernel.h"
#include "daemon/kernel/watch/watch.h"
#include "proto/kernel.pb-c.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/paths.h"

enum build {
    BUILD_COMPILES = 1,
    BUILD_LINKS = 2,
};

/* The Python package brings its own SLEEF, since pip cannot install the system's. */
static void add_bundled_sleef(GStrvBuilder *flags)
{
    AUTO_FREE char *sleef = path_of_bundled("libsleef.so");
    if (!sleef || access(sleef, F_OK) < 0)
        return;
    AUTO_FREE char *directory = path_directory(sleef);
    g_strv_builder_add_many(flags, "-L", directory, "-Xlinker", "-rpath", "-Xlinker", directory,
                            NULL);
}

/* Line tables alone are enough for perf and gdb, and cost next to nothing; in DWARF 5, addr2line
 * takes their file to be <stdin>. Modules that differ only in their labels must not share a build
 * id, by which perf caches them. */
static char **build_flags(const struct target *target, enum build build)
{
    g_autoptr(GStrvBuilder) flags = g_strv_builder_new();
    if (build & BUILD_COMPILES) {
        g_strv_builder_addv(flags, (const char **)target->compile_flags);
        g_strv_builder_add_many(flags, "-gdwarf-4", "-g1", FLAG_HIDING_DIRECTORY, NULL);
    }
    if (build & BUILD_LINKS) {
        add_bundled_sleef(flags);
        g_strv_builder_addv(flags, (const char **)target->link_flags);
        g_strv_builder_add(flags, "-Wl,--build-id=none");
    } else {
        g_strv_builder_add(flags, "-c");
    }
    return g_strv_builder_end(flags);
}

static Pb__Job *build_stage(const char *label, Pb__KernelSpec spec, const struct target *target,
                            enum build build)
{
    g_auto(GStrv) flags = build_flags(target, build);
    spec.language = PB__KERNEL_SPEC__LANGUAGE__C;
    spec.flags = flags;
    spec.n_flags = g_strv_length(flags);
    return stage_new(kernel_job.name, label, &spec);
}

/* A routine's file is not named after its place in the plan, so that all graphs share its stage. */
static Pb__Job *unit_stage(const char *label, const char *text, unsigned unit, bool is_routine,
                           const struct target *target, enum build build)
{
    g_autofree char *own_label = g_strdup_printf("%s (unit %u)", label, unit);
    g_autofree char *path = is_routine ? g_strdup("routine.c")
                                       : g_strdup_printf(UNIT_NAME_FORMAT, UNLABELLED_HASH, unit);
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    MESSAGE_SET(&spec, source, ((ProtobufCBinaryData){ strlen(text), (uint8_t *)text }));
    spec.path = path;
    return build_stage(own_label, spec, target, build);
}

bool graph_key_toolchain(const Pb__Job *job, const char *target_name, struct key *key,
                         struct error *err)
{
    const struct target *target = target_find(target_name, err);
    if (!target)
        return false;
    key_add_list(key, "CPU features", (char *const *)target->cpu_features,
                 g_strv_length((char **)target->cpu_features));
    AUTO_MESSAGE Pb__Job *empty =
        unit_stage("", "", 0, false, target, BUILD_COMPILES | BUILD_LINKS);
    Pb__Job in_context = *empty;
    in_context.context = job->context;
    return kernel_job.key(&in_context, key, err);
}

static Pb__GraphCodeSpec *spec_of(const Pb__Job *job, struct error *err)
{
    Pb__GraphCodeSpec *spec = message_unpack(&pb__graph_code_spec__descriptor, job->spec);
    if (!spec)
        error_set(err, ERR_INPUT, "this is not a graph's code stage");
    return spec;
}

static bool code_key(const Pb__Job *job, struct key *key, struct error *err)
{
    AUTO_MESSAGE Pb__GraphCodeSpec *spec = spec_of(job, err);
    if (!spec)
        return false;
    key_add_string(key, "shapes", spec->shapes);
    key_add_string(key, "annotations", spec->annotations);
    key_add_string(key, "graph", spec->form);
    return graph_key_toolchain(job, spec->target, key, err);
}

static const char *label_of(const Pb__Task *task)
{
    return task->job->label ? task->job->label : "graph";
}

/* Takes `artifact`, which is packed. `built` is null for a plan without kernels. */
static Pb__Outcome *finish(ProtobufCBinaryData artifact, const Pb__Product *built)
{
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    Pb__Product *product = entry->product = message_new(&pb__product__descriptor);
    MESSAGE_SET(product, detail, artifact);
    if (built)
        MESSAGE_SET(product, module, bytes_copy(built->module.data, built->module.len));

    AUTO_MESSAGE Pb__Artifact *unpacked = message_unpack(&pb__artifact__descriptor, artifact);
    for (size_t i = 0; i < unpacked->plan->n_kernels; i++) {
        Pb__Symbol *symbol = message_new(&pb__symbol__descriptor);
        symbol->entry = strdup(unpacked->plan->kernels[i]->symbol);
        symbol->name = strdup(symbol->entry);
        MESSAGE_APPEND(product, symbols, symbol);
    }
    return outcome_of_entry(entry);
}

/* A single unit is compiled and linked by one command. */
static Pb__Outcome *generate(const Pb__Task *task, const char *form, const struct target *target)
{
    struct error err;
    AUTO_GRAPH struct graph *graph = canonical_read(form, strlen(form), &err);
    Pb__Artifact artifact = PB__ARTIFACT__INIT;
    if (!graph || !(artifact.plan = graph_compile(graph, &target->backend, &err)))
        return outcome_of_error(&err);
    artifact.version = ARTIFACT_VERSION;
    artifact.cpu_features = (char **)target->cpu_features;
    artifact.n_cpu_features = g_strv_length(artifact.cpu_features);

    const Pb__Plan *plan = artifact.plan;
    if (plan->n_kernels == 0)
        return finish(message_pack(&artifact), NULL);
    Pb__Needs *needs = message_new(&pb__needs__descriptor);
    MESSAGE_SET(needs, state, message_pack(&artifact));
    enum build build = plan->n_units == 1 ? BUILD_COMPILES | BUILD_LINKS : BUILD_COMPILES;
    unsigned first_routine = 0;
    for (size_t i = 0; i < plan->n_kernels; i++)
        first_routine = MAX(first_routine, plan->kernels[i]->unit + 1);

    /* Routines take longest, so they start first. */
    for (unsigned i = plan->n_units; i-- > 0;)
        MESSAGE_APPEND(
            needs, stages,
            unit_stage(label_of(task), plan->units[i], i, i >= first_routine, target, build));
    return outcome_of_needs(needs);
}

static Pb__Outcome *link_units(const Pb__Task *task, const struct target *target)
{
    g_autofree ProtobufCBinaryData *objects = g_new(ProtobufCBinaryData, task->n_stages);
    for (size_t i = 0; i < task->n_stages; i++)
        objects[i] = task->stages[i]->entry->product->module;
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    spec.objects = objects;
    spec.n_objects = task->n_stages;

    g_autofree char *label = g_strdup_printf("%s (link)", label_of(task));
    Pb__Needs *needs = message_new(&pb__needs__descriptor);
    MESSAGE_SET(needs, state, bytes_copy(task->state.data, task->state.len));
    MESSAGE_APPEND(needs, stages, build_stage(label, spec, target, BUILD_LINKS));
    return outcome_of_needs(needs);
}

static Pb__Outcome *build_failed(const Pb__Failure *cause)
{
    Pb__Failure *failure = message_copy(cause);
    free(failure->message);
    failure->message = g_strconcat("building the generated code: ", cause->message, NULL);
    return outcome_of_failure(failure);
}

static Pb__Outcome *code_run(const Pb__Task *task, struct scratch *scratch)
{
    (void)scratch;
    struct error err;
    AUTO_MESSAGE Pb__GraphCodeSpec *spec = spec_of(task->job, &err);
    const struct target *target = spec ? target_find(spec->target, &err) : NULL;
    if (!target)
        return outcome_of_error(&err);
    if (task->n_stages == 0)
        return generate(task, spec->form, target);
    for (size_t i = 0; i < task->n_stages; i++) {
        if (task->stages[i]->failure)
            return build_failed(task->stages[i]->failure);
    }
    if (task->n_stages > 1)
        return link_units(task, target);
    return finish(bytes_copy(task->state.data, task->state.len), task->stages[0]->entry->product);
}

const struct job_kind graph_code_job = {
    .name = JOB_KIND_GRAPH_CODE,
    .internal = true,
    .key = code_key,
    .run = code_run,
};
