/* Jobs of kind "kernel": C and C++ through the client's own compiler. See kernel.proto. */
#pragma once

#include "daemon/worker/kind.h"

extern const struct job_kind kernel_job;
