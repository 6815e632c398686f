/* What the commands that take a graph share: its options, and the ways to name one. */
#pragma once

#include "client/cli/cli.h"
#include "client/run/artifact.h"
#include "proto/graph.pb-c.h"

/* Rows for a command's options. */
#define GRAPH_OPTIONS                                                                             \
    { "graph", 0, "N", "take the Nth graph of a log, from 1" },                                   \
        { "rank", 0, "N", "take a graph of this rank of a log" },                                 \
        { "joint", 0, NULL, "add the backward graph" },                                           \
        { "annotate-gradient-sums", 0, NULL, "annotate sums of gradients as their producer is" }, \
        { "split-on", 0, "KEY", "also keep fusion within this annotation's values" },             \
    {                                                                                             \
        "only", 0, "KEY[=VALUE]", "compile the nodes so annotated; leave the rest to the host"    \
    }

#define TARGET_OPTION                                                                     \
    {                                                                                     \
        "target", 0, "NAME", "compile a graph for avx512, avx2 or sse2, not for this CPU" \
    }

/* Fills in a spec from those options. It borrows from `cli` and `text`. */
bool cli_graph_spec(const struct cli *cli, const char *text, size_t size, Pb__GraphSpec *spec,
                    struct error *err);

/* Submits the text of a graph with those options, without waiting. */
compiled_job *cli_submit_graph(struct cli *cli, const char *path, const char *text, size_t size,
                               struct error *err);

/* The artifact in a file, or compiled from the graph in a file. */
struct artifact *cli_artifact_of_file(struct cli *cli, const char *path, struct error *err);

/* The same; or, if there is no such file, the cached graph with that hash or kernel. */
struct artifact *cli_artifact(struct cli *cli, const char *name, struct error *err);

/* An allocated copy in which no character can steer a terminal or break a table. */
char *printable(const char *text);
