/* A heavy prelude that jobs share is precompiled once, and changes nothing but the time taken. */
#include "daemon/cache/memo.h"
#include "tests/support/kernels.h"

/* A header is heavy by its size, and a comment is the quickest way to have one. */
static void write_header(struct sandbox *box, const char *text)
{
    g_autofree char *ballast = g_strnfill(600 << 10, ' ');
    sandbox_write(box, "src/heavy.h", sandbox_printf(box, "/*%s*/\n%s\n", ballast, text));
}

/* Logs the arguments of each run. Precompiling starts with one that has -dM. */
static compiled_kernel kernel_number(struct sandbox *box, int number, const char *expression)
{
    const char *path = sandbox_printf(box, "src/k%d.c", number);
    sandbox_write(box, path,
                  sandbox_printf(box,
                                 "/* Kernel %d */\n#define SCALE 2\n#include \"heavy.h\"\n"
                                 "int value(void) { return %s + %d; }\n",
                                 number, expression, number));
    if (!sandbox_has(box, "logger"))
        sandbox_script(
            box, "logger",
            sandbox_printf(box, "echo \"$*\" >>runs; exec %s \"$@\"", compiler_for(COMPILED_C)));
    return (compiled_kernel){ .path = path, .compiler = "./logger" };
}

static int count_runs_with(struct sandbox *box, const char *argument)
{
    g_auto(GStrv) parts = g_strsplit(sandbox_read(box, "runs"), argument, -1);
    return (int)g_strv_length(parts) - 1;
}

static void assert_precompiled(struct sandbox *box, compiled_kernel kernel, int value)
{
    assert_miss(box, kernel, value);
    if (count_runs_with(box, kernel.path) > 0)
        fail_msg("%s was built plainly:\n%s", kernel.path, sandbox_read(box, "runs"));
}

static void a_shared_prelude_is_precompiled_once_and_again_when_it_changes(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "static inline int base(void) { return (sizeof __FILE__ - 2) * SCALE; }");
    assert_miss(box, kernel_number(box, 1, "base()"), 21);
    assert_int_equal(sandbox_count_lines(box, "runs"), 1);
    assert_precompiled(box, kernel_number(box, 2, "base()"), 22);
    assert_precompiled(box, kernel_number(box, 3, "__LINE__ * __FILE__[5]"), 4 * '3' + 3);

    sandbox_stop(box);
    sandbox_start(box, NULL);
    assert_precompiled(box, kernel_number(box, 4, "base()"), 24);
    assert_int_equal(count_runs_with(box, " -dM "), 1);

    write_header(box, "static inline int base(void) { return 20 * SCALE; }");
    assert_precompiled(box, kernel_number(box, 2, "base()"), 42);
    assert_int_equal(count_runs_with(box, " -dM "), 2);
}

static void a_precompiled_prelude_counts_towards_the_cache_and_leaves_with_it(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "#define BASE 10");
    assert_miss(box, kernel_number(box, 1, "BASE"), 11);
    json_t *before = sandbox_ctl_json(box, "cache", "stats", "--json", NULL);
    assert_precompiled(box, kernel_number(box, 2, "BASE"), 12);
    json_t *after = sandbox_ctl_json(box, "cache", "stats", "--json", NULL);
    assert_true(json_integer_value(json_object_get(after, "size")) >
                json_integer_value(json_object_get(before, "size")) + (200 << 10));

    assert_exits(sandbox_ctl(box, "cache", "clear", NULL), 0);
    assert_string_equal(sandbox_run(box, "find", box->cache, "-name", "*.gch", NULL)->out, "");
    assert_miss(box, kernel_number(box, 3, "BASE"), 13);
    assert_precompiled(box, kernel_number(box, 4, "BASE"), 14);
}

static void a_prelude_that_does_not_fit_the_cache_stops_no_job(void **state)
{
    struct sandbox *box = *state;
    sandbox_stop(box);
    sandbox_start(box, "--cache-size", "1M", NULL);
    write_header(box, "#define BASE 10");
    for (int i = 1; i <= 4; i++)
        assert_int_equal(kernel_value(kernel_compile(box, kernel_number(box, i, "BASE"))), 10 + i);
    assert_int_equal(count_runs_with(box, " -dM "), 1);
}

static void diagnostics_are_those_of_a_plain_build(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "__attribute__((deprecated)) static inline int old(void) { return 1; }");
    const char *expressions[] = { "0", "0", "old()", "old(1)" };
    for (int i = 0; i < (int)G_N_ELEMENTS(expressions); i++) {
        compiled_kernel kernel = kernel_number(box, i, expressions[i]);
        compiled_job *job = kernel_submit(box, kernel);
        compiled_job_wait(job, PATIENCE_MS, NULL);
        int value;
        assert_string_equal(kernel_diagnostics(job),
                            kernel_build_directly(box, kernel, &value)->err);
    }
    assert_int_equal(count_runs_with(box, " -dM "), 1);
}

