#include "client/model/build.h"

#include <stdio.h>
#include <string.h>

#include "client/model/bind.h"
#include "client/model/pt2.h"
#include "client/run/program.h"
#include "proto/protocol.h"
#include "shared/cpu.h"
#include "shared/memory.h"

/* AMX's products are left to a library, and a model must run without one. */
static const char *default_target(const compiled_model *model)
{
    bool has_amx = cpu_has("amx_bf16") && cpu_has("avx512_bf16");
    return has_amx && !model->lacks_weights ? "avx512_bf16" : NULL;
}

bool build_start(struct build *build, compiled_client *client, Pb__GraphSpec options,
                 const char *label, struct error *err)
{
    const compiled_model *model = build->model;
    options.text = model->graph;
    options.syntax = model->syntax;
    options.has_syntax = model->syntax != PB__GRAPH_SPEC__SYNTAX__PRINTED_OR_DOCUMENT;
    options.has_freeze_attributes = options.freeze_attributes = !model->lacks_weights;

    const char *wanted = options.target ? options.target : default_target(model);
    AUTO_FREE char *targets = wanted ? strdup(wanted) : NULL;
    if (wanted && !allocated(targets, err))
        return false;
    char *rest = targets;
    do {
        if (build->count == BUILD_MAX_TARGETS)
            return error_set(err, ERR_USAGE, "give at most %d targets", BUILD_MAX_TARGETS);
        options.target = strsep(&rest, ",");
        compiled_job *job = client_submit(client, JOB_KIND_GRAPH, label, &options, err);
        if (!job)
            return false;
        build->jobs[build->count++] = job;
    } while (rest);
    return !model->archive || pt2_check_weights(model->archive, err);
}

bool build_start_with(struct build *build, compiled_client *client,
                      const compiled_model_options *options, struct error *err)
{
    static const compiled_model_options defaults;
    options = options ? options : &defaults;
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    spec.target = (char *)options->targets;
    spec.split_on = (char **)options->split_on;
    spec.n_split_on = client_count_strings(options->split_on);
    build->allows_callbacks = options->allows_callbacks;
    return build_start(build, client, spec, options->label, err);
}

void build_clear(struct build *build)
{
    while (build->count > 0)
        compiled_job_free(build->jobs[--build->count]);
}

/* Each line of the list is two spaces, a target, a space and a place. */
static bool is_listed(const char *list, const char *target)
{
    char line[ERROR_MESSAGE_SIZE];
    snprintf(line, sizeof line, "\n  %s ", target);
    return strstr(list, line) != NULL;
}

bool artifact_needs_no_callback(const struct artifact *artifact, struct error *err)
{
    const Pb__Plan *plan = artifact->plan;
    char list[ERROR_MESSAGE_SIZE] = "";
    size_t used = 0;
    for (size_t i = 0; i < plan->n_steps && used < sizeof list; i++) {
        const Pb__Step *step = plan->steps[i];
        if (!step->host || matmul_form(plan, step->host) || is_listed(list, step->host->target))
            continue;
        const Pb__Trace *trace =
            step->n_origins ? artifact_source(artifact, step->origins[step->n_origins - 1]) : NULL;
        if (trace)
            used += snprintf(list + used, sizeof list - used, "\n  %s at %s:%u", step->host->target,
                             basename(trace->file), trace->line);
        else
            used += snprintf(list + used, sizeof list - used, "\n  %s in step %zu",
                             step->host->target, i);
    }
    return used == 0 ||
           error_set(err, ERR_INPUT,
                     "no code is generated for these ops, so they need a callback:%s", list);
}

struct artifact *build_artifact(const struct build *build, size_t job, struct error *err)
{
    AUTO_ARTIFACT struct artifact *artifact = artifact_of_job(build->jobs[job], err);
    if (!artifact || build->model->lacks_weights)
        return TAKE(artifact);
    bool usable = (build->allows_callbacks || artifact_needs_no_callback(artifact, err)) &&
                  artifact_bind_weights(artifact, build->model, err);
    return usable ? TAKE(artifact) : NULL;
}

/* A target that needs more of the CPU is the better one. */
static size_t merit(const struct artifact *artifact)
{
    const Pb__Artifact *message = artifact->message;
    return cpu_lacks(message->cpu_features, message->n_cpu_features) ? 0 : message->n_cpu_features;
}

struct artifact *build_best_artifact(const struct build *build, struct error *err)
{
    AUTO_ARTIFACT struct artifact *best = NULL;
    for (size_t i = 0; i < build->count; i++) {
        AUTO_ARTIFACT struct artifact *artifact = build_artifact(build, i, err);
        if (!artifact)
            return NULL;
        if (!best || merit(artifact) > merit(best)) {
            artifact_free(best);
            best = TAKE(artifact);
        }
    }
    return TAKE(best);
}

compiled_program *compiled_model_compile(compiled_client *client, const compiled_model *model,
                                         const compiled_model_options *options,
                                         compiled_error *error)
{
    struct error *err = own_error(error);
    AUTO_BUILD struct build build = { .model = model };
    return build_start_with(&build, client, options, err)
               ? program_load(build_best_artifact(&build, err), err)
               : NULL;
}
