/* Which variables a build depends on: each that one of its programs asks for, unless it is known
 * here why the answer cannot change the result. */
#pragma once

#include <stdbool.h>

#include "daemon/cache/witness.h"

bool variable_can_change_module(const char *name);

/* For a build that printed diagnostics. */
void variables_witness_wording(struct witness *witness);

/* For a wrapper, whose patterns, sorting and dates follow the locale. */
void variables_witness_locale(struct witness *witness);
