/* The directory in which a round writes its files. It is removed after the round. */
#pragma once

#include "shared/error.h"

struct scratch {
    const char *preferred; /* on the cache's file system */
    char *made;            /* null until it is used */
};

/* Creates it on first use, so that a round which writes no file pays nothing. */
const char *scratch_directory(struct scratch *scratch, struct error *err);

/* Moves a directory out, for the cache to take. Returns its new, allocated path; null on failure.
 */
char *scratch_keep(const struct scratch *scratch, const char *directory);

void scratch_release(struct scratch *scratch);

/* Removes what a dead worker left. */
void scratch_remove(const char *preferred);
