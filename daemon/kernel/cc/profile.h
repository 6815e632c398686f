/* Names the files of a build that writes or reads a profile.
 *
 * A compiler names them after its output, which lies in a scratch directory that no later build
 * has. So they are named as `cc -c SOURCE` would: after the source, in the client's directory. */
#pragma once

#include "daemon/kernel/watch/watch.h"
#include "proto/kernel.pb-c.h"

/* gcc drops this from the name. clang, which a wrapper may hide, quotes it in an error. */
#define PROFILE_EXTENSION ".compiled-profile"

/* The flags that do so, allocated; null if the job has no such files. */
char **profile_flags(const Pb__KernelSpec *spec, const Pb__Context *context, enum driver driver);
