#include "client/run/artifact.h"

#include <string.h>

#include "client/run/verify.h"
#include "proto/protocol.h"
#include "shared/io.h"
#include "shared/memory.h"
#include "shared/paths.h"

static bool fold_constants(struct artifact *artifact)
{
    const Pb__Plan *plan = artifact->plan;
    struct scalars *constants = &artifact->constants;
    constants->table = plan->scalars;
    constants->values = calloc(plan->n_scalars + 1, sizeof *constants->values);
    constants->known = calloc(plan->n_scalars + 1, sizeof *constants->known);
    if (!constants->values || !constants->known)
        return false;
    artifact->all_constant = true;
    for (size_t i = 0; i < plan->n_scalars; i++) {
        const Pb__Scalar *scalar = plan->scalars[i];
        int count = scalar_operand_count(scalar->op);
        bool ready = (count < 1 || constants->known[scalar->left]) &&
                     (count < 2 || constants->known[scalar->right]);
        if (!ready || !scalars_compute(constants, i, NULL))
            artifact->all_constant = false;
    }
    return true;
}

static bool index_nodes(struct artifact *artifact)
{
    const Pb__Artifact *message = artifact->message;
    artifact->nodes = calloc(message->n_nodes + 1, sizeof *artifact->nodes);
    if (!artifact->nodes)
        return false;
    for (size_t i = 0; i < message->n_nodes; i++) {
        const Pb__Origin *origin = message->nodes[i];
        artifact->nodes[i] = (compiled_node){
            .name = origin->name,
            .op = origin->op,
            .target = origin->target,
            .annotations =
                origin->has_annotations ? message->annotations[origin->annotations] : "{}",
            .stack_trace = origin->has_trace ? message->traces[origin->trace]->text : NULL,
        };
    }
    return true;
}

static compiled_step describe_step(const Pb__Plan *plan, const Pb__Step *step)
{
    if (step->call)
        return (compiled_step){ .kind = COMPILED_STEP_KERNEL,
                                .name = plan->kernels[step->call->kernel]->symbol };
    if (step->host)
        return (compiled_step){ .kind = COMPILED_STEP_HOST,
                                .name = step->host->target,
                                .is_fallback = step->host->fallback };
    return (compiled_step){ .kind = COMPILED_STEP_SCALAR, .name = step->item ? "item" : "check" };
}

static bool index_steps(struct artifact *artifact)
{
    const Pb__Plan *plan = artifact->plan;
    size_t origin_count = 0;
    for (size_t i = 0; i < plan->n_steps; i++)
        origin_count += plan->steps[i]->n_origins;
    artifact->steps_name = path_printf(STEPS_NAME_FORMAT, artifact->message->metadata_hash);
    artifact->steps = calloc(plan->n_steps + 1, sizeof *artifact->steps);
    artifact->step_nodes = calloc(origin_count + 1, sizeof *artifact->step_nodes);
    artifact->regions = calloc(plan->n_regions + 1, sizeof *artifact->regions);
    if (!artifact->steps_name || !artifact->steps || !artifact->step_nodes || !artifact->regions)
        return false;

    const compiled_node **next = artifact->step_nodes;
    for (size_t i = 0; i < plan->n_steps; i++) {
        const Pb__Step *step = plan->steps[i];
        compiled_step *described = &artifact->steps[i];
        *described = describe_step(plan, step);
        described->region = step->region;
        described->once = step->once;
        described->nodes = next;
        described->node_count = step->n_origins;
        described->filename = artifact->steps_name;
        described->line = i + 1;
        for (size_t k = 0; k < step->n_origins; k++)
            *next++ = &artifact->nodes[step->origins[k]];
    }

    for (size_t i = 0; i < plan->n_regions; i++)
        artifact->regions[i] = plan->regions[i]->steering;
    return true;
}

void artifact_report_unreadable(ProtobufCBinaryData bytes, uint32_t known, struct error *err)
{
    AUTO_MESSAGE Pb__ArtifactVersion *header =
        message_unpack(&pb__artifact_version__descriptor, bytes);
    if (header && header->version != known)
        error_set(err, ERR_VERSION,
                  "the artifact has version %u, and this library reads version %u: compile the "
                  "graph again",
                  header->version, known);
    else
        error_set(err, ERR_INPUT, "this is not a compiled graph");
}

