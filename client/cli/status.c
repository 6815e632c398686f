/* compilectl status */
#include <stdio.h>

#include "client/cli/cli.h"
#include "shared/clock.h"
#include "shared/units.h"

static struct unit_text seconds_text(double seconds)
{
    return format_duration((uint64_t)(seconds * (double)US_PER_SECOND));
}

static void add_pool(struct cli_table *table, const json_t *status)
{
    const json_t *pool = json_object_get(status, "pool");
    const json_t *queue = json_object_get(status, "queue");
    bool memory_short = json_is_true(json_object_get(pool, "memory_short"));
    cli_table_row(table, "Workers\t%zu of %.0f (%s)%s",
                  json_array_size(json_object_get(status, "workers")), cli_number(pool, "size"),
                  cli_string(pool, "reason"),
                  memory_short ? "; no more while memory is short" : "");
    cli_table_row(table, "Jobs\t%.0f running, %.0f waiting", cli_number(queue, "running"),
                  cli_number(queue, "waiting"));
    cli_table_row(table, "Clients\t%.0f", cli_number(queue, "clients"));
}

static void print_workers(const json_t *workers)
{
    if (json_array_size(workers) == 0)
        return;
    struct cli_table *table = cli_table_new(">PID\tSTATE\t>DONE\tRUNTIME\tJOB");
    for (size_t i = 0; i < json_array_size(workers); i++) {
        const json_t *worker = json_array_get(workers, i);
        cli_table_row(table, "%.0f\t%s\t%.0f\t%s\t%s", cli_number(worker, "pid"),
                      cli_string(worker, "state"), cli_number(worker, "jobs_done"),
                      cli_string(worker, "runtime"), cli_string(worker, "job"));
    }
    putchar('\n');
    cli_table_print(table);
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
    struct cli_table *table = cli_table_new(NULL);
    cli_table_row(table, "State\t%s", cli_string(status, "state"));
    cli_table_row(table, "Daemon\tversion %s, pid %.0f, up %s", cli_string(status, "version"),
                  cli_number(status, "pid"),
                  seconds_text(cli_number(status, "uptime_seconds")).text);
    cli_table_row(table, "Socket\t%s", cli_string(status, "socket"));
    add_pool(table, status);
    cli_table_print(table);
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
