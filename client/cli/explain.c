/* compilectl explain: from generated code to nodes, annotations and source lines, and back. */
#include "client/cli/account.h"
#include "client/cli/graph_input.h"
#include "client/cli/table.h"
#include "client/run/provenance.h"
#include "shared/io.h"

struct query {
    const struct artifact *artifact;
    const char *subject;
    bool is_place;
    struct place place;
    json_t *units;
};

/* FILE:LINE, where FILE is the name of generated code. */
static bool parse_generated_line(const char *text, struct place *place)
{
    const char *rest = place_parse(text, place);
    guint64 line = 0;
    if (!rest || *rest != ':' || !g_ascii_string_to_unsigned(rest + 1, 10, 1, INT_MAX, &line, NULL))
        return false;
    place->line = line;
    return true;
}

static bool has_annotation(const char *annotations, const char *subject)
{
    AUTO_JSON json_t *all = json_loads(annotations, JSON_ALLOW_NUL, NULL);
    for (void *it = json_object_iter(all); it; it = json_object_iter_next(all, it)) {
        g_autofree char *text =
            annotation_text(json_object_iter_key(it), json_object_iter_value(it));
        if (g_str_equal(subject, text) || g_str_equal(subject, json_object_iter_key(it)))
            return true;
    }
    return false;
}

/* FILE:LINE is any frame of the trace. FILE may leave out directories. */
static bool has_frame(const char *trace, const char *subject)
{
    const char *colon = strrchr(subject, ':');
    if (!colon)
        return false;
    g_autofree char *frame =
        g_strdup_printf("%.*s\", line %s", (int)(colon - subject), subject, colon + 1);
    for (const char *at = trace; (at = strstr(at, frame)); at++) {
        if (at > trace && strchr("\"/", at[-1]) && !g_ascii_isdigit(at[strlen(frame)]))
            return true;
    }
    return false;
}

/* Each trace and each set of annotations is searched once, however many nodes have it. */
static void find_nodes(const Pb__Artifact *message, const char *subject, bool *wanted)
{
    g_autofree bool *traces = g_new(bool, message->n_traces + 1);
    g_autofree bool *annotations = g_new(bool, message->n_annotations + 1);
    for (size_t i = 0; i < message->n_traces; i++)
        traces[i] = has_frame(message->traces[i]->text, subject);
    for (size_t i = 0; i < message->n_annotations; i++)
        annotations[i] = has_annotation(message->annotations[i], subject);
    for (size_t i = 0; i < message->n_nodes; i++) {
        const Pb__Origin *node = message->nodes[i];
        wanted[i] = g_str_equal(subject, node->name) || (node->has_trace && traces[node->trace]) ||
                    (node->has_annotations && annotations[node->annotations]);
    }
}

static bool is_about_step(const struct query *query, size_t step)
{
    if (query->is_place)
        return place_is_in_step(query->artifact, &query->place, step);
    return g_str_equal(query->subject, query->artifact->steps[step].name);
}

static json_t *node_with_code(const struct query *query, size_t index, size_t position)
{
    const Pb__Plan *plan = query->artifact->plan;
    const Pb__Step *step = plan->steps[index];
    AUTO_JSON json_t *numbers = account_lines(query->artifact, index, position);
    json_t *node = account_node(query->artifact, step->origins[position]), *lines = json_array();
    for (size_t i = 0; i < json_array_size(numbers); i++) {
        json_t *number = json_array_get(numbers, i);
        json_t *unit = json_array_get(query->units, plan->kernels[step->call->kernel]->unit);
        json_array_append_new(lines,
                              json_pack("{s:O, s:O?}", "line", number, "text",
                                        json_array_get(unit, json_integer_value(number) - 1)));
    }
    json_object_set_new(node, "lines", lines);
    return node;
}

static void add_step(const struct query *query, size_t index, const bool *wanted, bool *shown,
                     json_t *steps)
{
    const Pb__Step *step = query->artifact->plan->steps[index];
    bool whole = is_about_step(query, index);
    AUTO_JSON json_t *nodes = json_array();
    for (size_t i = 0; i < step->n_origins; i++) {
        bool here = whole && (!query->is_place ||
                              place_has_origin(query->artifact, &query->place, index, i));
        if (here || wanted[step->origins[i]]) {
            json_array_append_new(nodes, node_with_code(query, index, i));
            shown[step->origins[i]] = true;
        }
    }
    if (whole || json_array_size(nodes) > 0) {
        json_t *account = account_step(query->artifact, index);
        json_object_set(account, "nodes", nodes);
        json_array_append_new(steps, account);
    }
}

