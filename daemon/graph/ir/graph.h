/* A graph as FX has it: inputs, calls and one output, in the order in which they run.
 *
 * A graph owns its nodes and all that they point to. An argument refers only to an earlier node of
 * the same graph. A pass that adds or drops nodes builds a new graph with graph_derive(); types,
 * sizes, strings and annotations never change, and are shared between the two. */
#pragma once

#include <jansson.h>

#include "daemon/graph/ir/dtype.h"
#include "daemon/graph/ir/size.h"

enum {
    GRAPH_MAX_RANK = 16,
    GRAPH_MAX_NODES = 1000000,
    NO_SEQ_NR = -1,
};

enum type_kind {
    TYPE_NONE, /* an assertion's result, or an absent item of a tuple */
    TYPE_TENSOR,
    TYPE_INT, /* Python numbers, printed as Sym(...) */
    TYPE_BOOL,
    TYPE_FLOAT,
    TYPE_TUPLE,
};

struct type {
    enum type_kind kind;

    enum dtype dtype;
    size_t rank;
    const struct size *const *sizes;
    const struct size *const *strides; /* in elements; null if unstated: an input is contiguous */
    const char *device;                /* null for the CPU */

    const struct size *value; /* of TYPE_INT, and of TYPE_BOOL unless it depends on floats */

    size_t count; /* of TYPE_TUPLE. An item that is unknown is null. */
    const struct type *const *items;
};

enum arg_kind {
    ARG_NONE,
    ARG_BOOL,   /* integer */
    ARG_INT,    /* integer */
    ARG_FLOAT,  /* real */
    ARG_STRING, /* text */
    ARG_NODE,
    ARG_LIST, /* Python's lists and tuples alike */
    ARG_SIZE, /* never a constant: that is ARG_INT */
    ARG_DTYPE,
    ARG_DEVICE,  /* text: "cpu", "cuda:0" */
    ARG_ENUM,    /* text: a layout or memory format, without "torch.": "channels_last" */
    ARG_COMPLEX, /* a list of two ARG_FLOAT */
};

struct arg {
    enum arg_kind kind;
    uint32_t count;      /* of items */
    const char *keyword; /* null for a positional argument, and in a list */
    union {
        int64_t integer;
        double real;
        const char *text;
        struct node *node;
        const struct arg *items;
        const struct size *size;
        enum dtype dtype;
    };
};

/* What a node passes on to those that are made from it. */
struct metadata {
    json_t *annotations;     /* an object that is not empty, or null */
    const char *stack_trace; /* as Python formats one, and interned; or null */
    int64_t seq_nr;
    bool backward;
    bool regenerated;

    /* No gradient flows through it; but `copy(old, new)` passes its gradient to `old`, as a write
     * does that autograd does not see, and a regenerated `view_as(self, other)` to `other`. */
    bool no_grad;

    uint32_t line, column; /* in the text that was read, from 1; 0 if there was none */
};

enum node_kind {
    NODE_PLACEHOLDER,
    NODE_ATTRIBUTE, /* an input too; its target is its path in the module */
    NODE_CALL,
    NODE_OUTPUT, /* the last node; each argument is one output: a node, None or a number */
};

struct node {
    enum node_kind kind;
    uint32_t index; /* in graph->nodes: an index for side tables */
    const char *name;

    /* "aten.add.Tensor", "_c10d_functional.wait_tensor.default", or a Python function:
     * "operator.getitem", "operator.mul", "math.ceil", "torch.sym_max". An op that was printed
     * without its overload has ".default". */
    const char *target;

    size_t arg_count;
    struct arg *args;        /* the positional ones first */
    const struct type *type; /* null until it is stated or inferred; never for an input */
    struct metadata meta;

    /* An input that shares memory with an earlier one, and starts this many elements after it. */
    struct node *alias_of;
    int64_t alias_offset;

    /* An input that is the same in every call of the program. */
    bool frozen;

    /* Set by graph_infer_types(): the result shares memory with the first argument. */
    bool aliases;

    /* Set by graph_assign_regions(). */
    json_t *steering; /* the annotations that steer, or null */
    uint32_t region;
    bool left_to_host;
};

struct graph {
    struct arena *arena;
    struct size_pool *sizes;
    size_t count;
    struct node **nodes;
    enum dtype default_dtype;  /* what Python floats and factories stand for */
    int int4_block;            /* columns in a block of packed int4 weights; 0 if not known */
    const char *call_spec;     /* for Artifact.call_spec, and never read here; or null */
    struct graph_store *store; /* private, as is the rest */
    GPtrArray *list;
    GHashTable *names;
};

struct graph *graph_new(void);

/* An empty graph with the arena and sizes of `source`. They last until both graphs are freed. */
struct graph *graph_derive(const struct graph *source);
void graph_free(struct graph *graph);

