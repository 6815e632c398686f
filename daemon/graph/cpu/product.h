/* The part of a kernel that multiplies: routines leave a block of each product in scratch memory,
 * and the kernel's loops take it from there. The routines are in embedded/products.in. */
#pragma once

#include "daemon/graph/cpu/writer.h"

/* Takes the place of the loop over items, and of those over the rows, whose axes it gives. False if
 * the routines store the result themselves, which leaves nothing for the loops to do. */
bool open_product_loops(struct writer *writer, axis_set *rows);

const char *product_code(struct writer *writer, const struct expr *product);
