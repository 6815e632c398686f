/* The process's umask, for the files that its jobs write. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* False if /proc does not tell. */
bool umask_read(uint32_t *mask);
