#include "daemon/kernel/cc/vocabulary.h"

#include "daemon/kernel/common/words.h"
#include "shared/scope.h"

#define WORD_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_$"

/* What has been seen since the last `;` or `{`. */
struct clause {
    bool has_current;
    bool has_typeid;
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

/* A message has no bearing on names. It is passed over only where it cannot be taken for code. */
static const char *after_string(const char *line, const char *quote)
{
    const char *end = quote + 1 + strcspn(quote + 1, "\"\\\n");
    bool is_certain = *end == '"' && strcspn(line, "'\"") == (size_t)(quote - line) &&
                      (quote == line || quote[-1] != 'R');
    return is_certain && memchr(quote, ' ', (size_t)(end - quote)) ? end + 1 : quote + 1;
}

char *vocabulary_of(const char *expanded, bool is_cxx)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GString) vocabulary = g_string_new("\n");
    struct clause clause = { 0 };
    for (const char *at = expanded, *line = at; *at;) {
        size_t length = strspn(at, WORD_CHARACTERS);
        if (at == line && strncmp(at, "# ", 2) == 0) {
            at = strchrnul(at, '\n');
        } else if (*at == '"') {
            at = after_string(line, at);
        } else if (length == 0) {
            clause = *at == ';' || *at == '{' ? (struct clause){ 0 } : clause;
            line = *at == '\n' ? at + 1 : line;
            at++;
        } else {
            g_autofree char *word = g_strndup(at, length);
            if (is_cxx && spells_a_name(&clause, word, at > line && at[-1] == ':'))
                return NULL;
            if (!g_hash_table_contains(seen, word)) {
                g_string_append_c(g_string_append(vocabulary, word), '\n');
                g_hash_table_add(seen, TAKE(word));
            }
            at += length;
        }
    }
    return g_string_free(TAKE(vocabulary), false);
}

bool vocabulary_has(const char *vocabulary, const char *word)
{
    g_autofree char *line = g_strconcat("\n", word, "\n", NULL);
    return strstr(vocabulary, line);
}
