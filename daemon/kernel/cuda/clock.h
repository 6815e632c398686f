/* Has NVRTC itself tell whether a source uses the time.
 *
 * NVRTC defines __DATE__ and __TIME__ from ctime() in every run, and lets nobody redefine them. So
 * this program has a ctime() of its own, which can answer with text that no compiler can read.
 * Expanding either macro is then an error, however its name was pasted and even if the result is
 * only turned into a string. */
#pragma once

#include "daemon/kernel/cuda/nvrtc.h"

/* As nvrtc_compile, with the clock hidden. */
Pb__Outcome *compile_without_clock(const struct nvrtc *nvrtc, const struct nvrtc_input *input);

/* Whether such a compile failed for want of the clock. */
bool outcome_wants_clock(const Pb__Outcome *outcome);

/* Tries it on this NVRTC. */
bool clock_can_be_hidden(const struct nvrtc *nvrtc);
