/* The input is an Artifact message: all that is done with one, short of running its code. */
#include "client/cli/account.h"
#include "client/run/artifact_file.h"
#include "client/run/program.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void explain(const struct artifact *artifact)
{
    json_decref(account_units(artifact));
    for (size_t i = 0; i < artifact->plan->n_steps; i++) {
        json_decref(account_step(artifact, i));
        json_decref(account_lines(artifact, i, 0));
    }
    for (size_t i = 0; i < artifact->message->n_nodes; i++)
        json_decref(account_node(artifact, i));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    artifact_free(artifact_decode(data, size, NULL));
    struct artifact *artifact =
        artifact_unpack((ProtobufCBinaryData){ size, (uint8_t *)data }, NULL);
    if (!artifact)
        return 0;
    explain(artifact);

    /* With no kernels to find, no module is loaded. */
    Pb__Plan *plan = artifact->message->plan;
    while (plan->n_kernels > 0)
        message_free(plan->kernels[--plan->n_kernels]);
    AUTO_RUNNABLE compiled_program *program = program_load(artifact, NULL);
    for (size_t i = 0; i < plan->n_regions; i++)
        compiled_program_free(compiled_program_region(program, i, NULL));
    return 0;
}
