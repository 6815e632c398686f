/* Inputs that are given by name. */
#pragma once

#include "client/run/program.h"

/* Sets the program's `inputs_by_name`. False for want of memory. */
bool keywords_index(compiled_program *program);

/* Whether a value has a name, and the values are not the program's inputs as they stand. */
bool keywords_need_ordering(const compiled_program *program, const compiled_value *values,
                            size_t count);

/* An allocated array of all the inputs, in order. A value without a name keeps its position. */
compiled_value *keywords_order(const compiled_program *program, const compiled_value *values,
                               size_t count, struct error *err);
