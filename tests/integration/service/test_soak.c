/* Mixed jobs from 64 clients, while processes are killed and connections cut at random. No job may
 * be lost or wrong, and memory and descriptors must stay flat. A second run has a daemon with too
 * few descriptors for all the clients, and too little memory for all their replies.
 *
 * COMPILED_TEST_SOAK_JOBS and COMPILED_TEST_SEED set the length and the seed; see `make soak`. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "daemon/server/listener.h"
#include "proto/framing.h"
#include "proto/protocol.h"
#include "tests/support/graphs.h"

enum {
    CLIENTS = 64,
    LARGEST_BURST = 8,
    ROUNDS = 5,
    ROUNDS_THAT_KILL_THE_DAEMON = 2, /* the later ones measure a single daemon's growth */
    JOBS_PER_SOURCE = 400,
    JOBS_PER_FAILURE = 200,
    JOBS_PER_BLOW = 150,

    /* Room for 46 connections and 16 MB of replies, and for the compiler. */
    LOW_DESCRIPTORS = 200,
    LOW_MEMORY_KB = 256 << 10,
    LARGE_KERNEL_SIZE = 512 << 10,

    /* glibc's caches for each thread fill over time, and pin pages of the heap at its largest. */
    GROWTH_ALLOWANCE_KB = 4096,
};

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define MEMORY_IS_MEANINGFUL false
#else
#define MEMORY_IS_MEANINGFUL true
#endif

struct soak {
    struct sandbox *box;
    GRand *random; /* the main thread's */
    int jobs_per_round, sources;
    bool limited;
    atomic_int unclaimed, checked, abandoned, crashed, refused, cut, running_clients;
    int kills;
    char *_Atomic first_fault;
};

struct patron {
    struct soak *soak;
    GRand *random;
    compiled_client *client;
};

struct errand {
    enum {
        PING,
        KERNEL,
        GRAPH_JOB,
        BROKEN_KERNEL
    } kind;
    int number;
    int padding; /* bytes of data in a kernel */
    compiled_job *job;
};

static void record_fault(struct soak *soak, const char *what, const compiled_error *error)
{
    char *none = NULL, *fault = g_strdup_printf("%s: %s", what, error->message);
    if (!atomic_compare_exchange_strong(&soak->first_fault, &none, fault))
        g_free(fault);
    soak->unclaimed = 0;
}

static struct errand choose_errand(const struct patron *patron)
{
    struct errand errand = { .number =
                                 g_rand_int_range(patron->random, 2, 2 + patron->soak->sources) };
    bool broken = g_rand_int_range(patron->random, 0, JOBS_PER_FAILURE) == 0;
    errand.kind = broken ? BROKEN_KERNEL : g_rand_int_range(patron->random, PING, BROKEN_KERNEL);
    errand.padding = patron->soak->limited && errand.number % 2 == 0 ? LARGE_KERNEL_SIZE : 1;
    return errand;
}

static compiled_job *submit(compiled_client *client, const struct errand *errand)
{
    static const char graph[] =
        GRAPH("x: \"f32[1]\"", ATEN("y", "mul.Tensor(x, %d)") LINE("return (y,)"));
    static const char *const entries[] = { "value", NULL };
    char text[256];
    switch (errand->kind) {
    case PING:
        return client_submit(client, JOB_KIND_PING, NULL, NULL, NULL);
    case GRAPH_JOB:
        return compiled_submit_graph(client, text, (size_t)sprintf(text, graph, errand->number),
                                     NULL, NULL);
    default:
        sprintf(text, "char padding[%d] = { 1 }; int value(void) { return %s%d; }", errand->padding,
                errand->kind == KERNEL ? "" : "missing_", errand->number);
        return compiled_submit_kernel(
            client, &(compiled_kernel){ .source = text, .entries = entries }, NULL);
    }
}

static int call_kernel(compiled_job *job, compiled_error *error)
{
    AUTO_MODULE compiled_module *module = compiled_load(job, error);
    int (*value)(void) = module ? compiled_module_symbol(module, "value", error) : NULL;
    return value ? value() : -1;
}

static int call_graph(compiled_job *job, compiled_error *error)
{
    compiled_program *program = compiled_program_from_job(job, error);
    compiled_value input = TENSOR(DTYPE_F32, (float[]){ 1 }, 1), output;
    int number = -1;
    if (program && compiled_run(program, NULL, &input, 1, &output, 1, error)) {
        number = (int)tensor_at(&output.tensor, 0);
        compiled_value_release(&output);
    }
    compiled_program_free(program);
    return number;
}

static bool is_right(const struct errand *errand, bool succeeded, compiled_error *error)
{
    char name[32];
    switch (errand->kind) {
    case PING:
        return succeeded;
    case KERNEL:
        return succeeded && call_kernel(errand->job, error) == errand->number;
    case GRAPH_JOB:
        return succeeded && call_graph(errand->job, error) == errand->number;
    default:
        sprintf(name, "missing_%d", errand->number);
        return error->code == COMPILED_ERROR_INPUT && strstr(error->message, name);
    }
}

