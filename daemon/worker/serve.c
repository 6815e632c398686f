#include "daemon/worker/serve.h"

#include <malloc.h>
#include <poll.h>
#include <sys/stat.h>

#include "daemon/cache/memo.h"
#include "daemon/pool/conduit.h"
#include "daemon/pool/process_tree.h"
#include "daemon/worker/kind.h"
#include "proto/message.h"
#include "proto/protocol.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/units.h"

/* Leaves room for what a reply adds to a product. */
#define MAX_OUTCOME_SIZE (PROTOCOL_MAX_REPLY_SIZE - 4096)

enum {
    /* A shorter order cannot have grown the heap by much. */
    TRIM_AFTER_MS = 50,

    /* An order that follows sooner would only fault the same pages in again. */
    TRIM_DELAY_MS = 100,
};

char *worker_runtime_name(const char *kind, const char *runtime)
{
    return g_strconcat(kind, " ", runtime, NULL);
}

void worker_warm(const char *runtime_name)
{
    g_auto(GStrv) words = g_strsplit(runtime_name, " ", 2);
    const struct job_kind *kind = g_strv_length(words) == 2 ? job_kind_find(words[0]) : NULL;
    if (kind && kind->warm)
        kind->warm(words[1]);
}

static bool prepare_to_send(Pb__Outcome *outcome, const struct scratch *scratch, struct error *err)
{
    if (pb__outcome__get_packed_size(outcome) > MAX_OUTCOME_SIZE)
        return error_set(err, ERR_LIMIT, "the result is larger than the limit of %s",
                         format_size(PROTOCOL_MAX_REPLY_SIZE).text);
    if (!outcome->entry || !outcome->entry->attachment)
        return true;
    g_autofree char *made = outcome->entry->attachment;
    outcome->entry->attachment = scratch_keep(scratch, made, err);
    return outcome->entry->attachment != NULL;
}

/* For what a compiler or a Python call writes among the client's files. The daemon's own are in
 * private directories, and stay usable because the owner's bits are never masked. */
static Pb__Outcome *run_with_clients_umask(const struct job_kind *kind, const Pb__Task *task,
                                           struct scratch *scratch)
{
    const mode_t others = S_IRWXG | S_IRWXO;
    const Pb__Context *context = task->job->context;
    mode_t own = umask(context && context->has_umask ? context->umask & others : others);
    Pb__Outcome *outcome = kind->run(task, scratch);
    umask(own);
    return outcome;
}

static Pb__Delivery *run_order(const Pb__Order *order, struct scratch *scratch)
{
    Pb__Delivery *delivery = message_new(&pb__delivery__descriptor);
    delivery->n_outcomes = order->n_tasks;
    delivery->outcomes = g_new0(Pb__Outcome *, order->n_tasks);

    /* The supervisor has checked the kind, and a batch holds only one. */
    const struct job_kind *kind = job_kind_find(order->tasks[0]->job->kind);
    if (order->n_tasks > 1 && kind->run_batch)
        kind->run_batch(order->tasks, order->n_tasks, scratch, delivery->outcomes);

    for (size_t i = 0; i < order->n_tasks; i++) {
        Pb__Outcome **outcome = &delivery->outcomes[i];
        if (!*outcome)
            *outcome = run_with_clients_umask(kind, order->tasks[i], scratch);
        struct error err;
        if (!prepare_to_send(*outcome, scratch, &err)) {
            message_free(*outcome);
            *outcome = outcome_of_error(&err);
        }
    }
    return delivery;
}

/* Takes the order. Tidying comes after the answer, where the client does not wait for it. */
static bool answer(int conduit, Pb__Order *taken)
{
    AUTO_MESSAGE Pb__Order *order = taken;
    memo_locate(order->cache_directory);
    if (order->has_log_level)
        log_init(order->log_level);
    struct scratch scratch = { .path = order->scratch };
    AUTO_MESSAGE Pb__Delivery *delivery = run_order(order, &scratch);
    bool sent = conduit_write(conduit, delivery);
    process_end_descendants();
    scratch_release(&scratch);
    return sent;
}

void worker_serve(int conduit)
{
    bool has_grown = false;
    for (Pb__Order *order; (order = conduit_read(conduit, &pb__order__descriptor));) {
        uint64_t began_us = clock_now_us();
        if (!answer(conduit, order))
            return;
        has_grown |= clock_now_us() - began_us > TRIM_AFTER_MS * US_PER_MS;
        if (has_grown && poll(&(struct pollfd){ conduit, POLLIN, 0 }, 1, TRIM_DELAY_MS) == 0) {
            malloc_trim(0);
            has_grown = false;
        }
    }
}
