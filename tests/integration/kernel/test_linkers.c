/* A quicker linker gives a module that behaves as the compiler's own linker's does. */
#include "tests/support/kernels.h"

#include <elf.h>

/* A job that names its entry and a library, on a prelude that an earlier job has shown to be heavy
 * and shared. Only LD_RUN_PATH can lead the loader to libpart. */
static compiled_job *link_with(struct sandbox *box, compiled_language language, const char *library,
                               const char *body)
{
    g_autofree char *ballast = g_strnfill(600 << 10, ' ');
    sandbox_write(box, "heavy.h", sandbox_printf(box, "/*%s*/\n", ballast));
    compiled_kernel kernel = { language, .source = "#include \"heavy.h\"\n",
                               .flags = WORDS("-w", "-L.", library) };
    kernel_compile(box, kernel);
    kernel.source = sandbox_printf(box, "%s%s\n", kernel.source, body);
    kernel.entries = WORDS("value");
    return kernel_compile(box, kernel);
}

static void make_library(struct sandbox *box)
{
    sandbox_write(box, "part.c", "int part(void) { return 7; }\n");
    assert_int_equal(
        sandbox_run(box, "gcc", "-shared", "-fPIC", "part.c", "-o", "libpart.so", NULL)->status, 0);
}

static bool holds(compiled_job *job, const char *text)
{
    size_t size;
    const void *module = compiled_job_output(job, &size);
    return memmem(module, size, text, strlen(text));
}

static void a_job_that_names_a_library_gets_a_quicker_linker(void **state)
{
    g_autofree char *gold = g_find_program_in_path("ld.gold");
    if (!gold)
        skip();
    compiled_job *job =
        link_with(*state, COMPILED_CXX, "-lc", "extern \"C\" int value() { return 3; }");
    assert_int_equal(kernel_value(job), 3);
    assert_true(holds(job, "LLD") || holds(job, "gold"));
}

static void the_run_path_of_the_environment_is_kept(void **state)
{
    struct sandbox *box = *state;
    make_library(box);
    setenv("LD_RUN_PATH", box->directory, true);
    compiled_job *job = link_with(box, COMPILED_CXX, "-lpart",
                                  "extern \"C\" { int part(); int value() { return part(); } }");
    unsetenv("LD_RUN_PATH");
    assert_int_equal(kernel_value(job), 7);
}

static void a_nested_function_keeps_its_executable_stack(void **state)
{
    compiled_job *job =
        link_with(*state, COMPILED_C, "-lc",
                  "int apply(int (*)(void));\n"
                  "int value(int n) { int f(void) { return n; } return apply(f); }");
    const Elf64_Ehdr *header = compiled_job_output(job, NULL);
    const Elf64_Phdr *segments = (const void *)((const char *)header + header->e_phoff);
    bool is_executable = false;
    for (size_t i = 0; i < header->e_phnum; i++)
        is_executable |= segments[i].p_type == PT_GNU_STACK && segments[i].p_flags & PF_X;
    assert_true(is_executable);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        gcc_test(a_job_that_names_a_library_gets_a_quicker_linker),
        gcc_test(the_run_path_of_the_environment_is_kept),
        gcc_test(a_nested_function_keeps_its_executable_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
