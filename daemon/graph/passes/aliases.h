/* Follows which tensors share memory while a graph is rebuilt without writes.
 *
 * Views form trees. A root always knows its latest value; a view is up to date only while it has
 * its root's version, and is made again when it is next used. A write goes up the tree at once. */
#pragma once

#include "daemon/graph/ir/graph.h"

/* A tensor as the user's program sees it, or the tuple of views that an op such as split gives. */
struct tensor {
    const struct node *source; /* that made it: it has the type */
    struct node *first;        /* its first value in the new graph */
    struct node *value;        /* its latest */
    unsigned version;
    const struct node *recipe; /* of a view: the call that makes it again, but for its base */
    const struct size **edges; /* of a tuple of slices: where each starts, and the last ends */
    struct tensor **items;     /* of a tuple whose items may each view another tensor */

    struct tensor *root;   /* itself, for a root */
    struct tensor *parent; /* of a view */
    bool uncertain;        /* a view that only the host can make, and may be a copy instead */
    bool reshaped;         /* an op such as t_ has given it another shape, under another name */

    bool resized;                  /* of a root: resize_ has moved its elements to another tensor */
    const struct node *last_write; /* of a root */
    struct tensor *next_overlap;   /* of an input: a ring of those that share memory */
    int64_t offset, end;           /* in elements, within that memory; the end is an upper bound */
};

/* Why a node was added, which says when it can go again. */
enum scaffold {
    SCAFFOLD_NONE,
    SCAFFOLD_IF_UNUSED,
    SCAFFOLD_LAYOUT, /* copy(old, new): also if `new` already has the type of `old` */
};

struct aliases {
    struct graph *graph;   /* the new one */
    GHashTable *scaffolds; /* its nodes -> enum scaffold */
    const struct node *at; /* of the source: blamed for errors, and gives writes their metadata */
    bool for_gradients;    /* the new graph will be differentiated */
    struct error *err;
};

/* `parent` is null for a root. */
struct tensor *tensor_track(struct aliases *aliases, const struct node *source, struct node *value,
                            struct tensor *parent);

/* For an input that starts `offset` elements after an earlier one. */
void tensor_share_memory(struct aliases *aliases, struct tensor *input, struct tensor *earlier,
                         int64_t offset);

/* The tensor's value now. Null after an error. */
struct node *tensor_read(struct aliases *aliases, struct tensor *tensor);

/* `value` has the tensor's sizes, and no other tensor holds it. */
bool tensor_write(struct aliases *aliases, struct tensor *tensor, struct node *value);

/* Gives a root another value, so that its views are out of date. */
void tensor_replace_root(struct tensor *root, struct node *value);

void mark_scaffold(struct aliases *aliases, struct node *node, enum scaffold scaffold);

/* A call with the metadata of the node at hand. */
#define EMIT(aliases, target, ...) \
    GRAPH_CALL((aliases)->graph, target, NULL, &(aliases)->at->meta, __VA_ARGS__)
