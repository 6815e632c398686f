/* Work for libuv's threads, at which clients take turns.
 *
 * libuv's own queue is first come, first served, so one client's thousand look-ups would hold up
 * everybody's next one, and every store. Only a few errands are in that queue at a time. */
#pragma once

#include <stdint.h>
#include <uv.h>

struct errands;

struct errands *errands_new(uv_loop_t *loop);

/* Every errand must be done. */
void errands_free(struct errands *errands);

/* As loop_offload, in the client's turn. */
void errands_run(struct errands *errands, uint32_t client, void (*work)(void *data),
                 void (*done)(void *data), void *data);
