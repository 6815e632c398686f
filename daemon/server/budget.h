/* How the daemon shares out the descriptors and memory that its limits allow, so that it refuses
 * work before an open or an allocation fails. */
#pragma once

#include <stddef.h>

#include "shared/error.h"

struct budget {
    unsigned fixed_descriptors; /* all but the workers' and the connections' */
    unsigned most_workers;
    size_t largest_request;
    size_t request_bytes; /* of open jobs */
    size_t reply_bytes;   /* that clients have yet to read */
};

/* False if the limits are too low to serve one client. Call it before opening anything. */
bool budget_plan(struct budget *budget, struct error *err);

/* Whether a client that has just been accepted fits beside a pool of that size and the connections
 * that are open, under the limit as it is now. */
bool budget_has_connection(const struct budget *budget, unsigned workers, size_t open);
