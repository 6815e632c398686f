/* Times empty jobs through the library, and prints the figures as JSON for pool.py. */
#include <stdio.h>

#include "proto/protocol.h"
#include "tests/support/support.h"

enum {
    STARTS = 7,
    ROUND_TRIPS = 5000,
    PIPELINED_JOBS = 20000,
    PIPELINES = 5,
    QUIESCES = 21,
};

static compiled_error error;

static void require(bool done)
{
    if (done)
        return;
    fprintf(stderr, "pool_client: %s\n", error.message);
    exit(EXIT_FAILURE);
}

static double seconds_since(uint64_t began_us)
{
    return (double)(clock_now_us() - began_us) / US_PER_SECOND;
}

/* From no daemon at all. */
static double time_start(compiled_client *unused)
{
    (void)unused;
    uint64_t began_us = clock_now_us();
    AUTO_CLIENT compiled_client *client = compiled_connect(NULL, &error);
    require(client && compiled_ping(client, &error));
    double seconds = seconds_since(began_us);
    require(compiled_shutdown(client, &error));
    return seconds;
}

static double time_round_trip(compiled_client *client)
{
    uint64_t began_us = clock_now_us();
    require(compiled_ping(client, &error));
    return seconds_since(began_us);
}

static double time_pipelined_job(compiled_client *client)
{
    Pb__Job ping = PB__JOB__INIT;
    ping.kind = JOB_KIND_PING;
    Pb__Request request = PB__REQUEST__INIT;
    request.job = &ping;
    g_autofree compiled_job **jobs = g_new(compiled_job *, PIPELINED_JOBS);

    uint64_t began_us = clock_now_us();
    for (int i = 0; i < PIPELINED_JOBS; i++)
        require((jobs[i] = client_send(client, &request, own_error(&error))) != NULL);
    for (int i = 0; i < PIPELINED_JOBS; i++) {
        require(compiled_job_wait(jobs[i], COMPILED_FOREVER, &error));
        compiled_job_free(jobs[i]);
    }
    return seconds_since(began_us) / PIPELINED_JOBS;
}

static double time_wake(compiled_client *client)
{
    require(compiled_quiesce(client, &error));
    g_usleep(50 * US_PER_MS);
    return time_round_trip(client);
}

static json_t *samples(double (*measure)(compiled_client *), compiled_client *client, int count)
{
    json_t *all = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(all, json_real(measure(client)));
    return all;
}

int main(void)
{
    json_auto_t *figures = json_pack("{so}", "start", samples(time_start, NULL, STARTS));
    AUTO_CLIENT compiled_client *client = compiled_connect(NULL, &error);
    require(client != NULL);
    json_object_set_new(figures, "round_trip", samples(time_round_trip, client, ROUND_TRIPS));
    json_object_set_new(figures, "pipelined", samples(time_pipelined_job, client, PIPELINES));
    json_object_set_new(figures, "wake", samples(time_wake, client, QUIESCES));
    return json_dumpf(figures, stdout, 0);
}
