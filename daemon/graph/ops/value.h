/*
 * What the definitions of ops compute with: Python's values, whose tensors are primitives.
 *
 * Values live in the lowering's arena and never change. Bad input ends the current node by a jump
 * to lowering_try(), so code that takes a `struct lowering` owns nothing outside an arena. Each
 * as_*() function checks what it is given.
 */
#pragma once

#include <setjmp.h>

#include "daemon/graph/prim/prim.h"

struct op_call;
struct op_index;

enum value_kind {
    VALUE_NONE,
    VALUE_BOOL,    /* size */
    VALUE_INT,     /* size */
    VALUE_REAL,    /* real, or a 0-d f64 prim if it is known only at run time */
    VALUE_LITERAL, /* a string, type, device, layout or memory format */
    VALUE_LIST,
    VALUE_TENSOR,
};

/* What a tensor and its views would share in eager. */
struct storage {
    struct prim *value;
    const struct size *const *strides; /* null if contiguous */
    struct prim *memory;               /* once something has needed it */
};

struct value {
    enum value_kind kind;
    union {
        const struct size *size;
        double real;
        struct arg literal;
        struct {
            size_t count;
            struct value **items;
        };
        struct {
            struct storage *storage;
            const struct size *const *strides; /* null if contiguous */
            const struct size *offset;
        };
    };
    struct prim *prim;
    struct node *node; /* while tracing: the node that has this value */
};

struct lowering {
    const struct op_index *ops;
    struct arena *arena;
    struct graph *graph; /* whose arena takes what outlives the lowering */
    struct program *program;
    struct value **values;   /* by the index of a node */
    GHashTable *symbols;     /* the unbacked ones so far, and what each stands for */
    GHashTable *checked;     /* conditions, and in which region each was last checked */
    const struct node *node; /* being lowered */
    bool aliases;            /* its value shares storage with its first argument */
    bool infers_only;        /* so ops may write their arguments */
    unsigned depth;

    /* If set, it is given each call of an op, to run and to record. */
    struct value *(*tracer)(struct lowering *lw, const struct op_call *call);

    struct value none;
    struct error *err;
    jmp_buf *escape;
};

enum escape {
    ESCAPE_NONE,
    ESCAPE_FAILED,
    ESCAPE_DECLINED, /* the call is valid, but only the host can run it */
};

enum escape lowering_try(struct lowering *lw, void (*step)(struct lowering *lw));
_Noreturn void fail(struct lowering *lw, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void decline(struct lowering *lw, const char *format, ...) PRINTF_LIKE(2);

/* Fails now if the condition is known to be false, and at run time if that is open. */
#define CHECK(lw, condition, ...)               \
    do {                                        \
        const struct size *holds = (condition); \
        if (!size_is(holds, 1))                 \
            check_size(lw, holds, __VA_ARGS__); \
    } while (0)
void check_size(struct lowering *lw, const struct size *condition, const char *format, ...)
    PRINTF_LIKE(3);

const struct size *constant(struct lowering *lw, int64_t value);

struct value *value_none(struct lowering *lw);
struct value *value_bool(struct lowering *lw, bool truth);
struct value *value_condition(struct lowering *lw, const struct size *condition);
struct value *value_int(struct lowering *lw, int64_t integer);
struct value *value_size(struct lowering *lw, const struct size *size);
struct value *value_real(struct lowering *lw, double real);
struct value *value_runtime_real(struct lowering *lw, struct prim *prim);
struct value *value_literal(struct lowering *lw, struct arg literal);
struct value *value_dtype(struct lowering *lw, enum dtype dtype);
struct value *value_list(struct lowering *lw, size_t count); /* to be filled */
struct value *value_shape(struct lowering *lw, struct shape shape);
struct value *value_copy(struct lowering *lw, const struct value *value);

bool is_none(const struct value *value);
bool is_number(const struct value *value);
bool is_constant_number(const struct value *value);
bool is_tensor(const struct value *value);
bool is_text(const struct value *value, const char *text);

/* Whether the two are known to be equal. */
bool values_equal(const struct value *a, const struct value *b);

/* "a tensor", for messages. */
const char *value_description(const struct value *value);

bool as_truth(struct lowering *lw, const struct value *value);
int64_t as_int(struct lowering *lw, const struct value *value);
double as_real(struct lowering *lw, const struct value *value);
const struct size *as_size(struct lowering *lw, const struct value *value);
struct shape as_sizes(struct lowering *lw, const struct value *value);
enum dtype as_dtype(struct lowering *lw, const struct value *value);
struct prim *as_tensor(struct lowering *lw, const struct value *value);
const struct value *as_list(struct lowering *lw, const struct value *value);

/* A negative index counts from the end. */
struct value *list_item(struct lowering *lw, const struct value *list, int64_t index);

/* A dimension of a tensor of this rank. As in eager, a 0-d tensor has 0 and -1. */
size_t as_dim(struct lowering *lw, const struct value *value, size_t rank);

/* A bit for each dimension in a list, or for a single one; for all if it is None or empty. */
uint32_t as_dims(struct lowering *lw, const struct value *value, size_t rank);

/* "[2, s0]" */
const char *shape_text(struct lowering *lw, struct shape shape);
const char *dtype_text(enum dtype dtype);

/* Room for the sizes or strides of a tensor, after checking its rank. */
const struct size **sizes_new(struct lowering *lw, size_t rank);
const struct size **sizes_copy(struct lowering *lw, struct shape shape);
