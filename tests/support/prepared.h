/* Graphs after the passes on FX graphs, without a daemon. What these return belongs to the sandbox.
 * The arguments after `text` initialise fields of the spec: PREPARED(box, text, .joint = true). */
#pragma once

#include "daemon/graph/compile.h"
#include "tests/support/graphs.h"

#define SPEC(...)                                                                 \
    (Pb__GraphSpec)                                                               \
    {                                                                             \
        .base = PROTOBUF_C_MESSAGE_INIT(&pb__graph_spec__descriptor), __VA_ARGS__ \
    }
#define PREPARED(box, text, ...) sandbox_graph(box, text, SPEC(__VA_ARGS__))
#define REFUSAL(box, text, ...) sandbox_graph_error(box, text, SPEC(__VA_ARGS__))
#define HASHES(box, text, ...) sandbox_hashes(box, text, SPEC(__VA_ARGS__))

struct graph *sandbox_graph(struct sandbox *box, const char *text, Pb__GraphSpec spec);

/* The message for a graph that must be refused. */
const char *sandbox_graph_error(struct sandbox *box, const char *text, Pb__GraphSpec spec);

struct hashes {
    const char *graph;
    const char *metadata;
};
struct hashes sandbox_hashes(struct sandbox *box, const char *text, Pb__GraphSpec spec);

const char *sandbox_printed(struct sandbox *box, const struct graph *graph);
const char *sandbox_document(struct sandbox *box, const struct graph *graph);

/* A line for each call: its op's short name and its annotations, as in "sin {'pp_stage': 0}". */
const char *sandbox_annotations(struct sandbox *box, const struct graph *graph);

/* The one call of that target. */
const struct node *only_call(const struct graph *graph, const char *target);

/* `text` with every `from` replaced, of which there must be one. */
const char *sandbox_replace(struct sandbox *box, const char *text, const char *from,
                            const char *to);
