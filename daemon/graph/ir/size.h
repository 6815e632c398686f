/* Symbolic integers: sizes, strides, offsets and conditions on them.
 *
 * A size is a polynomial over symbols and the operations below, kept in one canonical form and
 * interned in its pool: equal pointers mean equal values. Different pointers may still be equal at
 * run time. Sizes never change, and live as long as the pool's arena. Each knows its pool, so only
 * constants and symbols are made with one. */
#pragma once

#include <stdint.h>

#include "daemon/graph/ir/arena.h"

struct size_pool;

enum size_kind {
    SIZE_CONSTANT,
    SIZE_SYMBOL,
    SIZE_ADD, /* two or more operands; a constant comes last */
    SIZE_MUL, /* two or more operands; a constant comes first */

    /* The rest have two operands. Division and remainder are Python's. */
    SIZE_FLOORDIV,
    SIZE_MOD,
    SIZE_MINIMUM,
    SIZE_MAXIMUM,
    SIZE_EQ, /* these two give 1 or 0 */
    SIZE_LT,
};

struct size {
    struct size_pool *pool;
    enum size_kind kind;
    uint32_t id;       /* dense in the pool, and above its operands': an index for side tables */
    int64_t value;     /* of a constant; for a symbol, its number in the pool */
    const char *name;  /* of a symbol */
    bool unbacked;     /* is, or holds, a symbol that is known only mid-run */
    int64_t low, high; /* bounds on the value, inclusive */
    uint32_t weight;   /* how many operands and operations it takes to write out */
    uint32_t count;
    const struct size *const *operands;
};

struct size_pool *size_pool_new(struct arena *arena);
size_t size_pool_count(const struct size_pool *pool); /* above every id */
size_t size_pool_symbol_count(const struct size_pool *pool);
const struct size *size_pool_symbol(const struct size_pool *pool, size_t number);

/* Arithmetic never fails on the spot. After an overflow, a division by zero or an expression past
 * the limit, results mean nothing and this fails: call it after each node. */
bool size_pool_check(const struct size_pool *pool, struct error *err);

const struct size *size_constant(struct size_pool *pool, int64_t value);

/* Finds or adds. As in PyTorch, "s" and digits is backed: the inputs give its value. Any other name
 * is unbacked: the first node whose type has it does. Either may be negative. */
const struct size *size_symbol(struct size_pool *pool, const char *name);
const struct size *size_find_symbol(const struct size_pool *pool, const char *name);
const struct size *size_fresh_symbol(struct size_pool *pool); /* unbacked */

/* For a symbol that is the size of an input. Tell it before the symbol is used. */
void size_assume_nonnegative(const struct size *symbol);

const struct size *size_add(const struct size *a, const struct size *b);
const struct size *size_sub(const struct size *a, const struct size *b);
const struct size *size_mul(const struct size *a, const struct size *b);
const struct size *size_add_int(const struct size *a, int64_t b);
const struct size *size_mul_int(const struct size *a, int64_t b);
const struct size *size_floordiv(const struct size *a, const struct size *b);
const struct size *size_ceildiv(const struct size *a, const struct size *b);
const struct size *size_mod(const struct size *a, const struct size *b);
const struct size *size_min(const struct size *a, const struct size *b);
const struct size *size_max(const struct size *a, const struct size *b);
const struct size *size_power(const struct size *base, unsigned exponent);
const struct size *size_product(struct size_pool *pool, const struct size *const *sizes,
                                size_t count);

/* A count of elements of `from` bytes as one of `to` bytes, rounded down. Both are powers of 2. */
const struct size *size_rescale(const struct size *count, size_t from, size_t to);

/* The polynomial q with q * b == a, or null if there is none. */
const struct size *size_divide_exactly(const struct size *a, const struct size *b);

/* Conditions are sizes that are 1 or 0, and constant where the bounds decide. */
const struct size *size_eq(const struct size *a, const struct size *b);
const struct size *size_ne(const struct size *a, const struct size *b);
const struct size *size_lt(const struct size *a, const struct size *b);
const struct size *size_le(const struct size *a, const struct size *b);
const struct size *size_not(const struct size *condition);
const struct size *size_select(const struct size *condition, const struct size *then,
                               const struct size *otherwise);

/* As Python indexes: a negative index counts from the end. */
const struct size *size_from_end(const struct size *index, const struct size *length);

/* Any kind from SIZE_ADD on. */
const struct size *size_apply(enum size_kind kind, const struct size *a, const struct size *b);

/* Rebuilds `size` in `pool`, which may be its own, with each symbol replaced. */
typedef const struct size *size_replacer(const struct size *symbol, void *context);
const struct size *size_substitute(struct size_pool *pool, const struct size *size,
                                   size_replacer *replace, void *context);

/* In SymPy's notation, as PyTorch prints it. The text lives as long as the pool. */
const char *size_text(const struct size *size);

static inline bool size_is_constant(const struct size *size)
{
    return size->kind == SIZE_CONSTANT;
}

static inline bool size_is(const struct size *size, int64_t value)
{
    return size->kind == SIZE_CONSTANT && size->value == value;
}
