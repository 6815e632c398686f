/* The compiler's back end: primitives in; a plan, with its C and its provenance, out. */
#pragma once

#include "daemon/graph/codegen/target.h"
#include "daemon/graph/prim/prim.h"
#include "proto/plan.pb-c.h"

/* The plan lives in the arena of the program's graph. Its `regions` are left to the caller. */
Pb__Plan *generate_plan(struct program *program, const struct target *target, struct error *err);
