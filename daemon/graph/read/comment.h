/* The comments that give the metadata of the nodes below them:
 *
 *     # Annotation: {'pp_stage': 0} File: model.py:12 in forward, code: y = x.sin() */
#pragma once

#include "daemon/graph/ir/graph.h"
#include "daemon/graph/ir/regions.h"

struct comment_reader {
    struct graph *graph;
    const struct steering *steering; /* or null */

    /* The latest annotations and their text, which the next comment is likely to repeat. */
    json_t *annotations;
    const char *text;
    size_t length;
};

/* Reads the comment at `*cursor` into `meta`, which any other comment leaves as it is. Fails, with
 * the cursor at the fault, where a value that steers was cut short. */
bool comment_read(struct comment_reader *reader, const char **cursor, struct metadata *meta,
                  struct error *err);

void comment_write(GString *out, const struct metadata *meta, bool sort_keys);
