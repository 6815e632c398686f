#include "daemon/kernel/cc/source.h"

#include "daemon/kernel/cc/toolchain.h"
#include "daemon/kernel/common/spec.h"
#include "daemon/kernel/common/words.h"
#include "shared/scope.h"

enum {
    LARGEST_SPLIT_SOURCE = 4 << 20
};

/* The first token of the body. */
static const struct token *prelude_end(const struct token *token)
{
    const struct token *end = token;
    int depth = 0;
    bool included = false;
    while (token->kind == TOKEN_DIRECTIVE && depth >= 0) {
        const struct token *name = token + 1;
        if (token_is_any(name, WORDS("if", "ifdef", "ifndef")))
            depth++;
        else if (token_is(name, "endif"))
            depth--;
        else if (token_is(name, "include"))
            included = true;
        else if (!token_is_any(name, WORDS("define", "undef", "else", "elif")))
            break;
        token = token_after_directive(token);
        if (depth == 0 && included) {
            end = token;
            included = false;
        }
    }
    return end;
}

static bool knows_its_place(const struct token *token)
{
    return token_is_any(token, WORDS("include_next", "__has_include_next"));
}

/* A source looks for "name" beside itself first, which its prelude cannot do once it has moved. */
struct quoting {
    const char *directory; /* the source's, with its slash, as its compiler spells it */
    bool is_file;          /* and not standard input, which looks in the working directory */
    struct witness *witness;
};

static bool searches_beside_itself(const struct token *token)
{
    if (token->kind == TOKEN_DIRECTIVE)
        return token_is_any(token + 1, WORDS("include", "import", "embed")) &&
               *token[2].start != '<';
    return token_is(token, "__has_include") &&
           !(token_is(token + 1, "(") && *token[2].start == '<');
}

/* A string in a condition can only be a header's name, on its way through a macro. */
static bool tests_a_string(const struct token *token)
{
    if (token->kind != TOKEN_DIRECTIVE || !token_is_any(token + 1, WORDS("if", "elif")))
        return false;
    while (token->kind != TOKEN_END && *token->start != '"')
        token++;
    return token->kind != TOKEN_END;
}

static bool append_quoted_include(GString *prelude, const struct token *header,
                                  const struct quoting *quoting)
{
    if (*header->start != '"' || header[1].kind != TOKEN_END)
        return false;
    g_autofree char *name = g_strndup(header->start + 1, header->length - 2);
    g_autofree char *beside = g_strconcat(*name == '/' ? "" : quoting->directory, name, NULL);
    bool is_beside = witness_look(quoting->witness, beside);
    if (strpbrk(beside, "\"\n\\") || (!is_beside && witness_look(quoting->witness, name)))
        return false;
    g_string_append_printf(prelude, "#include \"%s%s\"\n",
                           is_beside && *beside != '/' ? OWN_DIRECTORY : "",
                           is_beside ? beside : name);
    return true;
}

/* Moves one directive from the text to the prelude. */
static bool move_directive(struct source *source, const struct token *directive,
                           const struct quoting *quoting)
{
    const struct token *end = token_after_directive(directive) - 1;
    size_t length = (size_t)(end[-1].start + end[-1].length - directive->start);
    for (const struct token *token = directive; token < end; token++) {
        if ((token != directive && searches_beside_itself(token)) || tests_a_string(token) ||
            knows_its_place(token))
            return false;
    }
    if (!searches_beside_itself(directive))
        g_string_append_c(g_string_append_len(source->prelude, directive->start, length), '\n');
    else if (memchr(directive->start, '\n', length) ||
             !append_quoted_include(source->prelude, directive + 2, quoting))
        return false;

    char *text = source->body->str + (directive->start - source->body->str);
    for (size_t i = 0; i < length; i++)
        text[i] = text[i] == '\n' ? '\n' : ' ';
    return true;
}

static unsigned count_newlines(const char *start, const char *end)
{
    unsigned count = 0;
    for (; start < end; start++)
        count += *start == '\n';
    return count;
}

static bool split(struct source *source, const struct quoting *quoting)
{
    const struct token *first = (const struct token *)source->tokens->data;
    const struct token *body = prelude_end(first), *end = first + source->tokens->len;
    for (const struct token *token = body; token < end - 1; token++) {
        if (knows_its_place(token) ||
            (quoting->is_file && (searches_beside_itself(token) || tests_a_string(token))))
            return false;
    }
    unsigned line = 1;
    const char *counted = source->body->str;
    for (const struct token *token = first; token < body; token = token_after_directive(token)) {
        GString *prelude = source->prelude;
        size_t start = prelude->len;
        line += count_newlines(counted, token->start);
        counted = token->start;
        if (!move_directive(source, token, quoting))
            return false;
        unsigned lines = count_newlines(prelude->str + start, prelude->str + prelude->len);
        for (unsigned origin = line; origin < line + lines; origin++)
            g_array_append_val(source->origins, origin);
    }
    g_array_remove_range(source->tokens, 0, (unsigned)(body - first));
    return true;
}

struct source *source_split(const Pb__KernelSpec *spec, const Pb__Context *context,
                            struct witness *witness)
{
    /* The compiler gets a path that looks like an option under another name, and -ffile-prefix-map
     * cannot take one that has an equals sign. */
    if (spec->path && (strspn(spec->path, "-@") > 0 || strchr(spec->path, '=')))
        return NULL;
    g_autoptr(GString) text = spec_load_source(spec, context, witness, NULL);
    if (!text || text->len == 0 || text->len > LARGEST_SPLIT_SOURCE)
        return NULL;
    GArray *tokens = tokenize(text->str, text->len);
    g_autoptr(Source) source = g_new(struct source, 1);
    *source = (struct source){
        .prelude = g_string_new(NULL),
        .origins = g_array_new(false, false, sizeof(unsigned)),
        .body = TAKE(text),
        .tokens = tokens,
    };

    const char *slash = spec->has_source || !spec->path ? NULL : strrchr(spec->path, '/');
    g_autofree char *directory = slash ? g_strndup(spec->path, slash - spec->path + 1) : NULL;
    bool is_dotted =
        !slash && strchr(source->body->str, '"') && toolchain_driver(spec, context) == DRIVER_CLANG;
    const char *here = is_dotted ? "./" : "";
    struct quoting quoting = { directory ? directory : here, !spec->has_source, witness };
    if (!source->tokens || !split(source, &quoting))
        return NULL;
    return TAKE(source);
}

void source_free(struct source *source)
{
    g_string_free(source->prelude, true);
    g_array_unref(source->origins);
    g_string_free(source->body, true);
    if (source->tokens)
        g_array_unref(source->tokens);
    g_free(source);
}

void text_append_line_marker(GString *text, const char *name)
{
    g_autofree char *escaped = g_strescape(name ? name : UNNAMED_TEXT, NULL);
    g_string_append_printf(text, "#line 1 \"%s\"\n", escaped);
}
