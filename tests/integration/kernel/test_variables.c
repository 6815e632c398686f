/* A build depends on just the variables that its programs ask for. */
#include "tests/support/kernels.h"

#define RETURNS_V "int value(void) { return V; }\n"

static void make_library(struct sandbox *box, const char *directory, int value)
{
    sandbox_write(box, sandbox_printf(box, "%s/part.c", directory),
                  sandbox_printf(box, "int part(void) { return %d; }\n", value));
    assert_exits(sandbox_run(box, "sh", "-c",
                             "cd \"$0\" && cc -fPIC -c part.c && ar rcs libpart.a part.o",
                             directory, NULL),
                 0);
}

static void a_variable_that_no_manual_names_is_an_input(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = "int part(void);\nint value(void) { return part(); }\n",
                               .flags = WORDS("-lpart") };
    make_library(box, "one", 1);
    make_library(box, "two", 2);
    setenv("LPATH", sandbox_path(box, "one"), true);
    assert_miss(box, kernel, 1);
    setenv("LPATH", sandbox_path(box, "two"), true);
    assert_miss(box, kernel, 2);
    assert_contains(sandbox_ctl(box, "why", NULL)->out, "LPATH");
    setenv("LPATH", sandbox_path(box, "one"), true);
    assert_hit(box, kernel, 1);
}

/* An assembler that renumbers its input by the variable STEP_n, whose name it makes up. */
static compiled_kernel kernel_with_own_assembler(struct sandbox *box, const char *linkage)
{
    g_autofree char *real = g_find_program_in_path("as");
    sandbox_write(box, "parts/as.c",
                  "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>\n"
                  "int main(int count, char **words) {\n"
                  "    char name[16], define[32], *all[64] = { REAL, define };\n"
                  "    sprintf(name, \"STEP_%d\", count > 0);\n"
                  "    sprintf(define, \"--defsym=number=%s\", getenv(name));\n"
                  "    for (int i = 1; i < count; i++) all[i + 1] = words[i];\n"
                  "    return execv(REAL, all);\n}\n");
    assert_exits(sandbox_run(box, "gcc", sandbox_printf(box, "-DREAL=\"%s\"", real), linkage,
                             "parts/as.c", "-o", "parts/as", NULL),
                 0);
    static const char *const flags[] = { "-Bparts", NULL };
    return (compiled_kernel){
        .source = "__asm__(\".data\\ncell: .long number\\n.text\");\n"
                  "extern int cell __attribute__((visibility(\"hidden\")));\n"
                  "int value(void) { return cell; }\n",
        .flags = flags,
    };
}

static void a_name_that_a_tool_makes_up_is_an_input(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = kernel_with_own_assembler(box, "-pie");
    setenv("STEP_1", "1", true);
    assert_miss(box, kernel, 1);
    setenv("STEP_2", "5", true);
    assert_hit(box, kernel, 1);
    setenv("STEP_1", "2", true);
    assert_miss(box, kernel, 2);
}

static void a_static_tool_may_read_any_variable(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = kernel_with_own_assembler(box, "-static");
    setenv("STEP_1", "1", true);
    assert_miss(box, kernel, 1);
    setenv("STEP_1", "2", true);
    assert_miss(box, kernel, 2);
}

static void variables_that_cannot_matter_keep_the_hit(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = RETURNS_V, .flags = WORDS("-DV=1", "-g") };
    assert_miss(box, kernel, 1);
    for (const char *const *name = WORDS("RANK", "SLURM_JOB_ID", "HOME", "USER", "TERM", "TMP",
                                         "MAKEFLAGS", "SOURCE_DATE_EPOCH", "GCC_COLORS", "TZ");
         *name; name++)
        setenv(*name, "7", true);
    assert_hit(box, kernel, 1);
}

static void the_clients_own_preloaded_library_is_loaded_too(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "setter.c",
                  "#include <stdlib.h>\n"
                  "__attribute__((constructor)) static void set(void) {\n"
                  "    setenv(\"CPATH\", getenv(\"WHERE\"), 1);\n}\n");
    assert_exits(sandbox_run(box, "gcc", "-shared", "-fPIC", "setter.c", "-o", "setter.so", NULL),
                 0);
    sandbox_write(box, "one/v.h", "#define V 1\n");
    sandbox_write(box, "two/v.h", "#define V 2\n");
    compiled_kernel kernel = { .source = "#include <v.h>\n" RETURNS_V };
    setenv("LD_PRELOAD", sandbox_path(box, "setter.so"), true);
    setenv("WHERE", "one", true);
    assert_miss(box, kernel, 1);
    setenv("WHERE", "two", true);
    assert_miss(box, kernel, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        gcc_test(a_variable_that_no_manual_names_is_an_input),
        gcc_test(a_name_that_a_tool_makes_up_is_an_input),
        gcc_test(a_static_tool_may_read_any_variable),
        compiler_test(variables_that_cannot_matter_keep_the_hit),
        gcc_test(the_clients_own_preloaded_library_is_loaded_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
