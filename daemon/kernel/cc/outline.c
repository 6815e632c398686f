#include "daemon/kernel/cc/outline.h"

#include "daemon/kernel/cc/pragmas.h"
#include "daemon/kernel/common/words.h"
#include "shared/scope.h"

enum {
    MOST_NAMES = 256,
    MOST_TOKENS = 1 << 18, /* a longer body gains nothing from a batch */
};

struct reader {
    struct outline *outline;
    bool is_cxx;
    const struct token *at;

    /* Of the declaration that is being read. */
    struct specifiers {
        const struct token *definition; /* the keyword of the type that they define */
        bool declares_through_type;     /* that type has a tag or enumerators */
        bool is_alias;
        bool is_constexpr;
    } specifiers;
};

static bool has_name(const GPtrArray *names, const struct token *token)
{
    for (size_t i = 0; token->kind == TOKEN_WORD && i < names->len; i++) {
        if (token_is(token, names->pdata[i]))
            return true;
    }
    return false;
}

/* Not reserved, and with one spelling: compilers differ in how they write what is not ASCII. */
static bool is_plain_name(const struct token *token)
{
    return token->kind == TOKEN_WORD && g_ascii_isalpha(*token->start) &&
           strspn(token->start, ASCII_WORD_CHARACTERS) == token->length;
}

static bool add_name(GPtrArray *names, const struct token *token)
{
    if (!is_plain_name(token) || names->len == MOST_NAMES)
        return false;
    if (!has_name(names, token))
        g_ptr_array_add(names, token_text(token));
    return true;
}

/* The language itself looks these names up, so another name would mean something else. */
static bool declare(struct reader *reader, const struct token *name)
{
    return !token_is_keyword(name) &&
           !token_is_any(name, WORDS("main", "begin", "end", "get", "std")) &&
           add_name(reader->outline->names, name);
}

static bool accept(struct reader *reader, const char *text)
{
    bool found = token_is(reader->at, text);
    reader->at += found;
    return found;
}

static bool accept_group(struct reader *reader, const char *open, const char *close)
{
    const struct token *end = token_after_group(reader->at, open, close);
    reader->at = end ? end : reader->at;
    return end;
}

static bool has_any(const struct token *first, const struct token *end, const char *const *texts)
{
    while (first < end && !token_is_any(first, texts))
        first++;
    return first < end;
}

/* Brackets that would enclose a statement or a block are a comparison's or a shift's. */
static bool accept_template_list(struct reader *reader)
{
    const struct token *end = token_after_group(reader->at, "<", ">");
    return end && !has_any(reader->at, end, WORDS(";", "{", "}")) && accept_group(reader, "<", ">");
}

static bool accept_attribute(struct reader *reader)
{
    if (accept(reader, "__attribute__") || accept(reader, "alignas") || accept(reader, "_Alignas"))
        return accept_group(reader, "(", ")");
    return token_is(reader->at, "[") && token_is(reader->at + 1, "[") &&
           accept_group(reader, "[", "]");
}

/* Stops at whatever ends it, which may be a comma before another name or an unclosed bracket. */
static void skip_expression(struct reader *reader)
{
    while (reader->at->kind != TOKEN_END && !token_is_any(reader->at, WORDS(",", ";", "}"))) {
        if (!token_is_any(reader->at, WORDS("(", "{")))
            reader->at++;
        else if (!accept_group(reader, "(", ")") && !accept_group(reader, "{", "}"))
            return;
    }
}

static bool is_tag_keyword(const struct token *token)
{
    return token_is_any(token, WORDS("struct", "union", "class", "enum"));
}

static bool read_enumerators(struct reader *reader)
{
    for (const char *next = "{"; accept(reader, next); next = ",") {
        if (!token_is(reader->at, "}") && !declare(reader, reader->at))
            return false;
        skip_expression(reader);
    }
    return accept(reader, "}");
}

