#include "daemon/loop/loop.h"

#include <glib.h>

#include "shared/clock.h"

struct errand {
    uv_work_t request;
    void (*work)(void *data);
    void (*done)(void *data);
    void *data;
};

static void free_owner(uv_handle_t *handle)
{
    g_free(handle->data);
}

void loop_close_and_free(void *handle)
{
    uv_close(handle, free_owner);
}

static void run_errand(uv_work_t *request)
{
    struct errand *errand = request->data;
    errand->work(errand->data);
}

static void finish_errand(uv_work_t *request, int status)
{
    (void)status;
    g_autofree struct errand *errand = request->data;
    if (errand->done)
        errand->done(errand->data);
}

void loop_offload(uv_loop_t *loop, void (*work)(void *data), void (*done)(void *data), void *data)
{
    struct errand *errand = g_new(struct errand, 1);
    *errand = (struct errand){ .request.data = errand, .work = work, .done = done, .data = data };
    uv_queue_work(loop, &errand->request, run_errand, finish_errand);
}

void loop_arm(uv_timer_t *timer, uv_timer_cb expired, uint64_t deadline_us)
{
    if (deadline_us == NEVER) {
        uv_timer_stop(timer);
        return;
    }
    /* libuv counts whole milliseconds from the time that it last noted; never fire early. */
    uint64_t deadline_ms = deadline_us / US_PER_MS + 1, now_ms = uv_now(timer->loop);
    uv_timer_start(timer, expired, deadline_ms > now_ms ? deadline_ms - now_ms : 0, 0);
}

void loop_lend_buffer(uv_handle_t *handle, size_t suggested_size, uv_buf_t *buffer)
{
    (void)handle, (void)suggested_size;
    static char bytes[64 * 1024];
    *buffer = uv_buf_init(bytes, sizeof bytes);
}
