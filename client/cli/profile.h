/* The time and bytes of a program's steps, totalled by kernel and by annotation. */
#pragma once

#include "client/run/artifact.h"

#define AUTO_PROFILE CLEANUP(profile_release)

struct profile;

/* Sets the host's context, `before` and `after`. */
struct profile *profile_attach(const struct artifact *artifact, compiled_host *host);

/* The first run loads libraries and faults in memory, so it counts only for steps that run once. */
void profile_end_first_run(struct profile *profile);
void profile_release(struct profile **profile);

/* Prints the mean of that many runs. */
void profile_print(const struct profile *profile, unsigned runs, bool json);
