#include "daemon/cache/backlog.h"

#include "shared/threads.h"

#define WRITE_DELAY_US (250 * US_PER_MS)

enum {
    MAX_JOBS = 4096,
    MAX_UNIMPORTANT_JOBS = 512,
};

struct backlog {
    struct backlog_owner owner;
    pthread_t thread;
    bool running;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct arrears arrears;
    GHashTable *uses;
    GQueue unimportant; /* links of arrears.jobs */
    uint64_t due_us;    /* NEVER while there is nothing to write */
};

static GHashTable *uses_new(void)
{
    return g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
}

static struct arrears arrears_new(void)
{
    return (struct arrears){
        .counts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
    };
}

static void arrears_clear(struct arrears *arrears, GDestroyNotify free_job)
{
    g_hash_table_unref(arrears->counts);
    g_queue_clear_full(&arrears->jobs, free_job);
}

/* False once the thread is to end. */
static bool wait_until_due(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    while (backlog->running && clock_now_us() < backlog->due_us)
        wait_before(&backlog->changed, &backlog->mutex, backlog->due_us);
    return backlog->running;
}

static void *run_thread(void *argument)
{
    struct backlog *backlog = argument;
    pthread_setname_np(pthread_self(), "cache");
    backlog->owner.start(backlog->owner.data);
    while (wait_until_due(backlog))
        backlog->owner.write(backlog->owner.data);
    return NULL;
}

struct backlog *backlog_new(struct backlog_owner owner)
{
    struct backlog *backlog = g_new(struct backlog, 1);
    *backlog = (struct backlog){
        .owner = owner,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .arrears = arrears_new(),
        .uses = uses_new(),
        .due_us = NEVER,
    };
    return backlog;
}

/* Without the thread, the backlog is still written for a report and before the daemon rests. */
void backlog_start(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    backlog->running = pthread_create(&backlog->thread, NULL, run_thread, backlog) == 0;
}

void backlog_stop(struct backlog *backlog)
{
    pthread_mutex_lock(&backlog->mutex);
    bool was_running = backlog->running;
    backlog->running = false;
    pthread_cond_signal(&backlog->changed);
    pthread_mutex_unlock(&backlog->mutex);
    if (was_running)
        pthread_join(backlog->thread, NULL);
}

void backlog_free(struct backlog *backlog)
{
    arrears_clear(&backlog->arrears, backlog->owner.free_job);
    g_queue_clear(&backlog->unimportant);
    g_hash_table_unref(backlog->uses);
    pthread_cond_destroy(&backlog->changed);
    pthread_mutex_destroy(&backlog->mutex);
    g_free(backlog);
}

static void make_due(struct backlog *backlog)
{
    if (backlog->due_us == NEVER) {
        backlog->due_us = clock_now_us() + WRITE_DELAY_US;
        pthread_cond_signal(&backlog->changed);
    }
}

static void add_count(void *name, void *amount, void *counts)
{
    int64_t *total = g_hash_table_lookup(counts, name);
    if (!total) {
        total = g_new0(int64_t, 1);
        g_hash_table_insert(counts, g_strdup(name), total);
    }
    *total += *(const int64_t *)amount;
}

void backlog_count(struct backlog *backlog, const char *counter, int64_t amount)
{
    if (amount == 0)
        return;
    LOCKED(&backlog->mutex);
    make_due(backlog);
    add_count((void *)counter, &amount, backlog->arrears.counts);
}

void backlog_use(struct backlog *backlog, int64_t entry_id)
{
    LOCKED(&backlog->mutex);
    make_due(backlog);
    struct entry_use *use = g_hash_table_lookup(backlog->uses, &entry_id);
    if (!use) {
        use = g_new0(struct entry_use, 1);
        use->id = entry_id;
        g_hash_table_add(backlog->uses, use);
    }
    use->hits++;
    use->used_us = g_get_real_time();
}

static void drop_one_job(struct backlog *backlog)
{
    GQueue *jobs = &backlog->arrears.jobs;
    GList *link =
        backlog->unimportant.length ? g_queue_pop_head(&backlog->unimportant) : jobs->head;
    backlog->owner.free_job(link->data);
    g_queue_delete_link(jobs, link);
}

void backlog_add_job(struct backlog *backlog, void *job, bool important)
{
    LOCKED(&backlog->mutex);
    make_due(backlog);
    GQueue *jobs = &backlog->arrears.jobs;
    g_queue_push_tail(jobs, job);
    if (!important)
        g_queue_push_tail(&backlog->unimportant, jobs->tail);
    if (jobs->length > MAX_JOBS || backlog->unimportant.length > MAX_UNIMPORTANT_JOBS)
        drop_one_job(backlog);
}

bool backlog_is_empty(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    return backlog->due_us == NEVER && g_hash_table_size(backlog->arrears.counts) == 0;
}

GHashTable *backlog_take_uses(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    GHashTable *taken = backlog->uses;
    backlog->uses = uses_new();
    return taken;
}

struct arrears backlog_take(struct backlog *backlog)
{
    LOCKED(&backlog->mutex);
    struct arrears taken = backlog->arrears;
    backlog->arrears = arrears_new();
    g_queue_clear(&backlog->unimportant);

    /* The thread gives up its deadline now, and so does not wake an idle daemon later. */
    if (backlog->due_us != NEVER)
        pthread_cond_signal(&backlog->changed);
    backlog->due_us = NEVER;
    return taken;
}

void backlog_settle(struct backlog *backlog, struct arrears *arrears, bool written)
{
    if (!written) {
        LOCKED(&backlog->mutex);
        g_hash_table_foreach(arrears->counts, add_count, backlog->arrears.counts);
    }
    arrears_clear(arrears, backlog->owner.free_job);
}

void backlog_visit_counts(struct backlog *backlog, GHFunc visit, void *data)
{
    LOCKED(&backlog->mutex);
    g_hash_table_foreach(backlog->arrears.counts, visit, data);
}
