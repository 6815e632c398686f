/* What the daemon adds to a compiler's command never shows in the result. */
#include "tests/support/kernels.h"

static const char *const BRANCHY = "int value(void) { volatile int n = 3; return n ? 7 : 8; }\n";

/* A profile is written when its process exits. */
static void run_in_a_process(struct sandbox *box, compiled_job *job)
{
    size_t size;
    const char *module = compiled_job_output(job, &size);
    assert_true(g_file_set_contents("k.so", module, (gssize)size, NULL));
    sandbox_write(box, "main.c", "int value(void);\nint main(void) { return value(); }\n");
    assert_int_equal(sandbox_run(box, "gcc", "main.c", "./k.so", "-o", "main", NULL)->status, 0);
    assert_int_equal(sandbox_run(box, "./main", NULL)->status, 7);
}

static void assert_profile_is_found(struct sandbox *box, compiled_kernel kernel, const char *place)
{
    kernel.flags = WORDS("-O2", sandbox_printf(box, "-fprofile-use%s", place), "-Werror");
    assert_false(compiled_job_wait(kernel_submit(box, kernel), PATIENCE_MS, NULL));

    compiled_kernel counting = kernel;
    counting.flags = WORDS("-O2", sandbox_printf(box, "-fprofile-generate%s", place));
    run_in_a_process(box, kernel_compile(box, counting));
    assert_miss(box, kernel, 7);
    run_in_a_process(box, kernel_compile(box, counting));
    assert_miss(box, kernel, 7);
}

static void a_profile_guided_build_finds_its_data(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "src/k.c", BRANCHY);
    assert_profile_is_found(box, (compiled_kernel){ .path = "src/k.c" }, "");
    assert_true(sandbox_has(box, "k.gcda"));
    assert_profile_is_found(box, (compiled_kernel){ .source = BRANCHY },
                            sandbox_printf(box, "=%s/profiles", box->directory));
}

static void a_response_file_may_ask_for_a_profile(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "k.c", BRANCHY);
    sandbox_write(box, "outer", "-O2 @inner\n");
    sandbox_write(box, "inner", "'-fprofile-generate'\n");
    compiled_kernel kernel = { .path = "k.c", .flags = WORDS("@outer", "-c") };
    size_t size;
    const char *object = compiled_job_output(kernel_compile(box, kernel), &size);
    const char *data = sandbox_printf(box, "%s/k.gcda", box->directory);
    assert_non_null(memmem(object, size, data, strlen(data)));
}

static void coverage_files_are_named_after_the_source(void **state)
{
    struct sandbox *box = *state;
    const char *hiding = sandbox_printf(box, "exec %s \"$@\"", compiler_for(COMPILED_C));
    const char *compilers[] = { NULL, sandbox_script(box, "wrapper", hiding) };
    sandbox_write(box, "src/k.c", BRANCHY);
    for (size_t i = 0; i < G_N_ELEMENTS(compilers); i++) {
        unlink("k.gcno");
        compiled_kernel kernel = { .path = "src/k.c",
                                   .compiler = compilers[i],
                                   .flags = WORDS("--coverage", "-c") };
        size_t size;
        const char *object = compiled_job_output(kernel_compile(box, kernel), &size);
        const char *data = sandbox_printf(box, "%s/k.gcda", box->directory);
        assert_non_null(memmem(object, size, data, strlen(data)));
        assert_true(sandbox_has(box, "k.gcno"));
    }
}

/* clang 15 and later warn of a "-x none" that no input follows. */
static void text_draws_no_warning_whatever_follows_it(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "part.c", "int part(void) { return 7; }\n");
    sandbox_write(box, "options", "-O1\n");
    sandbox_write(box, "inputs", "part.o\n");
    assert_int_equal(sandbox_run(box, "gcc", "-c", "-fPIC", "part.c", NULL)->status, 0);
    const char *calling = "int part(void);\nint value(void) { return part(); }";
    const char *const cases[][2] = {
        { BRANCHY, "-O1" },
        { BRANCHY, "@options" },
        { calling, "part.o" },
        { calling, "@inputs" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        compiled_kernel kernel = { .source = cases[i][0], .flags = WORDS("-Werror", cases[i][1]) };
        compiled_job *job = kernel_compile(box, kernel);
        assert_string_equal(kernel_diagnostics(job), "");
        assert_int_equal(kernel_value(job), 7);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        gcc_test(a_profile_guided_build_finds_its_data),
        gcc_test(a_response_file_may_ask_for_a_profile),
        compiler_test(coverage_files_are_named_after_the_source),
        compiler_test(text_draws_no_warning_whatever_follows_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
