/* A hit is what the compiler would give now, whichever of its inputs changes. */
#include <fcntl.h>
#include <sys/stat.h>

#include "tests/support/kernels.h"

#define RETURNS_V "int value(void) { return V; }\n"
#define INCLUDES_V "#include <v.h>\n" RETURNS_V

static void assert_why(struct sandbox *box, const char *part)
{
    assert_contains(sandbox_ctl(box, "why", NULL)->out, part);
}

static void a_header_counts_by_its_contents(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = INCLUDES_V, .flags = WORDS("-Iinc") };
    sandbox_write(box, "inc/v.h", "#define V 1\n");
    assert_miss(box, kernel, 1);

    /* The same size and time of modification, as `cp -p` or an unpacked archive would leave. */
    struct stat before;
    assert_return_code(stat("inc/v.h", &before), errno);
    sandbox_write(box, "inc/v.h", "#define V 2\n");
    utimensat(AT_FDCWD, "inc/v.h", (struct timespec[]){ before.st_atim, before.st_mtim }, 0);
    assert_miss(box, kernel, 2);
    assert_why(box, "inc/v.h");

    sandbox_write(box, "inc/v.h", "#define V 1\n");
    assert_hit(box, kernel, 1);
}

static void a_header_that_shadows_another_is_a_miss(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = "#include <sub/v.h>\n" RETURNS_V,
                               .flags = WORDS("-Imissing", "-Ifirst", "-Isecond") };
    sandbox_write(box, "first/unrelated.h", "");
    sandbox_write(box, "second/sub/v.h", "#define V 1\n");
    assert_miss(box, kernel, 1);
    sandbox_write(box, "first/also_unrelated.h", "");
    sandbox_write(box, "second/sub/unrelated.h", "");
    assert_hit(box, kernel, 1);
    sandbox_write(box, "first/sub/v.h", "#define V 2\n");
    assert_miss(box, kernel, 2);
    sandbox_write(box, "missing/sub/v.h", "#define V 3\n");
    assert_miss(box, kernel, 3);
}

static void a_test_for_a_header_is_an_input(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "src/k.c",
                  "#define NAME \"option.h\"\n#if __has_include(NAME)\n#define V 2\n"
                  "#else\n#define V 1\n#endif\n" RETURNS_V);
    compiled_kernel kernel = { .path = "src/k.c" };
    assert_miss(box, kernel, 1);
    sandbox_write(box, "src/other.h", "");
    assert_hit(box, kernel, 1);
    sandbox_write(box, "src/option.h", "");
    assert_miss(box, kernel, 2);
    unlink("src/option.h");
    assert_hit(box, kernel, 1);
}

static void relink(const char *target, const char *path)
{
    unlink(path);
    assert_return_code(symlink(target, path), errno);
}

/* gcc opens a system header by its resolved path where that is shorter. */
static void a_link_that_is_pointed_elsewhere_is_a_miss(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "1/v.h", "#define V 1\n");
    sandbox_write(box, "2/v.h", "#define V 2\n");
    const char *compilers[] = { NULL, sandbox_script(box, "wrapper", "exec $CC \"$@\"") };
    for (size_t i = 0; i < G_N_ELEMENTS(compilers) && compiler_for(COMPILED_C); i++) {
        compiled_kernel kernel = { .source = INCLUDES_V,
                                   .compiler = compilers[i],
                                   .flags = WORDS("-isystem", sandbox_path(box, "current")) };
        relink("1", "current");
        assert_miss(box, kernel, 1);
        relink("2", "current");
        assert_miss(box, kernel, 2);
    }
}

/* Stamps are trusted only for files that have been left alone for two seconds. */
static void settled_files_and_directories_are_checked_too(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = INCLUDES_V,
                               .flags = WORDS("-Idangling", "-Ifirst", "-Isecond") };
    sandbox_write(box, "dangling/unrelated.h", "");
    sandbox_write(box, "elsewhere/unrelated.h", "");
    relink("../elsewhere/v.h", "dangling/v.h");
    sandbox_write(box, "first/unrelated.h", "");
    sandbox_write(box, "second/v.h", "#define V 1\n");
    g_usleep(2100 * US_PER_MS);
    assert_miss(box, kernel, 1);

    sandbox_write(box, "elsewhere/v.h", "#define V 4\n");
    assert_miss(box, kernel, 4);
    unlink("elsewhere/v.h");
    utimensat(AT_FDCWD, "second/v.h", NULL, 0);
    assert_hit(box, kernel, 1);
    sandbox_write(box, "first/v.h", "#define V 3\n");
    assert_miss(box, kernel, 3);
    unlink("first/v.h");
    sandbox_write(box, "second/v.h", "#define V 2\n");
    assert_miss(box, kernel, 2);
}

static void the_order_of_flags_counts(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = "#ifndef V\n#define V 0\n#endif\n" RETURNS_V };
    assert_miss(box, kernel, 0);
    kernel.flags = WORDS("-DV=1");
    assert_miss(box, kernel, 1);
    assert_why(box, "-DV=1");
    kernel.flags = WORDS("-DV=1", "-UV");
    assert_miss(box, kernel, 0);
    kernel.flags = WORDS("-UV", "-DV=1");
    assert_miss(box, kernel, 1);
}

