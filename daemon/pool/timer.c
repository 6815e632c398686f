#include "daemon/pool/timer.h"

#include <glib.h>

#include "daemon/loop/loop.h"
#include "shared/threads.h"

struct timer {
    uv_async_t alarm;
    void (*expired)(void *data);
    void *data;
    pthread_t thread;

    pthread_mutex_t lock; /* guards what follows */
    pthread_cond_t changed;
    uint64_t deadline_us;
    uint64_t asleep_until_us;
    bool stopping;
};

static void *run_timer(void *data)
{
    struct timer *timer = data;
    pthread_setname_np(pthread_self(), "quiesce-timer");
    LOCKED(&timer->lock);
    while (!timer->stopping) {
        if (clock_now_us() >= timer->deadline_us) {
            timer->deadline_us = NEVER;
            uv_async_send(&timer->alarm);
        }
        timer->asleep_until_us = timer->deadline_us;
        wait_before(&timer->changed, &timer->lock, timer->deadline_us);
    }
    return NULL;
}

static void on_alarm(uv_async_t *alarm)
{
    struct timer *timer = alarm->data;
    timer->expired(timer->data);
}

struct timer *timer_start(uv_loop_t *loop, void (*expired)(void *data), void *data)
{
    struct timer *timer = g_new(struct timer, 1);
    *timer = (struct timer){
        .alarm.data = timer,
        .expired = expired,
        .data = data,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
        .deadline_us = NEVER,
    };
    uv_async_init(loop, &timer->alarm, on_alarm);
    if (pthread_create(&timer->thread, NULL, run_timer, timer) != 0)
        g_error("cannot start the quiesce timer's thread");
    return timer;
}

void timer_set(struct timer *timer, uint64_t deadline_us)
{
    LOCKED(&timer->lock);
    timer->deadline_us = deadline_us;
    if (deadline_us < timer->asleep_until_us)
        pthread_cond_signal(&timer->changed);
}

void timer_stop(struct timer *timer)
{
    pthread_mutex_lock(&timer->lock);
    timer->stopping = true;
    pthread_cond_signal(&timer->changed);
    pthread_mutex_unlock(&timer->lock);
    pthread_join(timer->thread, NULL);
    loop_close_and_free(&timer->alarm);
}
