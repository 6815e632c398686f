/* A kind of job. Adding one is a `struct job_kind` and a row in daemon/kinds.c.
 *
 * A job runs in rounds. Each ends with an entry, a failure, or the stages that the next round
 * needs; see pool/task.proto. The evidence, cost and uncached reason of every stage that succeeded
 * pass to the job's own entry without the kind's help. */
#pragma once

#include "daemon/cache/key.h"
#include "daemon/pool/outcome.h"
#include "daemon/worker/scratch.h"

struct job_kind {
    const char *name;

    /* Only stages may have this kind; a client's request for it is refused. */
    bool internal;

    /* Its entries are of no use to another host, so the remote tier is not asked. */
    bool host_only;

    /* Refused for a client that sees another file system than the daemon does. */
    bool reads_client_files;

    /* Adds all that steers the output and is known before the build. Runs in the supervisor, on
     * any thread: it may block, but parses nothing beyond the spec. Null for a kind that is never
     * cached. */
    bool (*key)(const Pb__Job *job, struct key *key, struct error *err);

    /* After a miss, on the thread that made the key: the outcome of a job that is too slight to
     * queue for a worker, or null. May be null. */
    Pb__Outcome *(*shortcut)(const Pb__Job *job);

    /* The allocated worker_runtime_name for the first round, or null for a plain worker. Runs on
     * the supervisor's loop. May be null. */
    char *(*runtime)(const Pb__Job *job, const struct key *key);

    /* Runs one round in a worker, which outlives it: leave the directory, the environment and the
     * heap as they were. Returns an owning message. */
    Pb__Outcome *(*run)(const Pb__Task *task, struct scratch *scratch);

    /* Runs rounds that share a batch tag, and sets one outcome for each. May be null. */
    void (*run_batch)(Pb__Task *const *tasks, size_t count, struct scratch *scratch,
                      Pb__Outcome **outcomes);

    /* Runs once in the fork server of a `runtime`, and must leave no thread. May be null. A
     * failure is for `run` to report. */
    void (*warm)(const char *runtime);
};

/* Null if there is none of that name. */
const struct job_kind *job_kind_find(const char *name);
