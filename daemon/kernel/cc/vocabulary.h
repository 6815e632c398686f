/* The words of a preprocessed prelude.
 *
 * A name that is not among them can be changed without the prelude noticing: no declaration of the
 * prelude has it, and none of its templates can look it up. */
#pragma once

#include <stdbool.h>

/* The file that holds it, in the directory of a precompiled prelude. */
#define VOCABULARY_FILE "words"

/* Allocated text. Null if the prelude has C++ that can spell a caller's or a type's name. */
char *vocabulary_of(const char *expanded, bool is_cxx);

bool vocabulary_has(const char *vocabulary, const char *word);

/* Whether a C prelude has the word after `struct`, `union` or `enum`. */
bool vocabulary_has_tag(const char *vocabulary, const char *tag);

/* Whether some function of the prelude may round freely, though the flags do not let it. */
bool vocabulary_rounds_freely(const char *vocabulary, bool fuses_by_default);
