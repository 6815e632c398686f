/*
 * The types that a graph states, against those that lowering infers.
 *
 * Where the two differ only in how a symbolic size is written, the stated one is taken and their
 * equality is checked at run time. An unbacked symbol is bound where it is first seen: by the step
 * that produces it, or as another name for a size that was inferred.
 */
#pragma once

#include "daemon/graph/ops/tensor.h"

/* For sizes and types whose new symbols an input or a host op binds. */
const struct size *resolve_size(struct lowering *lw, const struct size *size);
const struct type *resolve_type(struct lowering *lw, const struct type *type);

/* The symbol that the current node's type introduces, or else a fresh one. */
const struct size *symbol_for_result(struct lowering *lw);

/* `declared` may be null. */
struct value *conform(struct lowering *lw, struct value *value, const struct type *declared);

const struct type *type_of(struct lowering *lw, const struct value *value);
