#include "daemon/kernel/cc/token.h"

#include "shared/scope.h"

enum {
    DEEPEST_GROUP = 64
};

struct lexer {
    const char *at;
    GArray *tokens;
    bool in_directive;
    bool line_has_token;
};

/* The functions named skip_* return the place after their subject, or null to refuse the text. */

static bool is_word_character(char c)
{
    return g_ascii_isalnum(c) || c == '_' || c == '$' || c & 0x80;
}

static size_t splice_length(const char *at)
{
    if (at[0] != '\\')
        return 0;
    size_t blanks = strspn(at + 1, " \t\r");
    return at[1 + blanks] == '\n' ? blanks + 2 : 0;
}

static bool has_splice(const char *start, const char *end)
{
    for (const char *at = start; at < end; at++) {
        if (splice_length(at))
            return true;
    }
    return false;
}

static const char *skip_comment(const char *at)
{
    const char *end = at[1] == '/' ? strchrnul(at, '\n') : strstr(at + 2, "*/");
    if (!end || has_splice(at, end))
        return NULL;
    return at[1] == '/' ? end : end + 2;
}

static const char *skip_quoted(const char *at, char close)
{
    for (at++; *at != close; at++) {
        if (*at == '\\' && close != '>' && !splice_length(at))
            at++;
        if (*at == '\0' || *at == '\n')
            return NULL;
    }
    return at + 1;
}

static const char *skip_word(const char *at)
{
    while (is_word_character(*at))
        at++;
    return *at == '"' && at[-1] == 'R' ? NULL : at;
}

/* An apostrophe separates digits in some standards, and opens a character in others. */
static const char *skip_number(const char *at)
{
    while (is_word_character(*at) || *at == '.')
        at++;
    return *at == '\'' ? NULL : at;
}

static const char *skip_sign(const char *at)
{
    if (at[0] == ':' && at[1] == ':')
        return at + 2;
    bool digraph = (at[0] == '<' && at[1] == '%') || (at[0] == '%' && at[1] == '>') ||
                   (at[0] == '%' && at[1] == ':') || (at[0] == ':' && at[1] == '>') ||
                   (at[0] == '<' && at[1] == ':' && at[2] != ':');
    return digraph || *at == '\\' ? NULL : at + 1;
}

static bool emit(struct lexer *lexer, enum token_kind kind, const char *end)
{
    if (!end)
        return false;
    struct token token = { kind, lexer->at, (size_t)(end - lexer->at) };
    g_array_append_val(lexer->tokens, token);
    lexer->at = end;
    lexer->line_has_token = true;
    return true;
}

static bool expects_header(const struct lexer *lexer)
{
    if (!lexer->in_directive)
        return false;
    const struct token *last = &g_array_index(lexer->tokens, struct token, lexer->tokens->len - 1);
    return token_is(last, "include") && last[-1].kind == TOKEN_DIRECTIVE;
}

static void end_line(struct lexer *lexer)
{
    if (lexer->in_directive)
        emit(lexer, TOKEN_END, lexer->at);
    lexer->in_directive = lexer->line_has_token = false;
}

static bool step(struct lexer *lexer)
{
    const char *at = lexer->at;
    if (*at == '\n')
        end_line(lexer);
    if (g_ascii_isspace(*at)) {
        lexer->at++;
        return true;
    }
    if (lexer->in_directive && splice_length(at) && g_ascii_isspace(at[-1])) {
        lexer->at += splice_length(at);
        return true;
    }
    if (at[0] == '/' && (at[1] == '/' || at[1] == '*')) {
        lexer->at = skip_comment(at);
        return lexer->at;
    }
    if (*at == '#' && !lexer->line_has_token) {
        lexer->in_directive = true;
        return emit(lexer, TOKEN_DIRECTIVE, at + 1);
    }
    if (*at == '"' || *at == '\'')
        return emit(lexer, TOKEN_QUOTED, skip_quoted(at, *at));
    if (*at == '<' && expects_header(lexer))
        return emit(lexer, TOKEN_QUOTED, skip_quoted(at, '>'));
    if (g_ascii_isdigit(*at))
        return emit(lexer, TOKEN_NUMBER, skip_number(at));
    if (is_word_character(*at))
        return emit(lexer, TOKEN_WORD, skip_word(at));
    return emit(lexer, TOKEN_SIGN, skip_sign(at));
}

/* A carriage return alone ends a line for the compiler, and would not here. */
static bool has_lone_return(const char *text)
{
    for (const char *at = text; (at = strchr(at, '\r')); at++) {
        if (at[1] != '\n')
            return true;
    }
    return false;
}

GArray *tokenize(const char *text, size_t size)
{
    if (strlen(text) != size || strstr(text, "??") || has_lone_return(text))
        return NULL;
    g_autoptr(GArray) tokens = g_array_new(false, false, sizeof(struct token));
    struct lexer lexer = { .at = text, .tokens = tokens };
    while (*lexer.at) {
        if (!step(&lexer))
            return NULL;
    }
    end_line(&lexer);
    emit(&lexer, TOKEN_END, lexer.at);
    return TAKE(tokens);
}

bool token_is(const struct token *token, const char *text)
{
    return *token->start == *text && strncmp(token->start, text, token->length) == 0 &&
           text[token->length] == '\0';
}

bool token_is_any(const struct token *token, const char *const *texts)
{
    for (; *texts; texts++) {
        if (token_is(token, *texts))
            return true;
    }
    return false;
}

char *token_text(const struct token *token)
{
    return g_strndup(token->start, token->length);
}

bool token_is_keyword(const struct token *token)
{
    static const char keywords[] =
        " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t "
        "char16_t char32_t class compl concept const const_cast consteval constexpr constinit "
        "continue co_await co_return co_yield decltype default delete do double dynamic_cast else "
        "enum explicit export extern false float for friend goto if inline int long mutable "
        "namespace new noexcept not not_eq nullptr operator or or_eq private protected public "
        "register reinterpret_cast requires restrict return short signed sizeof static "
        "static_assert static_cast struct switch template this thread_local throw true try typedef "
        "typeid typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t "
        "while xor xor_eq ";
    g_autofree char *word = g_strdup_printf(" %.*s ", (int)token->length, token->start);
    return strstr(keywords, word);
}

const struct token *token_last(const struct token *token)
{
    while (token->kind != TOKEN_END)
        token++;
    return token;
}

const struct token *token_after_directive(const struct token *token)
{
    return token_last(token) + 1;
}

const struct token *token_after_group(const struct token *token, const char *open,
                                      const char *close)
{
    for (int depth = 0; token->kind != TOKEN_END && (depth > 0 || token_is(token, open)); token++) {
        depth += token_is(token, open) - token_is(token, close);
        if (depth == 0)
            return token + 1;
        if (depth > DEEPEST_GROUP)
            break;
    }
    return NULL;
}

GArray *tokens_without_directives(const GArray *tokens)
{
    GArray *code = g_array_sized_new(false, false, sizeof(struct token), tokens->len);
    const struct token *token = (const struct token *)tokens->data;
    for (const struct token *end = token + tokens->len; token < end;) {
        if (token->kind == TOKEN_DIRECTIVE)
            token = token_after_directive(token);
        else
            g_array_append_vals(code, token++, 1);
    }
    return code;
}
