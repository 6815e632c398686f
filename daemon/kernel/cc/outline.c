#include "daemon/kernel/cc/outline.h"

#include "daemon/kernel/common/words.h"
#include "shared/scope.h"

enum {
    MOST_NAMES = 256
};

struct reader {
    struct outline *outline;
    bool is_cxx;
    const struct token *at; /* in a copy of the body's tokens that has no directives */
    bool in_block;          /* of extern "C" */
};

static bool has_name(GPtrArray *names, const char *name)
{
    return g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL);
}

static bool add_name(GPtrArray *names, const struct token *token)
{
    g_autofree char *name = token_text(token);
    if (token->kind != TOKEN_WORD || names->len == MOST_NAMES)
        return false;
    if (!has_name(names, name))
        g_ptr_array_add(names, TAKE(name));
    return true;
}

static bool is_forbidden(const struct token *token, bool is_cxx)
{
    if (token->kind != TOKEN_WORD)
        return false;
    if (token_is(token, "extern"))
        return !is_cxx || !token_is(token + 1, "\"C\"");
    if (token_is(token, "namespace"))
        return token[1].kind != TOKEN_WORD || !token_is_any(token + 2, WORDS(";", "::"));
    return token_is_any(
        token, WORDS("__COUNTER__", "__DATE__", "__TIME__", "__func__", "__FUNCTION__",
                     "__PRETTY_FUNCTION__", "__builtin_FUNCTION", "source_location", "typeid",
                     "_Pragma", "asm", "__asm", "__asm__", "friend", "main", "import", "export",
                     "constructor", "__constructor__", "destructor", "__destructor__",
                     "init_priority", "alias", "__alias__", "ifunc", "weak", "__weak__", "weakref",
                     "section", "__section__", "symver", "target_clones"));
}

/* These free the compiler's rounding in one loop or function, as a flag would everywhere. Complex
 * products round differently when the compiler works them out itself. */
static bool frees_rounding(const struct token *token)
{
    if (token_is_any(token, WORDS("optimize", "__optimize__", "target", "__target__")))
        return token_is(token + 1, "(");
    if (token_is(token, "pragma") && token_is(token + 1, "omp")) {
        while (token->kind != TOKEN_END && !token_is(token, "simd"))
            token++;
        while (token->kind != TOKEN_END && !token_is(token, "reduction"))
            token++;
        return token->kind != TOKEN_END;
    }
    return token_is_any(token, WORDS("vectorize", "vectorize_width", "_Complex", "complex"));
}

static bool is_local_pragma(const struct token *name)
{
    if (token_is(name, "omp"))
        return !token_is_any(name + 1, WORDS("declare", "begin", "end", "requires", "threadprivate",
                                             "assumes", "target", "critical"));
    if (token_is_any(name, WORDS("GCC", "clang")))
        return token_is_any(name + 1, WORDS("ivdep", "unroll", "novector", "loop"));
    return token_is_any(name, WORDS("unroll", "nounroll", "ivdep", "simd"));
}

/* A macro whose brackets balance, and that ends no declaration, cannot hide the body's shape. */
static bool is_contained_macro(const struct token *token)
{
    int depth = 0;
    bool is_statement = false;
    for (; token->kind != TOKEN_END && depth >= 0; token++) {
        is_statement |= token_is_any(token, WORDS("do", "for", "if"));
        if (token_is_any(token, WORDS("{", ";")) && depth == 0 && !is_statement)
            return false;
        depth += token_is_any(token, WORDS("(", "{")) - token_is_any(token, WORDS(")", "}"));
    }
    return depth == 0;
}

/* Conditionals are taken only inside braces, and only if every branch leaves the nesting alone. */
struct nesting {
    int braces;
    GArray *conditionals; /* int: `braces` at each open #if */
};

static int innermost_conditional(const struct nesting *nesting)
{
    GArray *open = nesting->conditionals;
    return open->len > 0 ? g_array_index(open, int, open->len - 1) : 0;
}

