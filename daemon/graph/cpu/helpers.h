/*
 * The types and helper functions of generated code, which includes no header. They are made on
 * demand from the templates in embedded/, whose notation is described in embedded/types.in.
 */
#pragma once

#include <glib.h>

#include "daemon/graph/cpu/target.h"

/* A target's `write_preamble` and `write_routine`. Each defines the helpers that are named, and
 * those that these need. */
void write_helpers(const struct backend *backend, GString *unit, const char *code,
                   GPtrArray *routines);
void write_routine(const struct backend *backend, GString *unit, const char *name,
                   GPtrArray *routines);
