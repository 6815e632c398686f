/* Splits the text of a shell script into its simple commands. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct shell_text {
    /* Each a GStrv of words as they are spelled, without keywords and redirections. Those inside a
     * substitution are listed too. */
    GPtrArray *commands;
    GPtrArray *functions; /* the names that it defines */

    bool is_whole;        /* otherwise some commands may be missing or misread */
    bool names_variables; /* each expansion spells the name of its variable */
    bool has_arithmetic;
};

struct shell_text shell_text_read(const char *text);
void shell_text_release(struct shell_text *shell);