static void nested_response_files_are_inputs(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = RETURNS_V, .flags = WORDS("@outer") };
    sandbox_write(box, "outer", "-O1 @inner\n");
    sandbox_write(box, "inner", "'-DV=1 + 1'\n");
    assert_miss(box, kernel, 2);
    sandbox_write(box, "inner", "-DV=3\n");
    assert_miss(box, kernel, 3);
}

static void make_library(struct sandbox *box, const char *directory, int value)
{
    sandbox_write(box, sandbox_printf(box, "%s/part.c", directory),
                  sandbox_printf(box, "int part(void) { return %d; }\n", value));
    assert_exits(sandbox_run(box, "sh", "-c",
                             "cd \"$0\" && cc -fPIC -c part.c && ar rcs libpart.a part.o",
                             directory, NULL),
                 0);
}

static void a_large_source_is_keyed_by_its_contents(void **state)
{
    struct sandbox *box = *state;
    const char *format = "/*%300000s*/ int value(void) { return %d; }\n";
    compiled_kernel kernel = { .path = "k.c" };
    for (int value = 1; value <= 2; value++) {
        sandbox_write(box, "k.c", sandbox_printf(box, format, "", value));
        assert_miss(box, kernel, value);
    }
    sandbox_write(box, "k.c", sandbox_printf(box, format, "", 1));
    assert_hit(box, kernel, 1);
}

static void link_inputs_are_inputs(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = "int part(void);\nint value(void) { return part(); }\n",
                               .flags = WORDS("-Lfirst", "-Lsecond", "-lpart") };
    make_library(box, "second", 1);
    assert_miss(box, kernel, 1);
    make_library(box, "second", 2);
    assert_miss(box, kernel, 2);
    make_library(box, "first", 3);
    assert_miss(box, kernel, 3);

    kernel.flags = WORDS("first/part.o");
    assert_miss(box, kernel, 3);
    make_library(box, "first", 4);
    assert_miss(box, kernel, 4);
}

static void what_the_assembler_reads_is_an_input(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = {
        .source = "__asm__(\".data\\nblob: .incbin \\\"blob\\\"\\n.text\");\n"
                  "extern char blob[] __attribute__((visibility(\"hidden\")));\n"
                  "int value(void) { return blob[0]; }\n",
    };
    sandbox_write(box, "blob", "a");
    assert_miss(box, kernel, 'a');
    sandbox_write(box, "blob", "b");
    assert_miss(box, kernel, 'b');
}

static void time_macros_are_never_cached(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = "#define JOIN(a, b) a##b\n"
                                         "int value(void) { return JOIN(__TI, ME__)[2]; }\n" };
    const char *zones[] = { "UTC0", "Europe/Paris", "", ":", NULL };
    for (size_t i = 0; i < G_N_ELEMENTS(zones); i++) {
        zones[i] ? setenv("TZ", zones[i], true) : unsetenv("TZ");
        setenv(i == 0 ? "SOURCE_DATE_EPOCH" : "UNRELATED", "5", true);
        compiled_job *job = kernel_compile(box, kernel);
        assert_string_equal(compiled_job_source(job), "compiled");
        assert_contains(compiled_job_uncached_reason(job), "__TIME__");
        unsetenv("SOURCE_DATE_EPOCH");
    }
}

static void the_date_does_not_matter_where_it_is_not_used(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = "#define WHEN __DATE__\n" RETURNS_V,
                               .flags = WORDS("-DV=1") };
    setenv("SOURCE_DATE_EPOCH", "1", true);
    assert_miss(box, kernel, 1);
    setenv("SOURCE_DATE_EPOCH", "2", true);
    assert_hit(box, kernel, 1);
}

static void equal_jobs_in_two_directories_share_an_entry(void **state)
{
    struct sandbox *box = *state;
    const char *directories[] = { "a", "b", "c" };
    for (size_t i = 0; i < G_N_ELEMENTS(directories); i++) {
        sandbox_write(box, sandbox_printf(box, "%s/k.c", directories[i]),
                      "#include \"v.h\"\n" RETURNS_V);
        sandbox_write(box, sandbox_printf(box, "%s/v.h", directories[i]),
                      i < 2 ? "#define V 1\n" : "#define V 2\n");
    }
    compiled_kernel plain = { .path = "k.c" }, debug = { .path = "k.c", .flags = WORDS("-g") };
    compiled_kernel mapped = { .path = "k.c",
                               .flags = WORDS("-g", "-fdebug-prefix-map=/proc/self/cwd=.") };
    assert_return_code(chdir("a"), errno);
    assert_miss(box, mapped, 1);
    assert_miss(box, plain, 1);
    assert_miss(box, debug, 1);
    assert_return_code(chdir("../b"), errno);
    assert_hit(box, plain, 1);
    assert_hit(box, mapped, 1);
    assert_miss(box, debug, 1);
    assert_return_code(chdir("../c"), errno);
    assert_miss(box, plain, 2);
}

