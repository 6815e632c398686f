/* A job whose arithmetic could round differently in a batch is built alone. */
#include "tests/support/batches.h"

#ifdef __x86_64__
#define FUSING_TARGET "-mfma"
#define CAN_FUSE __builtin_cpu_supports("fma")
#else
#define FUSING_TARGET "-O2"
#define CAN_FUSE true
#endif

/* Too large to be inlined early, and inlined later only if it has one caller. */
#define LARGE_HELPER(name, result)                                         \
    "static float " name "(float x, volatile int *n) {\n"                  \
    "#define STEP *n += 1, *n ^= 2, *n += 3, *n ^= 4, *n += 5, *n ^= 6;\n" \
    "  STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP\n"      \
    "  return " result ";\n}\n"

#define BITS_OF(expression)                                                                   \
    "int value(void) {\n  volatile int n = 0;\n  union { float f; int i; } u = { " expression \
    " };\n  return u.i + 0 * n;\n}"

/* glibc 2.36's sinhf(0.6f) is not the nearest float, which a compiler's own is. */
static void a_call_that_inlining_could_fold_is_built_alone(void **state)
{
    static const struct sample samples[] = {
        { ALONE, BITS_OF("wave(0.6f, &n)") },        { ALONE, BITS_OF("wave(0.8f, &n)") },
        { ALONE, BITS_OF("sinhf(same(0.6f, &n))") }, { BATCHED, BITS_OF("same(0.6f, &n)") },
        { BATCHED, BITS_OF("sinhf(0.6f)") },         { BATCHED, BITS_OF("sinhf(n + 0.6f)") },
    };
    struct trial trial = {
        COMPILED_C,
        "float sinhf(float);\n" LARGE_HELPER("wave", "sinhf(x)") LARGE_HELPER("same", "x"),
        WORDS("-O2", "-ffp-contract=off", "-lm"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void a_call_through_a_pointer_could_be_folded_too(void **state)
{
    static const struct sample samples[] = {
        { ALONE, BITS_OF("apply(0.6f, &n, wave)") },
        { ALONE, BITS_OF("apply(0.8f, &n, wave)") },
        { ALONE, BITS_OF("apply(0.6f, &n, sinhf)") },
    };
    struct trial trial = {
        COMPILED_C,
        "float sinhf(float);\nstatic float wave(float x) { return sinhf(x); }\n"
        "#define STEP *n += 1, *n ^= 2, *n += 3, *n ^= 4, *n += 5, *n ^= 6;\n"
        "static float apply(float x, volatile int *n, float f(float)) {\n"
        "  STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP STEP\n  return f(x);\n}\n",
        WORDS("-O2", "-ffp-contract=off", "-lm"),
    };
    run_trial(*state, trial, samples, G_N_ELEMENTS(samples));
}

static void assert_company(struct sandbox *box, const char *header, const char *const *flags,
                           enum company company)
{
    const struct sample samples[] = {
        { company, BITS_OF("square(n + 0.1f, &n) - 0.01f") },
        { company, BITS_OF("square(n + 0.3f, &n) - 0.09f") },
        { BATCHED, BITS_OF("(n + 0.1f) * 0.1f - 0.01f") },
    };
    unlink("go");
    unlink("gate.runs");
    sandbox_ctl(box, "cache", "clear", NULL);
    run_trial(box, (struct trial){ COMPILED_C, header, flags }, samples, G_N_ELEMENTS(samples));
}

static void arithmetic_that_inlining_could_fuse_is_built_alone(void **state)
{
    if (!CAN_FUSE)
        skip();
    const char *header = LARGE_HELPER("square", "x * x");
    assert_company(*state, header, WORDS("-O2", FUSING_TARGET), ALONE);
    assert_company(*state, header, WORDS("-O2", FUSING_TARGET, "-ffp-contract=off"), BATCHED);
    assert_company(*state, header, WORDS("-O2", "-freciprocal-math", "-ffp-contract=off"), ALONE);
}

static void only_flags_that_keep_arithmetic_allow_inlining_to_differ(void **state)
{
    const char *header = LARGE_HELPER("square", "x * x");
    assert_company(*state, header, WORDS("-O2", "-ffp-contract=off", "-fno-signed-zeros"), ALONE);
    assert_company(
        *state, header,
        WORDS("-O2", "-ffp-contract=off", "-ffinite-math-only", "-fno-unsafe-math-optimizations"),
        ALONE);
    assert_company(*state, header,
                   WORDS("-O2", "-funsafe-math-optimizations", "-ffinite-math-only",
                         "-fno-signed-zeros", "-fno-finite-math-only",
                         "-fno-unsafe-math-optimizations", "-ffp-contract=off"),
                   BATCHED);
}

static void a_wrapper_may_loosen_arithmetic(void **state)
{
    setenv("CC", sandbox_script(*state, "loose", "exec gcc \"$@\" -freciprocal-math"), true);
    assert_company(*state, LARGE_HELPER("square", "x * x"), WORDS("-O2", "-ffp-contract=off"),
                   ALONE);
}

static void the_prelude_may_loosen_its_own_arithmetic(void **state)
{
    const char *const *flags = WORDS("-O2", "-fopenmp-simd", "-ffp-contract=off");
    assert_company(
        *state,
        LARGE_HELPER("square",
                     "__real__(__builtin_complex(x, x / 3) * __builtin_complex(x, 1 / x))"),
        flags, ALONE);
    assert_company(*state,
                   LARGE_HELPER("square", "({ float s = 0;\n#pragma omp simd reduction(+ : s)\nfor "
                                          "(int i = 0; i < *n % 9; i++) s += x; s; })"),
                   flags, ALONE);
#ifdef __x86_64__
    if (CAN_FUSE)
        assert_company(*state, "__attribute__((target(\"fma\")))\n" LARGE_HELPER("square", "x * x"),
                       WORDS("-O2"), ALONE);
#endif
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        compiler_test(a_call_that_inlining_could_fold_is_built_alone),
        gcc_test(a_call_through_a_pointer_could_be_folded_too),
        gcc_test(arithmetic_that_inlining_could_fuse_is_built_alone),
        compiler_test(only_flags_that_keep_arithmetic_allow_inlining_to_differ),
        gcc_test(a_wrapper_may_loosen_arithmetic),
        gcc_test(the_prelude_may_loosen_its_own_arithmetic),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
