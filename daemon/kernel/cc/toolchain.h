/* The C or C++ compiler that a job names. */
#pragma once

#include "daemon/cache/key.h"
#include "daemon/kernel/watch/watch.h"
#include "proto/kernel.pb-c.h"

bool spec_is_c(const Pb__KernelSpec *spec);

/* As the job gives it, or the default for its language. */
const char *toolchain_name(const Pb__KernelSpec *spec);

/* Its allocated path. */
char *toolchain_find(const Pb__KernelSpec *spec, const Pb__Context *context, struct error *err);

/* Adds what steers the compiler besides its input: which one it is, and its variables. */
bool toolchain_add_to_key(const Pb__KernelSpec *spec, const Pb__Context *context, struct key *key,
                          struct error *err);

/* Which compiler the spec names. */
enum driver toolchain_driver(const Pb__KernelSpec *spec, const Pb__Context *context);
