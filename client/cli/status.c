/* compilectl status */
#include <stdio.h>

#include "client/cli/cli.h"
#include "client/cli/table.h"
#include "shared/clock.h"
#include "shared/units.h"

static const struct {
    const char *key, *name;
} fault_counters[] = {
    { "worker_crashes", "worker crashes" },
    { "job_timeouts", "out of time" },
    { "job_memory_stops", "out of memory" },
    { "refused", "refused" },
    { "damaged", "damaged entries" },
    { "failed_stores", "failed stores" },
    { "remote_errors", "Redis errors" },
    { "remote_timeouts", "Redis timeouts" },
    { "remote_rejected", "rejected remote entries" },
};

static void add_daemon(struct table *table, const json_t *status)
{
    uint64_t uptime_us = (uint64_t)cli_number(status, "uptime_seconds") * US_PER_SECOND;
    bool draining = json_is_true(json_object_get(status, "draining"));
    table_row(table, "State\t%s%s", cli_string(status, "state"), draining ? ", shutting down" : "");
    table_row(table, "Daemon\tversion %s, pid %.0f, up %s", cli_string(status, "version"),
              cli_number(status, "pid"), uptime_us ? format_duration(uptime_us).text : "<1s");
    table_row(table, "Socket\t%s", cli_string(status, "socket"));
    table_row(table, "When idle\tquiesce: %s, exit: %s", cli_string(status, "quiesce_after"),
              cli_string(status, "exit_after"));
}

static void add_pool(struct table *table, const json_t *status)
{
    const json_t *pool = json_object_get(status, "pool");
    const json_t *queue = json_object_get(status, "queue");
    bool memory_short = json_is_true(json_object_get(pool, "memory_short"));
    table_row(table, "Workers\t%zu of %.0f (%s)%s",
              json_array_size(json_object_get(status, "workers")), cli_number(pool, "size"),
              cli_string(pool, "reason"), memory_short ? "; no more while memory is short" : "");
    table_row(table, "Jobs\t%.0f running, %.0f waiting", cli_number(queue, "running"),
              cli_number(queue, "waiting"));
    table_row(table, "Clients\t%.0f", cli_number(queue, "clients"));
}

static void add_cache(struct table *table, const json_t *cache)
{
    if (json_object_get(cache, "error")) {
        table_row(table, "Cache\t%s", cli_string(cache, "error"));
        return;
    }
    table_row(table, "Cache\t%.0f entries, %s of %s, in %s", cli_number(cache, "entries"),
              format_size((uint64_t)cli_number(cache, "size")).text,
              format_size((uint64_t)cli_number(cache, "size_limit")).text,
              cli_string(cache, "directory"));
}

static void add_remote(struct table *table, const json_t *remote, const json_t *counters)
{
    if (remote)
        table_row(table, "Remote\t%s, %s, %s; %.0f hits, %.0f uploads, %.0f jobs waiting",
                  cli_string(remote, "url"), cli_string(remote, "mode"),
                  cli_string(remote, json_object_get(remote, "error") ? "error" : "state"),
                  cli_number(counters, "remote_hits"), cli_number(counters, "remote_uploads"),
                  cli_number(remote, "waiting"));
}

static void add_counters(struct table *table, const json_t *counters)
{
    double hits = cli_number(counters, "hits") + cli_number(counters, "remote_hits");
    double joined = cli_number(counters, "joined");
    double built = cli_number(counters, "misses") + cli_number(counters, "uncached");
    double served = hits + joined + built;
    if (served > 0) {
        table_row(table, "Hit rate\t%.0f%% (%.0f from the cache, %.0f joined, %.0f compiled)",
                  100 * (hits + joined) / served, hits, joined, built);
        table_row(table, "Time saved\t%s",
                  format_duration((uint64_t)cli_number(counters, "time_saved_us")).text);
    }
    if (cli_number(counters, "errors") > 0)
        table_row(table, "Failed jobs\t%.0f", cli_number(counters, "errors"));

    g_autoptr(GString) faults = g_string_new(NULL);
    for (size_t i = 0; i < COUNT_OF(fault_counters); i++) {
        double count = cli_number(counters, fault_counters[i].key);
        if (count > 0)
            g_string_append_printf(faults, "%s%s: %.0f", faults->len ? ", " : "",
                                   fault_counters[i].name, count);
    }
    if (faults->len > 0)
        table_row(table, "Faults\t%s", faults->str);
}

static void print_workers(const json_t *workers)
{
    if (json_array_size(workers) == 0)
        return;
    struct table *table = table_new(">PID\tSTATE\t>DONE\tRUNTIME\tJOB");
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        table_row(table, "%.0f\t%s\t%.0f\t%s\t%s", cli_number(worker, "pid"),
                  cli_string(worker, "state"), cli_number(worker, "jobs_done"),
                  cli_string(worker, "runtime"), cli_string(worker, "job"));
    }
    putchar('\n');
    table_print(table);
}

static bool run_status(struct cli *cli, struct error *err)
{
    AUTO_JSON json_t *status = cli_report(cli, PB__COMMAND__STATUS, NULL, err);
    if (!status)
        return false;
    if (cli->json) {
        cli_print_json(status);
        return true;
    }
    struct table *table = table_new(NULL);
    add_daemon(table, status);
    add_pool(table, status);
    add_cache(table, json_object_get(status, "cache"));
    add_remote(table, json_object_get(status, "remote"), json_object_get(status, "counters"));
    add_counters(table, json_object_get(status, "counters"));
    table_print(table);
    print_workers(json_object_get(status, "workers"));
    return true;
}

const struct cli_command status_command = {
    .name = "status",
    .usage = "[--json]",
    .summary = "show the workers, the queue and the cache",
    .details = "Wakes no worker.",
    .run = run_status,
};
