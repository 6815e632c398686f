/* A zygote: a process without threads that forks workers, and ends their process trees.
 *
 * The supervisor starts one by running its own executable again, which works at any time: after a
 * zygote's death, and for each runtime that a kind of job wants warmed. The two talk in packets on
 * ZYGOTE_CONTROL_FD, and as they are one program, the packets are plain structures.
 *
 * The only request is a worker's number, with its end of a new conduit attached. The zygote keeps
 * a copy of that end, and kills the worker when the other end closes; so nobody signals a pid that
 * may have been reused, and a supervisor's death needs no code of its own. */
#pragma once

#include <stdint.h>

#define ZYGOTE_ARGUMENT "--zygote"

enum {
    ZYGOTE_CONTROL_FD = 3
};

struct zygote_report {
    enum {
        WORKER_FORKED,      /* value: its pid */
        WORKER_FORK_FAILED, /* value: errno */
        WORKER_ENDED,       /* value: its wait status */
    } event;
    uint32_t worker;
    int value;
};

/* Calls `warm` once, then `serve` in each worker. Returns when the supervisor hangs up. */
int zygote_main(const char *runtime, void (*warm)(const char *runtime), void (*serve)(int conduit));
