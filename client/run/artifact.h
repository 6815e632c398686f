/* A compiled graph as data: read, checked and indexed, with its code not yet loaded.
 *
 * It never changes once it is read. Explaining a graph needs no more than this. */
#pragma once

#include <compiled_run.h>

#include "client/lib/client.h"
#include "client/run/scalars.h"

#define AUTO_ARTIFACT CLEANUP(artifact_release)

/* The name of the list of steps, as a frame's file. */
#define STEPS_NAME_FORMAT UNIT_NAME_PREFIX "%s.steps"

struct artifact {
    Pb__Artifact *message; /* with its module */
    const Pb__Plan *plan;

    /* Every scalar that depends on no symbol is known. */
    struct scalars constants;
    bool all_constant;

    compiled_node *nodes;
    compiled_step *steps;
    const char **regions;
    const compiled_node **step_nodes;
    char *steps_name;
};

/* From a packed Artifact message. */
struct artifact *artifact_unpack(ProtobufCBinaryData bytes, struct error *err);

/* From what a graph job returned, and from the job once it has ended. */
struct artifact *artifact_of_product(const Pb__Product *product, struct error *err);
struct artifact *artifact_of_job(compiled_job *job, struct error *err);

/* From and to the bytes of an artifact file. The caller frees `.data`. */
bool artifact_has_magic(const void *bytes, size_t size);
struct artifact *artifact_decode(const void *bytes, size_t size, struct error *err);
ProtobufCBinaryData artifact_encode(const struct artifact *artifact);

/* Asks the daemon for the newest graph with this hash of either kind, or this kernel. */
struct artifact *artifact_find(compiled_client *client, const char *alias, struct error *err);

void artifact_free(struct artifact *artifact);

static inline void artifact_release(struct artifact **artifact)
{
    artifact_free(*artifact);
}

/* Writes the generated C into a directory, under the names that debuggers look for. */
bool artifact_write_sources(const struct artifact *artifact, const char *directory,
                            struct error *err);

/* The node's trace if it names a file and line, or else null. */
const Pb__Trace *artifact_source(const struct artifact *artifact, uint32_t node);

/* Puts a node's name, target and source line before the message. Returns false. */
bool artifact_blame(const struct artifact *artifact, uint32_t node, struct error *err);