static void the_path_macro_is_the_jobs_own(void **state)
{
    struct sandbox *box = *state;
    const char *text = "int value(void) { return __FILE__[0] + __LINE__; }\n";
    sandbox_write(box, "a.c", text);
    sandbox_write(box, "b.c", text);
    assert_miss(box, (compiled_kernel){ .path = "a.c" }, 'a' + 1);
    assert_miss(box, (compiled_kernel){ .path = "b.c" }, 'b' + 1);
    compiled_kernel named = { .path = "\"odd\\name\".c",
                              .source = sandbox_printf(box, "\xef\xbb\xbf%s", text) };
    assert_miss(box, named, '"' + 1);
}

static void warnings_are_replayed_and_errors_are_not_cached(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "k.c", "#include \"v.h\"\nint value(void) { int unused; return V; }\n");
    compiled_kernel kernel = { .path = "k.c", .flags = WORDS("-Wall") };
    compiled_error error;
    int value;
    compiled_job *failed = kernel_submit(box, kernel);
    assert_false(compiled_job_wait(failed, PATIENCE_MS, &error));
    assert_int_equal(error.code, COMPILED_ERROR_INPUT);
    assert_string_equal(kernel_diagnostics(failed),
                        kernel_build_directly(box, kernel, &value)->err);

    sandbox_write(box, "v.h", "#define V 1\n");
    const char *warning = kernel_build_directly(box, kernel, &value)->err;
    assert_contains(warning, "unused");
    assert_miss(box, kernel, 1);
    assert_string_equal(kernel_diagnostics(kernel_compile(box, kernel)), warning);
}

static void a_second_output_is_not_cached(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = RETURNS_V, .flags = WORDS("-DV=1", "-Wl,-Map=k.map") };
    for (int i = 0; i < 2; i++) {
        assert_contains(compiled_job_uncached_reason(kernel_compile(box, kernel)), "k.map");
        assert_return_code(unlink("k.map"), errno);
    }
    kernel.flags = WORDS("-DV=1", "-MD");
    assert_contains(compiled_job_uncached_reason(kernel_compile(box, kernel)), "second output");
}

static void assert_refused(struct sandbox *box, compiled_kernel kernel, const char *cause)
{
    compiled_error error;
    assert_false(compiled_job_wait(kernel_submit(box, kernel), PATIENCE_MS, &error));
    assert_int_equal(error.code, COMPILED_ERROR_INPUT);
    assert_contains(error.message, cause);
}

static void a_bad_job_names_its_fault(void **state)
{
    struct sandbox *box = *state;
    assert_return_code(mkfifo("pipe.c", 0600), errno);
    assert_refused(box, (compiled_kernel){ .path = "missing.c" }, "missing.c");
    assert_refused(box, (compiled_kernel){ .path = "pipe.c" }, "not a regular file");
    assert_refused(box, (compiled_kernel){ .source = "", .compiler = "no-such-cc" }, "no-such-cc");
    assert_refused(box, (compiled_kernel){ .source = "", .flags = WORDS("-o", "x") }, "-o");
    assert_refused(box, (compiled_kernel){ .source = "", .flags = WORDS("-fsyntax-only") },
                   "no output");
    assert_refused(box, (compiled_kernel){ COMPILED_CXX, "void f() {}", .entries = WORDS("f") },
                   "extern \"C\"");
}

static void an_object_is_the_compilers_own(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "k.c", "#include <math.h>\nfloat f(float x) { return expf(x); }\n");
    compiled_job *job =
        kernel_compile(box, (compiled_kernel){ .path = "k.c", .flags = WORDS("-c", "-O2") });
    assert_exits(sandbox_run(box, compiler_for(COMPILED_C), "-fPIC", "-c", "-O2", "k.c", NULL), 0);
    size_t size, expected_size;
    const void *object = compiled_job_output(job, &size);
    g_autofree char *expected = NULL;
    assert_true(g_file_get_contents("k.o", &expected, &expected_size, NULL));
    assert_int_equal(size, expected_size);
    assert_memory_equal(object, expected, size);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        gcc_test(a_header_counts_by_its_contents),
        compiler_test(a_header_that_shadows_another_is_a_miss),
        compiler_test(a_test_for_a_header_is_an_input),
        gcc_test(a_link_that_is_pointed_elsewhere_is_a_miss),
        gcc_test(settled_files_and_directories_are_checked_too),
        gcc_test(the_order_of_flags_counts),
        compiler_test(nested_response_files_are_inputs),
        gcc_test(a_large_source_is_keyed_by_its_contents),
        compiler_test(link_inputs_are_inputs),
        compiler_test(what_the_assembler_reads_is_an_input),
        compiler_test(time_macros_are_never_cached),
        compiler_test(the_date_does_not_matter_where_it_is_not_used),
        compiler_test(equal_jobs_in_two_directories_share_an_entry),
        compiler_test(the_path_macro_is_the_jobs_own),
        compiler_test(warnings_are_replayed_and_errors_are_not_cached),
        compiler_test(a_second_output_is_not_cached),
        gcc_test(a_bad_job_names_its_fault),
        compiler_test(an_object_is_the_compilers_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