static inline void graph_release(struct graph **graph)
{
    graph_free(*graph);
}
#define AUTO_GRAPH __attribute__((cleanup(graph_release)))

/* By PyTorch's name, which may be null. Fails unless kernels compute with it as a float. */
bool graph_set_default_dtype(struct graph *graph, const char *name, struct error *err);
bool graph_set_int4_block(struct graph *graph, int64_t columns, struct error *err);

/* One copy of each string. */
const char *graph_intern(struct graph *graph, const char *text);

/* Takes the reference, for `metadata.annotations`. An empty object gives null. */
json_t *graph_own_annotations(struct graph *graph, json_t *annotations);

/* Appends a node. Copies both strings and `args`, but nothing they point to. A null `name` comes
 * from the target, and avoids the names of the source graph too. A name that is taken gets a
 * number. `meta` may be null. */
struct node *graph_add(struct graph *graph, enum node_kind kind, const char *name,
                       const char *target, const struct arg *args, size_t arg_count,
                       const struct type *type, const struct metadata *meta);

/* GRAPH_CALL(graph, "aten.mul.Tensor", type, &origin->meta, arg_node(x), arg_int(2)) */
#define GRAPH_CALL(graph, target, type, meta, ...)                                 \
    graph_add(graph, NODE_CALL, NULL, target, (const struct arg[]){ __VA_ARGS__ }, \
              sizeof((const struct arg[]){ __VA_ARGS__ }) / sizeof(struct arg), type, meta)

/* Appends a copy of a node of the source graph, with each node that it uses replaced by
 * `map[index]`. */
struct node *graph_copy_node(struct graph *graph, const struct node *node, struct node *const *map);

/* Fails with ERR_LIMIT once there are more than GRAPH_MAX_NODES. */
bool graph_check_count(const struct graph *graph, struct error *err);

struct node *graph_find(const struct graph *graph, const char *name);
struct node *graph_output(const struct graph *graph);

bool node_is_input(const struct node *node);
bool node_calls(const struct node *node, const char *target);

/* The argument at `position`, or else the one with `keyword`, or else null. */
const struct arg *node_arg(const struct node *node, size_t position, const char *keyword);

/* Visits each node among the arguments, in lists too. */
typedef void node_visitor(struct node *operand, void *context);
void node_visit_operands(const struct node *node, node_visitor *visit, void *context);

/* Sets `marks[index]` for each node that this one uses. */
void node_mark_operands(const struct node *node, bool *marks);

/* Puts the node's place and name before the message: its line and column in the text that was read,
 * or else the user's line in its stack trace. Returns false. */
bool node_blame(const struct node *node, struct error *err);

/* ERR_INPUT, blamed on the node. */
bool node_error(const struct node *node, struct error *err, const char *format, ...) PRINTF_LIKE(3);

/* These copy their arrays. `strides` may be null. */
const struct type *type_tensor(struct graph *graph, enum dtype dtype, size_t rank,
                               const struct size *const *sizes, const struct size *const *strides);
const struct type *type_tuple(struct graph *graph, const struct type *const *items, size_t count);
const struct type *type_scalar(struct graph *graph, enum type_kind kind, const struct size *value);

/* The stated strides, or else those of a contiguous tensor. */
void type_strides(const struct type *type, const struct size *strides[GRAPH_MAX_RANK]);
bool type_is_contiguous(const struct type *type);
bool type_same_sizes(const struct type *a, const struct type *b);

/* Whether both are tensors, with the same element type, sizes and strides. */
bool type_same_layout(const struct type *a, const struct type *b);

/* The strides of a contiguous tensor. */
void contiguous_strides(const struct size *const *sizes, size_t rank,
                        const struct size *strides[GRAPH_MAX_RANK]);

/* "f32[2, s0][s0, 1]", "Sym(s0)". The text that is returned lives as long as the graph. */
void type_write(GString *text, const struct type *type);
const char *type_text(const struct graph *graph, const struct type *type);

/* These two copy their arrays. */
struct arg arg_list(struct graph *graph, const struct arg *items, size_t count);
struct arg arg_sizes(struct graph *graph, const struct size *const *sizes, size_t count);

struct arg arg_none(void);
struct arg arg_bool(bool value);
struct arg arg_int(int64_t value);
struct arg arg_float(double value);
struct arg arg_node(struct node *node); /* None for null */
struct arg arg_size(const struct size *size);
struct arg arg_dtype(enum dtype dtype);
struct arg arg_text(enum arg_kind kind, const char *text); /* does not copy */
struct arg arg_keyword(const char *keyword, struct arg arg);

/* `arg`, with each node in it replaced by `map[index]`. */
struct arg arg_map(struct graph *graph, struct arg arg, struct node *const *map);

/* The value of an integer, a size or a node of TYPE_INT; null for anything else. */
const struct size *arg_as_size(const struct graph *graph, const struct arg *arg);
