/* Interning, for size.c alone: it decides on the canonical form. */
#pragma once

#include "daemon/graph/ir/size.h"

/* Any kind from SIZE_ADD on. Copies the operands. */
const struct size *size_intern(enum size_kind kind, const struct size *const *operands,
                               size_t count);

/* Records a fault for size_pool_check(), and returns a size to carry on with. */
const struct size *size_fail(struct size_pool *pool, enum error_code code, const char *fault);
const struct size *size_fail_too_long(struct size_pool *pool);

/* A total order that depends on the symbols' numbers, and on neither their names nor any id. */
int size_compare(const struct size *a, const struct size *b);

int64_t floor_quotient(int64_t a, int64_t b);
