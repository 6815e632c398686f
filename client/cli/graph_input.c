#include "client/cli/graph_input.h"

#include "proto/protocol.h"

const struct cli_option graph_options[] = {
    { "graph", 0, "N", "take the Nth graph of a log, from 1" },
    { "rank", 0, "N", "take a graph of this rank of a log" },
    { "joint", 0, NULL, "add the backward graph" },
    { "annotate-gradient-sums", 0, NULL, "annotate sums of gradients as their producer is" },
    { "split-on", 0, "KEY", "also keep fusion within this annotation's values" },
    { "only", 0, "KEY[=VALUE]", "compile the nodes so annotated; leave the rest to the host" },
    { "freeze", 0, "PATTERN", "take these inputs, such as 'p_*', to be the same in every run" },
    { 0 },
};

const struct cli_option target_options[] = {
    { "target", 0, "NAME", "compile a graph for a target such as avx2, not for this CPU" },
    { 0 },
};

const char *cli_any_graph_option(const struct cli *cli)
{
    return cli_any_of(cli, graph_options) ?: cli_any_of(cli, target_options);
}

static bool refuse_graph_options(const struct cli *cli, const char *name, struct error *err)
{
    const char *option = cli_any_graph_option(cli);
    return !option || error_set(err, ERR_USAGE,
                                "%s is compiled already, so --%s cannot apply to it", name, option);
}

bool cli_graph_spec(const struct cli *cli, const char *text, size_t size, Pb__GraphSpec *spec,
                    struct error *err)
{
    *spec = (Pb__GraphSpec)PB__GRAPH_SPEC__INIT;
    spec->text = (ProtobufCBinaryData){ size, (uint8_t *)text };
    spec->has_graph = cli_value(cli, "graph") != NULL;
    spec->has_rank = cli_value(cli, "rank") != NULL;
    spec->has_joint = spec->joint = cli_flag(cli, "joint");
    spec->has_annotate_gradient_sums = spec->annotate_gradient_sums =
        cli_flag(cli, "annotate-gradient-sums");
    spec->split_on = (char **)cli_values(cli, "split-on");
    spec->n_split_on = g_strv_length(spec->split_on);
    spec->only = (char **)cli_values(cli, "only");
    spec->n_only = g_strv_length(spec->only);
    spec->freeze = (char **)cli_values(cli, "freeze");
    spec->n_freeze = g_strv_length(spec->freeze);
    spec->target = (char *)cli_value(cli, "target");
    return cli_count(cli, "graph", &spec->graph, err) && cli_index(cli, "rank", &spec->rank, err);
}

compiled_job *cli_submit_graph(struct cli *cli, const char *path, const char *text, size_t size,
                               struct error *err)
{
    Pb__GraphSpec spec;
    compiled_client *client;
    if (!cli_graph_spec(cli, text, size, &spec, err) || !(client = cli_client(cli, err)))
        return NULL;
    return client_submit(client, JOB_KIND_GRAPH, path, &spec, err);
}

static struct artifact *compile(struct cli *cli, const char *path, const char *text, size_t size,
                                struct error *err)
{
    AUTO_JOB compiled_job *job = cli_submit_graph(cli, path, text, size, err);
    if (!job)
        return NULL;
    if (cli_wait(job, err))
        return artifact_of_job(job, err);
    error_prefix(err, "%s", path);
    return NULL;
}

struct artifact *cli_artifact_of_file(struct cli *cli, const char *path, struct error *err)
{
    size_t size;
    AUTO_FREE char *bytes = cli_read_input(path, &size, err);
    if (!bytes)
        return NULL;
    if (!artifact_has_magic(bytes, size))
        return compile(cli, path, bytes, size, err);
    if (!refuse_graph_options(cli, path, err))
        return NULL;
    struct artifact *artifact = artifact_decode(bytes, size, err);
    if (!artifact)
        error_prefix(err, "%s", path);
    return artifact;
}

struct artifact *cli_artifact(struct cli *cli, const char *name, struct error *err)
{
    if (g_str_equal(name, "-") || g_file_test(name, G_FILE_TEST_EXISTS))
        return cli_artifact_of_file(cli, name, err);
    compiled_client *client = cli_client(cli, err);
    AUTO_ARTIFACT struct artifact *artifact = client ? artifact_find(client, name, err) : NULL;
    if (!artifact && err->code == ERR_NOT_FOUND)
        error_set(err, ERR_NOT_FOUND, "%s is no file, nor a hash or kernel of a cached graph",
                  name);
    return artifact && refuse_graph_options(cli, name, err) ? TAKE(artifact) : NULL;
}
