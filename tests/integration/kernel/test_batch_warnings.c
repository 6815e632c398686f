/* A job in a batch gets the diagnostics that it would get alone. */
#include "tests/support/batches.h"

static void each_job_gets_its_own_diagnostics(void **state)
{
    static const struct sample samples[] = {
        { EITHER, "static int helper = 1;\nint value(void) { return helper; }" },
        { ALONE, "int value(void) { return helper; }" },
        { EITHER, "int value(void) { int unused; return 3; }" },
        { ALONE, "int value(void) { return abs(-7); }" },
        { ALONE, "int value(void) { return abs(-8); }" },
        { ALONE, "int value(void) { return 4 }" },
        { BATCHED, "int value(void) { return 5; }" },
        { BATCHED, "int value(void) { return 6; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-Wall") }, samples,
              G_N_ELEMENTS(samples));
}

static void a_warning_that_is_an_error_is_never_lost(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "static int n;\nint value(void) { return n == n; }" },
        { ALONE, "int value(void) { return 2; }" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-Wall", "-Werror") }, samples,
              G_N_ELEMENTS(samples));
}

static void warnings_about_the_file_itself_are_kept(void **state)
{
    static const struct sample samples[] = {
        { ALONE, "static const int spare = 1;\nint value(void) { return 1; }" },
        { ALONE, "int value(void) {\n  int n = 0;\n  if (n)\n    n++;\n    n++;\n  return n;\n}" },
        { BATCHED, "int value(void) {\n  int n = 0;\n  if (n) {\n    n++;\n  }\n  return n;\n}" },
        { BATCHED, "int value(void) {\n  for (int n = 4;; n++)\n    return n;\n}" },
    };
    run_trial(*state, (struct trial){ COMPILED_C, "", WORDS("-Wall") }, samples,
              G_N_ELEMENTS(samples));
}

static void each_job_gets_the_headers_warnings_in_its_own_name(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "int value(void) { return 1; }" },
        { EITHER, "int value(void) { return (char){ 400 }; }" },
        { BATCHED, "int value(void) { return narrow(); }" },
    };
    struct trial trial = { COMPILED_C, "static inline char narrow(void) { return 300; }\n",
                           WORDS("-O1") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void common_warnings_go_to_their_jobs_and_spoil_no_batch(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "extern \"C\" int value() { volatile int on = 0; return on ? unset(on) : 1; }" },
        { BATCHED, "extern \"C\" int value() { return 2; }" },
        { BATCHED, "extern \"C\" int value() {\n  volatile int on = 0;\n#pragma omp task\n"
                   "  if (on) {\n    on = unset(on);\n  }\n  return 3;\n}" },
        { BATCHED, "extern \"C\" int value() { int unused; return 4; }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "template <class T> T pass(T &m, T n) {\n  return m + n;\n}\n"
        "inline int unset(int n) {\n  int m;\n  return pass(m, n);\n}\n",
        WORDS("-O2", "-Wall", "-fopenmp"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

#define PASSES_WIDE \
    "int take(wide w) { return w.n; }\nextern \"C\" int value() { return take(wide{ 1 }); }"

static void a_note_that_comes_once_in_a_unit_reaches_each_job(void **state)
{
    static const struct sample samples[] = { { EITHER, PASSES_WIDE }, { EITHER, PASSES_WIDE } };
    struct trial trial = { COMPILED_CXX, "struct wide { alignas(32) int n; };\n", WORDS("-O1") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

#define UNSURE_HELPER                                                                    \
    "__attribute__((noinline)) static int helper(int c) {\n  int m;\n  if (turn(c)) {\n" \
    "    m = turn(2);\n  }\n  turn(3);\n  return c > 3 ? turn(m) : 0;\n}\n"              \
    "int value(void) { return helper(turn(0)); }"

static void equal_functions_of_two_jobs_both_warn(void **state)
{
    static const struct sample samples[] = { { BATCHED, UNSURE_HELPER },
                                             { BATCHED, UNSURE_HELPER } };
    struct trial trial = { COMPILED_C, "int turn(int) __asm__(\"abs\");\n", WORDS("-O2", "-Wall") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_template_warns_for_each_job_that_instantiates_it(void **state)
{
    static const struct sample samples[] = {
        { BATCHED, "extern \"C\" int value() { return 1; }" },
        { BATCHED, "extern \"C\" int value() { return narrow<int>(); }" },
        { ALONE, "extern \"C\" int value() { return wrapped<int>(); }" },
        { BATCHED, "extern \"C\" int value() { return 4; }" },
    };
    struct trial trial = {
        COMPILED_CXX,
        "template <class T> char narrow() { return T(400); }\n"
        "template <class T> char wrapped() { return narrow<T>(); }\n",
        WORDS("-O1"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_neighbour_hides_no_warning(void **state)
{
    static const struct sample samples[] = {
        { EITHER, "int value(void) { return spare(); }" },
        { ALONE, "int value(void) { return 2; }" },
    };
    struct trial trial = { COMPILED_C, "static int spare(void) { return 1; }\n", WORDS("-Wall") };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        compiler_test(each_job_gets_its_own_diagnostics),
        compiler_test(a_warning_that_is_an_error_is_never_lost),
        gcc_test(warnings_about_the_file_itself_are_kept),
        compiler_test(each_job_gets_the_headers_warnings_in_its_own_name),
        gcc_test(common_warnings_go_to_their_jobs_and_spoil_no_batch),
        gcc_test(a_note_that_comes_once_in_a_unit_reaches_each_job),
        gcc_test(equal_functions_of_two_jobs_both_warn),
        gcc_test(a_template_warns_for_each_job_that_instantiates_it),
        gcc_test(a_neighbour_hides_no_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
