#include "tests/support/batches.h"

void hold_the_pool(struct sandbox *box)
{
    sandbox_stop(box);
    sandbox_start(box, "--workers", "1", "--log-level", "debug", NULL);
    kernel_submit(box, (compiled_kernel){ .source = "int gate;",
                                          .compiler = sandbox_compiler(box, "gate", UNTIL_GO) });
    WAIT_UNTIL(sandbox_has(box, "gate.runs"));
}

static void await_waiting(struct sandbox *box, size_t jobs)
{
    WAIT_UNTIL(sandbox_status_number(box, "queue.waiting") == (long)jobs);
}

void release_the_pool(struct sandbox *box, size_t jobs)
{
    await_waiting(box, jobs);
    sandbox_write(box, "go", "");
}

bool was_batched(compiled_job *job)
{
    return strcmp(client_product(job)->symbols[0]->name, "value") != 0;
}

static void assert_as_if_alone(struct sandbox *box, compiled_kernel kernel, compiled_job *job,
                               const struct sample *sample)
{
    int value;
    const struct finished_program *direct = kernel_build_directly(box, kernel, &value);
    assert_int_equal(compiled_job_wait(job, PATIENCE_MS, NULL), direct->status == 0);
    /* gcc says how a header was included only to the first job that draws a warning from it. */
    const char *expected = direct->err, *found = kernel_diagnostics(job);
    if (strstr(expected, "inlined from") && !g_str_has_prefix(found, "In file"))
        expected = strstr(expected, "In function");
    assert_string_equal(found, expected);
    if (direct->status != 0)
        return;
    if (kernel_value(job) != value)
        fail_msg("not %d, as it is alone: %s", value, sample->text);
    if (sample->company == (was_batched(job) ? ALONE : BATCHED)) {
        puts(sandbox_read(box, "daemon.log"));
        fail_msg("%s: %s", was_batched(job) ? "batched" : "built alone", sample->text);
    }
    assert_hit(box, kernel, value);
}

void run_trial(struct sandbox *box, struct trial trial, const struct sample *samples, size_t count)
{
    compiled_kernel *kernels = sandbox_own(box, g_new0(compiled_kernel, count), g_free);
    compiled_job **jobs = sandbox_own(box, g_new0(compiled_job *, count), g_free);
    const char *const *entries = WORDS("value");
    sandbox_write(box, "src/common.h", trial.header);
    sandbox_write(box, "src/first.c", "#include \"common.h\"\n");
    kernel_compile(
        box, (compiled_kernel){ trial.language, .path = "src/first.c", .flags = trial.flags });
    hold_the_pool(box);
    for (size_t i = 0; i < count; i++) {
        const char *path =
            sandbox_printf(box, "src/k%zu.%s", i, trial.language == COMPILED_C ? "c" : "cc");
        sandbox_write(
            box, path,
            sandbox_printf(box, "// Kernel %zu\n#include \"common.h\"\n%s\n", i, samples[i].text));
        kernels[i] = (compiled_kernel){ trial.language, .path = path, .flags = trial.flags,
                                        .entries = entries };
        jobs[i] = kernel_submit(box, kernels[i]);

        /* Look-ups finish in any order, and who is blamed for a spoiled batch depends on it. */
        await_waiting(box, i + 1);
    }
    release_the_pool(box, count);
    for (size_t i = 0; i < count; i++)
        assert_as_if_alone(box, kernels[i], jobs[i], &samples[i]);
}
