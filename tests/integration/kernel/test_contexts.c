/* A job's directory is its own, even one that is gone or that only its client can reach. */
#include <sys/stat.h>

#include "proto/kernel.pb-c.h"
#include "tests/support/jobs.h"
#include "tests/support/kernels.h"

#define INCLUDES_V "#include \"v.h\"\nint value(void) { return V; }\n"

static const char graph[] = "def forward(self, x: \"f32[4]\"):\n"
                            "    y = torch.ops.aten.neg.default(x)\n"
                            "    return (y,)\n";

static void enter(struct sandbox *box, const char *name)
{
    assert_return_code(g_mkdir_with_parents(sandbox_path(box, name), 0700), errno);
    assert_return_code(chdir(sandbox_path(box, name)), errno);
}

static compiled_job *submit_graph(struct sandbox *box)
{
    compiled_job *job =
        compiled_submit_graph(sandbox_client(box), graph, strlen(graph), NULL, NULL);
    assert_non_null(job);
    return sandbox_own(box, job, (GDestroyNotify)compiled_job_free);
}

static void a_deleted_directory_serves_all_but_relative_paths(void **state)
{
    struct sandbox *box = *state;
    const char *source = sandbox_write(box, "src/k.c", INCLUDES_V);
    sandbox_write(box, "src/v.h", "#define V 1\n");
    const char *headers = sandbox_path(box, "src");
    compiled_kernel searching = { .source = INCLUDES_V, .flags = WORDS("-I", headers) };
    assert_miss(box, searching, 1);

    enter(box, "gone");
    assert_return_code(rmdir("../gone"), errno);
    assert_miss(box, ((compiled_kernel){ .path = source, .flags = WORDS("-g", "-lm") }), 1);
    kernel_finish(submit_graph(box));
    assert_string_equal(compiled_job_source(kernel_finish(submit_graph(box))), "cache");

    /* Each of these paths exists under the root. */
    const compiled_kernel relative[] = {
        { .path = source + 1 },
        { .source = "#include <v.h>\n", .flags = WORDS("-I", headers + 1) },
        searching,
    };
    for (size_t i = 0; i < G_N_ELEMENTS(relative); i++)
        assert_job_fails(kernel_submit(box, relative[i]), COMPILED_ERROR_INPUT, "has been deleted");
}

static void a_directory_that_is_renamed_while_its_jobs_wait(void **state)
{
    struct sandbox *box = *state;
    sandbox_stop(box);
    sandbox_start(box, "--workers", "1", NULL);
    submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    pid_on_line(box, "slow.runs", 0);

    /* The header further along the search must not be taken for the one that is out of reach. */
    sandbox_write(box, "here/v.h", "#define V 1\n");
    sandbox_write(box, "other/v.h", "#define V 2\n");
    enter(box, "here");
    compiled_job *waiting = submit_graph(box);
    compiled_job *relative =
        kernel_submit(box, (compiled_kernel){ .source = INCLUDES_V,
                                              .flags = WORDS("-I", sandbox_path(box, "other")) });
    assert_return_code(rename("../here", "../there"), errno);
    sandbox_write(box, "go", "");
    kernel_finish(waiting);
    assert_job_fails(relative, COMPILED_ERROR_INPUT, "here cannot be entered");
}

static void a_crash_is_not_passed_to_a_job_from_elsewhere(void **state)
{
    struct sandbox *box = *state;
    const char *compiler =
        sandbox_compiler(box, "fragile", UNTIL_GO "; [ -e poison ] && kill -KILL $$");
    sandbox_write(box, "bad/poison", "");
    enter(box, "bad");
    compiled_job *bad = submit_number(box, NULL, compiler, 1);
    pid_on_line(box, "fragile.runs", 0);
    enter(box, "good");
    compiled_job *good = submit_number(box, NULL, compiler, 1);
    WAIT_UNTIL(sandbox_status_number(box, "queue.joined") == 1);
    sandbox_write(box, "go", "");
    assert_job_fails(bad, COMPILED_ERROR_CRASHED, "signal 9");
    assert_job_gives(good, 1);
}

static void a_limit_is_not_passed_to_a_job_with_another_environment(void **state)
{
    struct sandbox *box = *state;
    sandbox_stop(box);
    sandbox_start(box, "--job-memory", "100M", NULL);
    const char *compiler = sandbox_compiler(
        box, "greedy",
        UNTIL_GO "; [ \"$GREED\" ] && { head -c 400M /dev/zero; sleep 600; } | tail -n 1");
    setenv("GREED", "1", true);
    compiled_job *bad = submit_number(box, NULL, compiler, 1);
    pid_on_line(box, "greedy.runs", 0);
    unsetenv("GREED");
    compiled_job *good = submit_number(box, NULL, compiler, 1);
    WAIT_UNTIL(sandbox_status_number(box, "queue.joined") == 1);
    sandbox_write(box, "go", "");
    assert_job_fails(bad, COMPILED_ERROR_LIMIT, "--job-memory");
    assert_job_gives(good, 1);
}

static void a_job_without_the_cache_neither_hits_nor_is_stored(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernel = { .path =
                                   sandbox_write(box, "k.c", "int value(void) { return 1; }\n") };
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    spec.path = (char *)kernel.path;
    spec.compiler = (char *)compiler_for(COMPILED_C);
    for (int i = 0; i < 2; i++) {
        compiled_job *job =
            client_submit_uncached(sandbox_client(box), "kernel", NULL, &spec, NULL);
        kernel_finish(sandbox_own(box, job, (GDestroyNotify)compiled_job_free));
        assert_string_equal(compiled_job_source(job), "compiled");
        assert_contains(compiled_job_uncached_reason(job), "caching off");
        assert_kernel(box, kernel, i == 0 ? "compiled" : "cache", 1);
    }
}

/* conda's compilers come with such files. */
static void a_compilers_own_options_tie_a_job_to_its_directory_only_with_debugging(void **state)
{
    struct sandbox *box = *state;
    bool is_gcc = strcmp(compiler_for(COMPILED_C), "gcc") == 0;
    const char *file = is_gcc ? "own/specs" : "own/options.cfg";
    compiled_kernel kernel = {
        .source = "int value(void) { return V; }\n",
        .flags = is_gcc ? WORDS("-pipe", "-B", sandbox_path(box, "own"))
                        : WORDS("--config", sandbox_path(box, file)),
    };
    const char *specs = sandbox_run(box, "gcc", "-dumpspecs", NULL)->out;
    for (int debugs = 0; debugs <= 1; debugs++) {
        const char *options = debugs ? "-DV=1 -g -gz" : "-DV=1";
        sandbox_write(box, file,
                      is_gcc ? sandbox_printf(box, "%s*self_spec:\n+ %s\n\n", specs, options)
                             : options);
        enter(box, "one");
        assert_miss(box, kernel, 1);
        enter(box, "two");
        assert_kernel(box, kernel, debugs ? "compiled" : "cache", 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        compiler_test(a_deleted_directory_serves_all_but_relative_paths),
        gcc_test(a_directory_that_is_renamed_while_its_jobs_wait),
        gcc_test(a_crash_is_not_passed_to_a_job_from_elsewhere),
        gcc_test(a_limit_is_not_passed_to_a_job_with_another_environment),
        gcc_test(a_job_without_the_cache_neither_hits_nor_is_stored),
        compiler_test(a_compilers_own_options_tie_a_job_to_its_directory_only_with_debugging),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
