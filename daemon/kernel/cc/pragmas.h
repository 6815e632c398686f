/* The pragmas whose reach is known. Any other rules out a short cut. */
#pragma once

#include <stdbool.h>

/* Whether the text after "#pragma" applies to the next statement only. */
bool pragma_is_local(const char *text);

/* Whether no pragma of the preprocessed text is still in force at its end. gcc does not carry
 * their state through a precompiled header. */
bool pragmas_end_within(const char *expanded);
