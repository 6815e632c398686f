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
    struct node *history;      /* of a detach that was written to: where its gradient goes */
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
    struct buffer *buffer;         /* of an input that shares memory with others */
    int64_t offset, end;           /* in elements, within that memory; the end is an upper bound */

    /* Of a root; see copies.h. */
    struct family *family;
    const struct type *copied_from; /* while it is in doubt whether eager copies */
    struct tensor *next_changed;
    unsigned writes_seen; /* of the family's */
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
    struct error *err;
};

/* `parent` is null for a root. */
struct tensor *tensor_track(struct aliases *aliases, const struct node *source, struct node *value,
                            struct tensor *parent);

/* The tensor's value now. Null after an error. */
struct node *tensor_read(struct aliases *aliases, struct tensor *tensor);

/* `value` has the tensor's sizes, and no other tensor holds it. */
bool tensor_write(struct aliases *aliases, struct tensor *tensor, struct node *value);

/* Gives a root another value, so that its views are out of date. */
void tensor_replace_root(struct tensor *root, struct node *value);

void mark_scaffold(struct aliases *aliases, struct node *node, enum scaffold scaffold);

static inline const struct type *type_of_tensor(const struct tensor *tensor)
{
    return tensor->source->type;
}

static inline struct arg sizes_of(struct aliases *aliases, const struct type *type)
{
    return arg_sizes(aliases->graph, type->sizes, type->rank);
}

/* A call with the metadata of the node at hand. */
#define EMIT(aliases, target, ...) \
    GRAPH_CALL((aliases)->graph, target, NULL, &(aliases)->at->meta, __VA_ARGS__)
