#include "daemon/kernel/cc/own_warnings.h"

#include <string.h>

#define INCLUDERS "(?:In file included from .*\n(?: +from .*\n)*+)"
#define INLINERS "(?:In .*,\n(?: +inlined from .*\n)++)"
#define QUOTED_LINES "(?:(?: |\\d+ \\|).*\n)*+"
#define NOTE "(?:" INCLUDERS "?(?:.*: In .*:\n|" INLINERS ")?.*: note: .*\n" QUOTED_LINES ")"

#define INLINED_WARNING INCLUDERS "?" INLINERS ".*: warning: .*\n" QUOTED_LINES NOTE "*+"

#define TEMPLATE_WARNINGS                                                                          \
    INCLUDERS "?.*: In instantiation of .*:\n(?:.*:   (?:recursively )?required .*\n" QUOTED_LINES \
              ")++"                                                                                \
              "(?:.*: warning: .*\n" QUOTED_LINES NOTE "*+)++"

#define LOCAL_OPTIONS                                                                \
    "unused-(?:variable|parameter|but-set-\\w+|value|label|local-typedefs|result)|"  \
    "(?:maybe-)?uninitialized|sign-compare|parentheses|(?:sign-|float-)?conversion|" \
    "double-promotion|float-equal|overflow|vla|cast-qual|old-style-cast"

/* gcc remarks on a change of the ABI only once in a unit. */
#define LOCAL_MESSAGE \
    "(?:warning: .*\\[-W(?:" LOCAL_OPTIONS ")\\]|note: (?!the ABI |parameter passing ).*)\n"

/* A function's warnings, if all are local and they and their notes lie in its own file. */
#define LOCAL_WARNINGS                      \
    "(\\S.*): In (?:[a-z]+ )*function.*:\n" \
    "(?:\\1:\\d+:\\d+: " LOCAL_MESSAGE QUOTED_LINES ")++(?!\\1:\\d|" NOTE ")"

#define OWN_WARNINGS "^(?:" LOCAL_WARNINGS "|" TEMPLATE_WARNINGS "|" INLINED_WARNING ")"

struct dealt {
    char *text;
    size_t offset;      /* in the rest */
    size_t lines_after; /* in the rest, not counting those that name includers */
};

static void dealt_release(void *dealt)
{
    g_free(((struct dealt *)dealt)->text);
}

struct own_warnings own_warnings_new(const char *file, const char *mark)
{
    GArray *dealt = g_array_new(false, false, sizeof(struct dealt));
    g_array_set_clear_func(dealt, dealt_release);
    return (struct own_warnings){ file, mark, dealt, false };
}

void own_warnings_release(struct own_warnings *own)
{
    g_array_unref(own->dealt);
}

bool own_warnings_named(const char *text, struct own_warnings *const *owners, size_t count,
                        size_t index)
{
    const struct own_warnings *own = owners[index];
    if (own->mark && strstr(text, own->mark))
        return true;
    for (size_t i = 0; i < count; i++) {
        if (i != index && g_str_has_suffix(owners[i]->file, own->file))
            return false;
    }
    g_autofree char *place = g_strconcat(own->file, ":", NULL);
    return strstr(text, place);
}

static GRegex *regex_of_lines(const char *pattern)
{
    return g_regex_new(pattern, G_REGEX_MULTILINE | G_REGEX_RAW | G_REGEX_NEWLINE_LF, 0, NULL);
}

static void replace_all(GString *text, const char *pattern, const char *replacement)
{
    g_autoptr(GRegex) regex = text->len > 0 ? regex_of_lines(pattern) : NULL;
    g_autofree char *replaced =
        regex ? g_regex_replace(regex, text->str, -1, 0, replacement, 0, NULL) : NULL;
    if (replaced)
        g_string_assign(text, replaced);
}

struct deal {
    struct own_warnings *const *owners;
    size_t count;
};

static struct own_warnings *sole_owner(const struct deal *deal, const char *warning)
{
    struct own_warnings *found = NULL;
    for (size_t i = 0; i < deal->count; i++) {
        if (!own_warnings_named(warning, deal->owners, deal->count, i))
            continue;
        if (found)
            return NULL;
        found = deal->owners[i];
    }
    return found;
}

static gboolean deal_one(const GMatchInfo *match, GString *rest, void *deal)
{
    g_autofree char *whole = g_match_info_fetch(match, 0), *file = g_match_info_fetch(match, 1);
    g_autoptr(GString) proper = g_string_new(whole);
    replace_all(proper, "^" INCLUDERS, "");
    struct own_warnings *own = sole_owner(deal, proper->str);
    if (!own || (file && *file && !g_str_equal(file, own->file))) {
        g_string_append(rest, whole);
        return false;
    }
    GString *text = g_string_new(whole);
    if (own->mark)
        g_string_replace(text, own->mark, "", 0);
    own->may_hide_others |= strstr(whole, ": In instantiation of ") != NULL;
    struct dealt dealt = { g_string_free(text, false), rest->len, 0 };
    g_array_append_val(own->dealt, dealt);
    return false;
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

static bool names_includer(const char *line)
{
    const char *words = line + strspn(line, " ");
    return strncmp(words, "from ", strlen("from ")) == 0 ||
           strncmp(words, "In file included from ", strlen("In file included from ")) == 0;
}

static size_t count_lines(const char *text)
{
    size_t count = 0;
    for (; *text; text = next_line(text))
        count += !names_includer(text);
    return count;
}

char *own_warnings_deal(const char *printed, struct own_warnings *const *owners, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        g_array_set_size(owners[i]->dealt, 0);
        owners[i]->may_hide_others = false;
    }
    g_autoptr(GRegex) regex = *printed ? regex_of_lines(OWN_WARNINGS) : NULL;
    struct deal deal = { owners, count };
    char *rest =
        regex ? g_regex_replace_eval(regex, printed, -1, 0, 0, deal_one, &deal, NULL) : NULL;
    for (size_t i = 0; i < count; i++) {
        if (!rest)
            g_array_set_size(owners[i]->dealt, 0);
        for (size_t j = 0; j < owners[i]->dealt->len; j++) {
            struct dealt *dealt = &g_array_index(owners[i]->dealt, struct dealt, j);
            dealt->lines_after = count_lines(rest + dealt->offset);
        }
    }
    return rest ? rest : g_strdup(printed);
}

char *own_warnings_among(const struct own_warnings *own, const char *others)
{
    GString *text = g_string_new(NULL);
    size_t lines_left = count_lines(others);
    for (size_t i = 0; i < own->dealt->len; i++) {
        const struct dealt *dealt = &g_array_index(own->dealt, struct dealt, i);
        const char *start = others;
        for (; lines_left > dealt->lines_after; others = next_line(others))
            lines_left -= !names_includer(others);
        g_string_append(g_string_append_len(text, start, others - start), dealt->text);
    }
    return g_string_free(g_string_append(text, others), false);
}
