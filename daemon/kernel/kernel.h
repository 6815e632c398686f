/* Jobs of kind "kernel": their keys, and the way to a C, C++ or CUDA compiler. See kernel.proto. */
#pragma once

#include "daemon/worker/kind.h"

extern const struct job_kind kernel_job;
