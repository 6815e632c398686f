#include "daemon/kernel/cc/vocabulary.h"

#include "daemon/kernel/cc/rounding.h"
#include "daemon/kernel/cc/token.h"
#include "daemon/kernel/common/words.h"
#include "shared/scope.h"

/* A tag is listed once more, after this. */
#define TAG_PREFIX "struct "

/* Listed like words, for the answers of rounding.h. */
#define MAY_REORDER "may reorder"
#define MAY_FUSE "may fuse"

/* What has been seen since the last `;` or `{`. */
struct clause {
    bool has_current;
    bool has_typeid;
    bool expects_tag;
};

/* C++ has three ways to spell a name. source_location::current(), and its like in other libraries,
 * is harmless until something calls it. */
static bool spells_a_name(struct clause *clause, const char *word, bool is_qualified)
{
    bool is_current = strcmp(word, "current") == 0;
    clause->has_current |= is_current;
    clause->has_typeid |= strcmp(word, "typeid") == 0;
    if (IS_ONE_OF(word, "__builtin_FUNCTION", "__builtin_source_location"))
        return !clause->has_current;
    return (is_current && is_qualified) || strcmp(word, "__PRETTY_FUNCTION__") == 0 ||
           (clause->has_typeid && IS_ONE_OF(word, "name", "hash_code", "before"));
}

/* A message has no bearing on names. It is passed over only where it cannot be taken for code: as
 * the first quotation of its line, and not a raw string. */
static const char *after_first_quote(const char *line, const char *quote)
{
    const char *end = quote + 1 + strcspn(quote + 1, "\"\\\n");
    bool is_certain = *quote == '"' && *end == '"' && (quote == line || quote[-1] != 'R');
    return is_certain && memchr(quote, ' ', (size_t)(end - quote)) ? end + 1 : quote + 1;
}

/* Takes the word. */
static void add_word(GString *vocabulary, GHashTable *seen, char *word)
{
    if (g_hash_table_add(seen, word))
        g_string_append_c(g_string_append(vocabulary, word), '\n');
}

char *vocabulary_of(const char *expanded, bool is_cxx)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GString) vocabulary = g_string_new("\n");
    struct clause clause = { 0 };
    const char *quoted_line = NULL; /* the last on which a quotation began */
    for (const char *at = expanded, *line = at; *at;) {
        size_t length = strspn(at, ASCII_WORD_CHARACTERS);
        if (at == line && strncmp(at, "# ", 2) == 0) {
            at = strchrnul(at, '\n');
        } else if ((*at == '"' || *at == '\'') && quoted_line != line) {
            quoted_line = line;
            at = after_first_quote(line, at);
        } else if (length == 0) {
            clause = *at == ';' || *at == '{' ? (struct clause){ 0 } : clause;
            line = *at == '\n' ? at + 1 : line;
            at++;
        } else {
            g_autofree char *word = g_strndup(at, length);
            if (is_cxx && spells_a_name(&clause, word, at > line && at[-1] == ':'))
                return NULL;
            if (!is_cxx && clause.expects_tag)
                add_word(vocabulary, seen, g_strconcat(TAG_PREFIX, word, NULL));
            clause.expects_tag = IS_ONE_OF(word, "struct", "union", "enum");
            add_word(vocabulary, seen, TAKE(word));
            at += length;
        }
    }
    g_string_append(vocabulary, rounding_may_reorder(expanded) ? MAY_REORDER "\n" : "");
    g_string_append(vocabulary, rounding_may_fuse(expanded) ? MAY_FUSE "\n" : "");
    return g_string_free(TAKE(vocabulary), false);
}

bool vocabulary_has(const char *vocabulary, const char *word)
{
    g_autofree char *line = g_strconcat("\n", word, "\n", NULL);
    return strstr(vocabulary, line);
}

bool vocabulary_has_tag(const char *vocabulary, const char *tag)
{
    g_autofree char *word = g_strconcat(TAG_PREFIX, tag, NULL);
    return vocabulary_has(vocabulary, word);
}

bool vocabulary_rounds_freely(const char *vocabulary, bool fuses_by_default)
{
    return vocabulary_has(vocabulary, MAY_REORDER) ||
           (fuses_by_default && vocabulary_has(vocabulary, MAY_FUSE));
}