static bool take_directive(struct outline *outline, const struct token *name,
                           struct nesting *nesting)
{
    if (token_is(name, "pragma"))
        return nesting->braces > 0 && is_local_pragma(name + 1);
    if (token_is_any(name, WORDS("define", "undef")))
        return add_name(outline->macros, name + 1) && is_contained_macro(name + 2);
    if (token_is_any(name, WORDS("if", "ifdef", "ifndef"))) {
        g_array_append_val(nesting->conditionals, nesting->braces);
        return nesting->braces > 0;
    }
    if (!token_is_any(name, WORDS("else", "elif", "endif")) || nesting->conditionals->len == 0 ||
        innermost_conditional(nesting) != nesting->braces)
        return false;
    if (token_is(name, "endif"))
        g_array_set_size(nesting->conditionals, nesting->conditionals->len - 1);
    return true;
}

/* The tokens outside directives, or null if any token or directive is refused. */
static GArray *code_of(struct outline *outline, const GArray *tokens, bool is_cxx)
{
    const struct token *token = (const struct token *)tokens->data, *last = token + tokens->len - 1;
    for (const struct token *any = token; any < last; any++) {
        if (is_forbidden(any, is_cxx))
            return NULL;
        outline->rounds_freely |= frees_rounding(any);
    }
    g_autoptr(GArray) code = g_array_sized_new(false, false, sizeof *token, tokens->len);
    g_autoptr(GArray) conditionals = g_array_new(false, false, sizeof(int));
    struct nesting nesting = { .conditionals = conditionals };
    while (token <= last) {
        if (token->kind == TOKEN_DIRECTIVE) {
            if (!take_directive(outline, token + 1, &nesting))
                return NULL;
            token = token_after_directive(token);
            continue;
        }
        nesting.braces += token_is(token, "{") - token_is(token, "}");
        if (nesting.braces < innermost_conditional(&nesting))
            return NULL;
        g_array_append_vals(code, token++, 1);
    }
    return nesting.braces == 0 && conditionals->len == 0 ? TAKE(code) : NULL;
}

static bool accept(struct reader *reader, const char *text)
{
    bool found = token_is(reader->at, text);
    reader->at += found;
    return found;
}

/* Passes over a bracketed group that starts here. */
static bool skip_group(struct reader *reader, const char *open, const char *close)
{
    int depth = 0;
    do {
        if (reader->at->kind == TOKEN_END)
            return false;
        depth += token_is(reader->at, open) - token_is(reader->at, close);
        reader->at++;
    } while (depth > 0);
    return true;
}

/* Passes over attributes, template arguments and array bounds. */
static bool skip_decorations(struct reader *reader)
{
    for (bool fine = true; fine;) {
        if (accept(reader, "__attribute__") || accept(reader, "alignas") ||
            accept(reader, "_Alignas"))
            fine = token_is(reader->at, "(") && skip_group(reader, "(", ")");
        else if (token_is(reader->at, "["))
            fine = skip_group(reader, "[", "]");
        else if (token_is(reader->at, "<") && reader->is_cxx)
            fine = skip_group(reader, "<", ">");
        else
            return true;
    }
    return false;
}

static bool is_type_keyword(const struct token *token)
{
    return token_is_any(token, WORDS("struct", "union", "class", "enum"));
}

/* In C a type or enumerator that is declared inside a structure has file scope too. */
static bool read_members(struct reader *reader)
{
    const struct token *first = reader->at;
    if (!skip_group(reader, "{", "}"))
        return false;
    for (const struct token *token = first; token < reader->at && !reader->is_cxx; token++) {
        if (is_type_keyword(token) && !(token_is(token + 1, "{") && !token_is(token, "enum")))
            return false;
    }
    return true;
}

static bool read_enumerators(struct reader *reader)
{
    do {
        reader->at++;
        if (token_is(reader->at, "}"))
            break;
        if (!add_name(reader->outline->names, reader->at))
            return false;
        while (!token_is_any(reader->at, WORDS(",", "}"))) {
            if (token_is(reader->at, "{") || !skip_group(reader, "(", ")"))
                return false;
        }
    } while (token_is(reader->at, ","));
    return accept(reader, "}");
}

/* The words before a declaration's first bracket, initializer or end. */
struct head {
    const struct token *name; /* null if it only defines a type */
    bool is_typedef;
    bool is_static;
    bool is_constexpr;
    bool has_class_type;
};

