#include <signal.h>

#include "daemon/cache/envelope.h"
#include "tests/support/caches.h"
#include "tests/support/fleet.h"

#define AWAIT_UPLOADS(host, count) \
    WAIT_UNTIL(host_number(host, "counters", "remote_uploads") >= (count))

static void a_result_travels_and_then_stays(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    struct host *a = host_start(box, "a", redis->url, "--remote-expiry=1h", NULL);
    const char *key = compiled_job_key(assert_host_answers(box, a, NULL, 1, "compiled"));
    host_stop(a, SIGTERM); /* which finishes the upload */
    assert_in_range(redis_ask(box, redis, "TTL compiled:entries:%s", key)->integer, 3000, 3600);
    assert_int_equal(redis_ask(box, redis, "DBSIZE")->integer, 1);

    struct host *b = host_start(box, "b", redis->url, NULL);
    assert_host_answers(box, b, NULL, 1, "remote");
    assert_host_answers(box, b, NULL, 1, "cache");
    assert_int_equal(host_number(b, "counters", "remote_hits"), 1);
    assert_in_range(process_count_descendants(b->pid), 0, 1); /* no worker */
    WAIT_UNTIL(redis_ask(box, redis, "TTL compiled:entries:%s", key)->integer > 3600);

    assert_true(compiled_quiesce(b->client, NULL));
    WAIT_UNTIL(strstr(redis_ask(box, redis, "INFO clients")->str, "connected_clients:1\r"));
}

static void a_graph_travels_with_its_provenance(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    const char *graph = write_sine_graph(box, 4, 7);
    struct host *a = host_start(box, "a", redis->url, NULL);
    setenv("COMPILED_SOCKET", sandbox_path(box, "a/socket"), 1);
    assert_exits(sandbox_ctl(box, "submit", graph, NULL), 0);
    host_stop(a, SIGTERM);

    host_start(box, "b", redis->url, NULL);
    setenv("COMPILED_SOCKET", sandbox_path(box, "b/socket"), 1);
    assert_int_equal(chdir(box->directory), 0);
    json_t *line = sandbox_ctl_json(box, "submit", graph, "--json", NULL);
    assert_string_equal(json_string_value(json_object_get(line, "source")), "remote");
    const char *hash = json_string_value(json_object_get(line, "metadata_hash"));
    assert_contains(sandbox_ctl(box, "explain", hash, NULL)->out, "wave");
}

static const char *source_of(struct sandbox *box, struct host *host, compiled_kernel kernel)
{
    compiled_error error;
    compiled_job *job = compiled_compile_kernel(host->client, &kernel, &error);
    assert_ok(job, error);
    return compiled_job_source(sandbox_own(box, job, (GDestroyNotify)compiled_job_free));
}

static void an_entry_is_taken_only_where_its_files_match(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    struct host *a = host_start(box, "a", redis->url, NULL);
    struct host *b = host_start(box, "b", redis->url, NULL);
    compiled_kernel kernel = { .source = "#include \"value.h\"\n" };
    assert_int_equal(chdir(box->directory), 0);

    sandbox_write(box, "value.h", "int value = 1;\n");
    assert_string_equal(source_of(box, a, kernel), "compiled");
    AWAIT_UPLOADS(a, 1);
    sandbox_write(box, "value.h", "int value = 2;\n");
    assert_string_equal(source_of(box, b, kernel), "compiled");
    AWAIT_UPLOADS(b, 1);
    assert_string_equal(source_of(box, a, kernel), "remote");
    sandbox_write(box, "value.h", "int value = 1;\n");
    assert_string_equal(source_of(box, b, kernel), "remote");
}

/* The wrapper stands in for two processors: native means whatever a file says. */
static void native_code_stays_on_like_hosts(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    struct host *a = host_start(box, "a", redis->url, NULL);
    struct host *b = host_start(box, "b", redis->url, NULL);
    compiled_kernel native = {
        .source = "int value;",
        .compiler =
            sandbox_script(box, "wrapper",
                           "for word; do shift; case $word in -march=native) "
                           "word=$(cat \"$BOX/processor\");; esac; set -- \"$@\" \"$word\"; "
                           "done; exec cc \"$@\""),
        .flags = (const char *[]){ "-march=native", NULL },
    };
    compiled_kernel portable = native;
#ifdef __x86_64__
    portable.flags = (const char *[]){ "-march=x86-64", NULL };
#else
    portable.flags = (const char *[]){ "-march=armv8-a", NULL };
#endif

    sandbox_write(box, "processor", "-DOLD_PROCESSOR");
    assert_string_equal(source_of(box, a, native), "compiled");
    assert_string_equal(source_of(box, a, portable), "compiled");
    AWAIT_UPLOADS(a, 2);
    sandbox_write(box, "processor", "-DNEW_PROCESSOR");
    assert_string_equal(source_of(box, b, native), "compiled");
    assert_string_equal(source_of(box, b, portable), "remote");
}

