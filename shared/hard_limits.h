/* What a daemon inherits from the client that starts it and cannot undo: hard resource limits, a
 * sandbox and a lowered priority.
 *
 * The starter describes its own in HARD_LIMITS_VARIABLE, and the daemon records that beside its
 * socket. A client that is less limited starts a daemon to take that one's place. So no job runs
 * under a limit that only another client had. */
#pragma once

#include <stdbool.h>

#define HARD_LIMITS_VARIABLE "_COMPILED_STARTER_LIMITS"

/* The calling thread's, allocated. */
char *hard_limits_describe(void);

/* These take the path of the daemon's socket. Neither touches a file that is no record. */
bool hard_limits_record(const char *description, const char *socket);
bool hard_limits_remove_record(const char *socket);

/* Whether any limit is higher than the recorded one, or only the priority is. False if either is
 * missing, or if they are from different views of the files: a daemon from another view could not
 * serve this one's clients. */
bool hard_limits_exceed_record(const char *description, const char *socket);
