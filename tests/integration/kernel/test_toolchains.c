/* The programs that run, and the variables that they read, are inputs too. */
#include "daemon/cache/evidence.h"
#include "daemon/cache/evidence.pb-c.h"
#include "daemon/kernel/cc/build.h"
#include "daemon/worker/scratch.h"
#include "proto/message.h"
#include "tests/support/kernels.h"

#define RETURNS_V "int value(void) { return V; }\n"
#define INCLUDES_V "#include <v.h>\n" RETURNS_V

static void put_first_on_path(struct sandbox *box, const char *directory, const char *rest)
{
    setenv("PATH", sandbox_printf(box, "%s/%s:%s", box->directory, directory, rest), true);
}

static void each_client_has_its_own_compiler_and_headers(void **state)
{
    struct sandbox *box = *state;
    const char *path = sandbox_printf(box, "%s", getenv("PATH"));
    compiled_kernel kernel = { .source = "#include <v.h>\nint value(void) { return V + W; }\n",
                               .compiler = "my-cc" };
    sandbox_script(box, "a/my-cc", "exec gcc -DW=10 \"$@\"");
    sandbox_script(box, "b/my-cc", "exec gcc -DW=20 \"$@\"");
    sandbox_write(box, "a/v.h", "#define V 1\n");
    sandbox_write(box, "b/v.h", "#define V 2\n");

    put_first_on_path(box, "a", path);
    setenv("CPATH", "a", true);
    assert_miss(box, kernel, 11);
    setenv("CPATH", "b", true);
    assert_miss(box, kernel, 12);
    assert_contains(sandbox_ctl(box, "why", NULL)->out, "CPATH");
    put_first_on_path(box, "b", path);
    assert_miss(box, kernel, 22);
    assert_contains(sandbox_ctl(box, "why", NULL)->out, "b/my-cc");
}

static void the_daemons_own_directory_does_not_matter(void **state)
{
    struct sandbox *box = *state;
    sandbox_stop(box);
    sandbox_write(box, "home/v.h", "#define V 1\n");
    assert_return_code(chdir("home"), errno);
    setenv("CPATH", sandbox_path(box, "wrong"), true);
    sandbox_start(box, NULL);
    unsetenv("CPATH");
    assert_return_code(chdir(".."), errno);
    assert_exits(sandbox_run(box, "rm", "-r", "home", NULL), 0);

    sandbox_write(box, "wrong/v.h", "#define V 3\n");
    sandbox_write(box, "v.h", "#define V 2\n");
    assert_miss(box, ((compiled_kernel){ .source = INCLUDES_V, .flags = WORDS("-idirafter", ".") }),
                2);
}

static void irrelevant_variables_keep_the_key(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = RETURNS_V, .flags = WORDS("-DV=1") };
    const char *key = compiled_job_key(kernel_compile(box, kernel));
    setenv("RANK", "3", true);
    setenv("LANG", "de_DE.UTF-8", true);
    setenv("TMPDIR", "/nowhere", true);
    put_first_on_path(box, "empty", getenv("PATH"));
    assert_hit(box, kernel, 1);
    assert_string_equal(compiled_job_key(kernel_compile(box, kernel)), key);
}

static void another_assembler_on_the_path_is_a_miss(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .source = RETURNS_V, .flags = WORDS("-DV=4321") };
    const char *name =
        g_strchomp(sandbox_run(box, compiler_for(COMPILED_C), "-print-prog-name=as", NULL)->out);
    if (strchr(name, '/'))
        skip(); /* this gcc was built to run one assembler */
    g_autofree char *real = g_find_program_in_path(name);
    assert_miss(box, kernel, 4321);
    put_first_on_path(box, "tools", getenv("PATH"));
    for (int value = 1; value <= 2; value++) {
        sandbox_script(box, sandbox_printf(box, "tools/%s", name),
                       sandbox_printf(box, "sed s/4321/%d/ | %s \"$@\"", value, real));
        assert_miss(box, kernel, value);
    }
}

static void a_wrapper_depends_on_what_it_names_and_reads(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "settings", "extra=$((OFFSET + 10))\n");
    sandbox_write(box, "base", "100");
    sandbox_script(box, "inner", "exec gcc \"$@\"");
    compiled_kernel kernel = {
        .source = RETURNS_V,
        .compiler = sandbox_script(box, "wrapper",
                                   ". ./settings\nexec ./inner -DV=$(cat base)+$extra \"$@\""),
    };
    assert_miss(box, kernel, 110);
    setenv("UNRELATED", "1", true);
    assert_hit(box, kernel, 110);
    setenv("OFFSET", "1", true);
    assert_miss(box, kernel, 111);
    sandbox_write(box, "base", "200");
    assert_miss(box, kernel, 211);
    sandbox_script(box, "inner", "exec gcc \"$@\" -w -DV=7");
    assert_miss(box, kernel, 7);
}

