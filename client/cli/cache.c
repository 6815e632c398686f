/* compilectl cache: what the cache holds, and its upkeep. */
#include <stdio.h>

#include "client/cli/cli.h"
#include "client/cli/table.h"
#include "shared/units.h"

static void print_counters(json_t *counters)
{
    struct table *table = table_new("COUNTER\t>VALUE");
    const char *name;
    json_t *value;
    json_object_foreach(counters, name, value)
    {
        g_autofree char *words = g_strdelimit(g_strdup(name), "_", ' ');
        json_int_t count = json_integer_value(value);
        if (g_str_has_suffix(name, "_us"))
            table_row(table, "%.*s\t%s", (int)(strlen(name) - strlen("_us")), words,
                      format_duration(count).text);
        else
            table_row(table, "%s\t%" JSON_INTEGER_FORMAT, words, count);
    }
    table_print(table);
}

static void print_stats(const json_t *stats)
{
    printf("%s: %.0f entries, %s of %s\n\n", cli_string(stats, "directory"),
           cli_number(stats, "entries"), format_size(cli_number(stats, "size")).text,
           format_size(cli_number(stats, "size_limit")).text);
    const json_t *kinds = json_object_get(stats, "kinds");
    if (json_array_size(kinds) > 0) {
        struct table *table = table_new("KIND\t>ENTRIES\t>SIZE");
        for (size_t i = 0; i < json_array_size(kinds); i++) {
            const json_t *kind = json_array_get(kinds, i);
            table_row(table, "%s\t%.0f\t%s", cli_string(kind, "kind"), cli_number(kind, "entries"),
                      format_size(cli_number(kind, "size")).text);
        }
        table_print(table);
        putchar('\n');
    }
    print_counters(json_object_get(stats, "counters"));
}

static void print_entries(const json_t *report)
{
    const json_t *entries = json_object_get(report, "entries");
    struct table *table = table_new("KEY\tKIND\t>SIZE\t>COST\t>HITS\t>UNUSED FOR\tLABEL");
    for (size_t i = 0; i < json_array_size(entries); i++) {
        const json_t *entry = json_array_get(entries, i);
        table_row(table, "%.*s\t%s\t%s\t%s\t%.0f\t%s\t%s", SHORT_KEY_LENGTH,
                  cli_string(entry, "key"), cli_string(entry, "kind"),
                  format_size(cli_number(entry, "size")).text,
                  format_duration(cli_number(entry, "cost_us")).text, cli_number(entry, "hits"),
                  format_age(cli_number(entry, "used_us")).text, cli_string(entry, "label"));
    }
    table_print(table);
    double omitted = cli_number(report, "total") - (double)json_array_size(entries);
    if (omitted > 0)
        printf("and %.0f older entries\n", omitted);
}

static void print_recent(const json_t *report)
{
    const json_t *jobs = json_object_get(report, "jobs");
    struct table *table = table_new(">AGO\tKEY\tKIND\tRESULT\t>TOOK\tLABEL");
    for (size_t i = 0; i < json_array_size(jobs); i++) {
        const json_t *job = json_array_get(jobs, i);
        table_row(table, "%s\t%.*s\t%s\t%s\t%s\t%s", format_age(cli_number(job, "ended_us")).text,
                  SHORT_KEY_LENGTH, cli_string(job, "key"), cli_string(job, "kind"),
                  cli_string(job, json_object_get(job, "error") ? "status" : "source"),
                  format_duration(cli_number(job, "elapsed_us")).text, cli_string(job, "label"));
    }
    table_print(table);
}

static void print_verdict(const json_t *report)
{
    if (json_is_true(json_object_get(report, "replaced")))
        puts("the database was damaged, and has been replaced with an empty one");
    else
        printf("checked %.0f entries, and removed %.0f that were damaged\n",
               cli_number(report, "checked"), cli_number(report, "damaged"));
}

static void print_cleared(const json_t *report)
{
    printf("removed %.0f entries\n", cli_number(report, "removed"));
}

static const struct {
    const char *name;
    Pb__Command command;
    void (*print)(const json_t *report);
} actions[] = {
    { "stats", PB__COMMAND__CACHE_STATS, print_stats },
    { "list", PB__COMMAND__CACHE_LIST, print_entries },
    { "recent", PB__COMMAND__RECENT, print_recent },
    { "verify", PB__COMMAND__CACHE_VERIFY, print_verdict },
    { "clear", PB__COMMAND__CACHE_CLEAR, print_cleared },
};

static bool run_cache(struct cli *cli, struct error *err)
{
    const char *name = cli->argument_count > 0 ? cli->arguments[0] : actions[0].name;
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (!g_str_equal(name, actions[i].name))
            continue;
        AUTO_JSON json_t *report = cli_report(cli, actions[i].command, NULL, err);
        if (report)
            (cli->json ? cli_print_json : actions[i].print)(report);
        return report != NULL;
    }
    return error_set(err, ERR_USAGE, "'%s' is not one of stats, list, recent, verify and clear",
                     name);
}

const struct cli_command cache_command = {
    .name = "cache",
    .usage = "[stats | list | recent | verify | clear]",
    .summary = "show, check or empty the cache",
    .details = "  stats   its size and counters (the default)\n"
               "  list    its entries, most recently used first\n"
               "  recent  the latest jobs, and where each result came from\n"
               "  verify  check every entry now, and remove any that is damaged\n"
               "  clear   remove every entry, and all stored source and flags; the counters stay",
    .max_arguments = 1,
    .run = run_cache,
};
