/* What submissions and flights know of each other. */
#pragma once

#include "daemon/job/engine.h"
#include "daemon/job/errands.h"
#include "daemon/worker/kind.h"

struct engine {
    uv_loop_t *loop;
    struct cache *cache;
    struct remote *remote; /* or null */
    struct pool *pool;
    struct errands *errands;
    GHashTable *flights; /* struct digest -> struct flight, those that can be joined */
    uint64_t stores;     /* finished so far */
    size_t open_jobs;    /* submissions of clients, as opposed to stages */
};

/* Reference-counted: its flight, or a thread, may need its job after it has been cancelled. */
struct submission {
    struct engine *engine;
    Pb__Job *job;
    const struct job_kind *kind;
    uint32_t client;
    struct submission *parent; /* for a stage, the one that founded the flight which needs it */
    answer_fn *answered;       /* null once it has been answered or cancelled */
    void *data;
    uint64_t began_us;

    struct key *key;
    struct digest context_digest;
    Pb__Outcome *shortcut; /* from its kind, for a flight that it founds */
    char *change;          /* why the cache's entries under the key did not hold */
    uint64_t stores_seen;  /* at its look-up */
    bool picky; /* a flight was no use to it, so it joins only those of its own context */

    struct flight *flight; /* while it waits for one */
    GList waiting;
};

/* What a flight ended with. Reference-counted, as several threads check it for their waiters. */
struct landing {
    Pb__Outcome *outcome;
    Pb__Source source;
};

/* submission.c */
struct submission *submission_start(struct engine *engine, Pb__Job *job, uint32_t client,
                                    struct submission *parent, answer_fn *answered, void *data);
void submission_release(struct submission *submission);

/* `founder` is the submission with whose job the flight ran, from `founded_us` on. */
void submission_receive(struct submission *submission, struct landing *landing,
                        const struct submission *founder, uint64_t founded_us);
void landing_release(struct landing *landing);

/* flight.c */
void flight_board(struct submission *submission);
void flight_leave(struct submission *submission);
