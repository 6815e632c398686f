/* What eager does with a number that an op takes: it may round it, or refuse it as too large. The
 * rows of these definitions are in helpers.c. */
#pragma once

#include "daemon/graph/ops/call.h"

struct value *lower_limit(struct lowering *lw, const struct op_call *call);
struct value *lower_fitting(struct lowering *lw, const struct op_call *call);
struct value *lower_rounded(struct lowering *lw, const struct op_call *call);
