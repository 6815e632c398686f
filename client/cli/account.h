/* A compiled graph's provenance as JSON, which `explain` prints and `report` embeds. */
#pragma once

#include <jansson.h>

#include "client/run/artifact.h"

/* Each returns a value that the caller owns. */

/* `graph_hash` and `metadata_hash`. */
json_t *account_hashes(const struct artifact *artifact);

/* An object, which may be empty. */
json_t *account_annotations(const struct artifact *artifact, uint32_t node);

/* The whole `stack_trace`, and its last frame as `source`. */
json_t *account_trace(const Pb__Trace *trace);

/* Its name, op, target, statement and annotations, and what is known of its source. */
json_t *account_node(const struct artifact *artifact, uint32_t node);

/* Its number, kind, name and region, and for a kernel the file and lines; but not its nodes. */
json_t *account_step(const struct artifact *artifact, size_t step);

/* The numbers of the generated lines for one of a step's origins. */
json_t *account_lines(const struct artifact *artifact, size_t step, size_t position);

/* The generated C: for each unit, an array of its lines. */
json_t *account_units(const struct artifact *artifact);

/* An annotation as people write it, KEY=VALUE, with a string bare. Free it with g_free(). */
char *annotation_text(const char *key, const json_t *value);
