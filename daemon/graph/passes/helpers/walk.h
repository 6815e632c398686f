/* The walk over a graph's nodes that lowering, inference and differentiation share. */
#pragma once

#include "daemon/graph/ops/call.h"

void lowering_init(struct lowering *lw, const struct graph *graph, struct program *program,
                   struct error *err);

/* With a program of its own, which nobody will see. */
void lowering_init_for_types(struct lowering *lw, const struct graph *graph, struct error *err);
void lowering_clear(struct lowering *lw);

/* Runs a step on behalf of a node, which any error then names. */
bool lowering_step(struct lowering *lw, const struct node *node, void (*step)(struct lowering *lw));

/* Fails if the current node uses a host op whose type is unknown, and which so has no value. */
void require_operands(struct lowering *lw);
struct value *value_of_arg(struct lowering *lw, const struct arg *arg);

/* Binds the current node, a call, to its row. False if it has none. */
bool bind_node(struct lowering *lw, struct op_call *call);

/* Sets the value of the current node, which is not the output. */
void lower_node(struct lowering *lw);

/* Whether the node is the write to an input that functionalization leaves at the end. */
bool is_write_back(const struct node *node);
