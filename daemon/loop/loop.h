/* Small conveniences over libuv. */
#pragma once

#include <stdint.h>
#include <uv.h>

/* Closes a handle, and then frees the structure that its `data` points to. */
void loop_close_and_free(void *handle);

/* Calls `work` on a thread of libuv's pool, then `done` (if not null) on the loop. */
void loop_offload(uv_loop_t *loop, void (*work)(void *data), void (*done)(void *data), void *data);

/* Starts a one-shot timer for a deadline, or stops it if that is NEVER. */
void loop_arm(uv_timer_t *timer, uv_timer_cb expired, uint64_t deadline_us);

/* An allocator for reads whose callback is done with the bytes when it returns. */
void loop_lend_buffer(uv_handle_t *handle, size_t suggested_size, uv_buf_t *buffer);