static bool was_refused(struct soak *soak, const compiled_error *error)
{
    bool refused = soak->limited && error->code == COMPILED_ERROR_BUSY;
    soak->refused += refused;
    return refused;
}

/* A job whose worker is killed twice is rightly reported as crashed, and is then sent again. So is
 * one that a full daemon refused. */
static void check(struct patron *patron, struct errand *errand)
{
    compiled_error error = { COMPILED_OK, "a wrong result" };
    bool succeeded = compiled_job_wait(errand->job, 2 * PATIENCE_MS, &error);
    if (error.code == COMPILED_ERROR_CRASHED || was_refused(patron->soak, &error)) {
        patron->soak->crashed += error.code == COMPILED_ERROR_CRASHED;
        compiled_job_free(errand->job);
        errand->job = submit(patron->client, errand);
        check(patron, errand);
    } else if (is_right(errand, succeeded, &error)) {
        patron->soak->checked++;
    } else {
        record_fault(patron->soak,
                     (const char *[]){ "ping", "kernel", "graph", "broken" }[errand->kind], &error);
    }
}

/* Sends several jobs at once. One burst in ten is abandoned, by cancelling or by hanging up. */
static void send_burst(struct patron *patron, int count)
{
    struct errand errands[LARGEST_BURST];
    for (int i = 0; i < count; i++) {
        errands[i] = choose_errand(patron);
        errands[i].job = submit(patron->client, &errands[i]);
    }
    int fate = g_rand_int_range(patron->random, 0, 20);
    if (fate == 0)
        compiled_disconnect(TAKE(patron->client));
    for (int i = 0; i < count; i++) {
        if (fate > 1)
            check(patron, &errands[i]);
        compiled_job_free(errands[i].job);
    }
    if (fate <= 1) {
        patron->soak->abandoned += count;
        patron->soak->unclaimed += count;
    }
}

static void *run_patron(void *argument)
{
    struct patron *patron = argument;
    struct soak *soak = patron->soak;
    while (soak->unclaimed > 0 && !soak->first_fault) {
        compiled_error error;
        if (!patron->client && !(patron->client = compiled_connect(NULL, &error))) {
            if (!was_refused(soak, &error))
                record_fault(soak, "connecting", &error);
            continue;
        }
        int count = g_rand_int_range(patron->random, 1, LARGEST_BURST + 1);
        soak->unclaimed -= count;
        send_burst(patron, count);
    }
    compiled_disconnect(patron->client);
    g_rand_free(patron->random);
    soak->running_clients--;
    return NULL;
}

/* Hangs up anywhere in the greeting or the first message. */
static void cut_a_connection(struct soak *soak)
{
    static const char start[] = REQUEST_GREETING "\1\0\0\0\0\0\0\1\0"
                                                 "\x80\0\0\1 and no more";
    AUTO_CLOSE int fd = unix_connect(soak->box->socket);
    size_t size = (size_t)g_rand_int_range(soak->random, 0, sizeof start);
    soak->cut += fd >= 0 && send(fd, start, size, MSG_NOSIGNAL) >= 0;
}

/* A full daemon may have no room for this client either. */
static pid_t find_daemon(struct soak *soak)
{
    for (;;) {
        compiled_error error;
        AUTO_FREE char *status = compiled_status(sandbox_client(soak->box), &error);
        if (status)
            return (pid_t)json_integer_value(
                json_object_get(sandbox_json(soak->box, status), "pid"));
        assert_ok(was_refused(soak, &error), error);
    }
}

/* Otherwise any of its descendants: a zygote, a worker, or one of a compiler's programs. */
static void kill_a_process(struct soak *soak, bool the_daemon)
{
    pid_t victim = find_daemon(soak);
    g_autoptr(GArray) family = process_descendants(victim);
    if (!the_daemon && family->len == 0)
        return;
    if (!the_daemon)
        victim = g_array_index(family, pid_t, g_rand_int_range(soak->random, 0, (int)family->len));
    soak->kills += kill(victim, SIGKILL) == 0;
}

/* Blows follow progress, not the clock, so that a slow machine gets no more of them. The daemon
 * dies at most twice a round: a client gives up on a job that has seen five die. */
static void wreak_havoc(struct soak *soak, int daemon_kills)
{
    int first = soak->checked, next_blow = first;
    int daemon_gap = soak->jobs_per_round / (daemon_kills + 1), next_daemon = first + daemon_gap;
    for (; soak->running_clients > 0; g_usleep(2 * US_PER_MS)) {
        if (soak->checked < next_blow)
            continue;
        next_blow = soak->checked + g_rand_int_range(soak->random, 1, 2 * JOBS_PER_BLOW);
        bool daemons_turn = soak->checked >= next_daemon && daemon_kills-- > 0;
        next_daemon += daemons_turn ? daemon_gap : 0;
        cut_a_connection(soak);
        kill_a_process(soak, daemons_turn);
    }
}

