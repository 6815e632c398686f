#include "daemon/kernel/cc/pragmas.h"

#include "daemon/kernel/common/words.h"
#include "shared/scope.h"

/* Each has a stack of its own, and its settings last until the pop. */
static const struct {
    const char *push, *pop;
    const char *const *settings;
} scopes[] = {
    { "GCC push_options", "GCC pop_options", WORDS("GCC target") },
    { "GCC diagnostic push", "GCC diagnostic pop", WORDS("GCC diagnostic warning") },
    { "clang diagnostic push", "clang diagnostic pop", WORDS("clang diagnostic warning") },
    { "GCC visibility push", "GCC visibility pop", WORDS(NULL) },
    { "clang attribute push", "clang attribute pop", WORDS(NULL) },
    { "pack(push", "pack(pop)", WORDS("pack()", "pack(1)", "pack(2)", "pack(4)", "pack(8)") },
};

/* Blanks do not count. */
static gboolean starts_as(const char *text, const char *start)
{
    for (;; text++, start++) {
        text += strspn(text, " \t");
        start += strspn(start, " ");
        if (*start != *text || !*start)
            return !*start;
    }
}

bool pragma_is_local(const char *text)
{
    return matches_any(starts_as, text,
                       WORDS("omp parallel", "omp for", "omp simd", "omp single", "omp master",
                             "omp barrier", "omp atomic", "omp task", "GCC ivdep", "GCC unroll",
                             "GCC novector", "clang loop", "unroll", "nounroll", "ivdep"));
}

/* These are part of a declaration or statement, or can only add a warning by being forgotten. */
static bool leaves_no_state(const char *text)
{
    return pragma_is_local(text) ||
           matches_any(starts_as, text,
                       WORDS("omp critical", "omp declare simd", "omp declare reduction",
                             "GCC aarch64", "GCC diagnostic ignored", "clang diagnostic ignored"));
}

static bool follow_pragma(const char *text, int depths[COUNT_OF(scopes)])
{
    for (size_t i = 0; i < COUNT_OF(scopes); i++) {
        if (starts_as(text, scopes[i].push))
            return ++depths[i] > 0;
        if (starts_as(text, scopes[i].pop))
            return --depths[i] >= 0;
        if (matches_any(starts_as, text, scopes[i].settings))
            return depths[i] > 0;
    }
    return leaves_no_state(text);
}

bool pragmas_end_within(const char *expanded)
{
    static const char directive[] = "#pragma";
    int depths[COUNT_OF(scopes)] = { 0 };
    for (const char *line = expanded; line; line = strchr(line, '\n')) {
        line += strspn(line, " \t\n");
        if (strncmp(line, directive, strlen(directive)) == 0 &&
            !follow_pragma(line + strlen(directive), depths))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(scopes); i++) {
        if (depths[i] != 0)
            return false;
    }
    return true;
}
