/* How much of the machine this process may use. `root` prefixes /proc and /sys: "" but in tests. */
#pragma once

#include <stdint.h>

struct cpu_allowance {
    unsigned count;
    const char *reason; /* the limit that applied */
};

/* The lesser of the CPU affinity and the tightest quota of the cgroup and its ancestors. */
struct cpu_allowance capacity_cpus(const char *root);

/* Bytes that can still be had, from the host and within the cgroup's limits. */
uint64_t capacity_free_memory(const char *root);