/* One warning comes as the header is read, and one as the unit ends. */
static void a_prelude_that_warns_is_precompiled_and_its_warnings_kept(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "inline char early() { return 300; }\n"
                      "template <class T> char late() { return T(400); }\n"
                      "inline char user() { return late<int>(); }");
    sandbox_script(
        box, "logger",
        sandbox_printf(box, "echo \"$*\" >>runs; exec %s \"$@\"", compiler_for(COMPILED_CXX)));
    const char *expressions[] = { "0", "early()", "user()", "late<long>()",
                                  "({ int unused; 4; })" };
    for (int i = 0; i < (int)G_N_ELEMENTS(expressions); i++) {
        bool is_clang = g_str_equal(compiler_for(COMPILED_C), "clang");
        compiled_kernel kernel = { COMPILED_CXX, .path = sandbox_printf(box, "src/k%d.cc", i),
                                   .compiler = "./logger",
                                   .flags = WORDS(is_clang ? "-O0" : "-Wall") };
        sandbox_write(box, kernel.path,
                      sandbox_printf(box,
                                     "%.*s#define A \\\n 1\n%.*s#include \"heavy.h\"\nextern \"C\" "
                                     "int value() { return %s; }\n",
                                     i, "\n\n\n\n", i, "\n\n\n\n", expressions[i]));
        const char *diagnostics = kernel_diagnostics(kernel_compile(box, kernel));
        assert_int_equal(count_runs_with(box, kernel.path), i == 0 || (i == 3 && is_clang));
        int value;
        assert_contains(diagnostics, "heavy.h:3:");
        assert_string_equal(diagnostics, kernel_build_directly(box, kernel, &value)->err);
    }
}

static void a_pragma_that_outlasts_the_prelude_is_kept(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "#pragma GCC diagnostic push\n#pragma pack(1)\n#pragma GCC diagnostic pop\n"
                      "typedef int word;");
    for (int i = 1; i <= 3; i++)
        assert_miss(box, kernel_number(box, i, "sizeof(struct { char a; word b; })"), 5 + i);
}

static void a_body_may_pop_a_macro_that_the_prelude_pushed(void **state)
{
    struct sandbox *box = *state;
    write_header(box,
                 "#define BASE 10\n#pragma push_macro(\"BASE\")\n#undef BASE\n#define BASE 20\n"
                 "#define RESTORE _Pragma(\"pop_macro(\\\"BASE\\\")\")");
    assert_miss(box, kernel_number(box, 1, "BASE"), 21);
    assert_precompiled(box, kernel_number(box, 2, "BASE"), 22);
    assert_miss(box, kernel_number(box, 3, "RESTORE BASE"), 13);
    assert_miss(box, kernel_number(box, 4, "\n#pragma pop_macro(\"BASE\")\nBASE"), 14);
}

static void a_macro_that_the_prelude_undefines_stays_undefined(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "#undef NDEBUG");
    for (int i = 1; i <= 3; i++) {
        compiled_kernel kernel = kernel_number(box, i, "\n#ifdef NDEBUG\n10 *\n#endif\n10");
        kernel.flags = WORDS("-DNDEBUG");
        assert_miss(box, kernel, 10 + i);
    }
}

static void a_prelude_that_reserves_a_register_is_not_precompiled(void **state)
{
#ifndef __x86_64__
    skip();
#endif
    struct sandbox *box = *state;
    const char *const *headers = WORDS("register long total asm(\"r15\");",
                                       "register struct { int n; } *total asm(\"r15\");");
    for (int i = 0; headers[i]; i++) {
        assert_exits(sandbox_ctl(box, "cache", "clear", NULL), 0);
        write_header(box, headers[i]);
        for (int j = 1; j <= 2; j++)
            assert_miss(box, kernel_number(box, j, "sizeof total"), 8 + j);
        assert_int_equal(count_runs_with(box, "src/k2.c"), i + 1);
    }
}

static void another_programs_memo_is_reported_and_stops_no_prelude(void **state)
{
    struct sandbox *box = *state;
    sandbox_stop(box);
    sandbox_write(box, "cache/" MEMO_FILE_NAME, "precious");
    sandbox_start(box, "--workers", "1", NULL);
    write_header(box, "static inline int base(register int n) { return n; }");
    assert_miss(box, kernel_number(box, 1, "base(10)"), 11);
    assert_precompiled(box, kernel_number(box, 2, "base(10)"), 12);
    assert_contains(sandbox_read(box, "daemon.log"), MEMO_FILE_NAME " is another program's");
    assert_string_equal(sandbox_read(box, "cache/" MEMO_FILE_NAME), "precious");

    /* The next test would inherit it. */
    assert_int_equal(unlink("cache/" MEMO_FILE_NAME), 0);
}

static void a_macro_may_look_for_a_header_beside_the_source(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "#define HAS(name) __has_include(name)");
    for (int i = 1; i <= 3; i++)
        assert_miss(box, kernel_number(box, i, "\n#if HAS(\"heavy.h\")\n10 *\n#endif\n10"),
                    100 + i);
}

