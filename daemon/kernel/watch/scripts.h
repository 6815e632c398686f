/* What the shell scripts of one build can find out, and what they do with the job's arguments.
 *
 * A shell reads variables and compares files without a call that could be watched, so this goes by
 * the text. A script is cleared of something only if all its commands have forms listed here. */
#pragma once

#include "daemon/cache/witness.h"

struct scripts;

struct scripts *scripts_new(struct witness *witness);
void scripts_free(struct scripts *scripts);

/* Tells the witness of the variables that the text can read. Null stands for any text. */
void scripts_add(struct scripts *scripts, const char *text, const char *shell);

/* Whether one may test more of a file than its type and whether it is executable. */
bool scripts_see_status(const struct scripts *scripts);

/* Whether one may run another file that its shell reads. */
bool scripts_run_files(const struct scripts *scripts);

/* What one consults that differs on every run, or null. */
const char *scripts_volatile_input(const struct scripts *scripts);

/* Whether one does more with such a value, or with the output of date, than write it to a file. */
bool scripts_use_volatile_input(const struct scripts *scripts);

bool scripts_spell(const struct scripts *scripts, const char *argument);

/* Whether one may give the variable a value that it has computed or chosen. */
bool scripts_vary(const struct scripts *scripts, const char *variable);

/* Whether each starts the compiler with the same arguments, whichever way its tests go. */
bool scripts_have_one_command(const struct scripts *scripts);
