/* Every kind of job. */
#include <string.h>

#include "daemon/graph_job/graph_job.h"
#include "daemon/kernel/cc/prelude.h"
#include "daemon/kernel/kernel.h"
#include "daemon/kernel/python.h"
#include "daemon/worker/kind.h"
#include "proto/message.h"
#include "proto/protocol.h"

static Pb__Outcome *run_ping(const Pb__Task *task, struct scratch *scratch)
{
    (void)task, (void)scratch;
    Pb__Entry *entry = message_new(&pb__entry__descriptor);
    entry->product = message_new(&pb__product__descriptor);
    return outcome_of_entry(entry);
}

static const struct job_kind ping_job = { .name = JOB_KIND_PING, .run = run_ping };

static const struct job_kind *const kinds[] = {
    &ping_job,  &kernel_job,     &python_job,      &triton_job,
    &graph_job, &graph_code_job, &graph_print_job, &prelude_job,
};

const struct job_kind *job_kind_find(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i]->name, name) == 0)
            return kinds[i];
    }
    return NULL;
}
