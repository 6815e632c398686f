/* A quicker linker than the compiler's own, for a module that is no file of the client's. */
#pragma once

#include "daemon/kernel/cc/unit.h"

/* The flag that chooses one; null if none is installed, or it would gain nothing. */
const char *linker_flag(const struct unit *unit);

/* Whether a build with that flag is worth repeating without it. */
bool linker_is_blamed(const Pb__Outcome *outcome);
