/* The daemon's life: starts its parts, serves, rests, drains and stops. */
#pragma once

#include "daemon/options.h"
#include "daemon/server/budget.h"
#include "daemon/server/listener.h"

/* Returns after a drain, with no child left; false if the daemon could not start. */
bool supervisor_run(const struct options *options, const struct budget *budget,
                    struct listener *listener, struct error *err);
