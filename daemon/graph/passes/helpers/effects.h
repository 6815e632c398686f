/* Which arguments a call writes or may share memory with, for ops with a row and without. */
#pragma once

#include "daemon/graph/ir/graph.h"

enum write_kind {
    WRITES_NOTHING,
    WRITES_SELF,       /* its first argument: add_ */
    WRITES_EACH,       /* each tensor in its first argument: _foreach_add_ */
    WRITES_OUT,        /* its last argument, `out` */
    WRITES_STATISTICS, /* the running mean and variance of a batch norm */
    WRITES_OTHERWISE,  /* in a way that has no pure form here */
};

/* The positions that the forms of batch_norm share. */
enum {
    NORM_RUNNING_MEAN = 3,
    NORM_TRAINING = 5,
    NORM_ARGUMENTS = 8,
};

enum write_kind node_writes(const struct node *node);

/* The op that returns what a call of the first three kinds writes. Null if none is known. */
const char *pure_target(struct arena *arena, const struct node *node);

enum view_kind {
    VIEW_NEVER,
    VIEW_PERHAPS, /* only the host that runs it can tell, or can make it again */
    VIEW_SURELY,
};

/* Whether the result shares memory with the first argument, a tensor. Needs inferred types. */
enum view_kind node_views(const struct node *node);

/* Of an op such as meshgrid: the list whose item i its result i may be a view of. Else null. */
const struct arg *node_viewed_list(const struct node *node);
