/* The state of the daemon's process as a whole. */
#pragma once

#include "shared/error.h"

/* What every daemon needs: owner-only files, no working directory, room for many connections, and
 * errors in place of the signals for a closed pipe or a full quota. */
void process_prepare(void);

/* The daemon runs itself, reaches nng and follows processes through /proc. */
bool process_check_proc(struct error *err);

/* Undoes what a client may have set for itself, so that the first one does not shape the daemon
 * for all the others: CPU affinity, scheduling, personality, the OOM score, soft resource limits
 * and open descriptors. For what no process can undo, see shared/hard_limits.h. */
void process_disinherit(void);

/* The daemon takes every orphan that falls to it for a job's, and kills it. So if others could, as
 * they do to process 1 or from children that it was started with, this returns in a new process.
 * The old one stays to reap them, pass on signals and exit as the daemon does. */
bool process_leave_strangers(struct error *err);
