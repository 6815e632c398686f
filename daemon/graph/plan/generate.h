/* Turns scheduled steps into a plan, with a back end's code for each kernel. */
#pragma once

#include "daemon/graph/fusion/anchors.h"
#include "daemon/graph/plan/backend.h"
#include "proto/plan.pb-c.h"

/* The plan lives in the arena of the program's graph. */
Pb__Plan *generate_plan(const struct program *program, const struct fact *facts,
                        const GPtrArray *steps, const struct backend *backend, struct error *err);
