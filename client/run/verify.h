/* Checks that every index in an artifact is within its table, so that nothing else need. What the
 * kernels do with their arguments is beyond checking. */
#pragma once

#include "proto/plan.pb-c.h"
#include "shared/error.h"

/* Fills in `is_real`, which has a place for each scalar. */
bool artifact_verify(const Pb__Artifact *artifact, bool *is_real, struct error *err);
