/* Bookkeeping that waits to be written, so that no hit and no turn of the event loop waits for it.
 *
 * Adding never blocks on the disk. A thread has the backlog written a moment after the first
 * addition, and sleeps without a timeout while there is none. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct backlog;

struct entry_use {
    int64_t id; /* first, to serve as the key of a table */
    int64_t hits;
    int64_t used_us;
};

struct arrears {
    GHashTable *counts; /* name -> int64_t */
    GQueue jobs;        /* in order of ending */
};

/* The thread calls `start` once, and then `write` whenever it is time to. */
struct backlog_owner {
    void (*start)(void *data);
    void (*write)(void *data);
    GDestroyNotify free_job;
    void *data;
};

struct backlog *backlog_new(struct backlog_owner owner);
void backlog_start(struct backlog *backlog);

/* Ends the thread. What has not been taken stays until backlog_free drops it. */
void backlog_stop(struct backlog *backlog);
void backlog_free(struct backlog *backlog);

void backlog_count(struct backlog *backlog, const char *counter, int64_t amount);
void backlog_use(struct backlog *backlog, int64_t entry_id);

/* Takes the job. If jobs come faster than they are written, those not `important` are dropped
 * first. */
void backlog_add_job(struct backlog *backlog, void *job, bool important);

bool backlog_is_empty(struct backlog *backlog);

/* A set of struct entry_use, which the caller now owns. */
GHashTable *backlog_take_uses(struct backlog *backlog);

/* Takes the counts and the jobs. The result must go to backlog_settle. */
struct arrears backlog_take(struct backlog *backlog);

/* Counts that were not `written` are kept for the next write, but do not cause one. */
void backlog_settle(struct backlog *backlog, struct arrears *arrears, bool written);

/* Calls `visit` with each counter's name, a pointer to its unwritten amount, and `data`. */
void backlog_visit_counts(struct backlog *backlog, GHFunc visit, void *data);