struct artifact *artifact_unpack(ProtobufCBinaryData bytes, struct error *err)
{
    AUTO_ARTIFACT struct artifact *artifact = calloc(1, sizeof *artifact);
    if (!allocated(artifact, err))
        return NULL;
    Pb__Artifact *message = artifact->message = message_unpack(&pb__artifact__descriptor, bytes);
    if (!message && errno == ENOMEM) {
        error_no_memory(err);
        return NULL;
    }
    if (!message || message->version != ARTIFACT_VERSION || !message->plan) {
        artifact_report_unreadable(bytes, ARTIFACT_VERSION, err);
        return NULL;
    }
    artifact->plan = message->plan;
    bool *is_real = calloc(message->plan->n_scalars + 1, sizeof *is_real);
    artifact->constants.is_real = is_real;
    if (!allocated(is_real, err) || !artifact_verify(message, is_real, err))
        return NULL;
    if (fold_constants(artifact) && index_nodes(artifact) && index_steps(artifact))
        return TAKE(artifact);
    error_no_memory(err);
    return NULL;
}

struct artifact *artifact_of_product(const Pb__Product *product, struct error *err)
{
    AUTO_ARTIFACT struct artifact *artifact =
        artifact_unpack(product ? product->detail : (ProtobufCBinaryData){ 0 }, err);
    if (!artifact || !product || artifact->message->has_module)
        return TAKE(artifact);
    MESSAGE_SET(artifact->message, module, bytes_copy(product->module.data, product->module.len));
    return allocated(artifact->message->module.data, err) ? TAKE(artifact) : NULL;
}

struct artifact *artifact_of_job(compiled_job *job, struct error *err)
{
    if (!compiled_job_wait(job, COMPILED_FOREVER, public_error(err)))
        return NULL;
    return artifact_of_product(client_product(job), err);
}

struct artifact *artifact_find(compiled_client *client, const char *alias, struct error *err)
{
    Pb__Request request = PB__REQUEST__INIT;
    MESSAGE_SET(&request, command, PB__COMMAND__FIND);
    request.subject = (char *)alias;
    AUTO_JOB compiled_job *job = client_call(client, &request, err);
    return job ? artifact_of_job(job, err) : NULL;
}

bool artifact_start_weights(struct artifact *artifact, struct storage *owner, struct error *err)
{
    size_t size = artifact->plan->n_buffers * sizeof(struct contents);
    if (!allocated(artifact->weights = calloc(1, sizeof *artifact->weights + size), err))
        return false;
    artifact->weights->owner = storage_ref(owner);
    return true;
}

const char *artifact_attribute(const struct artifact *artifact, size_t input)
{
    const Pb__Operand *operand = artifact->plan->inputs[input];
    if (operand->kind != PB__OPERAND__KIND__TENSOR || !operand->has_node)
        return NULL;
    const compiled_node *node = &artifact->nodes[operand->node];
    return strcmp(node->op, "get_attr") == 0 ? node->target : NULL;
}

void artifact_free(struct artifact *artifact)
{
    if (!artifact)
        return;
    if (artifact->weights)
        storage_unref(artifact->weights->owner);
    free(artifact->weights);
    message_free(artifact->message);
    free((bool *)artifact->constants.is_real);
    free(artifact->constants.values);
    free(artifact->constants.known);
    free(artifact->nodes);
    free(artifact->steps);
    free(artifact->regions);
    free(artifact->step_nodes);
    free(artifact->steps_name);
    free(artifact);
}

bool artifact_write_sources(const struct artifact *artifact, const char *directory,
                            struct error *err)
{
    for (unsigned i = 0; i < artifact->plan->n_units; i++) {
        const char *text = artifact->plan->units[i];
        AUTO_FREE char *path =
            path_printf("%s/" UNIT_NAME_FORMAT, directory, artifact->message->metadata_hash, i);
        if (!allocated(path, err) || !io_replace_file(path, text, strlen(text), 0666, err))
            return false;
    }
    return true;
}

const Pb__Trace *artifact_source(const struct artifact *artifact, uint32_t node)
{
    const Pb__Origin *origin = artifact->message->nodes[node];
    const Pb__Trace *trace = origin->has_trace ? artifact->message->traces[origin->trace] : NULL;
    return trace && trace->file ? trace : NULL;
}

bool artifact_blame(const struct artifact *artifact, uint32_t node, struct error *err)
{
    const Pb__Origin *origin = artifact->message->nodes[node];
    const Pb__Trace *trace = artifact_source(artifact, node);
    if (!trace)
        return error_prefix(err, "%s (%s)", origin->name, origin->target);
    return error_prefix(err, "%s:%u: %s (%s)", trace->file, trace->line, origin->name,
                        origin->target);
}
