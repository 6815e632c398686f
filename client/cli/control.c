/* The commands that steer the daemon: ping, quiesce, wake and shutdown. */
#include <stdio.h>

#include "client/cli/cli.h"
#include "shared/clock.h"
#include "shared/units.h"

static bool confirm(const struct cli *cli, const char *text)
{
    if (cli->json)
        puts("{\"status\": \"ok\"}");
    else
        puts(text);
    return true;
}

static int compare_times(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void print_round_trips(const struct cli *cli, GArray *times)
{
    g_array_sort(times, compare_times);
    uint64_t least = g_array_index(times, uint64_t, 0);
    uint64_t median = g_array_index(times, uint64_t, times->len / 2);
    uint64_t most = g_array_index(times, uint64_t, times->len - 1);
    if (cli->json) {
        AUTO_JSON json_t *line =
            json_pack("{ss si sI sI sI}", "status", "ok", "count", (int)times->len, "median_us",
                      (json_int_t)median, "min_us", (json_int_t)least, "max_us", (json_int_t)most);
        cli_print_json(line);
    } else if (times->len == 1) {
        printf("a worker answered in %s\n", format_duration(median).text);
    } else {
        printf("%u answers: median %s, least %s, most %s\n", times->len,
               format_duration(median).text, format_duration(least).text,
               format_duration(most).text);
    }
}

static bool run_ping(struct cli *cli, struct error *err)
{
    unsigned count = 1;
    if (!cli_count(cli, "count", &count, err) || !cli_client(cli, err))
        return false;
    g_autoptr(GArray) times = g_array_new(false, false, sizeof(uint64_t));
    while (times->len < count) {
        uint64_t began_us = clock_now_us();
        if (!compiled_ping(cli->client, public_error(err)))
            return false;
        uint64_t took_us = clock_now_us() - began_us;
        g_array_append_val(times, took_us);
    }
    print_round_trips(cli, times);
    return true;
}

static bool run_quiesce(struct cli *cli, struct error *err)
{
    return cli_client(cli, err) && compiled_quiesce(cli->client, public_error(err)) &&
           confirm(cli, "idle workers have been stopped");
}

static bool run_wake(struct cli *cli, struct error *err)
{
    return cli_client(cli, err) && compiled_wake(cli->client, public_error(err)) &&
           confirm(cli, "the pool is awake");
}

static bool run_shutdown(struct cli *cli, struct error *err)
{
    cli->connection.no_autostart = true;
    return cli_client(cli, err) && compiled_shutdown(cli->client, public_error(err)) &&
           confirm(cli, "the daemon has exited");
}

static const struct cli_option ping_options[] = {
    { "count", 'c', "N", "send N jobs, one after another" },
    { 0 },
};

const struct cli_command ping_command = {
    .name = "ping",
    .usage = "[--count N]",
    .summary = "time an empty job's round trip through a worker",
    .options = { ping_options },
    .run = run_ping,
};

const struct cli_command quiesce_command = {
    .name = "quiesce",
    .summary = "stop idle workers now",
    .details = "Running jobs finish, and the next job wakes the pool.",
    .run = run_quiesce,
};

const struct cli_command wake_command = {
    .name = "wake",
    .summary = "start workers ahead of the next job",
    .run = run_wake,
};

const struct cli_command shutdown_command = {
    .name = "shutdown",
    .summary = "have the daemon finish its jobs and exit",
    .details =
        "Returns once the daemon is gone. Never starts one: if none runs, the exit status is 3.",
    .run = run_shutdown,
};
