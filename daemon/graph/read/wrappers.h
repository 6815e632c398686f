/* Higher-order ops that only call a nested graph, which readers inline. */
#pragma once

#include "daemon/graph/ir/graph.h"

enum {
    MAX_INLINE_DEPTH = 32
};

struct wrapper {
    const char *name;
    size_t graph, first_operand; /* positions among its arguments */
    enum {
        SETS_NOTHING,
        SETS_GRAD_MODE,
        SETS_AUTOCAST
    } sets;
};

/* By its name, with "torch.ops."; null for any other. */
const struct wrapper *wrapper_find(const char *name);

/* Takes the arguments up to the first operand, and changes `*no_grad` to the nested graph's mode.
 * Fails if to inline the call would change its result. */
bool wrapper_enter(const struct wrapper *wrapper, const struct arg *args, bool *no_grad,
                   struct error *err);

/* The annotations of an inlined node. A nested graph is traced once, under the annotations of its
 * first call, which are `traced`. Those give way to the annotations of this `call`. */
json_t *wrapper_annotations(struct graph *graph, json_t *own, json_t *call, const json_t *traced);

/* with_effects(token, op, ...) gives a token, then the op's result or each of its results. Host ops
 * keep their order without the token. */
#define WITH_EFFECTS "torch.ops.higher_order.with_effects"
