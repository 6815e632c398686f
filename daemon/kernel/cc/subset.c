#include "daemon/kernel/cc/subset.h"

#include "daemon/kernel/common/words.h"
#include "shared/scope.h"

#define QUALIFIERS "__(restrict|inline|signed|const|volatile|typeof|alignof|extension)(__)?|__null"
#define TYPES                                                                                   \
    "__u?int128(_t)?|_Bool|_Float\\d+|__[fb][pf]16|__m(64|128|256|512)\\w*|__mmask\\d+|__v\\d+" \
    "\\w+"
#define STANDARD_WORDS "_Alignas|_Alignof|_Static_assert|_Generic|__errno_location|_MM_\\w+"

/* Their results depend on their arguments alone, but for a last bit (call_graph.h). */
#define BUILTINS                                                                              \
    "__builtin_(expect|unreachable|trap|assume_aligned|prefetch|offsetof|mem(cpy|set|move)|"  \
    "shuffle(vector)?|convertvector|(ia32|neon|aarch64)_\\w+|\\w+_overflow|bswap\\d+|"        \
    "(clz|ctz|popcount)l*|is(nan|inf|inf_sign|finite|normal)|(inf|nan|huge_val|signbit|fabs|" \
    "copysign|nextafter|sqrt|cbrt|hypot|fma|fmin|fmax|fmod|floor|ceil|trunc|rint|nearbyint|"  \
    "round|exp(2|m1)?|log(2|10|1p)?|pow|a?(sin|cos|tan)h?|atan2|erfc?|[lt]gamma)[fl]?)"

/* One instruction, with no label, directive or comment. */
#define INSTRUCTION "^\"[a-z][\\w %,.${}]*\"$"

static bool is_known_extension(const struct token *word)
{
    static GRegex *known;
    if (!known)
        known = g_regex_new("^(" QUALIFIERS "|" TYPES "|" STANDARD_WORDS "|" BUILTINS ")$",
                            G_REGEX_RAW, 0, NULL);
    return g_regex_match_full(known, word->start, (gssize)word->length, 0, 0, NULL, NULL);
}

static bool is_reserved(const struct token *word)
{
    return word->start[0] == '_' && (word->start[1] == '_' || g_ascii_isupper(word->start[1]));
}

/* With operands, so that it is a statement and not the name of a symbol. */
static bool is_one_instruction(const struct token *token)
{
    token += token_is_any(token, WORDS("volatile", "__volatile__"));
    if (!token_is(token, "(") || token[1].kind != TOKEN_QUOTED)
        return false;
    g_autofree char *text = token_text(token + 1);
    return token_is_any(token + 2, WORDS(":", "::")) &&
           g_regex_match_simple(INSTRUCTION, text, G_REGEX_RAW, 0);
}

/* A batch restores the text of __func__, but not with a size that every compiler takes for a
 * constant. So it must be indexed, or be a whole argument. */
static bool is_used_as_text(const struct token *word, const struct token *first)
{
    if (token_is(word + 1, "["))
        return true;
    if (word < first + 2 || !token_is_any(word - 1, WORDS("(", ",")) ||
        !token_is_any(word + 1, WORDS(")", ",")))
        return false;
    const struct token *callee = word - 2;
    return token_is(word - 1, ",") || token_is(word + 1, ",") ||
           (callee->kind == TOKEN_WORD && !is_reserved(callee) && !token_is_keyword(callee));
}

static bool is_local_word(const struct token *word, const struct token *first)
{
    if (token_is(word, "extern"))
        return token_is(word + 1, "\"C\"");
    if (token_is(word, "__func__"))
        return is_used_as_text(word, first);
    if (token_is_any(word, WORDS("asm", "__asm__")))
        return is_one_instruction(word + 1);
    if (token_is(word,
                 "current")) /* only a variable: a source_location's gives its caller's name */
        return !token_is(word + 1, "(") &&
               (word == first || !token_is_any(word - 1, WORDS("::", ".", ">")));
    if (is_reserved(word))
        return is_known_extension(word);
    return !token_is_any(word, WORDS("friend", "operator", "typeid", "export", "import", "module"));
}

