#include "daemon/kernel/cc/lost_warnings.h"

#include "daemon/kernel/common/words.h"

enum {
    /* In tokens. Bounds the work on deeply nested statements without braces. */
    LONGEST_BARE_STATEMENT = 2048
};

static int nesting_change(const struct token *token)
{
    return token_is_any(token, WORDS("(", "[", "{")) - token_is_any(token, WORDS(")", "]", "}"));
}

/* The token after the statement, or after the brackets, that start here. Null if there is none. */
static const struct token *pass_over(const struct token *token, const char *const *endings)
{
    int depth = 0;
    for (int i = 0; i < LONGEST_BARE_STATEMENT && token->kind != TOKEN_END; i++, token++) {
        depth += nesting_change(token);
        if (depth <= 0 && token_is_any(token, endings))
            return token + 1;
    }
    return NULL;
}

/* What a keyword, or a macro such as FOR_EACH(i), controls. Null if the token is neither. */
static const struct token *guarded_by(const struct token *token)
{
    if (token_is(token, "else"))
        return token_is(token + 1, "if") ? NULL : token + 1;
    if (token->kind != TOKEN_WORD || !token_is(token + 1, "("))
        return NULL;
    const struct token *next = pass_over(token + 1, WORDS(")"));
    bool is_keyword = token_is_any(token, WORDS("if", "constexpr", "for", "while"));
    return next && (is_keyword || next->kind == TOKEN_WORD) ? next : NULL;
}

/* Whether `next` starts a line that is indented no further than the guard's. */
static bool steps_back(const char *text, const struct token *guard, const struct token *next)
{
    const char *line = next->start;
    while (line[-1] == ' ' || line[-1] == '\t')
        line--;
    if (line[-1] != '\n')
        return false;
    const char *before = memrchr(text, '\n', (size_t)(guard->start - text));
    return strncmp(before ? before + 1 : text, line, (size_t)(next->start - line)) == 0;
}

static bool may_mislead(const char *text, const struct token *guard)
{
    const struct token *body = guarded_by(guard), *next = body;
    if (!body || token_is(body, "{"))
        return false;
    bool nests = guarded_by(body);
    do
        next = pass_over(next, WORDS(";", "}"));
    while (next && next - body < LONGEST_BARE_STATEMENT &&
           (token_is(next, ";") || (nests && token_is(next, "else"))));
    return !next || (!token_is_any(next, WORDS("}", "else")) &&
                     (token_is(next, "{") || !steps_back(text, guard, next)));
}

static bool has_misleading_layout(const char *text, const GArray *code)
{
    int depth = 0;
    for (size_t i = 0; i + 1 < code->len; i++) {
        const struct token *token = &g_array_index(code, struct token, i);
        depth += nesting_change(token);
        if (depth > 0 && may_mislead(text, token))
            return true;
    }
    return false;
}

/* Whether a static variable is not named again, other than in a directive or under a condition. */
static bool has_unused_static(const GArray *tokens)
{
    g_autoptr(GHashTable) unused = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    int depth = 0, conditions = 0;
    bool is_static = false;
    const struct token *token = (const struct token *)tokens->data, *last = token + tokens->len - 1;
    for (; token < last; token++) {
        if (token->kind == TOKEN_DIRECTIVE) {
            conditions += token_is_any(token + 1, WORDS("if", "ifdef", "ifndef")) -
                          token_is(token + 1, "endif");
            token = token_after_directive(token) - 1;
            continue;
        }
        depth += nesting_change(token);
        if (depth == 0)
            is_static = token_is(token, "static") || (is_static && !token_is(token, ";"));
        if (token->kind != TOKEN_WORD)
            continue;
        g_autofree char *word = token_text(token);
        if (depth == 0 && is_static &&
            token_is_any(token + 1, WORDS("=", "[", ",", ";", "__attribute__")))
            g_hash_table_add(unused, g_steal_pointer(&word));
        else if (conditions == 0)
            g_hash_table_remove(unused, word);
    }
    return g_hash_table_size(unused) > 0;
}

bool may_lose_warnings(const struct source *source, bool is_cxx)
{
    g_autoptr(GArray) code = g_array_new(false, false, sizeof(struct token));
    const struct token *token = (const struct token *)source->tokens->data;
    for (const struct token *end = token + source->tokens->len; token < end;) {
        if (token->kind != TOKEN_DIRECTIVE)
            g_array_append_vals(code, token++, 1);
        else if (token_is(token + 1, "include"))
            return true;
        else
            token = token_after_directive(token);
    }
    return has_misleading_layout(source->body->str, code) ||
           (!is_cxx && has_unused_static(source->tokens));
}