static bool is_plain_specifier(const struct token *token)
{
    return token_is_any(token, WORDS("static", "const", "constexpr", "inline", "volatile", "void",
                                     "signed", "unsigned", "char", "short", "int", "long", "float",
                                     "double", "bool", "size_t", "int8_t", "int16_t", "int32_t",
                                     "int64_t", "uint8_t", "uint16_t", "uint32_t", "uint64_t"));
}

static bool read_type(struct reader *reader, struct head *head)
{
    bool is_enum = token_is(reader->at++, "enum");
    const struct token *tag = reader->at->kind == TOKEN_WORD ? reader->at++ : NULL;
    head->has_class_type = true;
    head->name = NULL;
    if (!token_is(reader->at, "{"))
        return tag && !token_is(reader->at, ";");
    return (!tag || add_name(reader->outline->names, tag)) &&
           (is_enum ? read_enumerators(reader) : read_members(reader));
}

static bool read_head(struct reader *reader, struct head *head)
{
    while (skip_decorations(reader)) {
        const struct token *token = reader->at;
        if (token_is_any(token, WORDS("(", "=", ";")))
            return true;
        if (is_type_keyword(token)) {
            if (!read_type(reader, head))
                return false;
            continue;
        }
        if (token->kind == TOKEN_WORD && !token_is_any(token, WORDS("operator", "extern"))) {
            head->has_class_type |= head->name && !is_plain_specifier(head->name);
            head->is_typedef |= token_is_any(token, WORDS("typedef", "using"));
            head->is_static |= token_is(token, "static");
            head->is_constexpr |= token_is(token, "constexpr");
            head->name = token;
        } else if (!token_is_any(token, WORDS("*", "&", "::"))) {
            return false;
        }
        reader->at++;
    }
    return false;
}

static bool read_function(struct reader *reader, const struct head *head)
{
    /* In C++, `Timer timer(start);` may be a variable with a constructor. */
    bool may_be_prototype = !reader->is_cxx || !head->has_class_type;
    if (!skip_group(reader, "(", ")"))
        return false;
    accept(reader, "noexcept");
    if (!skip_decorations(reader))
        return false;
    return token_is(reader->at, "{") ? skip_group(reader, "{", "}")
                                     : may_be_prototype && accept(reader, ";");
}

/* In C++ a call or a constructor here would run whenever any job of the batch is loaded. */
static bool read_variable(struct reader *reader, const struct head *head)
{
    bool may_run_code = reader->is_cxx && !head->is_constexpr && !head->is_typedef;
    if (may_run_code && head->has_class_type)
        return false;
    const struct token *first = reader->at;
    while (!accept(reader, ";")) {
        bool fine = token_is(reader->at, "{") ? skip_group(reader, "{", "}")
                    : token_is(reader->at, "<") && head->is_typedef
                        ? skip_group(reader, "<", ">")
                        : !token_is(reader->at, ",") && skip_group(reader, "(", ")");
        if (!fine)
            return false;
    }
    for (const struct token *token = first; token < reader->at; token++) {
        if (is_type_keyword(token) || (may_run_code && token->kind == TOKEN_WORD))
            return false;
    }
    return true;
}

/* With `extern "C"` gone, the compiler would no longer refuse two definitions of one name. */
static bool note_unmangled(struct reader *reader, const struct head *head)
{
    GPtrArray *names = reader->outline->unmangled;
    size_t before = names->len;
    bool is_definition = token_is(reader->at - 1, "}");
    return !is_definition || (add_name(names, head->name) && names->len > before);
}

static bool read_declaration(struct reader *reader, bool must_be_function)
{
    if (token_is(reader->at, "template")) {
        reader->outline->has_templates = true;
        if (must_be_function || reader->in_block || !token_is(++reader->at, "<") ||
            token_is(reader->at + 1, ">"))
            return false;
    }
    const struct token *first = reader->at;
    struct head head = { 0 };
    if (!read_head(reader, &head))
        return false;
    if (!head.name)
        return !must_be_function && accept(reader, ";");

    /* A name alone is a macro or an implicit int; a qualified one belongs to the prelude. */
    if (head.name == first || token_is(head.name - 1, "::") || is_plain_specifier(head.name) ||
        !add_name(reader->outline->names, head.name))
        return false;
    if (!token_is(reader->at, "("))
        return !must_be_function && read_variable(reader, &head);
    if (head.is_typedef || reader->at != head.name + 1 || token_is(reader->at + 1, "*") ||
        (must_be_function && head.is_static) || !read_function(reader, &head))
        return false;
    bool is_mangled = reader->is_cxx && !must_be_function && !reader->in_block;
    return is_mangled || note_unmangled(reader, &head);
}

