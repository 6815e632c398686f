/* Jobs that wait together share one run of the compiler, and keep their own entries. */
#include "tests/support/batches.h"

static void a_batch_is_one_run_and_each_job_goes_stale_on_its_own(void **state)
{
    struct sandbox *box = *state;
    compiled_kernel kernels[6];
    compiled_job *jobs[G_N_ELEMENTS(kernels)];
    const char *const *entries = WORDS("value");
    const char *compiler = sandbox_compiler(box, "counter", ":");
    sandbox_write(box, "v.h", "#define V 10\n");
    kernel_compile(box, (compiled_kernel){ .source = "#include \"v.h\"\n", .compiler = compiler });
    hold_the_pool(box);
    for (int i = 0; i < (int)G_N_ELEMENTS(kernels); i++) {
        kernels[i] = (compiled_kernel){
            .source =
                sandbox_printf(box, "#include \"v.h\"\nint value(void) { return V + %d; }", i),
            .compiler = compiler,
            .entries = entries,
        };
        jobs[i] = kernel_submit(box, kernels[i]);
    }
    release_the_pool(box, G_N_ELEMENTS(kernels));
    for (int i = 0; i < (int)G_N_ELEMENTS(kernels); i++) {
        assert_int_equal(kernel_value(kernel_finish(jobs[i])), 10 + i);
        assert_hit(box, kernels[i], 10 + i);
    }
    assert_string_not_equal(compiled_job_key(jobs[0]), compiled_job_key(jobs[1]));
    assert_int_equal(sandbox_count_lines(box, "counter.runs"), 1 + 1);

    sandbox_write(box, "v.h", "#define V 20\n");
    assert_miss(box, kernels[3], 23);
}

static void the_graph_compilers_code_is_admitted(void **state)
{
    struct sandbox *box = *state;
    sandbox_write(box, "graph.txt",
                  "def forward(self, x: \"f32[6, 37][37, 1]cpu\", y: \"f64[][]cpu\"):\n"
                  "    flip: \"f32[6, 37][37, 1]cpu\" = torch.ops.aten.flip.default(x, [1])\n"
                  "    sin: \"f32[6, 37][37, 1]cpu\" = torch.ops.aten.sin.default(flip)\n"
                  "    soft: \"f32[6, 37][37, 1]cpu\" = "
                  "torch.ops.aten._softmax.default(sin, 1, False)\n"
                  "    root: \"f64[][]cpu\" = torch.ops.aten.sqrt.default(y)\n"
                  "    return (soft, root)\n");
    assert_exits(sandbox_ctl(box, "explain", "graph.txt", "--sources", "code", NULL), 0);
    const char *code = sandbox_run(box, "sh", "-c", "cat code/*.c", NULL)->out;
    assert_contains(code, "Sleef_sin");
    const char *const *flags =
        WORDS("-O2", "-march=native", "-ffp-contract=off", "-w", "-lsleef", "-lm");
    struct sample samples[3];
    for (size_t i = 0; i < G_N_ELEMENTS(samples); i++)
        samples[i] =
            (struct sample){ BATCHED,
                             sandbox_printf(box, "%sint value(void) { return %zu; }", code, i) };
    run_trial(box, (struct trial){ COMPILED_C, "", flags }, samples, G_N_ELEMENTS(samples));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        gcc_test(a_batch_is_one_run_and_each_job_goes_stale_on_its_own),
        compiler_test(the_graph_compilers_code_is_admitted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
