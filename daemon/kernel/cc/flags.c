#include "daemon/kernel/cc/flags.h"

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

/* Each -f flag here acts on one function or expression at a time, and on no name or file. */
static bool is_local_feature(const char *flag)
{
    if (!g_str_has_prefix(flag, "-f"))
        return false;
    g_autofree char *name =
        g_strdup(flag + strlen(g_str_has_prefix(flag, "-fno-") ? "-fno-" : "-f"));
    name[strcspn(name, "=")] = '\0';
    return IS_ONE_OF(name, "PIC", "pic", "plt", "semantic-interposition", "visibility",
                     "visibility-inlines-hidden", "openmp", "openmp-simd", "exceptions", "rtti",
                     "wrapv", "strict-aliasing", "strict-overflow", "signed-char", "unsigned-char",
                     "omit-frame-pointer", "stack-clash-protection", "cf-protection",
                     "asynchronous-unwind-tables", "function-sections", "data-sections",
                     "signed-zeros", "math-errno", "finite-math-only", "unsafe-math-optimizations",
                     "fp-contract", "excess-precision", "unroll-loops", "inline", "builtin",
                     "debug-prefix-map", "diagnostics-color", "color-diagnostics") ||
           g_str_has_prefix(name, "stack-protector") ||
           ENDS_WITH_ONE_OF(name, "-math", "vectorize") || g_str_equal(flag, "-fmessage-length=0");
}

/* The others pass options on, or warn of the translation unit as a whole. */
static bool is_local_warning(const char *flag)
{
    return g_str_has_prefix(flag, "-W") && !strchr(flag, ',') &&
           (g_str_has_prefix(flag, "-Wno-") ||
            !ENDS_WITH_ONE_OF(flag, "everything", "unused-macros", "missing-prototypes",
                              "missing-declarations", "system-headers", "unused-const-variable",
                              "unused-const-variable=1", "unused-const-variable=2"));
}

static bool is_for_compiling(const char *flag)
{
    if (IS_ONE_OF(flag, "-I-", "-mllvm"))
        return false;
    return is_local_feature(flag) || is_local_warning(flag) ||
           IS_ONE_OF(flag, "-w", "-ansi", "-pipe", "-pthread", "-target", "-g", "-g0", "-g1", "-g2",
                     "-ggdb", "-gline-tables-only", "-pedantic", "-pedantic-errors") ||
           STARTS_WITH_ONE_OF(flag, "-D", "-U", "-I", "-O", "-m", "-gdwarf",
                              "-std=", "-stdlib=", "-isystem", "-iquote", "-idirafter", "-isysroot",
                              "-nostdinc", "--sysroot=", "--target=");
}

static enum flag_class class_of(const char *flag)
{
    static const char layout[] = "^-Wl,(--(no-)?as-needed|-O\\d|-z,(now|relro)|-rpath[=,][^,]+)$";
    if (IS_ONE_OF(flag, "-c", "-shared") || STARTS_WITH_ONE_OF(flag, "-l", "-L", "-fuse-ld=") ||
        (g_str_has_prefix(flag, "-Wl,") && g_regex_match_simple(layout, flag, G_REGEX_RAW, 0)))
        return FLAG_LINKING;
    if (IS_ONE_OF(flag, "-s", "-Xlinker", "-nostdlib", "-nostartfiles", "-nodefaultlibs") ||
        STARTS_WITH_ONE_OF(flag, "-Wl,", "-static-lib"))
        return FLAG_LINKING_SYMBOLS;
    return is_for_compiling(flag) ? FLAG_COMPILING : FLAG_OPAQUE;
}

static bool rounds_freely(const Pb__KernelSpec *spec)
{
    bool reorders = false, fuses = false;
    for (size_t i = 0; i < spec->n_flags; i++) {
        const char *flag = spec->flags[i];
        if (IS_ONE_OF(flag, "-Ofast", "-ffast-math", "-funsafe-math-optimizations",
                      "-fassociative-math", "-freciprocal-math"))
            reorders = true;
        else if (IS_ONE_OF(flag, "-fno-fast-math", "-fno-unsafe-math-optimizations"))
            reorders = false;
        else if (g_str_has_prefix(flag, "-ffp-contract="))
            fuses = g_str_has_prefix(flag, "-ffp-contract=fast");
    }
    return reorders || fuses;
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

        /* A batch can lose a warning: clang says less of a name that a macro gives, and gcc less of
         * a call that it does not inline. That must not turn a failure into a success. */
        summary.allows_batch &= !STARTS_WITH_ONE_OF(flag, "-Werror", "-pedantic-errors");
    }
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
