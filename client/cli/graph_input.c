#include "client/cli/graph_input.h"

#include "client/run/artifact_file.h"

const struct cli_option graph_options[] = {
    { "graph", 0, "N", "take the Nth graph of a log, from 1" },
    { "rank", 0, "N", "take a graph of this rank of a log" },
    { "joint", 0, NULL, "add the backward graph" },
    { "half", 0, "forward|backward", "split the joint graph, and take this half" },
    { "annotate-gradient-sums", 0, NULL, "annotate sums of gradients as their producer is" },
    { "split-on", 0, "KEY", "also keep fusion within this annotation's values" },
    { "only", 0, "KEY[=VALUE]", "compile the nodes so annotated; leave the rest to the host" },
    { "freeze", 0, "PATTERN", "take these inputs, such as 'p_*', to be the same in every run" },
    { 0 },
};

const struct cli_option target_options[] = {
    { "target", 0, "NAMES", "compile a graph for targets such as avx512,avx2, not for this CPU" },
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

bool cli_graph_spec(const struct cli *cli, Pb__GraphSpec *spec, struct error *err)
{
    *spec = (Pb__GraphSpec)PB__GRAPH_SPEC__INIT;
    spec->has_graph = cli_value(cli, "graph") != NULL;
    spec->has_rank = cli_value(cli, "rank") != NULL;
    spec->has_joint = spec->joint = cli_flag(cli, "joint");
    spec->has_annotate_gradient_sums = spec->annotate_gradient_sums =
        cli_flag(cli, "annotate-gradient-sums");
    const char *half = cli_value(cli, "half");
    if (half && !g_str_equal(half, "forward") && !g_str_equal(half, "backward"))
        return error_set(err, ERR_USAGE, "--half takes forward or backward");
    if (half)
        MESSAGE_SET(spec, half,
                    *half == 'f' ? PB__GRAPH_SPEC__HALF__FORWARD : PB__GRAPH_SPEC__HALF__BACKWARD);
    spec->split_on = (char **)cli_values(cli, "split-on");
    spec->n_split_on = g_strv_length(spec->split_on);
    spec->only = (char **)cli_values(cli, "only");
    spec->n_only = g_strv_length(spec->only);
    spec->freeze = (char **)cli_values(cli, "freeze");
    spec->n_freeze = g_strv_length(spec->freeze);
    return cli_count(cli, "graph", &spec->graph, err) && cli_index(cli, "rank", &spec->rank, err);
}

static bool has_ending(const char *path, const char *ending)
{
    g_autofree char *lowered = g_ascii_strdown(path, -1);
    return g_str_has_suffix(lowered, ending);
}

compiled_model *cli_read_model(const char *path, struct error *err)
{
    if (has_ending(path, ".pt2"))
        return compiled_model_open(path, public_error(err));
    size_t size;
    char *text = cli_read_input(path, &size, err);
    if (text && g_str_has_prefix(text, ZIP_MAGIC)) {
        free(text);
        error_set(err, ERR_INPUT, "%s is a zip archive; one from torch.export must end in .pt2",
                  path);
        return NULL;
    }
    Pb__GraphSpec__Syntax syntax = has_ending(path, ".json")
                                       ? PB__GRAPH_SPEC__SYNTAX__JSON_DOCUMENT
                                       : PB__GRAPH_SPEC__SYNTAX__PRINTED_OR_DOCUMENT;
    return text ? model_of_text(text, size, syntax, err) : NULL;
}

/* Several --target options make one list. */
bool cli_start_build(struct cli *cli, struct build *build, const char *path, struct error *err)
{
    Pb__GraphSpec spec;
    compiled_client *client;
    if (!cli_graph_spec(cli, &spec, err) || !(client = cli_client(cli, err)))
        return false;
    g_autofree char *targets = g_strjoinv(",", (char **)cli_values(cli, "target"));
    spec.target = cli_value(cli, "target") ? targets : NULL;
    return build_start(build, client, spec, path, err);
}

static struct artifact *compile(struct cli *cli, const char *path, const compiled_model *model,
                                struct error *err)
{
    AUTO_BUILD struct build build = { .model = model, .allows_callbacks = true };
    if (!cli_start_build(cli, &build, path, err))
        return NULL;
    struct artifact *artifact =
        cli_wait(build.jobs[0], err) ? build_best_artifact(&build, err) : NULL;
    if (!artifact)
        error_prefix(err, "%s", path);
    return artifact;
}

struct artifact *cli_artifact_of_file(struct cli *cli, const char *path, struct error *err)
{
    if (!g_str_equal(path, "-") && artifact_is_file(path))
        return refuse_graph_options(cli, path, err) ? artifact_open(path, err) : NULL;
    AUTO_MODEL compiled_model *model = cli_read_model(path, err);
    if (!model)
        return NULL;

    /* An artifact that comes through a pipe shows only once it has been read. */
    if (!artifact_has_magic(model->graph.data, model->graph.len))
        return compile(cli, path, model, err);
    if (!refuse_graph_options(cli, path, err))
        return NULL;
    struct artifact *artifact = artifact_decode(model->graph.data, model->graph.len, err);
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
