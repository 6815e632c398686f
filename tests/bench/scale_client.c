/* The parts of scale.py that go through C. Usage: scale_client CASE ARGUMENT */
#include <pthread.h>

#include "daemon/cache/directory.h"
#include "shared/io.h"
#include "tests/bench/timing.h"
#include "tests/support/caches.h"

enum {
    STARTS = 7,
    HITS = 500,
    REPORTS = 21,
    STORES = 200,
    STORE_RUNS = 5,
    STORED_SIZE = 6000,
    LARGE_HITS = 7,
    CROWD_MS = 1000,
};

struct trial {
    compiled_client *client;
    compiled_kernel kernel;
    Pb__Command command;
};

static double time_kernel(void *data)
{
    const struct trial *trial = data;
    uint64_t began_ns = clock_now_ns();
    collect((compiled_job *[]){ compiled_submit_kernel(trial->client, &trial->kernel, NULL) }, 1);
    return seconds_since(began_ns);
}

static double time_start(void *data)
{
    struct trial *trial = data;
    compiled_error error;
    require(compiled_shutdown(trial->client, &error), &error);
    compiled_disconnect(trial->client);
    uint64_t began_ns = clock_now_ns();
    trial->client = connect_or_exit();
    time_kernel(trial);
    return seconds_since(began_ns);
}

static double time_report(void *data)
{
    const struct trial *trial = data;
    compiled_error error;
    uint64_t began_ns = clock_now_ns();
    AUTO_FREE char *report = client_report(trial->client, trial->command, NULL, own_error(&error));
    require(report, &error);
    return seconds_since(began_ns);
}

static json_t *use_cache(const char *file)
{
    static const struct {
        const char *name;
        Pb__Command command;
    } reports[] = {
        { "cache list", PB__COMMAND__CACHE_LIST },
        { "cache stats", PB__COMMAND__CACHE_STATS },
        { "why", PB__COMMAND__WHY },
        { "status", PB__COMMAND__STATUS },
    };
    struct trial trial = { .client = connect_or_exit(), .kernel.path = file };
    json_t *figures = json_pack("{so}", "start and first hit", samples(time_start, &trial, STARTS));
    json_object_set_new(figures, "hit", samples(time_kernel, &trial, HITS));
    for (size_t i = 0; i < COUNT_OF(reports); i++) {
        trial.command = reports[i].command;
        json_object_set_new(figures, reports[i].name, samples(time_report, &trial, REPORTS));
    }
    compiled_disconnect(trial.client);
    return figures;
}

/* The mean of a run, so that checkpoints count. */
static double time_store(void *cache)
{
    AUTO_MESSAGE Pb__Entry *entry = numbered_entry(0, STORED_SIZE);
    compiled_error error;
    uint64_t began_ns = clock_now_ns();
    for (int i = 0; i < STORES; i++)
        require(store_entry(cache, (int)g_random_int(), entry, own_error(&error)), &error);
    return seconds_since(began_ns) / STORES;
}

static json_t *time_stores(const char *directory, uint64_t size_limit)
{
    compiled_error error;
    AUTO_CACHE struct cache *cache = cache_open(directory, size_limit, own_error(&error));
    require(cache, &error);
    time_store(cache);
    return samples(time_store, cache, STORE_RUNS);
}

/* Without a daemon, since a compiler's time would hide the store's. */
static json_t *stores(const char *directory)
{
    json_t *figures = json_pack("{so}", "store", time_stores(directory, UINT64_MAX));
    uint64_t full = directory_summarize(directory).disk_use;
    json_object_set_new(figures, "store that evicts", time_stores(directory, full));
    return figures;
}

/* The files are DIRECTORY/0.c and on, and each defines `kernel`. */
static json_t *queue(const char *directory)
{
    AUTO_CLIENT compiled_client *client = connect_or_exit();
    g_autoptr(GPtrArray) jobs = g_ptr_array_new();
    uint64_t began_ns = clock_now_ns();
    for (;;) {
        g_autofree char *path = g_strdup_printf("%s/%u.c", directory, jobs->len);
        AUTO_FREE char *source = io_read_file(path, SIZE_MAX, NULL, NULL);
        if (!source)
            break;
        compiled_kernel kernel = { .source = source,
                                   .flags = (const char *[]){ "-O2", NULL },
                                   .entries = (const char *[]){ "kernel", NULL } };
        g_ptr_array_add(jobs, compiled_submit_kernel(client, &kernel, NULL));
    }
    collect((compiled_job **)jobs->pdata, (int)jobs->len);
    return json_pack("[f]", seconds_since(began_ns));
}

struct patron {
    pthread_t thread;
    pthread_barrier_t *start;
    struct trial trial;
    json_t *waits;
};

static void *ask_over_and_over(void *data)
{
    struct patron *patron = data;
    pthread_barrier_wait(patron->start);
    for (uint64_t end_us = clock_now_us() + CROWD_MS * US_PER_MS; clock_now_us() < end_us;)
        json_array_append_new(patron->waits, json_real(time_kernel(&patron->trial)));
    return NULL;
}

/* Every wait of each client, as they all ask for a hit at a time. */
static json_t *crowd(const char *size)
{
    unsigned count = (unsigned)strtoul(size, NULL, 10);
    g_autofree struct patron *patrons = g_new(struct patron, count);
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, count);
    for (unsigned i = 0; i < count; i++) {
        struct trial trial = { .client = connect_or_exit(), .kernel.source = "int shared;" };
        time_kernel(&trial);
        patrons[i] = (struct patron){ .start = &start, .trial = trial, .waits = json_array() };
        pthread_create(&patrons[i].thread, NULL, ask_over_and_over, &patrons[i]);
    }
    json_t *waits = json_array();
    for (unsigned i = 0; i < count; i++) {
        pthread_join(patrons[i].thread, NULL);
        json_array_append_new(waits, patrons[i].waits);
        compiled_disconnect(patrons[i].trial.client);
    }
    return waits;
}

static json_t *large(const char *file)
{
    AUTO_CLIENT compiled_client *client = connect_or_exit();
    AUTO_FREE char *source = io_read_file(file, SIZE_MAX, NULL, NULL);
    struct trial trial = { .client = client, .kernel.source = source };
    time_kernel(&trial);
    return samples(time_kernel, &trial, LARGE_HITS);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        json_t *(*measure)(const char *argument);
    } cases[] = {
        { "cache", use_cache }, { "store", stores }, { "queue", queue },
        { "crowd", crowd },     { "large", large },
    };
    for (size_t i = 0; argc == 3 && i < COUNT_OF(cases); i++) {
        if (g_str_equal(argv[1], cases[i].name)) {
            json_auto_t *figures = cases[i].measure(argv[2]);
            return json_dumpf(figures, stdout, 0);
        }
    }
    return EXIT_FAILURE;
}