static void altered_moved_and_foreign_entries_are_rejected(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    struct host *a = host_start(box, "a", redis->url, NULL);
    const char *keys[3];
    for (int i = 0; i < 3; i++)
        keys[i] = compiled_job_key(assert_host_answers(box, a, NULL, i, "compiled"));
    host_stop(a, SIGTERM);

    /* A new checksum is what someone without the key can compute. */
    const redisReply *stored = redis_ask(box, redis, "LINDEX compiled:entries:%s 0", keys[0]);
    stored->str[stored->len / 2] ^= 1;
    envelope_reseal((ProtobufCBinaryData){ stored->len, (uint8_t *)stored->str },
                    (struct seal){ .name = keys[0] });
    redis_ask(box, redis, "LSET compiled:entries:%s 0 %b", keys[0], stored->str, stored->len);
    redis_ask(box, redis, "COPY compiled:entries:%s compiled:entries:%s REPLACE", keys[2], keys[1]);

    struct host *b = host_start(box, "b", redis->url, NULL);
    assert_host_answers(box, b, NULL, 0, "compiled");
    assert_host_answers(box, b, NULL, 1, "compiled");
    assert_host_answers(box, b, NULL, 2, "remote");
    assert_int_equal(host_number(b, "counters", "remote_rejected"), 2);

    const char *other_key = sandbox_write(box, "other-key", "the secret of another fleet");
    struct host *c = host_start(box, "c", redis->url, "--remote-key-file", other_key, NULL);
    assert_host_answers(box, c, NULL, 2, "compiled");
    assert_int_equal(host_number(c, "counters", "remote_rejected"), 1);
}

static void a_waiting_host_holds_no_worker(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    const char *compiler = sandbox_compiler(box, "slow", UNTIL_GO);
    struct host *a = host_start(box, "a", redis->url, NULL);
    struct host *b = host_start(box, "b", redis->url, "--workers=1", NULL);
    compiled_job *first = submit_number(box, a->client, compiler, 1);
    pid_on_line(box, "slow.runs", 0);
    compiled_job *second = submit_number(box, b->client, compiler, 1);
    WAIT_UNTIL(host_number(b, "remote", "waiting") == 1);
    assert_host_answers(box, b, NULL, 2, "compiled");

    sandbox_write(box, "go", "");
    assert_job_gives(first, 1);
    assert_job_gives(second, 1);
    assert_string_equal(compiled_job_source(second), "remote");
    assert_int_equal(sandbox_count_lines(box, "slow.runs"), 1);
}

static void a_lease_is_renewed_and_passed_on_by_a_cancel(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    const char *compiler = sandbox_compiler(box, "slow", UNTIL_GO);
    struct host *a = host_start(box, "a", redis->url, "--remote-lease=300ms", NULL);
    compiled_job *first = submit_number(box, a->client, compiler, 1);
    WAIT_UNTIL(strstr(redis_ask(box, redis, "INFO commandstats")->str, "cmdstat_pexpire"));
    compiled_job_cancel(first);

    struct host *b = host_start(box, "b", redis->url, NULL);
    first = submit_number(box, b->client, compiler, 2);
    WAIT_UNTIL(host_number(b, "remote", "leases") == 1);
    compiled_job *second = submit_number(box, a->client, compiler, 2);
    WAIT_UNTIL(host_number(a, "remote", "waiting") == 1);
    compiled_job_cancel(first);
    sandbox_write(box, "go", "");
    assert_job_gives(second, 2);
}

static void after_a_failure_no_host_waits_in_line(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    const char *compiler = sandbox_compiler(box, "broken", UNTIL_GO "; exit 1");
    compiled_job *jobs[3];
    for (size_t i = 0; i < COUNT_OF(jobs); i++) {
        struct host *host = host_start(box, sandbox_printf(box, "%zu", i), redis->url, NULL);
        jobs[i] = submit_number(box, host->client, compiler, 1);
        WAIT_UNTIL(host_number(host, "remote", i ? "waiting" : "leases") == 1);
    }
    sandbox_write(box, "go", "");
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        assert_job_fails(jobs[i], COMPILED_ERROR_INPUT, "failed");

    /* Three bids and one renunciation: nobody bid a second time. */
    assert_contains(redis_ask(box, redis, "INFO commandstats")->str, "cmdstat_set:calls=4,");
}

