/* Follows which tensors share memory while a graph is rebuilt without writes.
 *
 * Views form trees. A root always knows its latest value; a view is up to date only while it has
 * its root's version, and is made again when it is next used. A write goes up the tree at once.
 *
 * Both cost a node for each view on the way, so the way is kept short. In a long chain, a view that
 * equals an ancestor hangs directly under it; any other is `distant`, and goes by positions.h. */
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
    unsigned depth;        /* how many views lead to it from the root */
    struct tensor *cut;    /* the nearest view on that way, or itself, that stops the gradient */
    struct tensor *detach; /* the nearest that is a detach */

    struct node *positions; /* see positions.h */
    bool by_position;       /* it is known to be a view, and its positions would be right */
    struct node *elements;  /* of a distant view: a copy of them, at a version of the root */
    unsigned elements_version;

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

/* For a result that only the host knows to be a view of `parent`, or a copy. */
struct tensor *tensor_track_uncertain(struct aliases *aliases, const struct node *source,
                                      struct node *value, struct tensor *parent);

/* The tensor's value now, which is a view of its root's. Null after an error. */
struct node *tensor_read(struct aliases *aliases, struct tensor *tensor);

/* The same, but it may be a copy. */
struct node *tensor_read_elements(struct aliases *aliases, struct tensor *tensor);

/* Whether `view`, a call that surely views `base`, is better made of the base's old value. It is
 * then out of date from the start. */
bool tensor_defers_view(const struct tensor *base, const struct node *view);

/* `value` has the tensor's sizes, and no other tensor holds it. */
bool tensor_write(struct aliases *aliases, struct tensor *tensor, struct node *value);

/* Gives a root another value, so that its views are out of date. */
void tensor_replace_root(struct tensor *root, struct node *value);

/* Returns the node. */
struct node *mark_scaffold(struct aliases *aliases, struct node *node, enum scaffold scaffold);

/* Such as alias, or a contiguous or a cast that had nothing to do. */
bool view_is_identity(const struct tensor *view);
bool view_is_bitcast(const struct tensor *view);
bool view_is_as_strided(const struct tensor *view);

/* Whether each element of a view with this type is one of the root's, perhaps bitcast. */
bool keeps_elements(const struct tensor *root, const struct type *viewed);

/* Calls `target` with `first`, `second` if there is one, then the view's arguments after its base.
 */
struct node *view_call(struct aliases *aliases, const struct tensor *view, const char *target,
                       struct node *first, struct node *second, const struct metadata *meta);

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

/* A call that goes again if nothing uses it. */
#define SCAFFOLD(aliases, meta, target, ...)                                              \
    mark_scaffold(aliases, GRAPH_CALL((aliases)->graph, target, NULL, meta, __VA_ARGS__), \
                  SCAFFOLD_IF_UNUSED)
