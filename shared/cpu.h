/* What this CPU can run. */
#pragma once

#include <stdbool.h>

/* By the name in /proc/cpuinfo. False for a feature that no generated code uses. */
bool cpu_has(const char *feature);
