/* The cache's directories: whether one is fit for the job, and what it holds. */
#pragma once

#include <stdint.h>

#include "shared/digest.h"
#include "shared/error.h"

/* Creates what is missing. Refuses a directory that is unsafe, read-only or on a network file
 * system, in a message that names the setting to change. */
bool directory_prepare(const char *directory, struct error *err);

/* The mark is a file whose name no other program would choose. It is made only where the names of
 * the database's files are free, or known to be ours, and so says whose those files are. */
bool directory_is_marked(const char *directory);
bool directory_mark(const char *directory, struct error *err);

/* A descriptor that holds flock's `operation` on the directory until it is closed, or -1. */
int directory_lock(const char *directory, int operation);

/* Bytes that can still be written there. */
uint64_t directory_room(const char *directory);

struct tree_summary {
    uint64_t disk_use;
    struct digest stamp; /* of the name, size and modification time of every file */
};

struct tree_summary directory_summarize(const char *directory);
