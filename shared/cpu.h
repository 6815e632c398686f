/* What this CPU can run. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* By the name in /proc/cpuinfo. False for a feature that no generated code uses. */
bool cpu_has(const char *feature);

/* The first of these that this CPU does not have, or null. */
const char *cpu_lacks(char *const *features, size_t count);
