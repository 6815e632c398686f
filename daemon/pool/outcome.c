#include "daemon/pool/outcome.h"

#include <glib.h>

#include "proto/message.h"

Pb__Outcome *outcome_of_entry(Pb__Entry *entry)
{
    Pb__Outcome *outcome = message_new(&pb__outcome__descriptor);
    outcome->entry = entry;
    return outcome;
}

Pb__Outcome *outcome_of_needs(Pb__Needs *needs)
{
    Pb__Outcome *outcome = message_new(&pb__outcome__descriptor);
    outcome->needs = needs;
    return outcome;
}

Pb__Outcome *outcome_of_failure(Pb__Failure *failure)
{
    Pb__Outcome *outcome = message_new(&pb__outcome__descriptor);
    outcome->failure = failure;
    return outcome;
}

Pb__Outcome *outcome_of_error(const struct error *err)
{
    return outcome_of_failure(failure_from_error(err));
}

Pb__Job *stage_new(const char *kind, const char *label, const void *spec)
{
    Pb__Job *job = message_new(&pb__job__descriptor);
    job->kind = g_strdup(kind);
    job->label = g_strdup(label);
    MESSAGE_SET(job, spec, message_pack(spec));
    return job;
}
