/* What the parts of the reader of exported programs share. Words in quotes are the schema's. */
#pragma once

#include "daemon/graph/read/json_slice.h"
#include "daemon/graph/read/types.h"

struct exported_reader {
    struct graph *graph;
    struct type_reader *sizes;
    struct arena *scratch; /* lasts for the whole text */
    struct error *err;

    /* By their text, since most are repeated in every layer. */
    GHashTable *types, *traces, *modules, *customs;

    GHashTable *annotations;  /* by the addresses of what they are made from */
    GHashTable *first_scopes; /* a nested graph's name -> the annotations of its first call */

    /* A symbol that no input has as a size -> its value, in terms of new symbols that they have. */
    GHashTable *solved;
    GHashTable *new_symbols; /* by the size that each stands for */

    bool ignores_strides; /* an input has other strides than its example, so the rest may too */
};

/* One "Graph": the outermost, or a nested one while it is inlined. */
struct exported_frame {
    struct exported_reader *reader;
    unsigned depth;
    json_t *inputs, *outputs; /* arrays of "Argument" */
    struct json_slice nodes;
    GHashTable *declarations; /* name -> struct declaration */
    GHashTable *values;       /* name -> struct arg */

    /* Of its call. */
    json_t *scope, *first_scope;
    const char *module; /* null unless an earlier call has left its own in the nodes */
    bool no_grad;
};

struct declaration {
    enum type_kind kind;
    struct json_slice text;
};

/* An argument of `forward` that is a tensor, a number or fixed. */
struct exported_leaf {
    const char *name;        /* null if it is only a part of an argument */
    struct node *input;      /* null if it is fixed */
    const struct type *type; /* as the program states it, in its own symbols */
    struct arg value;
};

/* exported_nodes.c */

/* Sets all but the reader and the members of its call. */
bool exported_frame_open(struct exported_frame *frame, struct json_slice graph);
bool exported_read_nodes(struct exported_frame *frame);

/* exported_args.c */

/* The reader owns the result. */
json_t *exported_load(struct exported_reader *reader, struct json_slice text);

/* The value of a union's one member. Its tag is empty if `json` is no union. */
json_t *exported_choice(const json_t *json, const char **tag);

/* The name in an "Argument" that is one tensor or symbolic number, or else null. */
const char *exported_name(const json_t *argument);

void exported_bind(struct exported_frame *frame, const char *name, struct arg value);
bool exported_find(struct exported_frame *frame, const char *name, struct arg *value);
bool exported_read_arg(struct exported_frame *frame, const json_t *argument, struct arg *arg);
const char *exported_device(struct graph *graph, const json_t *device);

/* exported_types.c */

const struct type *exported_type(struct exported_frame *frame, const char *name);

/* Sets the type of each leaf that has a name, and adds its placeholder. Comes before any other type
 * is read. */
bool exported_add_placeholders(struct exported_frame *frame, const char *const *names,
                               struct exported_leaf *leaves, size_t count);

/* In SymPy's notation, or as its srepr() writes it. */
const struct size *exported_parse_size(struct exported_reader *reader, const char *text,
                                       struct error *err);

/* From the program's symbols to the graph's. */
const struct size *exported_solve(struct exported_reader *reader, const struct size *size);

/* exported_labels.c */

struct exported_labels {
    struct metadata meta;
    json_t *custom;     /* its annotations, but for the module's path */
    const char *module; /* empty for the root */
};

bool exported_read_labels(struct exported_frame *frame, struct json_slice metadata,
                          struct exported_labels *labels);

/* exported_guards.c */

struct exported_call {
    const struct exported_leaf *leaves;
    size_t count;
    const json_t *signature;    /* "ModuleCallSignature" */
    const json_t *named_tuples; /* "treespec_namedtuple_fields" */
};

bool exported_assert_ranges(struct exported_reader *reader, const struct exported_call *call,
                            json_t *ranges);
bool exported_assert_guards(struct exported_reader *reader, const struct exported_call *call,
                            const json_t *guards);

/* exported_paths.c */

/* The leaf that a guard means by a path such as L['x'][0].mask, or null. `path` is an array of
 * keys, indexes and attributes. */
const struct exported_leaf *exported_find_leaf(const struct exported_call *call,
                                               const json_t *path);

/* exported_weights.c */

/* A graph without the attributes that nothing uses, with one for tied weights, and with the others
 * that share memory stated to alias. */
struct graph *exported_settle_weights(const struct graph *graph, const json_t *shared_weights);
