#include "daemon/kernel/cc/flags.h"

#include "daemon/kernel/cc/source.h"
#include "daemon/kernel/common/words.h"
#include "daemon/kernel/watch/watch.h"

enum flag_class {
    FLAG_COMPILING,
    FLAG_LINKING,
    FLAG_LINKING_SYMBOLS, /* may name or hide the symbols that a batch renames */
    FLAG_OPAQUE,
};

static bool takes_next(const char *flag)
{
    return IS_ONE_OF(flag, "-D", "-U", "-I", "-L", "-l", "-isystem", "-iquote", "-idirafter",
                     "-isysroot", "-target", "--param", "-Xlinker", "-Xclang", "-Xassembler",
                     "-Xpreprocessor", "-mllvm", "-MF", "-MT", "-MQ", "-include", "-imacros");
}

/* These make the result depend on the main file or on the unit as a whole, or add an output. */
static bool looks_ordinary_but_is_not(const char *flag)
{
    return STARTS_WITH_ONE_OF(
        flag, "-Wp,", "-Wa,", "-Weverything", "-Wunused-macros", "-Wmissing-prototypes",
        "-Wmissing-declarations", "-Wsystem-headers", "-Wunused-const-variable", "-I-", "-flto",
        "-fplugin", "-fpass-plugin", "-fprofile", "-fcoverage", "-ftest-coverage", "-fauto-profile",
        "-fsanitize", "-fdump", "-fstack-usage", "-fcallgraph-info", "-fopt-info", "-ftime-",
        "-fsave-", "-fmodule", "-fpch", "-fpreprocessed", "-fdirectives-only", "-finput-charset",
        "-fsyntax-only", "-fwhole-program", "-fcommon", "-fpermissive", "-fdiagnostics-format",
        "-gsplit-dwarf", "-g3", "-ggdb3", "-mllvm");
}

/* A split source finds the headers beside it under a longer name, which such a map would miss. */
static bool maps_relative_path(const char *flag)
{
    return STARTS_WITH_ONE_OF(flag, "-ffile-prefix-map=", "-fmacro-prefix-map=") &&
           strchr(flag, '=')[1] != '/';
}

/* Where a line breaks would depend on the length of the source's name. */
static bool wraps_diagnostics(const char *flag)
{
    return g_str_has_prefix(flag, "-fmessage-length=") && !g_str_has_suffix(flag, "=0");
}

static enum flag_class class_of(const char *flag)
{
    if (IS_ONE_OF(flag, "-c", "-shared", "-Wl,--as-needed", "-Wl,--no-as-needed") ||
        STARTS_WITH_ONE_OF(flag, "-l", "-L", "-fuse-ld=", "-Wl,-rpath", "-Wl,-O", "-Wl,-z,"))
        return FLAG_LINKING;
    if (IS_ONE_OF(flag, "-s", "-Xlinker", "-nostdlib", "-nostartfiles", "-nodefaultlibs") ||
        STARTS_WITH_ONE_OF(flag, "-Wl,", "-static-lib"))
        return FLAG_LINKING_SYMBOLS;
    if (looks_ordinary_but_is_not(flag) || maps_relative_path(flag) || wraps_diagnostics(flag))
        return FLAG_OPAQUE;
    if (IS_ONE_OF(flag, "-w", "-ansi", "-pipe", "-pthread", "-target") ||
        STARTS_WITH_ONE_OF(flag, "-D", "-U", "-I", "-O", "-W", "-f", "-m", "-g",
                           "-std=", "-stdlib=", "-pedantic", "-isystem", "-iquote", "-idirafter",
                           "-isysroot", "-nostdinc", "--sysroot=", "--target=", "--param"))
        return FLAG_COMPILING;
    return FLAG_OPAQUE;
}

static bool rounds_freely(const Pb__KernelSpec *spec)
{
    bool reorders = false, fuses = false;
    for (size_t i = 0; i < spec->n_flags; i++) {
        const char *flag = spec->flags[i];
        if (IS_ONE_OF(flag, "-Ofast", "-ffast-math", "-funsafe-math-optimizations",
                      "-fassociative-math", "-freciprocal-math", "-ffp-model=fast",
                      "-ffp-model=aggressive", "-mfpmath=387"))
            reorders = true;
        else if (IS_ONE_OF(flag, "-fno-fast-math", "-fno-unsafe-math-optimizations"))
            reorders = false;
        else if (g_str_has_prefix(flag, "-ffp-contract="))
            fuses = g_str_has_prefix(flag, "-ffp-contract=fast");
    }
    return reorders || fuses;
}

/* A macro that is defined before the compiler is told to refuse these may still use them. */
static bool names_place_macro(const Pb__KernelSpec *spec)
{
    for (size_t i = 0; i < spec->n_flags; i++) {
        for (const char *const *name = WORDS(PLACE_MACROS); *name; name++) {
            if (strstr(spec->flags[i], *name))
                return true;
        }
    }
    return false;
}

struct flag_summary flags_summarize(const Pb__KernelSpec *spec)
{
    struct flag_summary summary = { .links = true, .allows_prelude = true, .allows_batch = true };
    bool silenced = false;
    for (size_t i = 0; i < spec->n_flags; i += 1 + takes_next(spec->flags[i])) {
        const char *flag = spec->flags[i];
        enum flag_class class = class_of(flag);
        summary.links &= !IS_ONE_OF(flag, "-c", "-S", "-E");
        summary.hides_directory |= strcmp(flag, FLAG_HIDING_DIRECTORY) == 0;
        summary.names_output |= STARTS_WITH_ONE_OF(flag, "-o", "--output");
        summary.may_name_input |= *flag != '-';
        summary.warns |= class == FLAG_COMPILING && g_str_has_prefix(flag, "-W");
        silenced |= strcmp(flag, "-w") == 0;
        summary.names_contraction |= g_str_has_prefix(flag, "-ffp-contract=");
        summary.names_library |= g_str_has_prefix(flag, "-l") && strcmp(flag, "-lm") != 0;
        summary.steers_linker |= STARTS_WITH_ONE_OF(flag, "-Wl,", "-fuse-ld=");
        summary.allows_prelude &= class != FLAG_OPAQUE;
        summary.allows_batch &= class == FLAG_COMPILING || class == FLAG_LINKING;
    }
    summary.allows_prelude &= !names_place_macro(spec);
    summary.warns &= !silenced;
    summary.allows_batch &= summary.links;
    summary.rounds_freely = rounds_freely(spec);
    return summary;
}

GPtrArray *flags_for_compiling(const Pb__KernelSpec *spec)
{
    GPtrArray *kept = g_ptr_array_new();
    for (size_t i = 0; i < spec->n_flags;) {
        size_t end = MIN(i + 1 + takes_next(spec->flags[i]), spec->n_flags);
        bool keep = class_of(spec->flags[i]) == FLAG_COMPILING;
        for (; i < end; i++) {
            if (keep)
                g_ptr_array_add(kept, spec->flags[i]);
        }
    }
    return kept;
}
