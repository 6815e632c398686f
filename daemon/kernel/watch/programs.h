/* What is known of a program by its name. */
#pragma once

#include <stdbool.h>

#include "proto/compiled.pb-c.h"

enum role {
    ROLE_DRIVER, /* of gcc or clang */
    ROLE_TOOL,   /* another of their parts, or of binutils */
    ROLE_SHELL,

    /* Its output follows from its arguments, its input, the contents and types of files, and the
     * variables that it asks for. */
    ROLE_HELPER,

    ROLE_UNKNOWN,
};

enum role program_role(const char *program);

static inline bool role_is_toolchain(enum role role)
{
    return role == ROLE_DRIVER || role == ROLE_TOOL;
}

/* The allocated "gcc" for /usr/bin/x86_64-linux-gnu-gcc-12. */
char *program_name(const char *program);

enum driver {
    DRIVER_OTHER,
    DRIVER_GCC,
    DRIVER_CLANG
};

/* Which compiler a program is. Any wrapper is DRIVER_OTHER. */
enum driver driver_of(const Pb__Context *context, const char *program);
