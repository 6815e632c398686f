/* Random sources give what the compiler alone gives: built plainly, on a prelude and in batches.
 *
 * COMPILED_TEST_SEEDS=FIRST-LAST chooses the rounds. */
#include <dlfcn.h>

#include "daemon/kernel/cc/batch_text.h"
#include "tests/support/kernels.h"
#include "tests/support/sources_random.h"

enum {
    SOURCES = 10,
    FAILS_TO_BUILD = -1,
    FAILS_TO_LOAD = -2,
};

struct verdict {
    int value;
    const char *warnings;
};

struct round {
    unsigned seed;
    const char *header;
    compiled_kernel kernels[SOURCES];
    const char *texts[SOURCES];
    struct verdict expected[SOURCES];
};

static struct {
    unsigned jobs, valid, batched, preludes;
} totals;

/* gcc says how a header was included only once in a translation unit. */
static const char *without_includers(struct sandbox *box, const char *diagnostics)
{
    g_autoptr(GRegex) includer =
        g_regex_new("^(In file included| +) from .*\n", G_REGEX_MULTILINE, 0, NULL);
    return sandbox_own(box, g_regex_replace(includer, diagnostics, -1, 0, "", 0, NULL), g_free);
}

static int call(void *entry)
{
    return entry ? ((int (*)(void))entry)() : FAILS_TO_BUILD;
}

static struct verdict build_directly(struct sandbox *box, const compiled_kernel *kernel)
{
    const char *output = sandbox_printf(box, "./%u.so", box->owned->len), *input = kernel->path;
    if (kernel->source) {
        sandbox_write(box, "text",
                      sandbox_printf(box, "#line 1 \"%s\"\n%s", input, kernel->source));
        input = kernel->language == COMPILED_C ? "-x c - <text" : "-x c++ - <text";
    }
    g_autofree char *flags = g_strjoinv(" ", (char **)kernel->flags);
    const char *command = sandbox_printf(box, "%s -fPIC -shared %s %s -o %s",
                                         compiler_for(kernel->language), input, flags, output);
    const struct finished_program *build = sandbox_run(box, "sh", "-c", command, NULL);
    if (build->status != 0)
        return (struct verdict){ FAILS_TO_BUILD, "" };
    void *module = dlopen(sandbox_printf(box, "%s/%s", box->directory, output), RTLD_NOW);
    int value = module ? call(dlsym(module, RANDOM_ENTRY)) : FAILS_TO_LOAD;
    if (module)
        dlclose(module);
    return (struct verdict){ value, value < 0 ? "" : without_includers(box, build->err) };
}

/* The module stays loaded, so that state which two jobs shared would show. */
static struct verdict verdict_of(struct sandbox *box, compiled_job *job, GPtrArray *loaded)
{
    compiled_error error;
    if (!compiled_job_wait(job, PATIENCE_MS, &error)) {
        /* Only the compiler's refusal can match the plain build's. */
        if (error.code != COMPILED_ERROR_INPUT)
            fail_msg("%s\n%s", error.message, sandbox_read(box, "daemon.log"));
        return (struct verdict){ FAILS_TO_BUILD, "" };
    }
    compiled_module *module = compiled_load(job, NULL);
    if (!module)
        return (struct verdict){ FAILS_TO_LOAD, "" };
    g_ptr_array_add(loaded, module);
    totals.batched += g_str_has_prefix(compiled_job_symbol(job, RANDOM_ENTRY), MARK_PREFIX);
    int value = call(compiled_module_symbol(module, RANDOM_ENTRY, NULL));
    return (struct verdict){ value,
                             value < 0 ? "" : without_includers(box, kernel_diagnostics(job)) };
}

static const char *const *random_flags(struct sandbox *box, GRand *random, bool is_cxx)
{
    const char *const levels[] = { "-O0", "-O1", "-O2", "-O2", "-O3" };
    const char *const warnings[] = { "-w",           "-w", "-DQUIET", "-Wall", "-Wall -Wextra",
                                     "-Wall -Werror" };
    const char *const standards[2][3] = { { "gnu99", "c11", "gnu17" },
                                          { "c++11", "gnu++17", "c++20" } };
    const char *level = levels[g_rand_int_range(random, 0, G_N_ELEMENTS(levels))];
    const char *warning = warnings[g_rand_int_range(random, 0, G_N_ELEMENTS(warnings))];
    const char *line = sandbox_printf(box, "%s %s -std=%s", level, warning,
                                      standards[is_cxx][g_rand_int_range(random, 0, 3)]);
    return sandbox_own(box, g_strsplit(line, " ", -1), (GDestroyNotify)g_strfreev);
}

