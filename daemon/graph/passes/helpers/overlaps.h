/* Carries a write to one input over to the others that lie in the same memory. */
#pragma once

#include "daemon/graph/passes/helpers/aliases.h"

/* For an input that starts `offset` elements after an earlier one. False if their memory has
 * already changed. */
bool overlaps_add(struct aliases *aliases, struct tensor *input, struct tensor *earlier,
                  int64_t offset);

/* Gives a new value to each input that overlaps a root which has just changed. */
void overlaps_follow(struct aliases *aliases, const struct tensor *written);
