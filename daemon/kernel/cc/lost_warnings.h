/* gcc gives two warnings of -Wall only to text that stands in its own file: misleading indentation,
 * and an unused constant in C. A body on a prelude or in a batch follows a #line directive and
 * would lose them, so one that might draw them takes neither short cut. */
#pragma once

#include "daemon/kernel/cc/source.h"

bool may_lose_warnings(const struct source *source, bool is_cxx);
