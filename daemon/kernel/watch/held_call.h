/* The system calls that take a path: a filter that holds them, and what a held one means. */
#pragma once

#include <stdint.h>

#include "daemon/kernel/watch/trace.h"

enum {
    CALL_ARGUMENTS = 6
};

struct held_call {
    pid_t thread;
    int number; /* negative for a call of another architecture */
    uint64_t arguments[CALL_ARGUMENTS];
};

/* Holds the calls of this process and its descendants by the seccomp action. The data of the
 * action is 1 for a call of another architecture. Returns what seccomp(2) does. */
int held_calls_filter(uint32_t action, unsigned long flags);

/* The number of a call of the architecture, as struct held_call has it. */
int held_call_number(uint32_t architecture, int number);

/* Tells the plan's observer. `moved` lasts as long as the tree, and says whether any process has
 * changed its directory. */
void held_call_report(const struct held_call *held, const struct trace_plan *plan, bool *moved);
