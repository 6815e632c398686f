/* The pool's part of the status report. */
#include "daemon/pool/internal.h"

/* The first line alone: a runtime may go on with a whole command. */
static json_t *text_or_null(const char *text)
{
    if (!text || !*text)
        return json_null();
    g_autofree char *valid = g_utf8_make_valid(text, (gssize)strcspn(text, "\n"));
    return json_string(valid);
}

static const char *current_job(const struct worker *worker)
{
    for (unsigned i = 0; i < worker->rounds->len; i++) {
        if (!ROUND_AT(worker, i)->cancelled) {
            const Pb__Job *job = ROUND_AT(worker, i)->request.task->job;
            return job->label ? job->label : job->kind;
        }
    }
    return NULL;
}

static json_t *describe_worker(const struct worker *worker)
{
    return json_pack("{s:i, s:s, s:o, s:o, s:I}",                             //
                     "pid", (int)worker->pid,                                 //
                     "state", worker->state == WORKER_BUSY ? "busy" : "idle", //
                     "runtime", text_or_null(worker->runtime),                //
                     "job", text_or_null(current_job(worker)),                //
                     "jobs_done", (json_int_t)worker->jobs_done);
}

void pool_describe(const struct pool *pool, json_t *status)
{
    json_t *workers = json_array();
    json_int_t running = 0;
    for (unsigned i = 0; i < pool->workers->len; i++) {
        const struct worker *worker = WORKER_AT(pool, i);
        if (worker->state == WORKER_LEAVING)
            continue;
        running += worker->rounds->len;
        if (worker->pid)
            json_array_append_new(workers, describe_worker(worker));
    }
    json_object_set_new(status, "state", json_string(pool->quiesced ? "quiesced" : "active"));
    json_object_set_new(status, "workers", workers);
    json_object_set_new(status, "pool",
                        json_pack("{s:i, s:s, s:i, s:b}",                       //
                                  "size", (int)pool->config.workers,            //
                                  "reason", pool->size_reason,                  //
                                  "min_workers", (int)pool->config.min_workers, //
                                  "memory_short", pool->memory_short));
    json_object_set_new(status, "queue",
                        json_pack("{s:I, s:I}", "waiting", (json_int_t)queue_length(pool->queue),
                                  "running", running));
}