static bool is_local_attribute(const struct token *name)
{
    g_autofree char *text = token_text(name);
    char *bare = g_strstrip(g_strdelimit(text, "_", ' '));
    return IS_ONE_OF(bare, "aligned", "packed", "vector size", "ext vector type", "may alias",
                     "unused", "maybe unused", "always inline", "noinline", "visibility",
                     "fallthrough", "likely", "unlikely", "nodiscard", "const");
}

/* `name` is the first of a list. Adds each name's token to `attributes`. */
static bool read_attributes(const struct token *name, GHashTable *attributes)
{
    for (;; name++) {
        if (!is_local_attribute(name))
            return false;
        g_hash_table_add(attributes, (void *)name++);
        const struct token *end = token_after_group(name, "(", ")");
        name = end ? end : name;
        if (!token_is(name, ","))
            return token_is_any(name, WORDS(")", "]"));
    }
}

static const struct token *first_attribute(const struct token *token)
{
    if (token_is(token, "__attribute__") && token_is(token + 1, "(") && token_is(token + 2, "("))
        return token + 3;
    return token_is(token, "[") && token_is(token + 1, "[") ? token + 2 : NULL;
}

bool subset_accepts(const GArray *tokens, const struct outline *outline, struct usage *usage)
{
    g_autoptr(GHashTable) attributes = g_hash_table_new(NULL, NULL);
    bool in_pragma = false;
    size_t const_attributes = 0;
    FOR_EACH_TOKEN (token, tokens) {
        if (token->kind == TOKEN_DIRECTIVE || token->kind == TOKEN_END)
            in_pragma = token->kind == TOKEN_DIRECTIVE;
        const struct token *attribute = first_attribute(token);
        if (attribute && !read_attributes(attribute, attributes))
            return false;
        if (attribute || token->kind != TOKEN_WORD)
            continue;
        usage->rounds_freely |= token_is(token, "complex");

        if (in_pragma || g_hash_table_contains(attributes, token)) {
            /* The compiler would not know the word with a mark. */
            if (outline_declares(outline, token))
                return false;
            const_attributes += !in_pragma && memmem(token->start, token->length, "const", 5);
        } else if (!is_local_word(token, (const struct token *)tokens->data)) {
            return false;
        } else if (token_is(token + 1, "(") && !is_reserved(token) && !token_is_keyword(token) &&
                   !outline_declares(outline, token)) {
            g_hash_table_add(usage->callees, token_text(token));
        }
    }

    /* Any other `const` attribute could be on a local declaration of the prelude's function. */
    return const_attributes == outline->imports->len;
}

static bool is_guard(const struct token *token)
{
    return token_is_any(token, WORDS("if", "else", "for", "while"));
}

static bool is_braced_or_last(const struct token *statement)
{
    const struct token *end = statement;
    while (end->kind != TOKEN_END && !is_guard(end) && !token_is_any(end, WORDS("{", ";")))
        end++;
    return token_is(statement, "{") ||
           (token_is(end, ";") && token_is_any(end + 1, WORDS("}", "else")));
}

bool subset_has_plain_layout(const GArray *tokens)
{
    g_autoptr(GArray) code = tokens_without_directives(tokens);
    g_autoptr(GHashTable) loop_ends = g_hash_table_new(NULL, NULL);
    FOR_EACH_TOKEN (token, code) {
        if (token_is(token, "do"))
            g_hash_table_add(loop_ends, (void *)token_after_group(token + 1, "{", "}"));
        if (!is_guard(token) || token_is(token + 1, "if") ||
            g_hash_table_contains(loop_ends, token))
            continue;
        const struct token *statement =
            token_is(token, "else") ? token + 1 : token_after_group(token + 1, "(", ")");
        if (!statement || !is_braced_or_last(statement))
            return false;
    }
    return true;
}
