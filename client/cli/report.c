/* compilectl report: one page with source, graph and generated code side by side.
 *
 * The page is a fixed template and one JSON value. Its script puts text on the page only as text.
 */
#include "client/cli/account.h"
#include "client/cli/graph_input.h"
#include "shared/io.h"

static const unsigned char page[] = {
#include "client/cli/embedded/report.html.inc"
};

static const unsigned char style[] = {
#include "client/cli/embedded/report.css.inc"
};

static const unsigned char script[] = {
#include "client/cli/embedded/report.js.inc"
};

/* { FILE: { LINE: text } }, from the traces alone. The page gets passed on, and the files may hold
 * what the graph's owner never meant to share. */
static json_t *sources(const Pb__Artifact *message)
{
    json_t *files = json_object();
    for (size_t i = 0; i < message->n_traces; i++) {
        const Pb__Trace *trace = message->traces[i];
        if (!trace->file)
            continue;
        if (!json_object_get(files, trace->file))
            json_object_set_new(files, trace->file, json_object());
        g_autofree char *line = g_strdup_printf("%u", trace->line);
        json_object_set_new(json_object_get(files, trace->file), line,
                            json_string(trace->code ? trace->code : ""));
    }
    return files;
}

static json_t *step_with_origins(const struct artifact *artifact, size_t index)
{
    const Pb__Step *step = artifact->plan->steps[index];
    json_t *account = account_step(artifact, index), *origins = json_array();
    for (size_t i = 0; i < step->n_origins; i++)
        json_array_append_new(origins, json_pack("{s:i, s:o}", "node", (int)step->origins[i],
                                                 "lines", account_lines(artifact, index, i)));
    json_object_set_new(account, "origins", origins);
    return account;
}

/* Nodes share traces and annotations, so each has only indexes into those lists. */
static json_t *list_nodes(const Pb__Artifact *message)
{
    json_t *nodes = json_array();
    for (size_t i = 0; i < message->n_nodes; i++) {
        const Pb__Origin *node = message->nodes[i];
        json_array_append_new(
            nodes, json_pack("{s:s, s:s, s:s, s:o*, s:o*, s:o*}", "name", node->name, "target",
                             node->target, "statement", node->statement, "backward",
                             node->backward ? json_true() : NULL, "trace",
                             node->has_trace ? json_integer(node->trace) : NULL, "annotations",
                             node->has_annotations ? json_integer(node->annotations) : NULL));
    }
    return nodes;
}

static json_t *report_data(const struct artifact *artifact, const char *title)
{
    const Pb__Artifact *message = artifact->message;
    json_t *traces = json_array(), *annotations = json_array(), *steps = json_array();
    for (size_t i = 0; i < message->n_traces; i++)
        json_array_append_new(traces, account_trace(message->traces[i]));
    for (size_t i = 0; i < message->n_annotations; i++)
        json_array_append_new(annotations, json_pack("o?", json_loads(message->annotations[i],
                                                                      JSON_ALLOW_NUL, NULL)));
    for (size_t i = 0; i < artifact->plan->n_steps; i++)
        json_array_append_new(steps, step_with_origins(artifact, i));
    g_autofree char *valid_title = g_utf8_make_valid(title, -1);
    json_t *data = account_hashes(artifact);
    json_object_set_new(data, "title", json_string(valid_title));
    json_object_set_new(data, "sources", sources(message));
    json_object_set_new(data, "nodes", list_nodes(message));
    json_object_set_new(data, "traces", traces);
    json_object_set_new(data, "annotations", annotations);
    json_object_set_new(data, "steps", steps);
    json_object_set_new(data, "units", account_units(artifact));
    return data;
}

/* With no "<" in it, the data cannot end its element. It goes in last, so that nothing in it is
 * taken for a marker. */
static char *render(const json_t *data)
{
    AUTO_FREE char *json = json_dumps(data, JSON_COMPACT);
    g_auto(GStrv) parts = g_strsplit(json, "<", -1);
    g_autofree char *escaped = g_strjoinv("\\u003c", parts);
    GString *html = g_string_new((const char *)page);
    g_string_replace(html, "@STYLE@", (const char *)style, 1);
    g_string_replace(html, "@SCRIPT@", (const char *)script, 1);
    g_string_replace(html, "@DATA@", escaped, 1);
    return g_string_free(html, false);
}

static bool report(struct cli *cli, struct error *err)
{
    const char *path = cli_value(cli, "output");
    if (!cli_check_output(path, (const char *const *)cli->arguments, err))
        return false;
    AUTO_ARTIFACT struct artifact *artifact = cli_artifact(cli, cli->arguments[0], err);
    if (!artifact)
        return false;
    AUTO_JSON json_t *data = report_data(artifact, cli->arguments[0]);
    AUTO_FREE char *text = cli->json ? json_dumps(data, JSON_COMPACT) : render(data);
    if (path)
        return io_replace_file(path, text, strlen(text), 0666, err);
    puts(text);
    return true;
}

static const struct cli_option options[] = {
    { "output", 'o', "FILE", "where to write the page; by default standard output" },
    { 0 },
};

const struct cli_command report_command = {
    .name = "report",
    .usage = "GRAPH [-o PAGE.html]",
    .summary = "write a page that links source, graph and generated code",
    .details =
        "GRAPH is a graph's file, an artifact, or the hash of a cached graph. The page needs "
        "no\nother file and no network. It quotes only the source lines that the graph holds.",
    .options = { options, graph_options, target_options },
    .min_arguments = 1,
    .max_arguments = 1,
    .run = report,
};
