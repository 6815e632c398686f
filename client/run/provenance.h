/* From a place in generated code to the nodes behind it. */
#pragma once

#include "client/run/artifact.h"
#include "shared/digest.h"

/* A line of a unit, compiled_HASH_UNIT.c, or of the list of steps, compiled_HASH.steps. */
struct place {
    struct digest_text hash;
    bool is_step;
    unsigned unit;
    size_t line;
};

/* Reads the file's name, after any directory, and returns the text that follows it. Null if it is
 * not the name of generated code. */
const char *place_parse(const char *text, struct place *place);

/* Whether the step's code includes the place. Steps share identical kernels, so several may. */
bool place_is_in_step(const struct artifact *artifact, const struct place *place, size_t step);

/* Whether a line of the step's kernel is code for the step's origin at this position. */
bool line_has_origin(const Pb__Kernel__Line *line, size_t position);

/* The same for a place in the step. A line that is for no origin in particular is for all. */
bool place_has_origin(const struct artifact *artifact, const struct place *place, size_t step,
                      size_t position);
