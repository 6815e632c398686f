#include "daemon/kernel/cc/header_warnings.h"

#include "shared/io.h"
#include "shared/scope.h"

#define FILE_NAME "warnings"
#define INCLUDER "from " UNNAMED_TEXT ":"

struct header_warnings {
    GString *trials; /* as saved: what the plain one printed, a NUL, and what the short cut did */
};

static const char *of_short_cut(const struct header_warnings *warnings)
{
    return warnings->trials->str + strlen(warnings->trials->str) + 1;
}

/* Only a chain of includes names a line of the source without quoting it or giving a column. */
static bool can_be_reworded(const char *trial)
{
    g_autoptr(GString) rest = g_string_new(trial);
    g_string_replace(rest, INCLUDER, "", 0);
    return !strstr(rest->str, UNNAMED_TEXT) && !strstr(trial, DIAGNOSTICS_CUT_OFF);
}

struct header_warnings *header_warnings_new(const char *plain, const char *short_cut)
{
    if (!can_be_reworded(plain) || strstr(short_cut, DIAGNOSTICS_CUT_OFF))
        return NULL;
    struct header_warnings *warnings = g_new(struct header_warnings, 1);
    warnings->trials = g_string_append(g_string_append_c(g_string_new(plain), '\0'), short_cut);
    return warnings;
}

void header_warnings_free(struct header_warnings *warnings)
{
    g_string_free(warnings->trials, true);
    g_free(warnings);
}

bool header_warnings_save(const struct header_warnings *warnings, const char *directory,
                          struct error *err)
{
    g_autofree char *path = g_build_filename(directory, FILE_NAME, NULL);
    return io_replace_file(path, warnings->trials->str, warnings->trials->len, 0600, err);
}

struct header_warnings *header_warnings_load(const char *directory)
{
    g_autofree char *path = g_build_filename(directory, FILE_NAME, NULL);
    size_t size = 0;
    AUTO_FREE char *saved = io_read_file(path, SIZE_MAX, &size, NULL);
    g_autoptr(HeaderWarnings) warnings = g_new(struct header_warnings, 1);
    warnings->trials = g_string_new_len(saved, saved ? (gssize)size : 0);
    return strlen(warnings->trials->str) < warnings->trials->len ? TAKE(warnings) : NULL;
}

const char *header_warnings_surplus(const struct header_warnings *warnings, const char *printed)
{
    const char *line = printed;
    for (const char *expected = of_short_cut(warnings); *printed == *expected; expected++) {
        if (!*printed)
            return NULL;
        if (*printed++ == '\n')
            line = printed;
    }
    return line;
}

void header_warnings_restore(const struct header_warnings *warnings, const struct unit *unit,
                             const struct own_warnings *own, Pb__Product *product)
{
    const GArray *origins = unit->source->origins;
    g_autofree char *all = own_warnings_among(own, warnings->trials->str);
    GString *text = g_string_new(NULL);
    char *rest = all;
    for (char *place; (place = strstr(rest, INCLUDER));) {
        g_string_append_len(text, rest, place - rest);
        unsigned long index = strtoul(place + strlen(INCLUDER), &rest, 10) - 1;
        g_string_append_printf(text, "from %s:%u", unit_name(unit),
                               index < origins->len ? g_array_index(origins, unsigned, index) : 0);
    }
    g_string_append(text, rest);
    g_free(product->diagnostics);
    product->diagnostics = g_string_free(text, text->len == 0);
}
