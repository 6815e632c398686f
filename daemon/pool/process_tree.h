/* A process and its descendants.
 *
 * The supervisor, each zygote and each worker is a subreaper. Whatever a compiler starts therefore
 * stays in its worker's tree, even in a session of its own, and falls to the next of them up when
 * that one dies. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Resident memory that no file backs. */
uint64_t process_tree_memory(pid_t root);

/* Kills the trees of this process's children, but for those whose pids are keys of `spared`,
 * which may be null. False if there was none to kill. */
bool process_kill_children(GHashTable *spared);

/* Kills and reaps every child's tree, until none is left. */
void process_end_descendants(void);

/* "was killed by signal 9 (Killed)", "exited with status 1". Allocated. */
char *process_describe_end(int wait_status);

/* By a signal, as opposed to a debugger. */
bool process_is_stopped(pid_t pid);
