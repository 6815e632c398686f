#include "client/cli/profile.h"

#include "client/cli/account.h"
#include "client/cli/cli.h"
#include "client/cli/table.h"
#include "shared/units.h"

/* torch.export puts these on every node. */
#define PYTORCH_OWN_KEYS "_torchdynamo_"

struct cost {
    double calls, microseconds, bytes;
    bool recurs; /* after the first run */
};

struct profile {
    const struct artifact *artifact;
    struct timespec began;
    bool is_warm;
    struct cost steps[];
};

static void before_step(void *context, const compiled_step *step)
{
    (void)step;
    struct profile *profile = context;
    clock_gettime(CLOCK_MONOTONIC, &profile->began);
}

static void after_step(void *context, const compiled_step *step, uint64_t bytes)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct profile *profile = context;
    struct cost *cost = &profile->steps[step->line - 1];
    if (profile->is_warm && !cost->recurs)
        *cost = (struct cost){ .recurs = true };
    cost->calls++;
    cost->bytes += bytes;
    cost->microseconds +=
        (now.tv_sec - profile->began.tv_sec) * 1e6 + (now.tv_nsec - profile->began.tv_nsec) / 1e3;
}

struct profile *profile_attach(const struct artifact *artifact, compiled_host *host)
{
    struct profile *profile =
        g_malloc0(sizeof *profile + artifact->plan->n_steps * sizeof(struct cost));
    profile->artifact = artifact;
    host->context = profile;
    host->before = before_step;
    host->after = after_step;
    return profile;
}

void profile_end_first_run(struct profile *profile)
{
    profile->is_warm = true;
}

void profile_release(struct profile **profile)
{
    g_free(*profile);
}

static void add_number(json_t *row, const char *key, double more)
{
    json_object_set_new(row, key, json_real(cli_number(row, key) + more));
}

static void charge(json_t *totals, const char *name, struct cost cost, double share)
{
    json_t *row = json_object_get(totals, name);
    if (!row) {
        row = json_pack("{s:s}", "name", name);
        json_object_set_new(totals, name, row);
    }
    add_number(row, "time_us", cost.microseconds * share);
    add_number(row, "bytes", cost.bytes * share);
    add_number(row, "calls", cost.calls * share);
}

/* A fused step is shared evenly between its nodes, so one key's values never add up to more than
 * the whole. */
static void charge_annotations(json_t *totals, const struct artifact *artifact, size_t index,
                               struct cost cost, double share)
{
    const Pb__Step *step = artifact->plan->steps[index];
    for (size_t i = 0; i < step->n_origins; i++) {
        AUTO_JSON json_t *all = account_annotations(artifact, step->origins[i]);
        bool charged = false;
        for (void *it = json_object_iter(all); it; it = json_object_iter_next(all, it)) {
            g_autofree char *name =
                annotation_text(json_object_iter_key(it), json_object_iter_value(it));
            if (!g_str_has_prefix(name, PYTORCH_OWN_KEYS)) {
                charge(totals, name, cost, share / step->n_origins);
                charged = true;
            }
        }
        if (!charged)
            charge(totals, "(none)", cost, share / step->n_origins);
    }
}

static int slowest_first(const void *a, const void *b)
{
    double left = cli_number(a, "time_us"), right = cli_number(b, "time_us");
    return (left < right) - (left > right);
}

static json_t *sorted_rows(json_t *totals)
{
    g_autoptr(GList) rows = NULL;
    for (void *it = json_object_iter(totals); it; it = json_object_iter_next(totals, it))
        rows = g_list_prepend(rows, json_object_iter_value(it));
    rows = g_list_sort(g_list_reverse(rows), slowest_first);
    json_t *sorted = json_array();
    for (GList *row = rows; row; row = row->next)
        json_array_append(sorted, row->data);
    return sorted;
}

static json_t *summarise(const struct profile *profile, unsigned runs)
{
    const struct artifact *artifact = profile->artifact;
    AUTO_JSON json_t *kernels = json_object();
    AUTO_JSON json_t *annotations = json_object();
    AUTO_JSON json_t *once = json_object();
    json_t *steps = json_array();
    double total = 0;
    for (size_t i = 0; i < artifact->plan->n_steps; i++) {
        const compiled_step *step = &artifact->steps[i];
        struct cost cost = profile->steps[i];
        if (cost.calls > 0 && !cost.recurs)
            charge(once, step->name, cost, 1);
        if (!cost.recurs)
            continue;
        total += cost.microseconds / runs;
        charge(kernels, step->name, cost, 1.0 / runs);
        charge_annotations(annotations, artifact, i, cost, 1.0 / runs);
        json_array_append_new(steps,
                              json_pack("{s:s, s:s, s:I, s:f, s:f}", "name", step->name, "filename",
                                        step->filename, "line", (json_int_t)step->line, "time_us",
                                        cost.microseconds / runs, "bytes", cost.bytes / runs));
    }
    return json_pack("{s:i, s:f, s:o, s:o, s:o, s:o}", "runs", runs, "time_us", total, "kernels",
                     sorted_rows(kernels), "annotations", sorted_rows(annotations), "steps", steps,
                     "once", sorted_rows(once));
}

static void print_rows(const char *heading, const json_t *rows, double total)
{
    g_autofree char *headings =
        g_strconcat(heading, "\t>CALLS\t>TIME (us)\t>SHARE\t>BYTES\t>GB/S", NULL);
    struct table *table = table_new(headings);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        double time = cli_number(row, "time_us"), bytes = cli_number(row, "bytes");
        g_autofree char *name = printable(cli_string(row, "name"));
        table_row(table, "%s\t%.7g\t%.1f\t%.1f%%\t%s\t%.1f", name, cli_number(row, "calls"), time,
                  total > 0 ? 100 * time / total : 0, format_size(bytes).text,
                  time > 0 ? bytes / time / 1e3 : 0);
    }
    table_print(table);
}

static void print_once(const json_t *rows)
{
    double total = 0;
    for (size_t i = 0; i < json_array_size(rows); i++)
        total += cli_number(json_array_get(rows, i), "time_us");
    if (json_array_size(rows) == 0)
        return;
    print_rows("KERNEL THAT RUNS ONCE", rows, total);
    putchar('\n');
}

void profile_print(const struct profile *profile, unsigned runs, bool json)
{
    AUTO_JSON json_t *summary = summarise(profile, runs);
    if (json) {
        cli_print_json(summary);
        return;
    }
    double total = cli_number(summary, "time_us");
    print_once(json_object_get(summary, "once"));
    print_rows("KERNEL", json_object_get(summary, "kernels"), total);
    putchar('\n');
    print_rows("ANNOTATION", json_object_get(summary, "annotations"), total);
    printf("\n%.1f us a run, over %u\n", total, runs);
}
