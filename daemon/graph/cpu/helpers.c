#include "daemon/graph/cpu/helpers.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/graph/cpu/templates.h"
#include "daemon/graph/ir/dtype.h"

struct template
{
    char **names, **types, **conditions;
    char *text;
};

/* A name such as exp_f32x16, taken apart. */
struct helper {
    const char *op; /* "type" for the bare type */
    enum dtype dtype;
    size_t lanes; /* 1 for a scalar */
};

struct library {
    const struct target *target;
    GArray *templates;
    GHashTable *seen;
    GString *unit;
    const char *routine; /* the one that the unit defines, if any */
    GPtrArray *routines;
};

static void clear_template(gpointer data)
{
    struct template *template = data;
    g_strfreev(template->names);
    g_strfreev(template->types);
    g_strfreev(template->conditions);
    g_free(template->text);
}

static GArray *read_templates(void)
{
    GArray *templates = g_array_new(false, false, sizeof(struct template));
    g_array_set_clear_func(templates, clear_template);
    for (size_t i = 0; i < template_file_count; i++) {
        g_auto(GStrv) sections = g_strsplit((const char *)template_files[i], "\n@ ", 0);
        for (char **section = sections + 1; *section; section++) {
            g_auto(GStrv) parts = g_strsplit(*section, "\n", 2);
            g_auto(GStrv) fields = g_strsplit(parts[0], " | ", 3);
            struct template template = { g_strsplit(fields[0], " ", 0),
                                         g_strsplit(fields[1], " ", 0),
                                         g_strsplit(fields[2] ? fields[2] : "", " ", 0),
                                         g_strdup(g_strchomp(parts[1])) };
            g_array_append_val(templates, template);
        }
    }
    return templates;
}

static size_t helper_bytes(const struct helper *helper)
{
    return helper->lanes * dtype_def(helper->dtype)->size;
}

/* Changes `name`, to which the result points. */
static bool parse_helper(char *name, struct helper *helper)
{
    char *underscore = strrchr(name, '_');
    char *type = underscore ? underscore + 1 : name;
    char *times = strchr(type, 'x');
    char *end = "";
    *helper = (struct helper){ .op = underscore ? name : "type",
                               .lanes = times ? strtoul(times + 1, &end, 10) : 1 };
    if (underscore)
        *underscore = '\0';
    if (times)
        *times = '\0';
    return !*end && dtype_find(type, &helper->dtype) &&
           strcmp(type, dtype_def(helper->dtype)->name) == 0;
}

static bool has_word(char *const *words, const char *word)
{
    return g_strv_contains((const char *const *)words, word);
}

static bool has_name(const struct template *template, const char *op)
{
    for (char **name = template->names; *name; name++)
        if (g_pattern_match_simple(*name, op))
            return true;
    return false;
}

static bool holds(const struct library *library, const struct helper *helper, const char *condition)
{
    const struct target *target = library->target;
    if (strcmp(condition, "shared") == 0)
        return true;
    if (strcmp(condition, "scalar") == 0)
        return helper->lanes == 1;
    if (strcmp(condition, "vector") == 0)
        return helper->lanes > 1;
    if (strcmp(condition, "register") == 0)
        return helper_bytes(helper) >= 16;
    if (condition[0] == 'x')
        return helper->lanes == strtoul(condition + 1, NULL, 10);
    return g_str_has_prefix(target->name, condition);
}

static const struct template *find_template(const struct library *library,
                                            const struct helper *helper)
{
    for (size_t i = 0; i < library->templates->len; i++) {
        const struct template *template = &g_array_index(library->templates, struct template, i);
        bool matches = has_name(template, helper->op) &&
                       (has_word(template->types, dtype_def(helper->dtype)->name) ||
                        has_word(template->types, "any"));
        for (char **condition = template->conditions; matches && *condition; condition++)
            matches = holds(library, helper, *condition);
        if (matches)
            return template;
    }
    return NULL;
}

static const char *last_word(const struct helper *helper)
{
    return strrchr(helper->op, '_') + 1;
}

static void append_word(const struct helper *helper, size_t number, GString *text)
{
    g_auto(GStrv) words = g_strsplit(helper->op, "_", 0);
    g_string_append(text, words[number]);
}

static void append_placeholder(const struct library *library, const struct helper *helper,
                               char letter, GString *text)
{
    const struct dtype_def *def = dtype_def(helper->dtype);
    bool single = def->size == 4;
    unsigned bits = 8U * def->size;
    switch (letter) {
    case 'T':
    case 'E':
        g_string_append(text, def->name);
        break;
    case 'I':
    case 'U':
        g_string_append_printf(text, "%c%u", g_ascii_tolower(letter), bits);
        break;
    case 'N':
    case 'B':
        g_string_append_printf(text, "%zu", letter == 'N' ? helper->lanes : bits);
        break;
    case 'O':
        g_string_append(text, helper->op);
        break;
    case 'W':
        g_string_append(text, last_word(helper));
        break;
    case '$':
        g_string_append_c(text, '$');
        break;
    case 'F':
        g_string_append(text, single ? "f" : "");
        break;
    case 'D':
        g_string_append_c(text, single ? 's' : 'd');
        break;
    case 'S':
        g_string_append_printf(text, "%c%zu", single ? 'f' : 'd', helper->lanes);
        break;
    case 'A':
        g_string_append(text, library->target->sleef_suffixes[helper_bytes(helper) / 32]);
        break;
    default:
        if (g_ascii_isdigit(letter))
            append_word(helper, letter - '0', text);
    }
    if (helper->lanes > 1 && strchr("TIUX", letter))
        g_string_append_printf(text, "x%zu", helper->lanes);
}

