/* A compiled graph as data: read, checked and indexed, with its code not yet loaded.
 *
 * It never changes once it is read. Explaining a graph needs no more than this. */
#pragma once

#include <compiled_run.h>

#include "client/lib/client.h"
#include "client/run/scalars.h"
#include "client/run/storage.h"

#define AUTO_ARTIFACT CLEANUP(artifact_release)

/* The name of the list of steps, as a frame's file. */
#define STEPS_NAME_FORMAT UNIT_NAME_PREFIX "%s.steps"

#define ARTIFACT_BAD_CHECKSUM "the artifact is damaged or cut short: its checksum is wrong"

struct contents {
    const char *data; /* null for zeros */
    size_t size;
    bool present;
};

/* What a model's buffers hold before any run. */
struct weights {
    struct storage *owner; /* of their memory; null if that is borrowed */
    bool packed;           /* they include the results of the steps that run once */
    struct contents buffers[];
};

struct artifact {
    Pb__Artifact *message; /* with its module */
    const Pb__Plan *plan;
    struct weights *weights; /* null if the caller passes the attributes too */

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

/* For a message that did not unpack, or has another version than the one that is `known`. */
void artifact_report_unreadable(ProtobufCBinaryData bytes, uint32_t known, struct error *err);

/* Gives it `weights`, with no contents yet. */
bool artifact_start_weights(struct artifact *artifact, struct storage *owner, struct error *err);

/* The path of an input that is a tensor attribute, or else null. */
const char *artifact_attribute(const struct artifact *artifact, size_t input);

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