static void run_round(struct soak *soak, int daemon_kills)
{
    struct patron patrons[CLIENTS];
    pthread_t threads[CLIENTS];
    soak->unclaimed = soak->jobs_per_round;
    soak->running_clients = CLIENTS;
    for (int i = 0; i < CLIENTS; i++) {
        patrons[i] = (struct patron){ soak, g_rand_new_with_seed(g_rand_int(soak->random)), NULL };
        assert_int_equal(pthread_create(&threads[i], NULL, run_patron, &patrons[i]), 0);
    }
    wreak_havoc(soak, daemon_kills);
    for (int i = 0; i < CLIENTS; i++)
        pthread_join(threads[i], NULL);
    if (soak->first_fault)
        fail_msg("%s", soak->first_fault);
}

struct usage {
    long pid, memory_kb;
    int descriptors, own_descriptors;
};

static struct usage usage_at_rest(struct sandbox *box)
{
    WAIT_UNTIL(sandbox_status_number(box, "queue.clients") == 1 &&
               sandbox_status_number(box, "queue.jobs") == 0);
    WAIT_UNTIL(compiled_ping(sandbox_client(box), NULL) &&
               compiled_quiesce(sandbox_client(box), NULL) &&
               sandbox_status_number(box, "workers") == 0);
    pid_t pid = (pid_t)sandbox_status_number(box, "pid");
    return (struct usage){ pid, process_number(pid, "status", "RssAnon:"),
                           process_count_descriptors(pid), process_count_descriptors(getpid()) };
}

static bool is_flat(struct usage before, struct usage after)
{
    /* The cache's files may be open or closed at the moment of looking. */
    enum {
        DESCRIPTOR_ALLOWANCE = 8
    };
    return after.pid == before.pid && after.own_descriptors <= before.own_descriptors &&
           after.descriptors <= before.descriptors + DESCRIPTOR_ALLOWANCE &&
           (!MEMORY_IS_MEANINGFUL || after.memory_kb <= before.memory_kb + GROWTH_ALLOWANCE_KB);
}

static int setting(const char *variable, int usual)
{
    const char *text = getenv(variable);
    return text ? (int)strtol(text, NULL, 10) : usual;
}

static void run_soak(struct sandbox *box, bool limited)
{
    int jobs = setting("COMPILED_TEST_SOAK_JOBS", 3000), seed = setting("COMPILED_TEST_SEED", 1);
    struct soak soak = {
        .box = box,
        .random =
            sandbox_own(box, g_rand_new_with_seed((guint32)seed), (GDestroyNotify)g_rand_free),
        .jobs_per_round = jobs / ROUNDS + 1,
        .sources = jobs / JOBS_PER_SOURCE + 1,
        .limited = limited,
    };
    unsetenv("COMPILED_AUTOSTART");
    setenv("COMPILED_WORKERS", "4", 1);
    sandbox_client(box);

    struct usage baseline = { 0 };
    for (int round = 0; round < ROUNDS; round++) {
        run_round(&soak, round < ROUNDS_THAT_KILL_THE_DAEMON ? 2 : 0);
        if (round > ROUNDS_THAT_KILL_THE_DAEMON)
            WAIT_UNTIL(is_flat(baseline, usage_at_rest(box)));
        struct usage usage = usage_at_rest(box);
        if (round == ROUNDS_THAT_KILL_THE_DAEMON)
            baseline = usage;
        print_message("seed %d: %d jobs right, %d abandoned, %d resent after two crashes, %d "
                      "refusals; %d kills, "
                      "%d cut connections; daemon %ld has %ld kB and %d descriptors\n",
                      seed, soak.checked, soak.abandoned, soak.crashed, soak.refused, soak.kills,
                      soak.cut, usage.pid, usage.memory_kb, usage.descriptors);
    }
    assert_true(soak.checked >= jobs);
    assert_in_range(soak.crashed, 0, soak.kills * CLIENTS);
    assert_exits(sandbox_ctl(box, "cache", "verify", NULL), 0);
}

static void nothing_is_lost_wrong_or_leaked(void **state)
{
    run_soak(*state, false);
}

static void nor_under_low_limits(void **state)
{
    struct sandbox *box = *state;
    const char *limits = MEMORY_IS_MEANINGFUL
                             ? sandbox_printf(box, "-n %d -v %d", LOW_DESCRIPTORS, LOW_MEMORY_KB)
                             : sandbox_printf(box, "-n %d", LOW_DESCRIPTORS);
    setenv("COMPILED_DAEMON", sandbox_limited_daemon(box, limits), 1);
    run_soak(box, true);
    assert_contains(sandbox_read(box, "run/compiled/socket.log"), "for want of descriptors");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(nothing_is_lost_wrong_or_leaked),
        sandbox_test(nor_under_low_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