static void prepare_round(struct sandbox *box, struct round *round)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(round->seed);
    bool is_cxx = round->seed % 2, is_heavy = round->seed / 2 % 2, is_text = g_rand_boolean(random);
    const char *const *flags = random_flags(box, random, is_cxx);
    g_autofree char *includes = random_includes(random, is_cxx);
    g_autofree char *ballast = g_strnfill(is_heavy ? 600 << 10 : 0, ' ');
    round->header = sandbox_own(box, random_header(random, is_cxx), g_free);
    sandbox_write(box, sandbox_printf(box, "%s%u.h", is_text ? "" : "src/", round->seed),
                  sandbox_printf(box, "/*%s*/\n%s", ballast, round->header));

    for (size_t i = 0; i < SOURCES; i++) {
        g_autofree char *body = random_body(random, is_cxx);
        const char *path = sandbox_printf(box, "src/k%zu.%s", i, is_cxx ? "cc" : "c");
        round->texts[i] =
            sandbox_printf(box, "%s#include \"%u.h\"\n%s", includes, round->seed, body);
        if (!is_text)
            sandbox_write(box, path, round->texts[i]);
        round->kernels[i] =
            (compiled_kernel){ is_cxx ? COMPILED_CXX : COMPILED_C, .path = path,
                               .source = is_text ? round->texts[i] : NULL, .flags = flags };
        round->expected[i] = build_directly(box, &round->kernels[i]);
        totals.valid += round->expected[i].value >= 0;
    }
}

static void fail_round(const struct round *round, size_t index, struct verdict found)
{
    g_autofree char *flags = g_strjoinv(" ", (char **)round->kernels[index].flags);
    printf("header:\n%s\n", round->header);
    for (size_t i = 0; i < SOURCES; i++)
        printf("%s:\n%s\n", round->kernels[i].path, round->texts[i]);
    printf("expected:\n%s\nfound:\n%s\n", round->expected[index].warnings, found.warnings);
    fail_msg("seed %u, %s, %s: %d, and %d from the compiler alone", round->seed, flags,
             round->kernels[index].path, found.value, round->expected[index].value);
}

/* Without entries the jobs are built one by one: the first plainly, and the rest on their prelude
 * if it is heavy. */
static void compare_jobs(struct sandbox *box, const struct round *round, const char *const *entries)
{
    compiled_job *jobs[SOURCES];
    for (size_t i = 0; i < SOURCES; i++) {
        compiled_kernel kernel = round->kernels[i];
        kernel.entries = entries;
        jobs[i] = kernel_submit(box, kernel);
    }
    g_autoptr(GPtrArray) loaded =
        g_ptr_array_new_with_free_func((GDestroyNotify)compiled_module_free);
    for (size_t i = 0; i < SOURCES; i++, totals.jobs++) {
        struct verdict found = verdict_of(box, jobs[i], loaded);
        if (found.value != round->expected[i].value ||
            strcmp(found.warnings, round->expected[i].warnings) != 0)
            fail_round(round, i, found);
    }
}

static void run_round(void **state, CMFixtureFunction use_compiler, unsigned seed)
{
    use_compiler(state);
    struct sandbox *box = *state;
    struct round round = { .seed = seed };
    prepare_round(box, &round);
    compare_jobs(box, &round, NULL);
    compare_jobs(box, &round, WORDS(RANDOM_ENTRY));
    totals.preludes += *sandbox_run(box, "find", box->cache, "-name", "*.gch", NULL)->out != '\0';
    assert_int_equal(leave_compilers(state), 0);
    *state = NULL;
}

static void compare_rounds(void **state, CMFixtureFunction use_compiler)
{
    const char *range = getenv("COMPILED_TEST_SEEDS");
    char *end;
    unsigned first = (unsigned)strtoul(range ? range : "1-8", &end, 10);
    unsigned last = *end == '-' ? (unsigned)strtoul(end + 1, NULL, 10) : first;
    memset(&totals, 0, sizeof totals);
    for (unsigned seed = first; seed <= last; seed++)
        run_round(state, use_compiler, seed);
    printf("%u sources compile; of %u jobs, %u were batched; %u preludes were precompiled\n",
           totals.valid, totals.jobs, totals.batched, totals.preludes);
    assert_true(range || (totals.batched > 0 && totals.preludes > 0));
}

static void random_sources_match_gcc(void **state)
{
    compare_rounds(state, use_gcc);
}

static void random_sources_match_clang(void **state)
{
    compare_rounds(state, use_clang);
}

static int leave_failed_round(void **state)
{
    return *state ? leave_compilers(state) : 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(random_sources_match_gcc, leave_failed_round),
        cmocka_unit_test_teardown(random_sources_match_clang, leave_failed_round),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
