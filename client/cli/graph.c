/* compilectl graph: prints a graph, as it was read or after the passes on FX graphs. */
#include "client/cli/graph_input.h"
#include "client/run/artifact_file.h"
#include "proto/protocol.h"

static bool print_graph(struct cli *cli, struct error *err)
{
    if (cli->json && cli_flag(cli, "list"))
        return error_set(err, ERR_USAGE, "--list has no JSON form");
    const char *path = cli->arguments[0];
    if (artifact_is_file(path))
        return error_set(err, ERR_INPUT, "%s is an artifact, which `compilectl explain` shows",
                         path);
    AUTO_MODEL compiled_model *model = cli_read_model(path, err);
    Pb__GraphSpec spec;
    compiled_client *client;
    if (!model || !cli_graph_spec(cli, &spec, err) || !(client = cli_client(cli, err)))
        return false;
    spec.text = model->graph;
    MESSAGE_SET(&spec, syntax, model->syntax);
    MESSAGE_SET(&spec, functionalize, cli_flag(cli, "functionalize"));
    MESSAGE_SET(&spec, format,
                cli_flag(cli, "list") ? PB__GRAPH_SPEC__FORMAT__LIST
                : cli->json           ? PB__GRAPH_SPEC__FORMAT__DOCUMENT
                                      : PB__GRAPH_SPEC__FORMAT__TEXT);

    AUTO_JOB compiled_job *job = client_submit(client, JOB_KIND_GRAPH_PRINT, path, &spec, err);
    if (!job || !cli_wait(job, err))
        return error_prefix(err, "%s", path);
    ProtobufCBinaryData printed = client_product(job)->detail;
    fwrite(printed.data, 1, printed.len, stdout);
    return true;
}

static const struct cli_option options[] = {
    { "functionalize", 0, NULL, "replace in-place ops and writes through views by pure ones" },
    { "list", 0, NULL, "list the graphs in a log" },
    { 0 },
};

const struct cli_command graph_command = {
    .name = "graph",
    .usage = "GRAPH [--functionalize] [--joint] [--json]",
    .summary = "print a graph, as text or as its JSON document",
    .details = "GRAPH is a JSON document, what print_readable() printed, a log or a .pt2 file;\n- "
               "is standard input.",
    .options = { options, graph_options },
    .min_arguments = 1,
    .max_arguments = 1,
    .run = print_graph,
};
