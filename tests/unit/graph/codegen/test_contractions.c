/* Contractions against the interpreter, with every operand ending at a page that cannot be read.
 * The targets share out the forms, unless COMPILED_TEST_SWEEP is above 1. */
#include <stdlib.h>

#include "daemon/graph/prim/contract.h"
#include "tests/support/prims.h"
#include "tests/support/support.h"

struct product {
    int64_t batch, rows, columns, depth;
    bool transposed; /* the right operand has its depth innermost */
    bool symbolic, frozen;
    bool alike; /* every sum has the same terms, which do not add up exactly */
};

static const struct contraction plain = { .batch_dim = 0, .column_dim = 2 };

static const struct size *constant(struct trial *trial, int64_t value)
{
    return size_constant(trial->graph->sizes, value);
}

static const struct size *extent(struct trial *trial, int64_t value, bool symbolic)
{
    return symbolic ? trial_symbol(trial, value) : constant(trial, value);
}

/* Integers from `least` on, in no short pattern. */
static struct prim *filled(struct trial *trial, struct prim *input, int least, int count)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(input->id);
    for (size_t i = trial_count(trial, prim_shape(input)); i-- > 0;)
        trial_values(trial, input)[i] = least + g_rand_int_range(random, 0, count);
    return input;
}

static struct prim *operand(struct trial *trial, enum dtype dtype, struct shape shape, bool frozen)
{
    struct prim *input =
        frozen ? trial_frozen_input(trial, dtype, shape) : trial_input(trial, dtype, shape, NULL);
    return filled(trial, input, dtype == DTYPE_U8 ? 0 : -3, dtype == DTYPE_U8 ? 256 : 7);
}

static struct prim *transposed(struct trial *trial, struct prim *batch)
{
    return prim_permute(trial->program, batch, (const size_t[]){ 0, 2, 1 });
}

/* Magnitudes that differ so much that the order of their sum shows. */
static void vary_along_depth(struct trial *trial, const struct prim *input, int64_t depth,
                             int64_t stride, int spread)
{
    for (int64_t i = (int64_t)trial_count(trial, prim_shape(input)); i-- > 0;) {
        int64_t k = i / stride % depth;
        trial_values(trial, input)[i] = (number)(k * 5 % 7 - 3) * (number)(1L << k * 11 % spread);
    }
}

static struct prim *less_its_first(struct trial *trial, struct prim *sums)
{
    struct prim *first = sums;
    for (size_t d = 0; d < sums->rank; d++)
        first = prim_slice(trial->program, first, d, constant(trial, 0), constant(trial, 1),
                           constant(trial, 1));
    return prim_scalar(trial->program, SCALAR_SUB, sums,
                       prim_expand(trial->program, first, prim_shape(sums)), NULL);
}

static void add_product(struct trial *trial, enum dtype left_type, enum dtype right_type,
                        struct product each)
{
    const struct size *batch = constant(trial, each.batch);
    const struct size *rows = extent(trial, each.rows, each.symbolic);
    const struct size *columns = extent(trial, each.columns, each.symbolic && !each.frozen);
    const struct size *depth =
        extent(trial, each.depth, each.symbolic && left_type == DTYPE_F32 && !each.frozen);
    const struct size *sizes[][3] = { { batch, rows, depth },
                                      { batch, depth, columns },
                                      { batch, columns, depth },
                                      { batch, rows, columns } };
    struct prim *left = operand(trial, left_type, (struct shape){ 3, sizes[0] }, false);
    struct prim *right =
        operand(trial, right_type, (struct shape){ 3, sizes[1 + each.transposed] }, each.frozen);
    if (each.alike) {
        vary_along_depth(trial, left, each.depth, 1, 29);
        vary_along_depth(trial, right, each.depth, each.transposed ? 1 : each.columns, 1);
    }
    right = each.transposed ? transposed(trial, right) : right;
    if (dtype_is_float(left_type))
        right = prim_cast(trial->program, right, left_type);
    struct prim *sums =
        prim_contract(trial->program, left, right, (struct shape){ 3, sizes[3] }, &plain);
    trial_output(trial, each.alike ? less_its_first(trial, sums) : sums);
}

