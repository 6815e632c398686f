#include "daemon/kernel/cc/header_warnings.h"

#include "daemon/kernel/common/words.h"
#include "shared/io.h"
#include "shared/scope.h"

#define FILE_NAME "warnings"
#define PLACE UNNAMED_TEXT ":"

/* As saved: the plain trial's diagnostics, a NUL, and the short cut's. */
struct header_warnings {
    char *plain;
    size_t size;
};

static const char *of_short_cut(const struct header_warnings *warnings)
{
    return warnings->plain + strlen(warnings->plain) + 1;
}

/* Only a chain of includes names a line of the source without quoting it or giving a column. */
static bool names_source_only_as_includer(const char *text)
{
    for (const char *at = text; (at = strstr(at, UNNAMED_TEXT)); at++) {
        const char *line = at;
        while (line > text && line[-1] != '\n')
            line--;
        if (!STARTS_WITH_ONE_OF(line + strspn(line, " "), "In file included from ", "from "))
            return false;
    }
    return true;
}

struct header_warnings *header_warnings_new(const Pb__Outcome *plain, const Pb__Outcome *short_cut)
{
    const char *whole = outcome_diagnostics(plain), *part = outcome_diagnostics(short_cut);
    if (!plain->entry || !short_cut->entry || !names_source_only_as_includer(whole) ||
        strstr(whole, DIAGNOSTICS_CUT_OFF) || strstr(part, DIAGNOSTICS_CUT_OFF))
        return NULL;
    GString *both = g_string_append(g_string_append_c(g_string_new(whole), '\0'), part);
    struct header_warnings *warnings = g_new(struct header_warnings, 1);
    warnings->size = both->len;
    warnings->plain = g_string_free(both, false);
    return warnings;
}

void header_warnings_free(struct header_warnings *warnings)
{
    g_free(warnings->plain);
    g_free(warnings);
}

bool header_warnings_save(const struct header_warnings *warnings, const char *directory,
                          struct error *err)
{
    g_autofree char *path = g_build_filename(directory, FILE_NAME, NULL);
    return io_replace_file(path, warnings->plain, warnings->size, 0600, err);
}

struct header_warnings *header_warnings_load(const char *directory)
{
    g_autofree char *path = g_build_filename(directory, FILE_NAME, NULL);
    g_autoptr(HeaderWarnings) warnings = g_new(struct header_warnings, 1);
    warnings->plain = io_read_file(path, SIZE_MAX, &warnings->size, NULL);
    return warnings->plain && strlen(warnings->plain) < warnings->size ? TAKE(warnings) : NULL;
}

bool header_warnings_explain(const struct header_warnings *warnings, const Pb__Outcome *outcome)
{
    return outcome->entry && g_str_equal(outcome_diagnostics(outcome), of_short_cut(warnings));
}

void header_warnings_restore(const struct header_warnings *warnings, const struct unit *unit,
                             Pb__Product *product)
{
    const GArray *origins = unit->source->origins;
    GString *text = g_string_new(NULL);
    char *rest = warnings->plain;
    for (char *place; (place = strstr(rest, PLACE));) {
        g_string_append_len(text, rest, place - rest);
        unsigned long line = strtoul(place + strlen(PLACE), &rest, 10);
        g_string_append_printf(text, "%s:%u", unit->spec->path ? unit->spec->path : UNNAMED_TEXT,
                               line - 1 < origins->len ? g_array_index(origins, unsigned, line - 1)
                                                       : 0);
    }
    g_string_append(text, rest);
    g_free(product->diagnostics);
    product->diagnostics = g_string_free(text, text->len == 0);
}
