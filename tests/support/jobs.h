/* Small C jobs whose results can be told apart, for tests of the daemon. */
#pragma once

#include "tests/support/support.h"

/* A job for a function `value` that returns `number`. A null client or compiler is the usual one.
 * The sandbox owns the job. */
compiled_job *submit_number(struct sandbox *box, compiled_client *client, const char *compiler,
                            int number);

/* Waits for the job, loads it and calls it. */
void assert_job_gives(compiled_job *job, int number);

void assert_job_fails(compiled_job *job, compiled_code code, const char *message_part);

/* A further connection, which the sandbox owns. */
compiled_client *connect_another(struct sandbox *box);

/* A pid from the lines of a file, such as a fake compiler's NAME.runs; waits for it to be there. */
pid_t pid_on_line(struct sandbox *box, const char *name, int line);

/* Waits until every one of the processes is gone, and frees the list. */
void await_all_gone(GArray *pids);

/* Pings, on a lasting connection and on new ones, at gaps on either side of --exit-after. */
void ping_around_idle_exits(struct sandbox *box, int exit_after_ms);
