/* The directory in which a round writes its files. It is removed after the round. */
#pragma once

#include "shared/error.h"

struct scratch {
    const char *path;
    bool made;
};

/* Creates it on first use, so that a round which writes no file pays nothing. */
const char *scratch_directory(struct scratch *scratch, struct error *err);

/* An allocated, empty directory that lasts as long as the scratch. */
char *scratch_subdirectory(struct scratch *scratch, struct error *err);

/* Moves a directory out, for the cache to take, and returns its new, allocated path. */
char *scratch_keep(const struct scratch *scratch, const char *directory, struct error *err);

void scratch_release(struct scratch *scratch);
