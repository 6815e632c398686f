/* The pool alone, with real workers, on a machine described by fixture files. */
#include "daemon/pool/pool.h"
#include "proto/protocol.h"
#include "tests/support/support.h"

enum {
    WORKERS = 4,
    ROUNDS = 12
};

struct rig {
    struct sandbox *box;
    uv_loop_t loop;
    struct pool *pool;
    Pb__Job job;
    Pb__Task task;
    unsigned min_workers;
    int entries, failures;
};

static const char *scratch(void *rig)
{
    return ((struct rig *)rig)->box->directory;
}

static void ignore_state(void *rig, bool quiesced)
{
    (void)rig, (void)quiesced;
}

static void ignore_notice(void *rig, const char *counter)
{
    (void)rig, (void)counter;
}

static void count_outcome(void *data, Pb__Outcome *outcome, uint64_t cost_us)
{
    (void)cost_us;
    struct rig *rig = data;
    rig->entries += outcome->entry != NULL;
    rig->failures += outcome->failure != NULL;
    message_free(outcome);
    uv_stop(&rig->loop);
}

static void start(struct rig *rig, struct sandbox *box, const char *executable, uint64_t timeout_us)
{
    rig->box = box;
    pb__job__init(&rig->job);
    pb__task__init(&rig->task);
    rig->job.kind = JOB_KIND_PING;
    rig->task.job = &rig->job;
    uv_loop_init(&rig->loop);
    struct pool_config config = {
        .workers = WORKERS,
        .min_workers = rig->min_workers,
        .quiesce_after_us = NEVER,
        .job_timeout_us = timeout_us,
        .executable = executable ? executable : sandbox_built(box, "bin/compiled"),
        .system_root = box->directory,
        .scratch = scratch,
        .state_changed = ignore_state,
        .noticed = ignore_notice,
        .data = rig,
    };
    rig->pool = pool_new(&rig->loop, &config);
}

static void stop(struct rig *rig)
{
    pool_free(rig->pool);
    uv_run(&rig->loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&rig->loop), 0);
}

/* Returns the status after they have all ended. */
static json_t *run_rounds(struct rig *rig, struct pool_request request)
{
    request.task = &rig->task;
    request.done = count_outcome;
    request.data = rig;
    rig->entries = rig->failures = 0;
    for (int i = 0; i < ROUNDS; i++)
        pool_submit(rig->pool, &request);
    while (rig->entries + rig->failures < ROUNDS)
        uv_run(&rig->loop, UV_RUN_DEFAULT);
    json_t *status = sandbox_json(rig->box, "{}");
    pool_describe(rig->pool, status);
    return status;
}

static json_t *worker_field(json_t *status, const char *name)
{
    return json_object_get(json_array_get(json_object_get(status, "workers"), 0), name);
}

static size_t worker_count(json_t *status)
{
    return json_array_size(json_object_get(status, "workers"));
}

static void short_memory_keeps_the_pool_at_one_worker(void **state)
{
    struct rig rig = { 0 };
    start(&rig, *state, NULL, NEVER);
    sandbox_write(*state, "proc/meminfo", "MemAvailable: 100000 kB\n");
    json_t *status = run_rounds(&rig, (struct pool_request){ 0 });
    assert_int_equal(rig.entries, ROUNDS);
    assert_int_equal(worker_count(status), 1);
    assert_true(json_is_true(json_object_get(json_object_get(status, "pool"), "memory_short")));

    sandbox_write(*state, "proc/meminfo", "MemAvailable: 100000000 kB\n");
    WAIT_UNTIL(worker_count(run_rounds(&rig, (struct pool_request){ 0 })) == WORKERS);
    stop(&rig);
}

static void rounds_with_a_tag_share_one_worker_for_each_cpu(void **state)
{
    sandbox_write(*state, "proc/self/cgroup", "0::/\n");
    sandbox_write(*state, "sys/fs/cgroup/cpu.max", "1000 1000\n");
    struct rig rig = { 0 };
    start(&rig, *state, NULL, NEVER);
    g_autoptr(GBytes) tag = g_bytes_new("tag", 3);
    json_t *status = run_rounds(&rig, (struct pool_request){ .batch_tag = tag });
    assert_int_equal(worker_count(status), 1);
    assert_int_equal(json_integer_value(worker_field(status, "jobs_done")), ROUNDS);
    stop(&rig);
}

static void a_runtime_takes_the_place_of_idle_workers(void **state)
{
    struct rig rig = { 0 };
    start(&rig, *state, NULL, NEVER);
    run_rounds(&rig, (struct pool_request){ 0 });
    json_t *status = run_rounds(&rig, (struct pool_request){ .runtime = "ping warm" });
    assert_int_equal(rig.entries, ROUNDS);
    assert_int_equal(worker_count(status), WORKERS);
    assert_string_equal(json_string_value(worker_field(status, "runtime")), "ping warm");

    /* Only the plain zygote outlasts quiescing. */
    pool_quiesce(rig.pool);
    WAIT_UNTIL((uv_run(&rig.loop, UV_RUN_NOWAIT), process_count_descendants(getpid()) == 1));
    stop(&rig);
}

static void rounds_fail_when_no_worker_can_start(void **state)
{
    static const char *const executables[] = { "/bin/false", "/no/such/program" };
    for (size_t i = 0; i < COUNT_OF(executables); i++) {
        struct rig rig = { 0 };
        start(&rig, *state, executables[i], NEVER);
        run_rounds(&rig, (struct pool_request){ 0 });
        assert_int_equal(rig.failures, ROUNDS);
        stop(&rig);
    }
}

static void the_time_limit_ends_a_zygote_that_never_warms(void **state)
{
    struct rig rig = { 0 };
    start(&rig, *state, sandbox_script(*state, "stuck", "sleep 600"), 20 * US_PER_MS);
    run_rounds(&rig, (struct pool_request){ 0 });
    assert_int_equal(rig.failures, ROUNDS);
    WAIT_UNTIL((uv_run(&rig.loop, UV_RUN_NOWAIT), process_count_descendants(getpid()) == 0));
    stop(&rig);
}

static bool sets_no_timer(struct rig *rig)
{
    uv_run(&rig->loop, UV_RUN_NOWAIT);
    return uv_backend_timeout(&rig->loop) < 0;
}

static void a_minimum_that_cannot_be_had_is_not_polled_for(void **state)
{
    sandbox_write(*state, "proc/meminfo", "MemAvailable: 100000 kB\n");
    static const char *const executables[] = { NULL, "/no/such/program" };
    for (size_t i = 0; i < COUNT_OF(executables); i++) {
        struct rig rig = { .min_workers = 2 };
        start(&rig, *state, executables[i], NEVER);
        WAIT_UNTIL(sets_no_timer(&rig));
        stop(&rig);
    }
}

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    const struct CMUnitTest tests[] = {
        sandbox_test(short_memory_keeps_the_pool_at_one_worker),
        sandbox_test(rounds_with_a_tag_share_one_worker_for_each_cpu),
        sandbox_test(a_runtime_takes_the_place_of_idle_workers),
        sandbox_test(rounds_fail_when_no_worker_can_start),
        sandbox_test(the_time_limit_ends_a_zygote_that_never_warms),
        sandbox_test(a_minimum_that_cannot_be_had_is_not_polled_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