static bool read_tagged_type(struct reader *reader)
{
    const struct token *keyword = reader->at++;
    while (accept_attribute(reader))
        ;
    const struct token *tag = reader->at->kind == TOKEN_WORD ? reader->at++ : NULL;
    if (!token_is(reader->at, "{"))
        return true;
    reader->specifiers.definition = keyword;
    reader->specifiers.declares_through_type = tag || token_is(keyword, "enum");
    return (!tag || declare(reader, tag)) &&
           (token_is(keyword, "enum") ? read_enumerators(reader) : accept_group(reader, "{", "}"));
}

/* Any other mention of a tag may declare it. In C it is noted, and admission judges it. */
static bool declares_no_other_tag(const struct reader *reader, const struct token *first)
{
    for (const struct token *token = first; token < reader->at; token++) {
        if (!is_tag_keyword(token) || token == reader->specifiers.definition)
            continue;
        bool is_anonymous = token_is(token + 1, "{") && !token_is(token, "enum");
        bool is_reference =
            !reader->is_cxx && token[1].kind == TOKEN_WORD &&
            (token[2].kind == TOKEN_WORD || token_is_any(token + 2, WORDS("*", ")")));
        if (!is_anonymous && !(is_reference && add_name(reader->outline->tags, token + 1)))
            return false;
    }
    return true;
}

/* The word that ends the specifiers, or null if they end otherwise. */
static const struct token *read_specifiers(struct reader *reader)
{
    for (const struct token *name = NULL;;) {
        const struct token *token = reader->at;
        if (accept_attribute(reader))
            continue;
        if (is_tag_keyword(token)) {
            name = NULL;
            if (!read_tagged_type(reader))
                reader->at = token_last(token);
        } else if (token->kind == TOKEN_WORD) {
            reader->specifiers.is_alias |= token_is_any(token, WORDS("typedef", "using"));
            reader->specifiers.is_constexpr |= token_is(token, "constexpr");
            name = reader->at++;
        } else if (accept(reader, "*") || accept(reader, "&") || accept(reader, "::") ||
                   accept_template_list(reader)) {
            name = NULL;
        } else {
            return name;
        }
    }
}

static bool accept_all(struct reader *reader, const char *const *texts)
{
    size_t count = 0;
    while (texts[count] && token_is(reader->at + count, texts[count]))
        count++;
    reader->at += texts[count] ? 0 : count;
    return !texts[count];
}

/* In `static T (x)` the word before the bracket is a type, and in C++ `T x(1);` is a variable. */
static bool read_function(struct reader *reader, const struct token *first,
                          const struct token *name)
{
    struct outline *outline = reader->outline;
    bool is_known = has_name(outline->names, name);
    if (is_known != has_name(outline->functions, name) || has_name(outline->imports, name) ||
        !declare(reader, name) || !add_name(outline->functions, name))
        return false;

    /* clang merges the declarations of one symbol, so all that import it must promise the same. */
    if (!reader->is_cxx &&
        accept_all(reader, WORDS("__attribute__", "(", "(", "const", ")", ")", ";")))
        return !is_known && declares_no_other_tag(reader, first) &&
               add_name(outline->imports, name);
    while (accept(reader, "noexcept") || accept_attribute(reader))
        ;
    return declares_no_other_tag(reader, first) &&
           (accept_group(reader, "{", "}") || (!reader->is_cxx && accept(reader, ";")));
}

/* A C++ variable runs no code at load if it is constexpr, or names no class and no function. */
static bool read_variable(struct reader *reader, const struct token *first,
                          const struct token *name)
{
    while (accept_attribute(reader) || accept_group(reader, "[", "]"))
        ;
    /* An alias has one name, so a comma in it lies between a template's arguments. */
    for (const char *next = "="; accept(reader, next); next = token_is(first, "using") ? "," : "=")
        skip_expression(reader);
    bool is_alias = reader->specifiers.is_alias;
    bool may_run_code = reader->is_cxx && !is_alias && !reader->specifiers.is_constexpr;
    for (const struct token *token = first; may_run_code && token < reader->at; token++) {
        if (token->kind == TOKEN_WORD && token != name &&
            !(token < name && token_is_keyword(token)))
            return false;
    }
    reader->outline->has_variables |= !is_alias;
    return !has_name(reader->outline->functions, name) && declare(reader, name) &&
           declares_no_other_tag(reader, first) && accept(reader, ";");
}

