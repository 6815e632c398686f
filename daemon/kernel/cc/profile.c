#include "daemon/kernel/cc/profile.h"

#include "daemon/cache/context.h"
#include "daemon/kernel/common/words.h"

static bool has_flag(const Pb__KernelSpec *spec, const char *const *prefixes)
{
    for (size_t i = 0; i < spec->n_flags; i++) {
        if (matches_any(g_str_has_prefix, spec->flags[i], prefixes))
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
    bool counts = has_flag(spec, WORDS("--coverage", "-coverage", "-fprofile-arcs"));
    bool notes = has_flag(spec, WORDS("--coverage", "-coverage", "-ftest-coverage"));
    bool guides =
        has_flag(spec, WORDS("-fprofile-generate", "-fprofile-use", "-fbranch-probabilities"));
    if (!(counts || notes || (guides && driver != DRIVER_CLANG)) ||
        has_flag(spec, WORDS("-dumpbase", "-dumpdir")))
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
