/* The state of the daemon's process as a whole. */
#pragma once

/* What every daemon needs: owner-only files, no working directory, room for many connections, and
 * errors in place of the signals for a closed pipe or a full quota. */
void process_prepare(void);

/* Undoes what a client may have set for itself, so that the first one does not shape the daemon
 * for all the others: CPU affinity, scheduling, resource limits and open descriptors. */
void process_disinherit(void);

/* Returns free heap to the system, and unmaps the code and constants that have been touched. Those
 * stay in the page cache, where they are the first to go if memory is short. */
void process_shed_memory(void);
