/* The state behind clients and jobs, and the moving of jobs between them and the daemon.
 *
 * A job is held back, sent on a link, or finished; it finishes once, and its reply never changes
 * after that. New jobs go to the newest link while that is usable. A link whose daemon drains
 * stays open until its jobs have been answered.
 *
 * Callers' threads send, channels' threads deliver, and each client's keeper thread does what
 * blocks: closing links and opening new ones. One lock a client guards all of it. Functions here
 * are called with that lock held, unless they say otherwise. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "client/lib/reach.h"

struct link;
TAILQ_HEAD(job_list, compiled_job);

struct compiled_job {
    compiled_client *client;
    ProtobufCBinaryData request; /* kept for resending, and while a link has it */
    uint64_t ticket;
    bool is_work;   /* as opposed to a command, which is quick and overtakes work */
    bool announced; /* through compiled_next_finished */
    bool disowned;  /* nobody but the link that it was sent on still refers to it */
    int sends;

    struct link *link;     /* while it is sent and unanswered, even if it has been cancelled */
    struct job_list *list; /* the one that it is in, if any */
    TAILQ_ENTRY(compiled_job) in_list;

    pthread_cond_t finished;
    Pb__Reply *_Atomic reply;
    void *_Atomic data;
};

struct compiled_client {
    pid_t process; /* which alone has its threads */
    struct destination destination;
    _Atomic uint64_t last_ticket;

    pthread_mutex_t lock;
    size_t references; /* the caller's own, and one for each job that a caller owns */
    bool closing;
    LIST_HEAD(, link) links; /* newest first */
    struct job_list held_commands, held_work;

    struct job_list finished;
    pthread_cond_t any_finished;
    int descriptor; /* an eventfd that is set while `finished` has a job; -1 until asked for */

    pthread_t keeper;
    pthread_cond_t keeper_needed;
};

/* These two take the lock themselves. Closing cancels every unfinished job. */
bool dispatch_open(compiled_client *client, struct error *err);
void dispatch_close(compiled_client *client);

/* Needs no lock. Null if memory has run out. */
compiled_job *dispatch_new_job(compiled_client *client, const Pb__Request *request);

void dispatch_start(compiled_job *job);
void dispatch_cancel(compiled_job *job);

/* Takes a job off its list, such as the finished ones. */
void dispatch_unlist(compiled_job *job);

/* Frees a finished job, at once or when the daemon has answered it. */
void dispatch_disown(compiled_job *job);
