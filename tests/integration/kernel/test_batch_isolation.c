/* The jobs of a batch share no state, and none keeps another from loading. */
#include "tests/support/batches.h"

static void no_job_runs_code_when_a_neighbour_is_loaded(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "extern \"C\" int value() { return id<int> >= 0; }" },
        { ALONE, "extern \"C\" int value() { return 2; }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "extern \"C\" int rand();\ntemplate <class T> inline const int id = rand();\n",
        WORDS("-O1", "-std=c++17"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_job_that_the_loader_may_refuse_has_no_neighbour(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "char arena[1 << 29];\nint value(void) { return arena[0]; }" },
        { ALONE, "int value(void) { return 2; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-O1") }, samples,
              G_N_ELEMENTS(samples));
}

static void a_pragma_in_a_headers_macro_reaches_no_neighbour(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "SLOW int value(void) { return 1; }" },
        { ALONE, "int value(void) { RESTORE return LEVEL; }" },
        { EITHER, "int value(void) { int n = 1; return __builtin_constant_p(n); }" },
        { BATCHED, "int value(void) { return 3; }" },
        { BATCHED, "int value(void) { return LEVEL; }" },
    };
    struct trial trial = {
        COMPILED_C,
        "#define LEVEL 1\n#pragma push_macro(\"LEVEL\")\n#undef LEVEL\n#define LEVEL 2\n"
        "#define RESTORE _Pragma(\"pop_macro(\\\"LEVEL\\\")\")\n"
        "#ifdef __clang__\n#define SLOW _Pragma(\"clang optimize off\")\n"
        "#else\n#define SLOW _Pragma(\"GCC optimize 0\")\n#endif\n",
        WORDS("-O2"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void jobs_do_not_share_the_preludes_variables(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "int value(void) { return next(); }" },
        { ALONE, "int value(void) { return next() + 10; }" },
    };
    struct trial trial = { COMPILED_C,
                           "static inline int next(void) { static int n; return ++n; }\n",
                           WORDS("-O2") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_jobs_variables_start_anew_while_a_neighbour_stays_loaded(void **state)
{
    struct sandbox *box = *state;
    const char *const *entries = WORDS("value");
    compiled_job *jobs[2];
    hold_the_pool(box);
    for (int i = 0; i < 2; i++) {
        const char *source =
            sandbox_printf(box, "static int calls = %d;\nint value(void) { return ++calls; }", i);
        jobs[i] = kernel_submit(box, (compiled_kernel){ .source = source, .entries = entries });
    }
    release_the_pool(box, 2);
    assert_true(was_batched(kernel_finish(jobs[0])));
    compiled_module *neighbour = compiled_load(kernel_finish(jobs[1]), NULL);
    assert_non_null(neighbour);
    assert_int_equal(kernel_value(jobs[0]), 1);
    assert_int_equal(kernel_value(jobs[0]), 1);
    compiled_module_free(neighbour);
}

static void jobs_do_not_share_the_counter(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "int value(void) { return NEXT; }" },
        { ALONE, "int value(void) { return NEXT + 10; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "#define NEXT __COUNTER__\n", WORDS("-O2") },
              samples, G_N_ELEMENTS(samples));
}

static void an_unresolved_symbol_stops_no_neighbour_from_loading(void **state)
{
    struct sandbox *box = *state;
    const char *sources[] = {
        "int absent(void);\nint value(void) { return absent(); }",
        "int value(void) { return 1; }",
        "int value(void) { return 2; }",
    };
    compiled_job *jobs[G_N_ELEMENTS(sources)];
    hold_the_pool(box);
    for (size_t i = 0; i < G_N_ELEMENTS(sources); i++)
        jobs[i] = kernel_submit(
            box, (compiled_kernel){ .source = sources[i], .entries = WORDS("value") });
    release_the_pool(box, G_N_ELEMENTS(sources));
    assert_false(was_batched(kernel_finish(jobs[0])));
    for (int i = 1; i <= 2; i++) {
        assert_true(was_batched(kernel_finish(jobs[i])));
        assert_int_equal(kernel_value(jobs[i]), i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        compiler_test(no_job_runs_code_when_a_neighbour_is_loaded),
        gcc_test(a_job_that_the_loader_may_refuse_has_no_neighbour),
        compiler_test(a_pragma_in_a_headers_macro_reaches_no_neighbour),
        gcc_test(jobs_do_not_share_the_preludes_variables),
        gcc_test(a_jobs_variables_start_anew_while_a_neighbour_stays_loaded),
        gcc_test(jobs_do_not_share_the_counter),
        gcc_test(an_unresolved_symbol_stops_no_neighbour_from_loading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