static bool read_declaration(struct reader *reader)
{
    reader->specifiers = (struct specifiers){ 0 };
    bool is_template = reader->is_cxx && accept(reader, "template");
    reader->outline->has_templates |= is_template;
    if (is_template && !accept_template_list(reader))
        return false;
    const struct token *first = reader->at;
    if (accept(reader, "static_assert") || accept(reader, "_Static_assert"))
        return accept_group(reader, "(", ")") && declares_no_other_tag(reader, first) &&
               accept(reader, ";");

    const struct token *name = read_specifiers(reader);
    if (name == first)
        return false;

    /* An anonymous union would declare its members. */
    if (!name)
        return (reader->at == first || reader->specifiers.declares_through_type) &&
               declares_no_other_tag(reader, first) && accept(reader, ";");
    return accept_group(reader, "(", ")") ? read_function(reader, first, name)
                                          : read_variable(reader, first, name);
}

static bool read_body(struct reader *reader)
{
    int blocks = 0;
    while (reader->at->kind != TOKEN_END) {
        bool has_linkage = token_is(reader->at, "extern") && token_is(reader->at + 1, "\"C\"");
        reader->at += has_linkage ? 2 : 0;
        if (has_linkage && accept(reader, "{"))
            blocks++;
        else if (blocks > 0 && accept(reader, "}"))
            blocks--;
        else if (!read_declaration(reader))
            return false;
    }
    return blocks == 0;
}

static bool read_directive(struct outline *outline, const struct token *name, int *conditionals)
{
    if (token_is(name, "pragma"))
        return pragma_is_local(name[1].start);
    if (token_is_any(name, WORDS("define", "undef")))
        return add_name(outline->macros, name + 1);
    if (token_is_any(name, WORDS("if", "ifdef", "ifndef")))
        return ++*conditionals > 0;
    if (token_is(name, "endif"))
        return --*conditionals >= 0;
    return *conditionals > 0 && token_is_any(name, WORDS("else", "elif"));
}

struct outline *outline_new(const GArray *tokens, bool is_cxx)
{
    if (tokens->len > MOST_TOKENS)
        return NULL;
    g_autoptr(Outline) outline = g_new(struct outline, 1);
    *outline = (struct outline){
        .names = g_ptr_array_new_with_free_func(g_free),
        .functions = g_ptr_array_new_with_free_func(g_free),
        .imports = g_ptr_array_new_with_free_func(g_free),
        .tags = g_ptr_array_new_with_free_func(g_free),
        .macros = g_ptr_array_new_with_free_func(g_free),
    };
    int conditionals = 0;
    FOR_EACH_TOKEN (token, tokens) {
        if (token->kind == TOKEN_DIRECTIVE && !read_directive(outline, token + 1, &conditionals))
            return NULL;
    }
    g_autoptr(GArray) code = tokens_without_directives(tokens);
    struct reader reader = { outline, is_cxx, .at = (const struct token *)code->data };
    return conditionals == 0 && read_body(&reader) ? TAKE(outline) : NULL;
}

void outline_free(struct outline *outline)
{
    g_ptr_array_unref(outline->names);
    g_ptr_array_unref(outline->functions);
    g_ptr_array_unref(outline->imports);
    g_ptr_array_unref(outline->tags);
    g_ptr_array_unref(outline->macros);
    g_free(outline);
}

bool outline_declares(const struct outline *outline, const struct token *token)
{
    return has_name(outline->names, token);
}

bool outline_imports(const struct outline *outline, const char *name)
{
    return g_ptr_array_find_with_equal_func(outline->imports, name, g_str_equal, NULL);
}
