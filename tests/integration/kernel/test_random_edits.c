/* Edits sources, headers, flags and variables at random, and compares every answer with a direct
 * build. Choices are few, so that old states come back and hit. KERNEL_SEED and KERNEL_STEPS give
 * other and longer runs. */
#include <fcntl.h>
#include <sys/stat.h>

#include "tests/support/kernels.h"

enum {
    SOURCES = 2,
    MOST_FLAGS = 8
};

struct world {
    struct sandbox *box;
    GRand *random;
    const char *flags[MOST_FLAGS + 1];
    const char *ballast; /* makes a header heavy enough to be precompiled */
};

static int below(struct world *world, int limit)
{
    return g_rand_int_range(world->random, 0, limit);
}

static const char *one_of(struct world *world, const char *const *choices)
{
    return choices[below(world, (int)g_strv_length((char **)choices))];
}

static const char *any_header(struct world *world, const char *name)
{
    return sandbox_printf(world->box, "%s/%s", one_of(world, WORDS(".", "src", "a", "b", "c")),
                          name);
}

static const char *source_path(struct world *world, int index)
{
    return sandbox_printf(world->box, "src/k%d.c", index);
}

static void write_source(struct world *world, int index)
{
    const char *extra = one_of(world, WORDS("", "", "", "int unused;", "FLAG++;"));
    sandbox_write(world->box, source_path(world, index),
                  sandbox_printf(world->box,
                                 "#include \"first.h\"\n"
                                 "int value(void) { %s return FIRST + SECOND + FLAG + %d0000; }\n",
                                 extra, 1 + index + SOURCES * below(world, 2)));
}

static void edit_source(struct world *world)
{
    write_source(world, below(world, SOURCES));
}

static void write_first(struct world *world, const char *path)
{
    sandbox_write(world->box, path,
                  sandbox_printf(world->box,
                                 "/*%s*/\n#define FIRST %d\n"
                                 "#if __has_include(<second.h>)\n#include <second.h>\n"
                                 "#else\n#define SECOND 0\n#endif\n"
                                 "#ifndef FLAG\n#define FLAG 0\n#endif\n",
                                 below(world, 2) ? world->ballast : "", 1 + below(world, 3)));
}

static void edit_header(struct world *world)
{
    if (below(world, 2))
        write_first(world, any_header(world, "first.h"));
    else
        sandbox_write(world->box, any_header(world, "second.h"),
                      sandbox_printf(world->box, "#define SECOND %d0\n", 1 + below(world, 3)));
}

static void remove_header(struct world *world)
{
    for (int i = 0; i < 2; i++)
        unlink(any_header(world, one_of(world, WORDS("first.h", "second.h"))));
}

static void change_nothing_that_matters(struct world *world)
{
    utimensat(AT_FDCWD, any_header(world, "first.h"), NULL, 0);
    sandbox_write(world->box, any_header(world, "unrelated.h"), "");
    setenv("UNRELATED", one_of(world, WORDS("1", "2")), true);
}

static void edit_flags(struct world *world)
{
    world->flags[below(world, 3)] = one_of(world, WORDS("-Ia", "-Ib", "-isystemc", "-iquoteb",
                                                        "-DFLAG=100", "-UFLAG", "-Wall", "-O1"));
}

static void edit_response_file(struct world *world)
{
    sandbox_write(world->box, "options", one_of(world, WORDS("-Ic", "-UFLAG -DFLAG=200")));
    world->flags[4] = below(world, 3) ? NULL : "@options";
}

static void edit_variable(struct world *world)
{
    const char *name = one_of(world, WORDS("CPATH", "C_INCLUDE_PATH"));
    const char *value = one_of(world, WORDS("", "a", "c:b"));
    *value ? setenv(name, value, true) : unsetenv(name);
}

static void (*const edits[])(struct world *) = {
    edit_source, edit_header,        edit_header,   remove_header,
    edit_flags,  edit_response_file, edit_variable, change_nothing_that_matters,
};

/* Returns how many of the jobs were hits. */
static int compare_with_direct_builds(struct world *world, int step)
{
    compiled_kernel kernels[SOURCES];
    compiled_job *jobs[SOURCES];
    const char *const *entries = WORDS("value");
    for (int i = 0; i < SOURCES; i++) {
        kernels[i] = (compiled_kernel){ .path = source_path(world, i),
                                        .flags = world->flags,
                                        .entries = entries };
        jobs[i] = kernel_submit(world->box, kernels[i]);
    }
    int hits = 0;
    for (int i = 0; i < SOURCES; i++) {
        int value = 0;
        const struct finished_program *direct =
            kernel_build_directly(world->box, kernels[i], &value);
        bool built = compiled_job_wait(jobs[i], PATIENCE_MS, NULL);
        if (built != (direct->status == 0) || (built && kernel_value(jobs[i]) != value))
            fail_msg("step %d: %s differs from a direct build", step, kernels[i].path);
        assert_string_equal(kernel_diagnostics(jobs[i]), direct->err);
        assert_null(compiled_job_uncached_reason(jobs[i]));
        hits += built && strcmp(compiled_job_source(jobs[i]), "cache") == 0;
    }
    return hits;
}

static int setting(const char *name, int usual)
{
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : usual;
}

static void every_answer_equals_a_direct_build(void **state)
{
    struct sandbox *box = *state;
    struct world world = {
        .box = box,
        .random = sandbox_own(box, g_rand_new_with_seed(setting("KERNEL_SEED", 1)),
                              (GDestroyNotify)g_rand_free),
        .flags = { "-Ia", "-Ib", "-O1", "-Ilast" },
        .ballast = sandbox_own(box, g_strnfill(600 << 10, ' '), g_free),
    };
    write_first(&world, "last/first.h");
    for (int i = 0; i < SOURCES; i++)
        write_source(&world, i);

    bool is_gcc = strcmp(compiler_for(COMPILED_C), "gcc") == 0;
    int steps = setting("KERNEL_STEPS", is_gcc ? 35 : 12), hits = 0;
    for (int step = 0; step < steps; step++) {
        edits[below(&world, G_N_ELEMENTS(edits))](&world);
        hits += compare_with_direct_builds(&world, step);
    }
    print_message("%d of %d answers were hits\n", hits, steps * SOURCES);
    assert_true(hits > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { compiler_test(every_answer_equals_a_direct_build) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
