#include "daemon/kernel/cc/profile.h"

#include "daemon/cache/context.h"
#include "daemon/kernel/common/words.h"
#include "shared/io.h"
#include "shared/scope.h"

enum {
    MAX_RESPONSE_FILES = 64,
    LONGEST_RESPONSE_FILE = 1 << 20,
};

/* The job's flags, and those in its response files. A pipe is left for the compiler to read. */
static GPtrArray *all_flags(const Pb__KernelSpec *spec, const Pb__Context *context)
{
    GPtrArray *flags = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < spec->n_flags; i++)
        g_ptr_array_add(flags, g_strdup(spec->flags[i]));
    for (size_t i = 0, files = 0; i < flags->len && files < MAX_RESPONSE_FILES; i++) {
        const char *flag = flags->pdata[i];
        g_autofree char *path = *flag == '@' ? context_path(context, flag + 1) : NULL;
        if (!path || !g_file_test(path, G_FILE_TEST_IS_REGULAR))
            continue;
        files++;
        AUTO_FREE char *text = io_read_file(path, LONGEST_RESPONSE_FILE, NULL, NULL);
        g_auto(GStrv) words = NULL;
        if (text && g_shell_parse_argv(text, NULL, &words, NULL)) {
            for (char **word = words; *word; word++)
                g_ptr_array_add(flags, g_strdup(*word));
        }
    }
    return flags;
}

static bool has_flag(const GPtrArray *flags, const char *const *prefixes)
{
    for (size_t i = 0; i < flags->len; i++) {
        if (matches_any(g_str_has_prefix, flags->pdata[i], prefixes))
            return true;
    }
    return false;
}

/* Text without a name goes by its digest, so that two kernels never share a profile. */
static char *stem_of(const Pb__KernelSpec *spec)
{
    if (!spec->path) {
        struct digest digest = digest_of(spec->source.data, spec->source.len);
        return g_strndup(digest_text(&digest).text, 16);
    }
    char *stem = g_path_get_basename(spec->path), *dot = strrchr(stem, '.');
    if (dot && dot != stem)
        *dot = '\0';
    return stem;
}

static void add_clang_file(GStrvBuilder *flags, const char *option, const char *stem,
                           const char *extension)
{
    g_autofree char *flag = g_strconcat(option, stem, extension, NULL);
    g_strv_builder_add_many(flags, "-Xclang", flag, NULL);
}

char **profile_flags(const Pb__KernelSpec *spec, const Pb__Context *context, enum driver driver)
{
    g_autoptr(GPtrArray) given = all_flags(spec, context);
    bool counts = has_flag(given, WORDS("--coverage", "-coverage", "-fprofile-arcs"));
    bool notes = has_flag(given, WORDS("--coverage", "-coverage", "-ftest-coverage"));
    bool guides =
        has_flag(given, WORDS("-fprofile-generate", "-fprofile-use", "-fbranch-probabilities"));
    if (!(counts || notes || (guides && driver != DRIVER_CLANG)) ||
        has_flag(given, WORDS("-dumpbase", "-dumpdir")))
        return NULL;

    g_autofree char *stem = stem_of(spec), *path = context_path(context, stem);
    g_autofree char *base = g_strconcat(stem, PROFILE_EXTENSION, NULL);
    g_autoptr(GStrvBuilder) flags = g_strv_builder_new();
    if (driver != DRIVER_CLANG)
        g_strv_builder_add_many(flags, "-dumpdir", "", "-dumpbase", base, "-dumpbase-ext",
                                PROFILE_EXTENSION, NULL);
    if (driver == DRIVER_CLANG && counts)
        add_clang_file(flags, "-coverage-data-file=", path, ".gcda");
    if (driver == DRIVER_CLANG && notes)
        add_clang_file(flags, "-coverage-notes-file=", path, ".gcno");
    return g_strv_builder_end(flags);
}