static void an_unknown_program_may_read_any_variable(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "wrapper.c",
                  "#include <stdlib.h>\n#include <unistd.h>\n"
                  "int main(int count, char **words) {\n"
                  "    char *all[64] = { \"gcc\", getenv(\"SECRET\") };\n"
                  "    for (int i = 1; i < count; i++) all[i + 1] = words[i];\n"
                  "    return execvp(\"gcc\", all);\n}\n");
    assert_exits(sandbox_run(box, "gcc", "wrapper.c", "-o", "my-cc", NULL), 0);
    compiled_kernel kernel = { .source = RETURNS_V, .compiler = "./my-cc" };
    setenv("SECRET", "-DV=1", true);
    assert_miss(box, kernel, 1);
    setenv("SECRET", "-DV=2", true);
    assert_miss(box, kernel, 2);
}

static void a_wrapper_may_keep_books(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "count", "0\n");
    compiled_kernel kernel = {
        .source = RETURNS_V,
        .compiler = sandbox_script(box, "wrapper",
                                   "n=$(cat count); echo $((n + 1)) >count; date >>log\n"
                                   "[ -e seen ] || touch seen\nexec gcc -DV=1 \"$@\""),
    };
    assert_miss(box, kernel, 1);
    assert_string_equal(sandbox_read(box, "count"), "1\n");
}

static void a_wrapper_that_passes_on_its_whims_is_not_cached(void **state)
{
    struct sandbox *box = *state;
    const char *scripts[] = {
        "exec gcc -DV=$(date +%j | tr -d 0) \"$@\"",
        "exec gcc -DV=$$ \"$@\"",
        "echo >>count; exec gcc -DV=$(wc -l <count) \"$@\"",
        "echo \"#define V $$\" >v.h; exec gcc -include v.h \"$@\"",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(scripts); i++) {
        compiled_kernel kernel = { .source = RETURNS_V,
                                   .compiler = sandbox_script(box, "wrapper", scripts[i]) };
        assert_contains(compiled_job_uncached_reason(kernel_compile(box, kernel)), "consults");
    }
}

static void files_that_change_during_the_build_are_not_cached(void **state)
{
    struct sandbox *box = *state;
    const char *afterwards[] = {
        "echo '#define V 2' >second/v.h",
        "echo '#define V 2' >first/v.h",
        "mv second/v.h old; cp old second/v.h",
    };
    sandbox_write(box, "first/unrelated.h", "");
    for (size_t i = 0; i < G_N_ELEMENTS(afterwards); i++) {
        unlink("first/v.h");
        sandbox_write(box, "second/v.h", "#define V 1\n");
        const char *script = sandbox_printf(box, "gcc \"$@\" && %s", afterwards[i]);
        compiled_job *job = kernel_compile(
            box, (compiled_kernel){ .source = INCLUDES_V,
                                    .compiler = sandbox_script(box, "wrapper", script),
                                    .flags = WORDS("-Ifirst", "-Isecond") });
        assert_int_equal(kernel_value(job), 1);
        assert_contains(compiled_job_uncached_reason(job), i < 2 ? "during the build" : "changes");
    }
}

static void a_path_that_is_resolved_ties_the_entry_to_its_directory(void **state)
{
    struct sandbox *box = *state;
    const char *far = "./././././././././././././././././././././././././././././././././././inc";
    const compiled_kernel kernels[] = {
        { .source = INCLUDES_V,
          .compiler = sandbox_script(box, "resolver", "exec gcc -I\"$(realpath inc)\" \"$@\"") },
        { .source = INCLUDES_V,
          .compiler = sandbox_script(box, "wrapper", "exec gcc \"$@\""),
          .flags = WORDS("-isystem", far) },
    };
    for (int value = 1; value <= 2; value++) {
        sandbox_write(box, sandbox_printf(box, "%d/inc/v.h", value),
                      sandbox_printf(box, "#define V %d\n", value));
        assert_return_code(chdir(sandbox_path(box, value == 1 ? "1" : "2")), errno);
        for (size_t i = 0; i < G_N_ELEMENTS(kernels); i++)
            assert_miss(box, kernels[i], value);
    }
}

static void the_time_is_not_cached_under_a_compiler_of_another_name(void **state)
{
    struct sandbox *box = *state;
    assert_exits(sandbox_run(box, "sh", "-c", "cp \"$(command -v $0)\" vendorc",
                             compiler_for(COMPILED_C), NULL),
                 0);
    compiled_kernel kernel = { .source = "char when[] = __TIME__;\n",
                               .compiler = "./vendorc",
                               .flags = WORDS("-c") };
    assert_contains(compiled_job_uncached_reason(kernel_compile(box, kernel)), "the clock");
}

static void a_killed_part_of_the_compiler_is_a_crash_and_is_retried(void **state)
{
    struct sandbox *box = *state;
    sandbox_script(box, "parts/ld",
                   "echo >>runs; [ -e spared ] || { [ -e always ] || : >spared; kill -KILL $$; }\n"
                   "exec ld \"$@\"");
    compiled_kernel kernel = { .source = RETURNS_V, .flags = WORDS("-DV=1", "-Bparts") };
    assert_int_equal(kernel_value(kernel_compile(box, kernel)), 1);
    assert_int_equal(sandbox_count_lines(box, "runs"), 2);

    sandbox_script(box, "parts/cc1", "kill -KILL $$");
    sandbox_write(box, "always", "");
    unlink("spared");
    kernel.flags = WORDS("-DV=2", "-Bparts");
    compiled_error error;
    assert_false(compiled_job_wait(kernel_submit(box, kernel), PATIENCE_MS, &error));
    assert_int_equal(error.code, COMPILED_ERROR_CRASHED);
}

