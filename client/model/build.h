/* A model on its way through the daemon, as one job for each target. */
#pragma once

#include "client/model/model.h"
#include "client/run/artifact.h"

#define AUTO_BUILD CLEANUP(build_clear)

enum {
    BUILD_MAX_TARGETS = 8
};

struct build {
    const compiled_model *model; /* borrowed */
    bool allows_callbacks;       /* as a model that lacks weights always does */
    compiled_job *jobs[BUILD_MAX_TARGETS];
    size_t count;
};

/* Submits the jobs, and checks the weights while they run. `options` has all but the graph, and its
 * target may be a list with commas. */
bool build_start(struct build *build, compiled_client *client, Pb__GraphSpec options,
                 const char *label, struct error *err);
bool build_start_with(struct build *build, compiled_client *client,
                      const compiled_model_options *options, struct error *err);

/* These wait, and give an artifact with the model's weights: a job's, or the best for this CPU. */
struct artifact *build_artifact(const struct build *build, size_t job, struct error *err);
struct artifact *build_best_artifact(const struct build *build, struct error *err);

void build_clear(struct build *build);

/* Fails with each host op that needs a callback, and where it is first called. */
bool artifact_needs_no_callback(const struct artifact *artifact, struct error *err);
