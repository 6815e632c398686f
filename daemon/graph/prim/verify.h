/* Checks the rules of prim.h, which the constructors take on trust, so that a mistake in an op's
 * row or in a pass is an error and not wrong code. */
#pragma once

#include "daemon/graph/prim/prim.h"

/* The error quotes the first prim that breaks a rule, and names its node. Symbolic sizes are taken
 * to agree, since lowering leaves that to checks at run time. */
bool program_verify(const struct program *program, struct error *err);
