/* compilectl why: what made a job miss the cache. */
#include <stdio.h>

#include "client/cli/cli.h"
#include "client/cli/table.h"

static void print_lines(const json_t *change, const char *side, int indent)
{
    const json_t *lines = json_object_get(change, side);
    if (json_array_size(lines) == 0)
        printf("%*s%s: (none)\n", indent, "", side);
    for (size_t i = 0; i < json_array_size(lines); i++)
        printf("%*s%s: %s\n", indent, "", side, json_string_value(json_array_get(lines, i)));
}

static void print_change(const json_t *change, int indent)
{
    printf("%*s%s", indent, "", cli_string(change, "part"));
    bool is_list = g_str_equal(cli_string(change, "part"), "flags");
    if (json_object_get(change, "line") && !is_list)
        printf(", line %.0f", cli_number(change, "line"));
    putchar('\n');
    print_lines(change, "old", indent + 2);
    print_lines(change, "new", indent + 2);
}

static void print_job(const json_t *job, int indent)
{
    const char *label = cli_string(job, "label");
    printf("%*s%s%s%s%s (%.*s) ", indent, "", indent ? "stage " : "", cli_string(job, "kind"),
           *label ? " " : "", label, SHORT_KEY_LENGTH, cli_string(job, "key"));
    struct unit_text age = format_age(cli_number(job, "ended_us"));
    if (json_object_get(job, "reason"))
        printf("missed %s ago: %s\n", age.text, cli_string(job, "reason"));
    else
        printf("did not miss: %s ago its source was \"%s\"\n", age.text, cli_string(job, "source"));

    const json_t *changes = json_object_get(job, "changes");
    for (size_t i = 0; i < json_array_size(changes); i++)
        print_change(json_array_get(changes, i), indent + 2);
    if (json_object_get(job, "error"))
        printf("%*sit failed: %s\n", indent + 2, "", cli_string(job, "error"));

    const json_t *stages = json_object_get(job, "stages");
    for (size_t i = 0; i < json_array_size(stages); i++)
        print_job(json_array_get(stages, i), indent + 2);
}

static bool run_why(struct cli *cli, struct error *err)
{
    AUTO_JSON json_t *job = cli_report(cli, PB__COMMAND__WHY, cli->arguments[0], err);
    if (!job)
        return false;
    if (cli->json) {
        cli_print_json(job);
        return true;
    }
    print_job(job, 0);
    if (cli_number(job, "hits_since") > 0)
        printf("hits since then: %.0f\n", cli_number(job, "hits_since"));
    return true;
}

const struct cli_command why_command = {
    .name = "why",
    .usage = "[FILE | LABEL | KEY]",
    .summary = "name what made a job miss the cache",
    .details = "Explains the latest miss of that job, or of any job, with the old and new values "
               "of what changed.\nThe first four characters of a key are enough.",
    .max_arguments = 1,
    .run = run_why,
};
