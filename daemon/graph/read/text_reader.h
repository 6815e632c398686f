/* What the two halves of the text reader share: text.c reads statements, text_value.c values. */
#pragma once

#include "daemon/graph/read/comment.h"
#include "daemon/graph/read/text.h"
#include "daemon/graph/read/types.h"

struct text_reader {
    struct graph *graph;
    struct listing *listing;
    struct type_reader *types;
    struct comment_reader comments;
    struct arena *scratch;    /* lasts for the whole text */
    size_t repeated_bytes;    /* of nested graphs and named lists, each time that they are used */
    GHashTable *first_scopes; /* nested graph -> the annotations of its first call */
    struct error *err;
};

/* One `forward`: the outermost, or a nested one while it is inlined. */
struct frame {
    struct text_reader *reader;
    struct listed_graph *source;
    const char *path; /* of its module, ending in a dot; "" for the outermost */
    unsigned depth;
    const GPtrArray *statements;
    GHashTable *values; /* name -> struct arg */
    GHashTable *picked; /* name -> one more than the highest index of it; null until it is needed */
    json_t *scope;      /* the annotations of its call */
    bool no_grad;       /* and the mode of that */
    struct metadata meta;
    struct arg result;
};

/* Both return false. The first puts the place before an error that has been set. */
bool frame_blame(const struct frame *frame, const char *at);
bool frame_error(const struct frame *frame, const char *at, const char *format, ...) PRINTF_LIKE(3);

/* Fails once too much has been repeated: a short text could otherwise stand for a vast graph. */
bool frame_repeat(struct frame *frame, const char *at, size_t bytes);

/* What `expr` stands for, as an argument. */
bool frame_read_arg(struct frame *frame, const struct expr *expr, struct arg *arg);

/* Reads `name = expr`, and adds its node if it has one. `type` may be null. */
bool frame_read_value(struct frame *frame, const char *name, const struct expr *type,
                      const struct expr *expr, struct arg *value);

/* Reads a printed type. Anything but a string is a hint for Python, and gives null. */
bool frame_read_type(struct frame *frame, const struct expr *expr, bool of_input,
                     const struct type **type);

/* How many results `name` must have, to judge by the statements such as `a = name[2]`. */
size_t frame_picked_count(struct frame *frame, const char *name);

/* Reads the caller's nested graph of that name with these arguments, and gives what it returns. */
bool frame_inline(struct frame *caller, const char *at, const char *name, const struct arg *args,
                  size_t count, struct arg *result);
