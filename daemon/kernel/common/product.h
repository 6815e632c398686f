/* What a build gave, whichever compiler ran. */
#pragma once

#include <stdbool.h>

#include "daemon/pool/task.pb-c.h"

/* Those of an entry or of a failure; empty if there are none. */
const char *outcome_diagnostics(const Pb__Outcome *outcome);

/* Whether it is an entry, and the compiler had nothing to say. */
bool outcome_is_silent(const Pb__Outcome *outcome);

/* Adds to a product's map from entries to symbols. */
void product_add_symbol(Pb__Product *product, const char *entry, const char *name);