static json_t *answer(const struct query *query)
{
    const struct artifact *artifact = query->artifact;
    size_t node_count = artifact->message->n_nodes;
    g_autofree bool *wanted = g_new0(bool, node_count + 1);
    g_autofree bool *shown = g_new0(bool, node_count + 1);
    if (!query->is_place)
        find_nodes(artifact->message, query->subject, wanted);

    json_t *steps = json_array(), *without_code = json_array();
    for (size_t i = 0; i < artifact->plan->n_steps; i++)
        add_step(query, i, wanted, shown, steps);
    for (size_t i = 0; i < node_count; i++) {
        if (wanted[i] && !shown[i])
            json_array_append_new(without_code, account_node(artifact, i));
    }
    json_t *result = account_hashes(artifact);
    json_object_set_new(result, "steps", steps);
    json_object_set_new(result, "without_code", without_code);
    return result;
}

static void print_indented(int indent, const char *text)
{
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_autofree char *safe = printable(*line);
        if (*safe)
            printf("%*s%s\n", indent, "", safe);
    }
}

static void print_node(const json_t *node)
{
    print_indented(2, cli_string(node, "statement"));
    const json_t *annotations = json_object_get(node, "annotations");
    if (json_object_size(annotations) > 0) {
        AUTO_FREE char *text = json_dumps(annotations, 0);
        print_indented(6, text);
    }
    print_indented(4, cli_string(node, "stack_trace"));
    const json_t *lines = json_object_get(node, "lines");
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const json_t *line = json_array_get(lines, i);
        const char *text = cli_string(line, "text");
        printf("%9.0f | %s\n", cli_number(line, "line"), text + strspn(text, " "));
    }
}

static void print_nodes(const json_t *nodes)
{
    for (size_t i = 0; i < json_array_size(nodes); i++)
        print_node(json_array_get(nodes, i));
}

static void print_hashes(const json_t *result)
{
    printf("graph hash     %s\nmetadata hash  %s\n", cli_string(result, "graph_hash"),
           cli_string(result, "metadata_hash"));
}

static void print_answer(const json_t *result)
{
    const json_t *steps = json_object_get(result, "steps");
    const json_t *without_code = json_object_get(result, "without_code");
    print_hashes(result);
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        g_autofree char *name = printable(cli_string(step, "name"));
        printf("\nstep %.0f, in region %.0f%s: %s %s\n", cli_number(step, "step"),
               cli_number(step, "region"), json_object_get(step, "once") ? ", run once" : "",
               cli_string(step, "kind"), name);
        if (json_object_get(step, "file"))
            printf("%s:%.0f-%.0f\n", cli_string(step, "file"), cli_number(step, "first_line"),
                   cli_number(step, "last_line"));
        print_nodes(json_object_get(step, "nodes"));
    }
    if (json_array_size(without_code) > 0)
        puts("\nwith no code of their own");
    print_nodes(without_code);
}

static bool explain_subject(struct cli *cli, const struct artifact *artifact, const char *subject,
                            struct error *err)
{
    AUTO_JSON json_t *units = account_units(artifact);
    struct query query = { .artifact = artifact, .subject = subject, .units = units };
    query.is_place = parse_generated_line(subject, &query.place);
    if (query.is_place && !g_str_equal(query.place.hash.text, artifact->message->metadata_hash) &&
        !g_str_equal(query.place.hash.text, artifact->message->graph_hash))
        return error_set(err, ERR_INPUT, "%s is a line of another graph", subject);

    AUTO_JSON json_t *result = answer(&query);
    if (json_array_size(json_object_get(result, "steps")) == 0 &&
        json_array_size(json_object_get(result, "without_code")) == 0)
        return error_set(err, ERR_NOT_FOUND,
                         query.is_place ? "%s is in no kernel; for a line of a helper, give the "
                                          "name of the kernel that it is inlined in"
                                        : "%s is no kernel, node, source line or annotation of "
                                          "this graph",
                         subject);
    if (cli->json)
        cli_print_json(result);
    else
        print_answer(result);
    return true;
}

static json_t *overview(const struct artifact *artifact)
{
    json_t *regions = json_array(), *steps = json_array();
    for (size_t i = 0; i < artifact->plan->n_regions; i++)
        json_array_append_new(regions, json_loads(artifact->regions[i], JSON_ALLOW_NUL, NULL));
    for (size_t i = 0; i < artifact->plan->n_steps; i++) {
        const Pb__Step *step = artifact->plan->steps[i];
        json_t *account = account_step(artifact, i), *nodes = json_array();
        for (size_t k = 0; k < step->n_origins; k++)
            json_array_append_new(nodes, account_node(artifact, step->origins[k]));
        json_object_set_new(account, "nodes", nodes);
        json_array_append_new(steps, account);
    }
    json_t *result = account_hashes(artifact);
    json_object_set_new(result, "regions", regions);
    json_object_set_new(result, "steps", steps);
    return result;
}

