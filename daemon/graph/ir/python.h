/* Parses the Python expressions that graphs are printed in. Knows nothing of what they mean. */
#pragma once

#include <stdint.h>

#include "daemon/graph/ir/arena.h"

enum {
    EXPR_MAX_DEPTH = 300
};

enum expr_kind {
    EXPR_NAME,      /* text, with any dots: "torch.ops.aten.add.Tensor", "None", "True", "inf" */
    EXPR_INT,       /* integer; a minus sign before a number is part of it */
    EXPR_FLOAT,     /* real */
    EXPR_IMAGINARY, /* real, written with a "j" */
    EXPR_STRING,    /* text, unescaped */
    EXPR_LIST,      /* items */
    EXPR_TUPLE,     /* items */
    EXPR_DICT,      /* items: key, value, key, value */
    EXPR_CALL,      /* text(items) */
    EXPR_METHOD,    /* items[0].text(the other items), where items[0] is not a name */
    EXPR_INDEX,     /* items[0][items[1]] */
    EXPR_UNARY,     /* text is "-", "+", "~" or "not" */
    EXPR_BINARY,    /* text is the operator: "+", "//", "**", "<=", "&", "and", ... */
    EXPR_IF,        /* items[1] if items[0] else items[2] */
};

struct expr {
    enum expr_kind kind;
    const char *start;   /* in the source */
    const char *keyword; /* of an argument written `keyword = value` */
    const char *text;
    int64_t integer;
    double real;
    size_t count;
    struct expr **items;
};

/* Parses one expression at `*cursor`, in NUL-terminated text, and moves the cursor past it and any
 * spaces. On failure the cursor is at the fault. */
struct expr *expr_parse(struct arena *arena, const char **cursor, struct error *err);

/* The same, and also takes `a, b` as a tuple. */
struct expr *expr_parse_tuple(struct arena *arena, const char **cursor, struct error *err);

bool expr_is(const struct expr *expr, enum expr_kind kind, const char *text);

/* Of the identifier that `text` starts with; 0 if there is none. */
size_t python_name_length(const char *text);
const char *python_skip_spaces(const char *text);
