/*
 * The types and helper functions of generated code, which includes no header. They are made on
 * demand from the templates in embedded/, whose notation is described in embedded/types.in.
 */
#pragma once

#include <glib.h>

#include "daemon/graph/cpu/target.h"

/* Appends a definition of each helper that `code` names, and of those that these need. */
void append_helpers(GString *unit, const char *code, const struct target *target);
