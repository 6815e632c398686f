/* Random C and C++ sources that share a header, for comparing the daemon with the compiler alone.
 *
 * They draw their names from one small set, so that they collide with each other, with the header
 * and with the C library. Some do not compile. Those that do have no undefined behaviour. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Each source defines `int RANDOM_ENTRY(void)`. */
#define RANDOM_ENTRY "run_kernel"

/* All three return allocated text. */
char *random_header(GRand *random, bool is_cxx);

/* The directives before the sources' #include of that header. */
char *random_includes(GRand *random, bool is_cxx);

char *random_body(GRand *random, bool is_cxx);
