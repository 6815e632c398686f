/* Keeping passwords and tokens out of what the history stores and shows. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool secrets_name_looks_secret(const char *name, size_t length);

/* What stands for a secret: enough of a digest to tell that it changed, and too little to confirm
 * a guess at it. Allocated. */
char *secrets_disguise(const char *value, size_t size);

/* A copy of source text, or of flags one to a line, in which each line is disguised from where it
 * gives a value to a name that looks secret. So is the login in a URL. */
char *secrets_hide(const char *text, size_t size);
