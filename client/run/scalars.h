/* The values of a plan's scalars during one run. Each is computed once, when it is first needed. */
#pragma once

#include "proto/plan.pb-c.h"
#include "shared/error.h"

union number {
    int64_t integer;
    double real;
};

struct scalars {
    Pb__Scalar *const *table;
    const bool *is_real;
    union number *values;
    bool *known;
};

static inline int scalar_operand_count(Pb__Scalar__Op op)
{
    return op <= PB__SCALAR__OP__REAL_SYMBOL ? 0 : op <= PB__SCALAR__OP__OR ? 2 : 1;
}

static inline bool scalar_is_symbol(const Pb__Scalar *scalar)
{
    return scalar->op == PB__SCALAR__OP__SYMBOL || scalar->op == PB__SCALAR__OP__REAL_SYMBOL;
}

/* `is_real` covers the scalars before this one. */
bool scalar_gives_real(const Pb__Scalar *scalar, const bool *is_real);

/* Fails on a symbol without a value, an overflow or a division by zero. */
bool scalars_compute(struct scalars *scalars, uint32_t index, struct error *err);

static inline bool scalars_need(struct scalars *scalars, uint32_t index, struct error *err)
{
    return scalars->known[index] || scalars_compute(scalars, index, err);
}

/* The integer, or the bits of a real. */
static inline bool scalars_get(struct scalars *scalars, uint32_t index, int64_t *value,
                               struct error *err)
{
    if (!scalars_need(scalars, index, err))
        return false;
    *value = scalars->values[index].integer;
    return true;
}

/* Does nothing unless the scalar is a symbol that has no value yet. */
static inline void scalars_bind(struct scalars *scalars, uint32_t index, int64_t value)
{
    if (!scalars->known[index] && scalar_is_symbol(scalars->table[index])) {
        scalars->values[index].integer = value;
        scalars->known[index] = true;
    }
}
