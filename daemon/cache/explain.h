/* How one key differs from another, in terms that name the flag, line or variable. */
#pragma once

#include <jansson.h>

#include "daemon/cache/entry.pb-c.h"
#include "daemon/cache/key.h"

/* Values that look secret, are not text or are very large become a short digest. */
Pb__KeyText *explain_key(const struct key *key);

/* An array with an object for each part that differs: `part`, the first `line` that does in a text
 * of several, and arrays of the `old` and `new` lines, cut to what is worth reading. */
json_t *explain_difference(const Pb__KeyText *before, const Pb__KeyText *after);
