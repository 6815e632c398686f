/* Splits C or C++ text into tokens, without preprocessing it.
 *
 * It serves only to prove a source simple enough for a short cut, so it refuses whatever could be
 * read in two ways: trigraphs, digraphs, raw strings, and spliced lines outside a directive. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#define ASCII_WORD_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_$"

enum token_kind {
    TOKEN_WORD,
    TOKEN_NUMBER,
    TOKEN_QUOTED,    /* a string, a character or a <header> */
    TOKEN_SIGN,      /* one character, or :: */
    TOKEN_DIRECTIVE, /* the # that starts one */
    TOKEN_END,       /* of a directive, or of the text; empty */
};

struct token {
    enum token_kind kind;
    const char *start;
    size_t length;
};

/* An array of struct token that points into the text and ends with TOKEN_END, or null. The text
 * has a NUL after its `size` bytes. */
GArray *tokenize(const char *text, size_t size);

/* All but the last TOKEN_END. */
#define FOR_EACH_TOKEN(name, tokens)                                        \
    for (const struct token *(name) = (const struct token *)(tokens)->data; \
         (name) < (const struct token *)(tokens)->data + (tokens)->len - 1; (name)++)

/* A copy, in which the only TOKEN_END is the last. */
GArray *tokens_without_directives(const GArray *tokens);

bool token_is(const struct token *token, const char *text);
bool token_is_any(const struct token *token, const char *const *texts);
char *token_text(const struct token *token);

/* Of C or of C++, and not with a reserved spelling. */
bool token_is_keyword(const struct token *token);

/* The next TOKEN_END. */
const struct token *token_last(const struct token *token);

/* The token after the brackets that open here. Null if none do, if they do not close, or if they
 * nest so deeply that asking at each level would take quadratic time. */
const struct token *token_after_group(const struct token *token, const char *open,
                                      const char *close);

/* The token after the end of the directive in which this one lies. */
const struct token *token_after_directive(const struct token *token);
