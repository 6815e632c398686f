/* The quiesce timer: a thread that sleeps on the monotonic clock until a deadline, and without a
 * timeout when there is none. It decides nothing; it only calls back on the event loop. */
#pragma once

#include <stdint.h>
#include <uv.h>

struct timer;

struct timer *timer_start(uv_loop_t *loop, void (*expired)(void *data), void *data);

/* Replaces the deadline, which may be NEVER. Putting it off wakes no thread, so every job may. */
void timer_set(struct timer *timer, uint64_t deadline_us);

void timer_stop(struct timer *timer);