static void the_processors_intrinsics_are_precompiled(void **state)
{
#ifndef __x86_64__
    skip();
#endif
    struct sandbox *box = *state;
    write_header(box, "#include <immintrin.h>\n__attribute__((target(\"popcnt\")))\n"
                      "static inline int ones(int n) { return _mm_popcnt_u32(n); }");
    assert_miss(box, kernel_number(box, 1, "ones(7)"), 4);
    assert_precompiled(box, kernel_number(box, 2, "ones(7)"), 5);
}

static void warnings_about_the_file_itself_are_kept(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "");
    for (int i = 1; i <= 3; i++) {
        compiled_kernel kernel =
            kernel_number(box, i,
                          "sizeof __FILE__; }\nstatic const int spare = 1;\n"
                          "int f(int n) {\n  if (n)\n    n++;\n    n++;\n  return n");
        kernel.flags = WORDS("-Wall");
        compiled_job *job = kernel_compile(box, kernel);
        int value;
        assert_contains(kernel_diagnostics(job), "misleading-indentation");
        assert_contains(kernel_diagnostics(job), "unused-const-variable");
        assert_string_equal(kernel_diagnostics(job),
                            kernel_build_directly(box, kernel, &value)->err);
    }
    compiled_kernel quiet = kernel_number(box, 4, "sizeof __FILE__");
    quiet.flags = WORDS("-Wall");
    assert_precompiled(box, quiet, sizeof "src/k4.c" + 4);
}

static void assert_main_file_is_named(struct sandbox *box, const char *header)
{
    write_header(box, header);
    for (int i = 1; i <= 2; i++)
        assert_miss(box, kernel_number(box, i, "sizeof MAIN"), sizeof "src/k1.c" + i);
}

static void a_header_may_name_the_main_file(void **state)
{
    assert_main_file_is_named(*state, "#define MAIN __BASE_FILE__");
}

static void a_pasted_name_may_be_that_of_the_main_file(void **state)
{
    assert_main_file_is_named(*state, "#define MAIN __BASE ## _FILE__");
}

static void light_and_unshared_preludes_cost_no_extra_run(void **state)
{
    struct sandbox *box = *state;
    for (int i = 1; i <= 2; i++) {
        write_header(box, sandbox_printf(box, "#define BASE %d0", i));
        assert_miss(box, kernel_number(box, 0, "BASE"), i * 10);
    }
    sandbox_write(box, "src/heavy.h", "#define BASE 30\n");
    for (int i = 0; i <= 2; i++)
        assert_miss(box, kernel_number(box, i, "BASE"), 30 + i);
    assert_int_equal(sandbox_count_lines(box, "runs"), 5);
}

static void a_header_beside_the_source_still_shadows(void **state)
{
    struct sandbox *box = *state;
    write_header(box, "#define BASE 10");
    assert_exits(sandbox_run(box, "sh", "-c", "mkdir inc && mv src/heavy.h inc", NULL), 0);
    setenv("CPATH", "inc", true);
    assert_miss(box, kernel_number(box, 1, "BASE"), 11);
    assert_precompiled(box, kernel_number(box, 2, "BASE"), 12);

    /* The working directory is no place where the source would look. */
    sandbox_write(box, "heavy.h", "#define BASE 99\n");
    assert_miss(box, kernel_number(box, 3, "BASE"), 13);
    unlink("heavy.h");
    sandbox_write(box, "src/heavy.h", "#define BASE 20\n");
    assert_miss(box, kernel_number(box, 2, "BASE"), 22);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        compiler_test(a_shared_prelude_is_precompiled_once_and_again_when_it_changes),
        gcc_test(a_precompiled_prelude_counts_towards_the_cache_and_leaves_with_it),
        gcc_test(a_prelude_that_does_not_fit_the_cache_stops_no_job),
        compiler_test(diagnostics_are_those_of_a_plain_build),
        compiler_test(a_prelude_that_warns_is_precompiled_and_its_warnings_kept),
        gcc_test(a_pragma_that_outlasts_the_prelude_is_kept),
        compiler_test(a_body_may_pop_a_macro_that_the_prelude_pushed),
        gcc_test(a_macro_that_the_prelude_undefines_stays_undefined),
        gcc_test(a_prelude_that_reserves_a_register_is_not_precompiled),
        gcc_test(another_programs_memo_is_reported_and_stops_no_prelude),
        compiler_test(a_macro_may_look_for_a_header_beside_the_source),
        compiler_test(the_processors_intrinsics_are_precompiled),
        compiler_test(warnings_about_the_file_itself_are_kept),
        gcc_test(a_header_may_name_the_main_file),
        compiler_test(a_pasted_name_may_be_that_of_the_main_file),
        compiler_test(light_and_unshared_preludes_cost_no_extra_run),
        gcc_test(a_header_beside_the_source_still_shadows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
