/* Writes the C for one loop nest. */
#pragma once

#include "daemon/graph/cpu/loops/nest.h"
#include "daemon/graph/plan/backend.h"

/* Lives in the arena of the nest's body. */
const struct kernel_code *write_kernel(const struct nest *nest);