/* Every tile's height, with a part of a vector at the end of both the depth and the columns. */
static void add_products(struct trial *trial, enum dtype left, enum dtype right)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        add_product(trial, left, right,
                    (struct product){ 2, transposed ? 7 : 3, 133, 76, .transposed = transposed });
        add_product(trial, left, right,
                    (struct product){ 1, 17, 67, 44, .transposed = transposed });
    }
    add_product(trial, left, right, (struct product){ 1, 5, 21, 12, .frozen = true });
}

static void add_f32(struct trial *trial)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        static const struct product products[] = {
            { 2, 7, 133, 75, .symbolic = true },  { 1, 101, 70, 19, .symbolic = true },
            { 1, 4, 2100, 17, .symbolic = true }, { 1, 19, 3, 401, .symbolic = true },
            { 1, 4, 197, 83, .alike = true },     { 1, 23, 133, 83, .alike = true },
        };
        for (size_t i = 0; i < G_N_ELEMENTS(products); i++) {
            struct product each = products[i];
            each.transposed = transposed;
            add_product(trial, DTYPE_F32, DTYPE_F32, each);
        }
    }
    add_product(trial, DTYPE_F32, DTYPE_F32,
                (struct product){ 2, 9, 70, 21, .symbolic = true, .frozen = true });
}

static void add_convolution(struct trial *trial, int64_t padding, bool taps_inside, bool symbolic)
{
    const struct size *one = constant(trial, 1), *two = constant(trial, 2);
    const struct size *side = extent(trial, 9, symbolic), *columns = constant(trial, 19);
    struct contraction slide = { .batch_dim = 1, .column_dim = 2, .taps_inside = taps_inside };
    slide.windows[3] = (struct window){ constant(trial, 3), two, one, constant(trial, padding) };
    slide.windows[4] = (struct window){ two, one, two, constant(trial, padding) };
    const struct size *image[] = { two, two, constant(trial, 5), constant(trial, 7), side };
    const struct size *result[] = { two, two, columns, constant(trial, 3 + padding),
                                    size_add_int(side, 2 * padding - 2) };
    struct prim *weight =
        taps_inside ? transposed(trial, operand(trial, DTYPE_F32, SHAPE(trial, 2, 19, 30), false))
                    : operand(trial, DTYPE_F32, SHAPE(trial, 2, 30, 19), !symbolic);
    trial_output(trial, prim_contract(trial->program,
                                      operand(trial, DTYPE_F32, (struct shape){ 5, image }, false),
                                      weight, (struct shape){ 5, result }, &slide));
}

static void add_f32_and_windows(struct trial *trial)
{
    add_f32(trial);
    add_convolution(trial, 0, false, false);
    add_convolution(trial, 1, false, true);
    add_convolution(trial, 2, true, false);
}

static void add_f64(struct trial *trial)
{
    add_products(trial, DTYPE_F64, DTYPE_F64);
}

static void add_bf16(struct trial *trial)
{
    add_products(trial, DTYPE_BF16, DTYPE_BF16);
    add_product(trial, DTYPE_BF16, DTYPE_BF16,
                (struct product){ 1, 7, 37, 35, .transposed = false });
    add_product(trial, DTYPE_BF16, DTYPE_BF16,
                (struct product){ 1, 7, 37, 35, .transposed = true });
}

static void add_f16(struct trial *trial)
{
    add_products(trial, DTYPE_F16, DTYPE_F16);
}

static void add_int8_weights(struct trial *trial)
{
    add_products(trial, DTYPE_BF16, DTYPE_I8);
}

static void add_bytes(struct trial *trial)
{
    add_products(trial, DTYPE_U8, DTYPE_I8);
}

