/* Writes the kernel that calls a routine. The routines themselves are templates in embedded/. */
#pragma once

#include "daemon/graph/plan/backend.h"

const struct kernel_code *write_routine_call(const struct backend *backend, const struct body *body,
                                             const struct routine_call *call);
