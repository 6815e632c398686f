/* Decides, from the preprocessed trial, which jobs may share a translation unit. The trial has
 * each body twice: as it is, and with the job's mark before its names (batch_text.h).
 *
 * A job is admitted if all of these hold, and its code then means in the batch what it means alone:
 *
 * 1. Its expansion has an outline, so every name that it declares at file scope is known.
 * 2. Neither the prelude nor the compiler has any of those names. So the prelude cannot find them,
 *    they hide and overload nothing, and another name does as well.
 * 3. With the marks, it expands to the same tokens but for those names. So no macro saw the marks.
 * 4. It keeps to the subset, so it leaves nothing behind but its marked names, which no neighbour
 *    spells.
 *
 * What only the built module can show is checked later, by isolation.h and call_graph.h. */
#pragma once

#include "daemon/kernel/cc/batch_text.h"

/* Suspects each member that is not admitted, and sets the usage of the others. A null vocabulary
 * is taken from the trial's own prelude. */
void admission_decide(GArray *members, const char *expanded_trial, const char *vocabulary);