static void a_host_leaves_its_queue_to_those_with_a_free_worker(void **state)
{
    enum {
        JOBS = 6
    };
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    const char *slow = sandbox_compiler(box, "slow", UNTIL_GO);
    struct host *busy = host_start(box, "busy", redis->url, "--workers=1", NULL);
    struct host *idle = host_start(box, "idle", redis->url, "--workers=1", NULL);
    submit_number(box, busy->client, slow, JOBS);
    pid_on_line(box, "slow.runs", 0);
    compiled_job *queued[JOBS];
    for (int i = 0; i < JOBS; i++)
        queued[i] = submit_number(box, busy->client, NULL, i);
    WAIT_UNTIL(host_number(busy, "queue", "waiting") == JOBS);
    assert_int_equal(host_number(busy, "remote", "leases"), 1);

    for (int i = 0; i < JOBS; i++)
        assert_host_answers(box, idle, NULL, i, "compiled");
    sandbox_write(box, "go", "");
    for (int i = 0; i < JOBS; i++) {
        assert_job_gives(queued[i], i);
        assert_string_equal(compiled_job_source(queued[i]), "remote");
    }
}

enum {
    HOST_COUNT = 8,
    JOB_COUNT = 50
};

struct fleet {
    struct redis *redis;
    struct host *hosts[HOST_COUNT];
    compiled_job *jobs[HOST_COUNT][JOB_COUNT];
};

/* Returns with one lease held by each host, and the compilers held back. The jobs from
 * `unfinished` on have been built and shared before. */
static void start_fleet(struct sandbox *box, struct fleet *fleet, int unfinished,
                        const char *first_host_lease)
{
    fleet->redis = redis_start(box);
    const char *compiler = sandbox_compiler(box, "counting", UNTIL_GO);
    for (int h = 0; h < HOST_COUNT; h++)
        fleet->hosts[h] = host_start(box, sandbox_printf(box, "%d", h), fleet->redis->url,
                                     "--workers=1", h == 0 ? first_host_lease : NULL, NULL);
    const char *go = sandbox_write(box, "go", "");
    for (int j = unfinished; j < JOB_COUNT; j++) {
        for (int h = 0; h < HOST_COUNT; h++)
            fleet->jobs[h][j] = submit_number(box, fleet->hosts[h]->client, compiler, j);
    }
    for (int j = unfinished; j < JOB_COUNT; j++) {
        for (int h = 0; h < HOST_COUNT; h++)
            assert_true(compiled_job_wait(fleet->jobs[h][j], PATIENCE_MS, NULL));
    }
    unlink(go);

    for (int h = 0; h < HOST_COUNT; h++) {
        fleet->jobs[h][h] = submit_number(box, fleet->hosts[h]->client, compiler, h);
        WAIT_UNTIL(host_number(fleet->hosts[h], "remote", "leases") == 1);
    }
    for (int j = 0; j < unfinished; j++) {
        for (int h = 0; h < HOST_COUNT; h++) {
            if (h != j)
                fleet->jobs[h][j] = submit_number(box, fleet->hosts[h]->client, compiler, j);
        }
    }
    for (int h = 0; h < HOST_COUNT; h++)
        WAIT_UNTIL(host_number(fleet->hosts[h], "queue", "waiting") == unfinished - 1);
}

static void finish_fleet(struct sandbox *box, struct fleet *fleet)
{
    sandbox_write(box, "go", "");
    for (int h = 0; h < HOST_COUNT; h++) {
        for (int j = 0; fleet->hosts[h]->pid && j < JOB_COUNT; j++)
            assert_job_gives(fleet->jobs[h][j], j);
    }
}

static void eight_hosts_compile_fifty_jobs_once(void **state)
{
    struct fleet fleet;
    start_fleet(*state, &fleet, JOB_COUNT, NULL);
    finish_fleet(*state, &fleet);
    assert_int_equal(sandbox_count_lines(*state, "counting.runs"), JOB_COUNT);
}

static void the_fleet_outlives_a_lease_holder(void **state)
{
    struct fleet fleet;
    start_fleet(*state, &fleet, JOB_COUNT, "--remote-lease=1s");
    host_stop(fleet.hosts[0], SIGKILL);
    finish_fleet(*state, &fleet);
    assert_in_range(sandbox_count_lines(*state, "counting.runs"), JOB_COUNT, JOB_COUNT + 1);
}

/* Each host then builds all that is left, so little is. */
static void the_fleet_outlives_redis(void **state)
{
    struct fleet fleet;
    start_fleet(*state, &fleet, HOST_COUNT, NULL);
    redis_kill(fleet.redis);
    finish_fleet(*state, &fleet);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_result_travels_and_then_stays),
        sandbox_test(a_graph_travels_with_its_provenance),
        sandbox_test(an_entry_is_taken_only_where_its_files_match),
        sandbox_test(native_code_stays_on_like_hosts),
        sandbox_test(altered_moved_and_foreign_entries_are_rejected),
        sandbox_test(a_waiting_host_holds_no_worker),
        sandbox_test(a_lease_is_renewed_and_passed_on_by_a_cancel),
        sandbox_test(after_a_failure_no_host_waits_in_line),
        sandbox_test(a_host_leaves_its_queue_to_those_with_a_free_worker),
        sandbox_test(eight_hosts_compile_fifty_jobs_once),
        sandbox_test(the_fleet_outlives_a_lease_holder),
        sandbox_test(the_fleet_outlives_redis),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
