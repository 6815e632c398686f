#include "daemon/job/errands.h"

#include "daemon/loop/loop.h"
#include "daemon/pool/queue.h"

/* Enough that libuv's four threads do not run dry between turns of the loop. */
enum {
    MAX_STARTED = 16
};

struct errands {
    uv_loop_t *loop;
    struct queue *waiting;
    unsigned started;
};

struct errand {
    struct queue_item item; /* first, so that the queue's item is the errand */
    struct errands *errands;
    void (*work)(void *data);
    void (*done)(void *data);
    void *data;
};

struct errands *errands_new(uv_loop_t *loop)
{
    struct errands *errands = g_new(struct errands, 1);
    *errands = (struct errands){ .loop = loop, .waiting = queue_new() };
    return errands;
}

void errands_free(struct errands *errands)
{
    queue_free(errands->waiting);
    g_free(errands);
}

static void work_on(void *data)
{
    struct errand *errand = data;
    errand->work(errand->data);
}

static void start_next(struct errands *errands);

static void finish(void *data)
{
    g_autofree struct errand *errand = data;
    errand->errands->started--;
    start_next(errand->errands);
    errand->done(errand->data);
}

static void start_next(struct errands *errands)
{
    struct queue_item *next = queue_peek(errands->waiting, NULL, NULL);
    if (!next || errands->started == MAX_STARTED)
        return;
    queue_take(errands->waiting, next);
    errands->started++;
    loop_offload(errands->loop, work_on, finish, next);
}

void errands_run(struct errands *errands, uint32_t client, void (*work)(void *data),
                 void (*done)(void *data), void *data)
{
    struct errand *errand = g_new(struct errand, 1);
    *errand = (struct errand){
        .item.client = client,
        .errands = errands,
        .work = work,
        .done = done,
        .data = data,
    };
    queue_push(errands->waiting, &errand->item);
    start_next(errands);
}
