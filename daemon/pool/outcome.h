/* The ways in which a round of a job ends. */
#pragma once

#include "daemon/pool/task.pb-c.h"
#include "shared/error.h"

/* Each takes ownership of its message. */
Pb__Outcome *outcome_of_entry(Pb__Entry *entry);
Pb__Outcome *outcome_of_needs(Pb__Needs *needs);
Pb__Outcome *outcome_of_failure(Pb__Failure *failure);
Pb__Outcome *outcome_of_error(const struct error *err);

/* An owning job for `Needs.stages`. Packs `spec`, and copies the rest. */
Pb__Job *stage_new(const char *kind, const char *label, const void *spec);
