/* A library that makes a build's calls of getenv visible.
 *
 * It is preloaded into each program, and turns such a call into a system call that the watcher
 * holds. It is embedded in the daemon, and reaches the programs as a file in memory. */
#pragma once

#include <glib.h>

/* Adds the probe to an array of assignments that owns them and ends in null. Returns a descriptor
 * to keep open while the programs run; or -1, and then they run without the probe. */
int probe_add(GPtrArray *environment);

/* A loader that cannot load the probe, as in a sandbox, says so and goes on. */
void probe_remove_complaints(GString *diagnostics);