static void add_nibbles_of(struct trial *trial, enum dtype dtype, int64_t few_rows)
{
    for (int64_t bytes = 16; bytes <= 32; bytes *= 2) {
        for (int64_t rows = few_rows; rows <= 17; rows += 17 - few_rows) {
            struct prim *left = operand(trial, dtype, SHAPE(trial, 1, rows, 160), false);
            struct prim *blocks =
                operand(trial, DTYPE_U8, SHAPE(trial, 1, 96 / bytes, 160, bytes), false);
            struct prim *scales = operand(trial, dtype, SHAPE(trial, 5, 192, 2), false);
            trial_output(trial, prim_contract_nibbles(trial->program, left, blocks, scales));
        }
    }
}

static void add_nibbles(struct trial *trial)
{
    add_nibbles_of(trial, DTYPE_F16, 7);
}

static void add_levels(struct trial *trial)
{
    struct program *program = trial->program;
    struct shape groups = SHAPE(trial, 2, 21, 3, 32), each = SHAPE(trial, 2, 21, 3, 1);
    struct prim *levels = prim_cast(program, operand(trial, DTYPE_I8, groups, false), DTYPE_BF16);
    struct prim *zeros = prim_cast(program, operand(trial, DTYPE_I8, each, false), DTYPE_BF16);
    struct prim *weight = prim_scalar(
        program, SCALAR_MUL,
        prim_scalar(program, SCALAR_SUB, levels, prim_expand(program, zeros, groups), NULL),
        prim_expand(program, operand(trial, DTYPE_BF16, each, false), groups), NULL);
    weight = transposed(trial, prim_reshape(program, weight, SHAPE(trial, 2, 21, 96)));
    for (int64_t rows = 7; rows <= 17; rows += 10) {
        struct prim *left = operand(trial, DTYPE_BF16, SHAPE(trial, 2, rows, 96), false);
        struct prim *sums = prim_contract(program, left, weight, SHAPE(trial, 2, rows, 21), &plain);
        assert_true(contraction_has_levels(sums));
        trial_output(trial, sums);
    }
}

static void check(void (*add)(struct trial *), const struct toolchain *toolchain)
{
    AUTO_TRIAL struct trial *trial = trial_new();
    trial->program->arithmetic = target_find(toolchain->target, NULL)->backend.arithmetic;
    add(trial);
    trial_check(trial, toolchain);
}

static bool is_sweep(void)
{
    const char *sweep = getenv("COMPILED_TEST_SWEEP");
    return sweep && strtol(sweep, NULL, 10) > 1;
}

static void every_form_matches_the_interpreter(void **state)
{
    (void)state;
    static void (*const forms[])(struct trial *) = {
        add_nibbles, add_f32_and_windows, add_bytes, add_f64, add_levels, add_bf16,
        add_f16,     add_int8_weights,
    };
    size_t count = 1;
    while (test_toolchains()[count].target)
        count++;
    for (size_t form = 0; form < G_N_ELEMENTS(forms); form++) {
        for (size_t i = 0; i < count; i++) {
            if (!is_sweep() && i != form % count)
                continue;
            print_message("form %zu, %s\n", form, test_toolchains()[i].target);
            check(forms[form], &test_toolchains()[i]);
        }
    }
}

static void add_pairs_and_quads(struct trial *trial)
{
    add_bf16(trial);
    add_int8_weights(trial);
    add_nibbles_of(trial, DTYPE_BF16, 2);
    add_levels(trial);
    add_bytes(trial);
}

static void pairs_and_quads_match_the_interpreter(void **state)
{
    (void)state;
    const struct toolchain toolchain = { "avx512_bf16", "cc", NULL };
    if (test_toolchains()->emulator || !target_runs_here(target_find(toolchain.target, NULL)))
        skip();
    check(add_pairs_and_quads, &toolchain);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_matches_the_interpreter),
        cmocka_unit_test(pairs_and_quads_match_the_interpreter),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
