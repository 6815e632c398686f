/* The kinds of loop and access that only some shapes get, against the interpreter. A symbolic size
 * is taken to be large, so a small run has all the loops of a large one. */
#include "tests/support/prims.h"
#include "tests/support/support.h"

static const struct size *constant(struct trial *trial, int64_t value)
{
    return size_constant(trial->graph->sizes, value);
}

static struct prim *numbered_input(struct trial *trial, enum dtype dtype, const struct size *rows,
                                   const struct size *columns)
{
    struct shape shape = { 2, (const struct size *[]){ rows, columns } };
    struct prim *input = trial_input(trial, dtype, shape, NULL);
    for (size_t i = trial_count(trial, shape); i-- > 0;)
        trial_values(trial, input)[i] = i * 7 % 101;
    return input;
}

static struct prim *transposed(struct trial *trial, struct prim *x)
{
    return prim_permute(trial->program, x, (const size_t[]){ 1, 0 });
}

static const struct size *seemingly_long(struct trial *trial, int64_t value)
{
    return size_mul(trial_symbol(trial, value), trial_symbol(trial, 1));
}

static void check_everywhere(struct trial *trial, const char *const *words)
{
    for (const struct toolchain *toolchain = test_toolchains(); toolchain->target; toolchain++)
        trial_check(trial, toolchain);
    const Pb__Plan *plan = trial_plan(trial, "avx512");
    g_autoptr(GString) code = g_string_new(NULL);
    for (size_t i = 0; i < plan->n_units; i++)
        g_string_append(code, plan->units[i]);
    for (; *words; words++)
        assert_contains(code->str, *words);
}
#define CHECK_EVERYWHERE(trial, ...) check_everywhere(trial, (const char *[]){ __VA_ARGS__, NULL })

static void short_rows_are_shuffled(void **state)
{
    (void)state;
    static const struct {
        enum dtype dtype;
        int64_t width;
    } cases[] = { { DTYPE_F64, 2 }, { DTYPE_U8, 3 }, { DTYPE_BF16, 5 }, { DTYPE_F32, 7 } };
    AUTO_TRIAL struct trial *trial = trial_new();
    const struct size *length = seemingly_long(trial, 307);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        const struct size *width = constant(trial, cases[i].width);
        trial_output(trial,
                     transposed(trial, numbered_input(trial, cases[i].dtype, length, width)));
        trial_output(trial,
                     transposed(trial, numbered_input(trial, cases[i].dtype, width, length)));
    }
    CHECK_EVERYWHERE(trial, "load_every_7_f32x16(", "store_every_3_u8x16(", "store_every_2_f64x8(");
}

static void strands_read_tiles_and_leave_a_rest(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct program *program = trial->program;
    const struct size *rows = trial_symbol(trial, 29), *columns = trial_symbol(trial, 341);
    struct prim *x = numbered_input(trial, DTYPE_F32, rows, columns);
    struct prim *y = transposed(trial, numbered_input(trial, DTYPE_F32, columns, rows));
    for (size_t i = 0; i < 3; i++)
        y = prim_scalar(program, SCALAR_SQRT, prim_scalar(program, SCALAR_MUL, y, y, NULL), NULL,
                        NULL);
    trial_output(trial, prim_scalar(program, SCALAR_ADD, x, y, NULL));
    CHECK_EVERYWHERE(trial, "transpose_f32x16(", "at1 + 48) - at1_start", "store_first_f32x16(");
}

static void narrow_columns_are_summed_in_registers(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct prim *x =
        numbered_input(trial, DTYPE_I32, seemingly_long(trial, 307), constant(trial, 37));
    trial_output(trial, prim_reduce(trial->program, x, COMBINE_SUM, 1));
    CHECK_EVERYWHERE(trial, "count) + running_");
}

static void a_reduction_of_a_constant_has_the_lanes_of_its_type(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct prim *x = prim_real(trial->program, DTYPE_F64, SHAPE(trial, 35), 2);
    trial_output(trial, prim_reduce(trial->program, x, COMBINE_MIN, 1));
    CHECK_EVERYWHERE(trial, "fold_min_f64x8(");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(short_rows_are_shuffled),
        cmocka_unit_test(strands_read_tiles_and_leave_a_rest),
        cmocka_unit_test(narrow_columns_are_summed_in_registers),
        cmocka_unit_test(a_reduction_of_a_constant_has_the_lanes_of_its_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
