/* Several daemons with separate caches around one Redis, all inside a sandbox. */
#pragma once

#include <hiredis/hiredis.h>

#include "tests/support/jobs.h"

struct redis {
    pid_t pid;
    int port;
    const char *url;
};

/* A socket that is bound to a free port of the loopback address, and does not listen yet. */
int loopback_socket(int *port);

/* Starts redis-server on a free port; again on the same port; and kills it. */
struct redis *redis_start(struct sandbox *box);
void redis_restart(struct sandbox *box, struct redis *redis);
void redis_kill(struct redis *redis);

/* Runs a command in hiredis's format as the default user. The sandbox owns the reply. */
const redisReply *redis_ask(struct sandbox *box, const struct redis *redis, const char *format,
                            ...);

struct host {
    pid_t pid;
    compiled_client *client;
};

/* Starts a daemon with the fleet's key, patient time-outs and these further options. Its output
 * is the file NAME.log. */
struct host *host_start(struct sandbox *box, const char *name, const char *url, ...) ENDS_WITH_NULL;

/* Sends the signal and waits. After SIGTERM the daemon must exit with 0. */
void host_stop(struct host *host, int signal_number);

/* A number in a member of the status, such as ("counters", "hits"); 0 if it is missing. */
long host_number(const struct host *host, const char *member, const char *name);

/* Has the host build submit_number's job, and checks the result and where it came from. */
compiled_job *assert_host_answers(struct sandbox *box, const struct host *host,
                                  const char *compiler, int number, const char *source);
