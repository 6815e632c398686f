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

/* The name in -fNAME, -fno-NAME or -fNAME=VALUE, allocated. Empty for any other flag. */
static char *feature_of(const char *flag)
{
    if (!g_str_has_prefix(flag, "-f"))
        return g_strdup("");
    const char *name = flag + strlen(g_str_has_prefix(flag, "-fno-") ? "-fno-" : "-f");
    return g_strndup(name, strcspn(name, "="));
}

static bool bears_on_arithmetic(const char *flag)
{
    g_autofree char *name = feature_of(flag);
    return IS_ONE_OF(name, "signed-zeros", "math-errno", "finite-math-only",
                     "unsafe-math-optimizations", "fp-contract", "excess-precision") ||
           g_str_has_suffix(name, "-math") || IS_ONE_OF(flag, "-Ofast", "-mfused-madd");
}

/* Each -f flag here acts on one function or expression at a time, and on no name or file. */
static bool is_local_feature(const char *flag)
{
    g_autofree char *name = feature_of(flag);
    return IS_ONE_OF(name, "PIC", "pic", "plt", "semantic-interposition", "visibility",
                     "visibility-inlines-hidden", "openmp", "openmp-simd", "exceptions", "rtti",
                     "wrapv", "strict-aliasing", "strict-overflow", "signed-char", "unsigned-char",
                     "omit-frame-pointer", "stack-clash-protection", "cf-protection",
                     "asynchronous-unwind-tables", "function-sections", "data-sections",
                     "unroll-loops", "inline", "builtin", "debug-prefix-map", "diagnostics-color",
                     "color-diagnostics") ||
           g_str_has_prefix(name, "stack-protector") || g_str_has_suffix(name, "vectorize") ||
           g_str_equal(flag, "-fmessage-length=0") || bears_on_arithmetic(flag);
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

/* Under these, an expression has one value whatever the compiler knows of its operands. */
static bool keeps_arithmetic(const char *flag)
{
    return IS_ONE_OF(flag, "-fmath-errno", "-fno-math-errno", "-ftrapping-math",
                     "-fno-trapping-math", "-frounding-math", "-fno-rounding-math",
                     "-fsigned-zeros", "-fno-finite-math-only", "-fno-unsafe-math-optimizations",
                     "-fno-associative-math", "-fno-reciprocal-math", "-fno-fast-math",
                     "-ffp-contract=off", "-ffp-contract=on", "-fexcess-precision=standard",
                     "-fexcess-precision=fast");
}

/* With both gcc and clang. */
static bool undoes(const char *later, const char *flag)
{
    if (IS_ONE_OF(flag, "-funsafe-math-optimizations", "-fassociative-math", "-freciprocal-math",
                  "-fno-signed-zeros"))
        return IS_ONE_OF(later, "-fno-unsafe-math-optimizations", "-fno-fast-math");
    if (g_str_equal(flag, "-ffinite-math-only"))
        return IS_ONE_OF(later, "-fno-finite-math-only", "-fno-fast-math");
    return g_str_equal(flag, "-ffp-contract=fast") && g_str_equal(later, "-ffp-contract=off");
}

static bool is_undone(const Pb__KernelSpec *spec, size_t index)
{
    for (size_t later = index + 1; later < spec->n_flags; later++) {
        if (undoes(spec->flags[later], spec->flags[index]))
            return true;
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
        summary.rounds_freely |=
            bears_on_arithmetic(flag) && !keeps_arithmetic(flag) && !is_undone(spec, i);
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
