/* The table, the printer and the verifier of the primitive IR. */
#include "daemon/graph/prim/print.h"
#include "daemon/graph/prim/verify.h"
#include "tests/support/prims.h"
#include "tests/support/support.h"

static const struct size *constant(struct trial *trial, int64_t value)
{
    return size_constant(trial->graph->sizes, value);
}

static void every_kind_has_a_row(void **state)
{
    (void)state;
    for (enum prim_kind kind = 0; kind < PRIM_KIND_COUNT; kind++)
        assert_non_null(prim_def(kind)->name);
}

static void a_program_prints_a_line_for_each_prim(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct program *program = trial->program;
    struct prim *x = trial_input(trial, DTYPE_F32, SHAPE(trial, 4, 6), NULL);
    x = prim_slice(program, x, 1, constant(trial, 1), constant(trial, 2), constant(trial, 3));
    x = prim_permute(program, x, (const size_t[]){ 1, 0 });
    x = prim_scalar(program, SCALAR_ADD, x, prim_real(program, DTYPE_F32, prim_shape(x), 0.5),
                    NULL);
    trial_output(trial, prim_reduce(program, x, COMBINE_MAX, 3));

    g_autofree char *text = program_text(program);
    assert_string_equal(text, "%0: f32[4, 6][6, 1] = input\n"
                              "%1: f32[4, 3] = slice %0 along 1 from 1 by 2\n"
                              "%2: f32[3, 4] = permute %1 to 1, 0\n"
                              "%3: f32[3, 4] = constant 0.5\n"
                              "%4: f32[3, 4] = add %2, %3\n"
                              "%5: f32[1, 1] = reduce max %4 over 0, 1\n"
                              "%6: f32[1, 1][1, 1] = store %5\n"
                              "return %6\n");
}

static void break_a_rule(struct trial *trial, int which)
{
    struct program *program = trial->program;
    struct prim *x = trial_input(trial, DTYPE_F32, SHAPE(trial, 4, 6), NULL);
    struct prim *row = trial_input(trial, DTYPE_F32, SHAPE(trial, 4, 5), NULL);
    struct prim *wide = trial_input(trial, DTYPE_F64, prim_shape(x), NULL);
    if (which == 0)
        prim_scalar(program, SCALAR_ADD, x, wide, NULL);
    if (which == 1)
        prim_scalar(program, SCALAR_ADD, x, row, NULL);
    if (which == 2)
        prim_reshape(program, x, SHAPE(trial, 25));
    if (which == 3)
        prim_slice(program, x, 1, constant(trial, 2), constant(trial, 2), constant(trial, 3));
    if (which == 4)
        prim_concat(program, (struct prim *[]){ x, row }, 2, 0);
    if (which == 5)
        prim_bitcast(program, x, DTYPE_I64);
    if (which == 6)
        prim_write_back(program, prim_store(program, x, NULL), x);
}

static void a_broken_rule_is_an_error_that_quotes_the_prim(void **state)
{
    (void)state;
    static const char *const messages[] = {
        "= add %0, %2: its types do not fit",
        "= add %0, %1: its shapes do not fit",
        "f32[25] = reshape %0: its shapes do not fit",
        "from 2 by 2: its shapes do not fit",
        "= concat %0, %1 along 0: its shapes do not fit",
        "i64[4, 6] = bitcast %0: its types do not fit",
        "it writes what is not an input",
    };
    for (int which = 0; which < (int)COUNT_OF(messages); which++) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct error err;
        break_a_rule(trial, which);
        assert_false(program_verify(trial->program, &err));
        assert_contains(err.message, messages[which]);
    }
}

static void random_programs_keep_the_rules(void **state)
{
    (void)state;
    for (uint32_t seed = 1; seed <= 200; seed++) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct error err = { 0 };
        trial_randomise(trial, seed, 60);
        assert_ok(program_verify(trial->program, &err), err);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_has_a_row),
        cmocka_unit_test(a_program_prints_a_line_for_each_prim),
        cmocka_unit_test(a_broken_rule_is_an_error_that_quotes_the_prim),
        cmocka_unit_test(random_programs_keep_the_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