static void a_wrapper_that_resolves_native_differently_is_a_miss(void **state)
{
    struct sandbox *box = *state;
    sandbox_script(box, "wrapper",
                   "for word; do shift\n"
                   "  [ \"$word\" = -march=native ] && word=-DV=$HOST_LEVEL\n"
                   "  set -- \"$@\" \"$word\"\ndone\nexec gcc \"$@\"");
    compiled_kernel kernel = { .source = RETURNS_V,
                               .compiler = "./wrapper",
                               .flags = WORDS("-march=native") };
    setenv("HOST_LEVEL", "3", true);
    assert_miss(box, kernel, 3);
    setenv("HOST_LEVEL", "4", true);
    assert_miss(box, kernel, 4);
}

static void a_module_and_a_failed_link_are_just_as_the_compiler_makes_them(void **state)
{
    struct sandbox *box = *state;
    int value;
    sandbox_write(box, "k.c", "int value(void) { return 1; }\n");
    assert_exits(
        sandbox_ctl(box, "submit", "k.c", "-o", "ours.so", "--compiler", "gcc", "--", "-O2", NULL),
        0);
    assert_exits(
        sandbox_run(box, "sh", "-c", "gcc -fPIC -shared k.c -O2 -o k.so && cmp k.so ours.so", NULL),
        0);

    compiled_kernel kernel = { .path = "k.c", .flags = WORDS("-labsent") };
    compiled_job *job = kernel_submit(box, kernel);
    assert_false(compiled_job_wait(job, PATIENCE_MS, NULL));
    assert_string_equal(kernel_diagnostics(job), kernel_build_directly(box, kernel, &value)->err);
}

/* Builds in this process, and asks whether another processor could take the entry. */
static bool suits_another_processor(struct sandbox *box, const char *compiler, const char *flag)
{
    Pb__Context context = PB__CONTEXT__INIT;
    context.directory = (char *)box->directory;
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    spec.path = (char *)sandbox_write(box, "k.c", "int value;\n");
    spec.compiler = (char *)compiler;
    spec.flags = (char **)&flag;
    spec.n_flags = 1;
    struct scratch scratch = { .path = sandbox_path(box, "scratch") };
    g_autoptr(Witness) witness = witness_new(&context);
    AUTO_MESSAGE Pb__Outcome *outcome =
        build_run(&(struct build){ &context, &spec, &scratch, .witness = witness });
    scratch_release(&scratch);
    assert_non_null(outcome->entry);
    assert_null(outcome->entry->uncached_reason);

    ProtobufCBinaryData *piece = &outcome->entry->evidence[0];
    AUTO_MESSAGE Pb__Evidence *evidence = message_unpack(&pb__evidence__descriptor, *piece);
    if (evidence->processor)
        evidence->processor[0] = '!';

    /* No stamp matches on another host. */
    for (size_t i = 0; i < evidence->n_files; i++)
        evidence->files[i]->has_stamp = false;
    for (size_t i = 0; i < evidence->n_missing; i++)
        evidence->missing[i]->has_stamp = false;
    free(piece->data);
    *piece = message_pack(evidence);
    g_autofree char *change = NULL;
    return evidence_holds(outcome->entry, &context, &change);
}

static void native_code_is_for_its_processor_only(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "options", "-march=native\n");
    sandbox_script(box, "wrapper", "exec gcc -march=native \"$@\"");
    assert_true(suits_another_processor(box, "gcc", "-O2"));
    assert_false(suits_another_processor(box, "gcc", "-march=native"));
    assert_false(suits_another_processor(box, "gcc", "@options"));
    assert_false(suits_another_processor(box, "./wrapper", "-O2"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        gcc_test(a_module_and_a_failed_link_are_just_as_the_compiler_makes_them),
        gcc_test(each_client_has_its_own_compiler_and_headers),
        gcc_test(the_daemons_own_directory_does_not_matter),
        compiler_test(irrelevant_variables_keep_the_key),
        gcc_test(another_assembler_on_the_path_is_a_miss),
        gcc_test(a_wrapper_depends_on_what_it_names_and_reads),
        gcc_test(an_unknown_program_may_read_any_variable),
        gcc_test(a_wrapper_may_keep_books),
        gcc_test(a_wrapper_that_passes_on_its_whims_is_not_cached),
        gcc_test(files_that_change_during_the_build_are_not_cached),
        gcc_test(a_path_that_is_resolved_ties_the_entry_to_its_directory),
        clang_test(the_time_is_not_cached_under_a_compiler_of_another_name),
        compiler_test(a_killed_part_of_the_compiler_is_a_crash_and_is_retried),
        gcc_test(a_wrapper_that_resolves_native_differently_is_a_miss),
        gcc_test(native_code_is_for_its_processor_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