static bool skip_statement(struct reader *reader)
{
    while (!accept(reader, ";")) {
        if (!skip_group(reader, "(", ")"))
            return false;
    }
    return true;
}

static bool read_declarations(struct reader *reader)
{
    GArray *linkage = reader->outline->linkage;
    for (bool fine = true; reader->at->kind != TOKEN_END;) {
        const struct token *first = reader->at;
        if (accept(reader, "extern") && accept(reader, "\"C\"")) {
            bool opens_block = !reader->in_block && accept(reader, "{");
            reader->in_block |= opens_block;
            g_array_append_vals(linkage, first, (unsigned)(reader->at - first));
            fine = opens_block || read_declaration(reader, true);
        } else if (reader->in_block && accept(reader, "}")) {
            reader->in_block = false;
            g_array_append_vals(linkage, first, 1);
        } else if (token_is_any(first, WORDS(";", "static_assert", "_Static_assert")) ||
                   (token_is(first, "using") && token_is(first + 1, "namespace"))) {
            fine = skip_statement(reader);
        } else {
            fine = read_declaration(reader, false);
        }
        if (!fine)
            return false;
    }
    return true;
}

/* `extern "C"` anywhere but at file scope would survive the renaming. */
static bool all_linkage_is_known(const struct outline *outline, const GArray *tokens)
{
    size_t unknown = 0;
    for (size_t i = 0; i < tokens->len; i++)
        unknown += token_is(&g_array_index(tokens, struct token, i), "extern");
    for (size_t i = 0; i < outline->linkage->len; i++)
        unknown -= token_is(&g_array_index(outline->linkage, struct token, i), "extern");
    return unknown == 0;
}

static bool find_namespaces(struct outline *outline, const GArray *tokens)
{
    const struct token *token = (const struct token *)tokens->data, *last = token + tokens->len - 1;
    for (; token < last; token++) {
        if (!token_is(token, "namespace"))
            continue;
        GString *name = g_string_new(NULL);
        for (token++; token->kind == TOKEN_WORD || token_is(token, "::"); token++)
            g_string_append_len(name, token->start, (gssize)token->length);
        g_ptr_array_add(outline->namespaces, g_string_free(name, false));
    }
    return outline->namespaces->len <= MOST_NAMES;
}

struct outline *outline_new(const struct source *source, const Pb__KernelSpec *spec)
{
    bool is_cxx = spec->language == PB__KERNEL_SPEC__LANGUAGE__CXX;
    g_autoptr(Outline) outline = g_new(struct outline, 1);
    *outline = (struct outline){
        .names = g_ptr_array_new_with_free_func(g_free),
        .unmangled = g_ptr_array_new_with_free_func(g_free),
        .macros = g_ptr_array_new_with_free_func(g_free),
        .namespaces = g_ptr_array_new_with_free_func(g_free),
        .linkage = g_array_new(false, false, sizeof(struct token)),
    };
    g_autoptr(GArray) code = code_of(outline, source->tokens, is_cxx);
    if (!code ||
        !read_declarations(&(struct reader){ outline, is_cxx, (void *)code->data, false }) ||
        !all_linkage_is_known(outline, source->tokens) || !find_namespaces(outline, source->tokens))
        return NULL;
    for (size_t i = 0; i < outline->macros->len; i++) {
        if (has_name(outline->names, outline->macros->pdata[i]))
            return NULL;
    }
    for (size_t i = 0; i < spec->n_entries; i++) {
        if (!has_name(outline->unmangled, spec->entries[i]))
            return NULL;
    }
    return TAKE(outline);
}

void outline_free(struct outline *outline)
{
    g_ptr_array_unref(outline->names);
    g_ptr_array_unref(outline->unmangled);
    g_ptr_array_unref(outline->macros);
    g_ptr_array_unref(outline->namespaces);
    g_array_unref(outline->linkage);
    g_free(outline);
}
