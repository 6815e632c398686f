/* What a job adds to the time of a batch, counted in tokens. The pool evens that out between
 * batches, and no result depends on it.
 *
 * A job in which a template warns makes the compiler read its batch a second time (batch.c). So the
 * names of such templates are remembered for each prelude, with the cost of that reading. */
#pragma once

#include "daemon/kernel/cc/unit.h"

uint32_t weight_of(const struct unit *unit);

/* Learns the templates that a body called from the warnings that it drew. `cost` is in tokens. */
void weight_note_second_reading(const struct unit *unit, const char *warnings, uint32_t cost);
