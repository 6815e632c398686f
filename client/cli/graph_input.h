/* What the commands that take a graph share: its options, and the ways to name one. */
#pragma once

#include "client/cli/cli.h"
#include "client/model/build.h"

/* Groups of options: for reading a graph, and for compiling it. */
extern const struct cli_option graph_options[], target_options[];

/* The name of one of those that was given, or null. */
const char *cli_any_graph_option(const struct cli *cli);

/* Fills in a spec from those options, all but its graph. It borrows from `cli`. */
bool cli_graph_spec(const struct cli *cli, Pb__GraphSpec *spec, struct error *err);

/* The graph or model in a file, whose ending says which it is; "-" is standard input. */
compiled_model *cli_read_model(const char *path, struct error *err);

/* Submits the build's model with those options, without waiting. */
bool cli_start_build(struct cli *cli, struct build *build, const char *path, struct error *err);

/* The artifact in a file, or compiled from the graph in a file. */
struct artifact *cli_artifact_of_file(struct cli *cli, const char *path, struct error *err);

/* The same; or, if there is no such file, the cached graph with that hash or kernel. */
struct artifact *cli_artifact(struct cli *cli, const char *name, struct error *err);
