/*
 * The op table: everything that the compiler knows of an ATen op stands in its one row, in the file
 * of its family. An op with no row is a host op, of which traits.h may know a little.
 *
 * The table is read on first use and never changes; what it returns lives as long as the process.
 */
#pragma once

#include "daemon/graph/ops/op.h"

const struct op_index *op_table(void);

/* Null for a target with no row. */
const struct op *op_find(const char *target);
