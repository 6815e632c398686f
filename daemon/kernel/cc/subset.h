/* The part of C and C++ that a body in a batch may use, judged after preprocessing.
 *
 * Standard code stays within its block, but for a few keywords. Extensions all have reserved
 * spellings, and only those are taken that are known to act where they stand. */
#pragma once

#include "daemon/kernel/cc/outline.h"

struct usage {
    GHashTable *callees; /* the ordinary words before a bracket that are not the body's own */
    bool rounds_freely;  /* whatever the flags say; see rounding.h */
};

/* False if the body uses anything else. The usage's table must exist. */
bool subset_accepts(const GArray *tokens, const struct outline *outline, struct usage *usage);

/* Whether nothing follows an unbraced `if`, `else`, `for` or `while` in its block. Only then is gcc
 * sure to have nothing to say of indentation, which it does not check in a batch. */
bool subset_has_plain_layout(const GArray *tokens);