struct expansion {
    const struct library *library;
    const struct helper *helper;
    size_t lane;
    size_t step;
};

static void expand(struct expansion expansion, const char *from, const char *to, GString *text);

/* Returns where the repeated text ends. */
static const char *expand_repeat(struct expansion expansion, const char *from, GString *text)
{
    size_t lanes = expansion.helper->lanes;
    const char *to;
    if (from[-1] == '[') {
        to = strstr(from, "$]");
        for (expansion.lane = 0; expansion.lane < lanes; expansion.lane++) {
            g_string_append(text, expansion.lane ? ", " : "");
            expand(expansion, from, to, text);
        }
    } else if (from[-1] == '{') {
        to = strstr(from, "$}");
        for (expansion.step = lanes / 2; expansion.step > 0; expansion.step /= 2)
            expand(expansion, from, to, text);
    } else {
        to = strstr(from, "$>");
        size_t count = strtoul(last_word(expansion.helper), NULL, 10);
        for (expansion.step = 0; expansion.step < count; expansion.step++)
            expand(expansion, from, to, text);
    }
    return to;
}

static void expand(struct expansion expansion, const char *from, const char *to, GString *text)
{
    for (const char *c = from; c < to; c++) {
        if (*c != '$')
            g_string_append_c(text, *c);
        else if (*++c == '[' || *c == '{' || *c == '<')
            c = expand_repeat(expansion, c + 1, text) + 1;
        else if (*c == 'L' || *c == 'H')
            g_string_append_printf(text, "%zu", *c == 'L' ? expansion.lane : expansion.step);
        else
            append_placeholder(expansion.library, expansion.helper, *c, text);
    }
}

static void define_helpers_of(struct library *library, const char *code);

/* Leaves a routine's declaration, and asks for its unit. */
static void declare_routine(struct library *library, const char *name, GString *text)
{
    g_string_truncate(text, strstr(text->str, "\n{") - text->str);
    g_string_append(text, " __attribute__((visibility(\"hidden\")));");
    if (!g_ptr_array_find_with_equal_func(library->routines, name, g_str_equal, NULL))
        g_ptr_array_add(library->routines, g_strdup(name));
}

static void define_helper(struct library *library, const char *start, size_t length)
{
    g_autofree char *name = g_strndup(start, length);
    g_autofree char *words = g_strdup(name);
    struct helper helper;
    if (!g_hash_table_add(library->seen, g_strdup(name)) || !parse_helper(words, &helper))
        return;
    const struct template *template = find_template(library, &helper);
    if (!template)
        return;

    g_autoptr(GString) text = g_string_new(NULL);
    expand((struct expansion){ .library = library, .helper = &helper }, template->text,
           template->text + strlen(template->text), text);
    if (has_word(template->conditions, "shared") && g_strcmp0(name, library->routine) != 0)
        declare_routine(library, name, text);
    define_helpers_of(library, text->str);
    bool long_one = strchr(text->str, '\n');
    bool spaced = g_str_has_suffix(library->unit->str + MAX(library->unit->len, 2) - 2, "\n\n");
    g_string_append_printf(library->unit, "%s%s\n%s", long_one && !spaced ? "\n" : "", text->str,
                           long_one ? "\n" : "");
}

static void define_helpers_of(struct library *library, const char *code)
{
    while (*code) {
        size_t length = 0;
        while (g_ascii_isalnum(code[length]) || code[length] == '_')
            length++;
        if (length > 1 && g_ascii_isalpha(code[0]) && g_ascii_isdigit(code[length - 1]))
            define_helper(library, code, length);
        code += MAX(length, 1);
    }
}

static void append_definitions(struct library library, const char *code)
{
    g_autoptr(GArray) templates = read_templates();
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    library.templates = templates;
    library.seen = seen;
    g_string_append_printf(library.unit, "/* Generated by compiled, for %s. */\n\n",
                           library.target->name);
    define_helpers_of(&library, code);
}

void write_helpers(const struct backend *backend, GString *unit, const char *code,
                   GPtrArray *routines)
{
    const struct target *target = (const struct target *)backend;
    append_definitions((struct library){ target, .unit = unit, .routines = routines }, code);
}

void write_routine(const struct backend *backend, GString *unit, const char *name,
                   GPtrArray *routines)
{
    const struct target *target = (const struct target *)backend;
    append_definitions(
        (struct library){ target, .unit = unit, .routine = name, .routines = routines }, name);
}
