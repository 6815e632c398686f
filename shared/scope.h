/* Release by scope. Initialise these variables where they are declared; never goto past one. */
#pragma once

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* clang does not count the release as a use. */
#define CLEANUP(function) __attribute__((cleanup(function), unused))
#define AUTO_FREE CLEANUP(release_memory)
#define AUTO_CLOSE CLEANUP(release_fd)

/* Moves ownership out of a variable. */
#define TAKE(pointer)                          \
    __extension__({                            \
        __typeof__(pointer) taken = (pointer); \
        (pointer) = NULL;                      \
        taken;                                 \
    })

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline void release_memory(void *variable)
{
    free(*(void **)variable);
}

static inline int take_fd(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

static inline void release_fd(int *fd)
{
    int saved_errno = errno;
    if (*fd >= 0)
        close(take_fd(fd));
    errno = saved_errno;
}
