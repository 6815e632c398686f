/* Calls of the host, and values as they cross to and from it. */
#pragma once

#include "daemon/graph/ops/call.h"

/* `type` is that of the results, resolved. */
struct value *host_call(struct lowering *lw, const char *target, const struct argument *arguments,
                        size_t count, const struct type *type, bool pure);

/* Calls the op of a host row. */
struct value *host_run_row(struct lowering *lw, const struct op_call *call);

/* A tensor goes as memory, in eager's layout. */
struct port port_of(struct lowering *lw, const struct value *value);
struct value *value_of_port(struct lowering *lw, const struct port *port);
