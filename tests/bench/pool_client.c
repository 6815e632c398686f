/* Times empty jobs through the library, for pool.py. */
#include "proto/protocol.h"
#include "tests/bench/timing.h"

enum {
    STARTS = 7,
    ROUND_TRIPS = 5000,
    PIPELINED_JOBS = 20000,
    PIPELINES = 5,
    QUIESCES = 21,
};

static double time_round_trip(void *client)
{
    compiled_error error;
    uint64_t began_ns = clock_now_ns();
    require(compiled_ping(client, &error), &error);
    return seconds_since(began_ns);
}

/* From no daemon at all. */
static double time_start(void *unused)
{
    (void)unused;
    uint64_t began_ns = clock_now_ns();
    AUTO_CLIENT compiled_client *client = connect_or_exit();
    time_round_trip(client);
    double seconds = seconds_since(began_ns);
    compiled_error error;
    require(compiled_shutdown(client, &error), &error);
    return seconds;
}

static double time_pipelined_job(void *client)
{
    Pb__Job ping = PB__JOB__INIT;
    ping.kind = JOB_KIND_PING;
    Pb__Request request = PB__REQUEST__INIT;
    request.job = &ping;
    g_autofree compiled_job **jobs = g_new(compiled_job *, PIPELINED_JOBS);

    uint64_t began_ns = clock_now_ns();
    for (int i = 0; i < PIPELINED_JOBS; i++)
        jobs[i] = client_send(client, &request, NULL);
    collect(jobs, PIPELINED_JOBS);
    return seconds_since(began_ns) / PIPELINED_JOBS;
}

static double time_wake(void *client)
{
    compiled_error error;
    require(compiled_quiesce(client, &error), &error);
    g_usleep(50 * US_PER_MS);
    return time_round_trip(client);
}

int main(void)
{
    json_auto_t *figures = json_pack("{so}", "start", samples(time_start, NULL, STARTS));
    AUTO_CLIENT compiled_client *client = connect_or_exit();
    json_object_set_new(figures, "round_trip", samples(time_round_trip, client, ROUND_TRIPS));
    json_object_set_new(figures, "pipelined", samples(time_pipelined_job, client, PIPELINES));
    json_object_set_new(figures, "wake", samples(time_wake, client, QUIESCES));
    return json_dumpf(figures, stdout, 0);
}
