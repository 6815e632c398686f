/* The words of a preprocessed prelude.
 *
 * A name that is not among them can be changed without the prelude noticing: no declaration of the
 * prelude has it, and none of its templates can look it up. */
#pragma once

#include <stdbool.h>

/* The file that holds it, in the directory of a precompiled prelude. */
#define VOCABULARY_FILE "words"

/* Allocated text. Null if the prelude has C++ that can spell the name of its caller or of a type.
 */
char *vocabulary_of(const char *expanded, bool is_cxx);

bool vocabulary_has(const char *vocabulary, const char *word);
