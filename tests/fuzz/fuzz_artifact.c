/* The input is an Artifact message: all that is done with one, short of running its code. It is
 * also read as the index of a file with weights. */
#include <string.h>

#include "client/cli/account.h"
#include "client/run/artifact_file.h"
#include "client/run/bundle.h"
#include "client/run/program.h"
#include "shared/memory.h"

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

/* No mutation would find the right checksum. */
static struct artifact *read_as_index(const uint8_t *data, size_t size)
{
    struct bundle_trailer trailer = { size, digest_of(data, size) };
    AUTO_FREE char *file = malloc(size + sizeof trailer);
    if (!file)
        return NULL;
    memcpy(file, data, size);
    memcpy(file + size, &trailer, sizeof trailer);
    return bundle_copy(file, size + sizeof trailer, NULL);
}

static void use(struct artifact *artifact)
{
    if (!artifact)
        return;
    explain(artifact);

    /* With no kernels to find, no module is loaded. */
    Pb__Plan *plan = artifact->message->plan;
    while (plan->n_kernels > 0)
        message_free(plan->kernels[--plan->n_kernels]);
    AUTO_RUNNABLE compiled_program *program = program_load(artifact, NULL);
    for (size_t i = 0; i < plan->n_regions; i++)
        compiled_program_free(compiled_program_region(program, i, NULL));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    artifact_free(artifact_decode(data, size, NULL));
    use(artifact_unpack((ProtobufCBinaryData){ size, (uint8_t *)data }, NULL));
    use(read_as_index(data, size));
    return 0;
}