static void print_overview(const struct artifact *artifact)
{
    AUTO_JSON json_t *hashes = account_hashes(artifact);
    print_hashes(hashes);
    putchar('\n');
    struct table *table = table_new(">REGION\tSTEERING");
    for (size_t i = 0; i < artifact->plan->n_regions; i++)
        table_row(table, "%zu\t%s", i, artifact->regions[i]);
    table_print(table);

    putchar('\n');
    table = table_new(">STEP\t>REGION\tKERNEL OR HOST OP\tNODES");
    for (size_t i = 0; i < artifact->plan->n_steps; i++) {
        const compiled_step *step = &artifact->steps[i];
        g_autoptr(GString) names = g_string_new(NULL);
        for (size_t k = 0; k < step->node_count; k++)
            g_string_append_printf(names, "%s%s", k > 0 ? " " : "", step->nodes[k]->name);
        table_row(table, "%zu\t%zu\t%s%s\t%s", step->line, step->region, step->name,
                  step->once ? " (once)" : "", names->str);
    }
    table_print(table);
}

static bool augment_frames(struct cli *cli, const char *path, struct error *err)
{
    AUTO_FREE char *text = g_str_equal(path, "-")
                               ? io_read_all(STDIN_FILENO, SIZE_MAX / 2, NULL, err)
                               : io_read_file(path, SIZE_MAX / 2, NULL, err);
    compiled_client *client = text ? cli_client(cli, err) : NULL;
    if (!client)
        return false;
    size_t count;
    AUTO_FREE char *augmented = compiled_augment(client, text, &count, public_error(err));
    if (!augmented)
        return error_prefix(err, "%s", path);
    puts(augmented);
    fprintf(stderr, "frames augmented: %zu\n", count);
    return true;
}

static bool has_kernel(const struct artifact *artifact, const char *symbol)
{
    for (size_t i = 0; i < artifact->plan->n_kernels; i++) {
        if (g_str_equal(artifact->plan->kernels[i]->symbol, symbol))
            return true;
    }
    return false;
}

static bool write_sources(const struct artifact *artifact, const char *directory, struct error *err)
{
    if (g_mkdir_with_parents(directory, 0777) < 0)
        return error_set_errno(err, "cannot create %s", directory);
    return artifact_write_sources(artifact, directory, err);
}

static bool explain(struct cli *cli, struct error *err)
{
    const char *first = cli->arguments[0], *subject = cli->arguments[1];
    if (cli_flag(cli, "frames"))
        return subject ? error_set(err, ERR_USAGE, "--frames takes one file")
                       : augment_frames(cli, first, err);

    struct place place;
    bool is_line = !subject && parse_generated_line(first, &place);
    AUTO_ARTIFACT struct artifact *artifact =
        cli_artifact(cli, is_line ? place.hash.text : first, err);
    const char *directory = cli_value(cli, "sources");
    if (!artifact || (directory && !write_sources(artifact, directory, err)))
        return false;
    if (subject || is_line || has_kernel(artifact, first))
        return explain_subject(cli, artifact, subject ? subject : first, err);
    if (cli->json) {
        AUTO_JSON json_t *result = overview(artifact);
        cli_print_json(result);
    } else {
        print_overview(artifact);
    }
    return true;
}

static const struct cli_option options[] = {
    { "frames", 0, NULL, "print a JSON profile or memory snapshot with its frames' nodes added" },
    { "sources", 0, "DIR", "also write the generated C there" },
    { 0 },
};

const struct cli_command explain_command = {
    .name = "explain",
    .usage = "GRAPH [SUBJECT] | KERNEL | GENERATED_FILE:LINE | --frames FILE",
    .summary = "map generated code to nodes, annotations and source, and back",
    .details =
        "GRAPH is a graph's file, an artifact, or the hash of a cached graph. Alone, it lists "
        "the\nregions and steps. SUBJECT is a kernel, a generated line, a node, a line of "
        "your source\n(model.py:12) or an annotation (KEY or KEY=VALUE). A KERNEL alone "
        "means the newest cached\ngraph that has one of that name.",
    .options = { options, graph_options, target_options },
    .min_arguments = 1,
    .max_arguments = 2,
    .run = explain,
};
