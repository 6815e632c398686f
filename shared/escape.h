/* Making users' text safe for a terminal. */
#pragma once

#include <stddef.h>

/* Copies text, with each control character (C0, DEL and C1) but newline and tab written as \u001b,
 * which means the same inside a string of JSON or Python. A byte that is not UTF-8 becomes \xff.
 * The copy ends with a NUL, and stops where `room` would run out. Returns how much of `text` it
 * holds. */
size_t escape_controls(char *copy, size_t room, const char *text, size_t size);
