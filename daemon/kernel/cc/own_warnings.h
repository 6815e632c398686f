/* Warnings that a short cut can hand to the body that drew them, without building it again.
 *
 * There are three kinds, all gcc's: common ones about a statement of the body, which no neighbour
 * can hide; those about a template that the body instantiates; and the optimiser's about code that
 * it inlined into the body. gcc says only once in a unit how a header came to be included, so the
 * last two may have other "In file included from" lines than in a plain build. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct own_warnings {
    const char *file; /* the body's name in diagnostics */
    const char *mark; /* that a batch puts on its names, or null */
    GArray *dealt;
    bool may_hide_others; /* a template warns only for the first body that instantiates it */
};

struct own_warnings own_warnings_new(const char *file, const char *mark);
void own_warnings_release(struct own_warnings *own);

/* Gives each owner its warnings, as worded without its mark, and returns the rest, allocated. */
char *own_warnings_deal(const char *printed, struct own_warnings *const *owners, size_t count);

/* Puts them back in their places, in allocated text that ends with the lines of that rest. */
char *own_warnings_among(const struct own_warnings *own, const char *others);

/* Whether the text names one of the owners: by its mark, or by a file name that no other has. */
bool own_warnings_named(const char *text, struct own_warnings *const *owners, size_t count,
                        size_t index);
