/* What generated code computes at the edges: accuracy, rounding, NaN and run-time errors. */
#include <float.h>
#include <math.h>

#include "shared/scope.h"
#include "tests/support/prims.h"
#include "tests/support/support.h"

#define FOR_EACH_TOOLCHAIN(toolchain)                                                  \
    for (const struct toolchain *(toolchain) = test_toolchains(); (toolchain)->target; \
         (toolchain)++)

static struct prim *input_of(struct trial *trial, enum dtype dtype, const number *values,
                             size_t count)
{
    struct prim *input = trial_input(trial, dtype, SHAPE(trial, (int64_t)count), NULL);
    memcpy(trial_values(trial, input), values, count * sizeof *values);
    return input;
}

#define INPUT(trial, dtype, ...) \
    input_of(trial, dtype, (const number[]){ __VA_ARGS__ }, COUNT_OF(((number[]){ __VA_ARGS__ })))

static struct prim *binary(struct trial *trial, enum scalar_op op, struct prim *a, struct prim *b)
{
    return prim_scalar(trial->program, op, a, b, NULL);
}

static double sigmoid(double x)
{
    return x < -log(FLT_MAX) ? 0 : 1 / (1 + exp(-x)); /* eager's e^-x overflows too */
}

static double rsqrt(double x)
{
    return 1 / sqrt(x);
}

/* The bounds of the inlined functions are those in docs/codegen.md. */
static const struct {
    enum scalar_op op;
    double (*exact)(double);
    double ulps;
} functions[] = {
    { SCALAR_EXP, exp, 1.5 },   { SCALAR_SIGMOID, sigmoid, 3 }, { SCALAR_TANH, tanh, 3 },
    { SCALAR_ERF, erf, 6 },     { SCALAR_LOG, log, 1.5 },       { SCALAR_RSQRT, rsqrt, 1.5 },
    { SCALAR_SQRT, sqrt, 0.5 }, { SCALAR_EXPM1, expm1, 2.5 },   { SCALAR_SIN, sin, 1 },
    { SCALAR_ASINH, asinh, 2 }, { SCALAR_COSH, cosh, 2 },       { SCALAR_FLOOR, floor, 0 },
    { SCALAR_CEIL, ceil, 0 },   { SCALAR_TRUNC, trunc, 0 },     { SCALAR_ROUND, rint, 0 },
    { SCALAR_ABS, fabs, 0 },    { SCALAR_LOG1P, log1p, 2.5 },   { SCALAR_SINH, sinh, 2 },
    { SCALAR_ACOSH, acosh, 2 },
};

static float float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double error_in_ulps(number actual, double exact)
{
    float nearest = (float)exact;
    if (!isfinite(nearest) || !isfinite(actual))
        return actual == nearest || (isnan(actual) && isnan(nearest)) ? 0 : INFINITY;
    if (exact == 0 && !signbit(actual) != !signbit(exact))
        return INFINITY;
    int exponent;
    frexp(exact, &exponent);
    return (double)fabsl(actual - exact) / ldexp(1, MAX(exponent, FLT_MIN_EXP) - FLT_MANT_DIG);
}

/* Half of them from all the floats, and half from where the functions bend. */
static struct prim *sample_floats(struct trial *trial, size_t count)
{
    static const number special[] = { 0,         -0.0,    INFINITY,     -INFINITY,
                                      NAN,       1,       -1,           FLT_MAX,
                                      -FLT_MAX,  FLT_MIN, FLT_TRUE_MIN, 88.72283F,
                                      88.72284F, -103.9F, 0.5,          2.5 };
    g_autoptr(GRand) rand = g_rand_new_with_seed(1);
    struct prim *x = trial_input(trial, DTYPE_F32, SHAPE(trial, (int64_t)count), NULL);
    number *values = trial_values(trial, x);
    for (size_t i = 0; i < count; i++)
        values[i] = i < COUNT_OF(special) ? special[i]
                    : i % 2               ? float_of_bits(g_rand_int(rand))
                                          : (float)g_rand_double_range(rand, -10, 10);
    return x;
}

static void functions_stay_within_their_bounds(void **state)
{
    (void)state;
    const char *samples = getenv("COMPILED_TEST_SAMPLES");
    size_t count = samples ? strtoul(samples, NULL, 10) : 30001;
    FOR_EACH_TOOLCHAIN (toolchain) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct prim *x = sample_floats(trial, count);
        for (size_t f = 0; f < COUNT_OF(functions); f++)
            trial_output(trial, binary(trial, functions[f].op, x, NULL));
        struct replay replay = trial_run(trial, toolchain);

        for (size_t f = 0; f < COUNT_OF(functions); f++)
            for (size_t i = 0; i < count; i++) {
                double argument = (double)replay.inputs[0][i];
                double error = error_in_ulps(replay.outputs[f][i], functions[f].exact(argument));
                if (error > functions[f].ulps)
                    fail_msg("%s: %s(%.9g) is %.9Lg, off by %g ulp", toolchain->target,
                             scalar_def(functions[f].op)->name, argument, replay.outputs[f][i],
                             error);
            }
    }
}

static void remainders_are_exact(void **state)
{
    (void)state;
    enum {
        COUNT = 4000
    };
    FOR_EACH_TOOLCHAIN (toolchain) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct prim *a = sample_floats(trial, COUNT), *b = sample_floats(trial, COUNT);
        number *divisors = trial_values(trial, b);
        for (size_t i = 0; i < COUNT; i++)
            divisors[i] = i < 64 ? divisors[(i + 16) * 2 % 67]
                                 : ldexpf((float)divisors[i], -(int)(i / 128)) * 0.7F;
        trial_output(trial, binary(trial, SCALAR_FMOD, a, b));
        struct replay replay = trial_run(trial, toolchain);
        for (size_t i = 0; i < COUNT; i++) {
            double exact = fmod((double)replay.inputs[0][i], (double)replay.inputs[1][i]);
            assert_true(error_in_ulps(replay.outputs[0][i], exact) == 0);
        }
    }
}

static void large_integers_divide_exactly(void **state)
{
    (void)state;
    FOR_EACH_TOOLCHAIN (toolchain) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct prim *a = trial_input(trial, DTYPE_I64, SHAPE(trial, 62, 16), NULL);
        struct prim *b = trial_input(trial, DTYPE_I64, SHAPE(trial, 62, 16), NULL);
        for (int i = 0; i < 62 * 16; i++) {
            trial_values(trial, a)[i] = ldexpl(i % 2 ? -1 : 1, i / 16) - i % 3;
            int divisor = 1 + i % 16 / 4 * 3;
            trial_values(trial, b)[i] = i % 4 < 2 ? -divisor : divisor;
        }
        for (enum dtype dtype = DTYPE_I32; dtype <= DTYPE_I64; dtype++) {
            struct prim *x = prim_cast(trial->program, a, dtype);
            struct prim *y = prim_cast(trial->program, b, dtype);
            struct prim *results[] = { binary(trial, SCALAR_DIV, x, y),
                                       binary(trial, SCALAR_FMOD, x, y) };
            trial_output(trial, results[0]);
            trial_output(trial, results[1]);
        }
        trial_check(trial, toolchain);
    }
}

/* So that 1 + erf(x) and 1 + tanh(x), as in GELU, vanish. */
static void erf_and_tanh_reach_exactly_one(void **state)
{
    (void)state;
    FOR_EACH_TOOLCHAIN (toolchain) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct prim *x = INPUT(trial, DTYPE_F32, 9.5, -9.5, 11, -11, 1e4, -1e4, 0x1p100, -0x1p100);
        trial_output(trial, binary(trial, SCALAR_ERF, x, NULL));
        trial_output(trial, binary(trial, SCALAR_TANH, x, NULL));
        struct replay replay = trial_run(trial, toolchain);
        for (size_t i = 0; i < 16; i++)
            assert_true(replay.outputs[i / 8][i % 8] == (i % 2 ? -1 : 1));
    }
}

/* An op on vectors is inlined or SLEEF's; on scalars it is libm's. */
static void vectors_agree_with_scalars(void **state)
{
    (void)state;
    FOR_EACH_TOOLCHAIN (toolchain) {
        AUTO_TRIAL struct trial *trial = trial_new();
        for (enum dtype dtype = DTYPE_F32; dtype <= DTYPE_F64; dtype++) {
            struct prim *inputs[] = { trial_input(trial, dtype, (struct shape){ 0 }, NULL),
                                      trial_input(trial, dtype, SHAPE(trial, 16), NULL) };
            trial_values(trial, inputs[0])[0] = trial_values(trial, inputs[1])[0] = 0.625;
            for (size_t i = 0; i < 2 * (size_t)SCALAR_OP_COUNT; i++) {
                struct prim *x = inputs[i % 2];
                struct prim *y = prim_real(trial->program, dtype, prim_shape(x), 0.375);
                if (scalar_def(i / 2)->domain != DOMAIN_BITS && i / 2 != SCALAR_SELECT)
                    trial_output(trial, prim_scalar(trial->program, i / 2, x, y, x));
            }
        }
        number **results = trial_run(trial, toolchain).outputs;
        for (size_t i = 0; i < trial->plan->n_outputs; i += 2)
            if (!isnan(results[i][0]) != !isnan(results[i + 1][0]) ||
                fabsl(results[i][0] - results[i + 1][0]) > 5e-7)
                fail_msg("%s, output %zu: %Lg and %Lg", toolchain->target, i, results[i][0],
                         results[i + 1][0]);
    }
}

static bool is_same(number a, number b)
{
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

/* Finds the nearest by arithmetic, not by bits. */
static number nearest_half(enum dtype dtype, number x)
{
    int digits = dtype == DTYPE_F16 ? 11 : 8;
    int lowest = dtype == DTYPE_F16 ? -13 : -125;
    int exponent;
    frexpl(x, &exponent);
    number step = ldexpl(1, MAX(exponent, lowest) - digits);
    number nearest = rintl(x / step) * step;
    return fabsl(nearest) >= ldexpl(1, 3 - lowest) ? copysignl(INFINITY, x) : nearest;
}

/* Floats at and beside every point that is halfway between two halves, with f32 and f64 lanes. */
static void casts_round_to_nearest_even(void **state)
{
    (void)state;
    enum {
        COUNT = 3 << 15
    };
    FOR_EACH_TOOLCHAIN (toolchain) {
        AUTO_TRIAL struct trial *trial = trial_new();
        for (size_t k = 0; k < 4; k++) {
            enum dtype half = k % 2 ? DTYPE_F16 : DTYPE_BF16;
            struct prim *x =
                trial_input(trial, k < 2 ? DTYPE_F32 : DTYPE_F64, SHAPE(trial, COUNT), NULL);
            uint32_t first = half == DTYPE_F16 ? 0x32800000 : 0;
            for (uint32_t i = 0; i < COUNT; i++)
                trial_values(trial, x)[i] = float_of_bits(
                    (first + (i / 3 * 3 << (k % 2 ? 12 : 15)) + i % 3 - 1) ^ (i / 3 & 2) << 30);
            struct prim *narrow = prim_cast(trial->program, x, half);
            trial_output(trial, narrow);
            trial_output(trial, prim_cast(trial->program, narrow, DTYPE_F32));
        }
        struct replay replay = trial_run(trial, toolchain);
        for (size_t k = 0; k < 8; k++)
            for (size_t i = 0; i < COUNT; i++) {
                number x = replay.inputs[k / 2][i];
                if (!is_same(replay.outputs[k][i], nearest_half(k & 2 ? DTYPE_F16 : DTYPE_BF16, x)))
                    fail_msg("%s, output %zu: %La gave %La", toolchain->target, k, x,
                             replay.outputs[k][i]);
            }
    }
}

static void a_half_product_equals_its_stored_value(void **state)
{
    (void)state;
    AUTO_TRIAL struct trial *trial = trial_new();
    struct prim *x = INPUT(trial, DTYPE_BF16, 129, 131, 255);
    struct prim *stored = INPUT(trial, DTYPE_BF16, 16640, 17152, 65024);
    trial_output(trial, binary(trial, SCALAR_EQ, binary(trial, SCALAR_MUL, x, x), stored));
    struct replay replay = trial_run(trial, test_toolchains());
    assert_true(replay.outputs[0][0] && replay.outputs[0][1] && replay.outputs[0][2]);
}

static void bits_survive_a_change_of_type(void **state)
{
    (void)state;
    FOR_EACH_TOOLCHAIN (toolchain) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct program *program = trial->program;
        trial_output(trial, prim_bitcast(program, INPUT(trial, DTYPE_F32, 1, -2), DTYPE_I32));
        trial_output(trial, prim_bitcast(program, INPUT(trial, DTYPE_BF16, 1, -2), DTYPE_I16));
        trial_output(trial, prim_bitcast(program, INPUT(trial, DTYPE_I16, 0x3c00, 1), DTYPE_F16));
        trial_output(trial, prim_bitcast(program, INPUT(trial, DTYPE_I8, -1), DTYPE_U8));
        number **bits = trial_run(trial, toolchain).outputs;
        assert_true(bits[0][0] == 0x3f800000 && bits[0][1] == -0x40000000);
        assert_true(bits[1][0] == 0x3f80 && bits[1][1] == -0x4000);
        assert_true(bits[2][0] == 1 && bits[2][1] == 0x1p-24 && bits[3][0] == 255);
    }
}

/* Row r has a NaN at position r, and the last row has none. */
static void nan_wins_wherever_it_is(void **state)
{
    (void)state;
    enum {
        WIDTH = 37
    };
    FOR_EACH_TOOLCHAIN (toolchain) {
        AUTO_TRIAL struct trial *trial = trial_new();
        struct prim *x = trial_input(trial, DTYPE_F32, SHAPE(trial, WIDTH + 1, WIDTH), NULL);
        for (size_t i = 0; i < (size_t)(WIDTH + 1) * WIDTH; i++)
            trial_values(trial, x)[i] = i / WIDTH == i % WIDTH ? NAN : (number)(i * 7 % 11) - 20;
        struct prim *zero = prim_integer(trial->program, DTYPE_F32, prim_shape(x), 0);
        for (enum combine combine = COMBINE_MAX; combine <= COMBINE_MIN; combine++) {
            trial_output(trial, binary(trial, combine_op(combine, DTYPE_F32), x, zero));
            trial_output(trial, binary(trial, combine_op(combine, DTYPE_F32), zero, x));
            trial_output(trial, prim_reduce(trial->program, x, combine, 1));
            trial_output(trial, prim_reduce(trial->program, x, combine, 2));
        }
        trial_output(trial, prim_arg_reduce(trial->program, x, COMBINE_MAX, 1));
        trial_check(trial, toolchain);
        for (size_t row = 0; row < WIDTH; row++)
            assert_true(
                trial_values(trial,
                             g_array_index(trial->program->outputs, struct port, 8).value)[row] ==
                row);
    }
}

/* Adding one constant over and over is the worst case: its errors do not cancel. */
static void long_sums_stay_accurate(void **state)
{
    (void)state;
    static const int64_t shapes[][3] = { { 1, 1 << 20, 2 },
                                         { 16, 1 << 16, 2 },
                                         { 1 << 16, 16, 1 } };
    AUTO_TRIAL struct trial *trial = trial_new();
    for (size_t k = 0; k < COUNT_OF(shapes); k++) {
        struct prim *x = trial_input(trial, DTYPE_F32, trial_shape(trial, shapes[k], 2), NULL);
        number *values = trial_values(trial, x);
        for (size_t i = 0; i < 1 << 20; i++)
            values[i] = 0.1F;
        trial_output(trial, prim_reduce(trial->program, x, COMBINE_SUM, shapes[k][2]));
    }
    struct replay replay = trial_run(trial, test_toolchains());
    for (size_t k = 0; k < COUNT_OF(shapes); k++) {
        number exact = (number)0.1F * shapes[k][shapes[k][2] - 1];
        assert_true(fabsl(replay.outputs[k][0] / exact - 1) < 1.3e-6);
    }
}

static const char *divide(enum scalar_op op, number divisor, const struct toolchain *toolchain)
{
    AUTO_TRIAL struct trial *trial = trial_new();
    struct prim *a = INPUT(trial, DTYPE_I32, INT32_MIN, -7, 7, 7, 9);
    trial_output(trial, binary(trial, op, a, INPUT(trial, DTYPE_I32, -1, 2, -2, 2, divisor)));
    if (divisor != 0)
        trial_check(trial, toolchain);
    return g_intern_string(trial_run(trial, toolchain).fault);
}

static void only_a_real_zero_divisor_is_an_error(void **state)
{
    (void)state;
    assert_null(divide(SCALAR_DIV, 3, test_toolchains()));
    assert_null(divide(SCALAR_FMOD, 3, test_toolchains()));
    assert_string_equal(divide(SCALAR_DIV, 0, test_toolchains()), "integer division by zero");
    assert_string_equal(divide(SCALAR_FMOD, 0, test_toolchains()), "integer division by zero");
}

static const char *look_up(int64_t length, number index, bool wrap, bool scatter)
{
    AUTO_TRIAL struct trial *trial = trial_new();
    const struct size *size = trial_symbol(trial, length);
    struct prim *table = trial_input(trial, DTYPE_I64, (struct shape){ 1, &size }, NULL);
    struct prim *indices = INPUT(trial, DTYPE_I64, 0, index, 0);
    trial_output(trial,
                 scatter ? prim_scatter(trial->program, table, &indices, indices, COMBINE_SUM, wrap)
                         : prim_gather(trial->program, table, &indices, wrap));
    return g_intern_string(trial_run(trial, test_toolchains()).fault);
}

static void an_index_out_of_range_is_an_error(void **state)
{
    (void)state;
    assert_null(look_up(5, -5, true, false));
    assert_string_equal(look_up(5, -6, true, false), "index out of range");
    assert_string_equal(look_up(5, -1, false, false), "index out of range");
    assert_string_equal(look_up(0, 0, false, false), "index out of range");
    assert_string_equal(look_up(5, 5, false, true), "index out of range");
    assert_string_equal(look_up(5, INT64_MAX, true, true), "index out of range");
}

static void a_requirement_fails_with_its_message(void **state)
{
    (void)state;
    for (int last = 0; last < 2; last++) {
        AUTO_TRIAL struct trial *trial = trial_new();
        prim_require(trial->program, INPUT(trial, DTYPE_BOOL, 1, 1, 1, 1, last), "*/ \"quoted\"");
        const char *fault = trial_run(trial, test_toolchains()).fault;
        assert_string_equal(fault ? fault : "none", last ? "none" : "*/ \"quoted\"");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_stay_within_their_bounds),
        cmocka_unit_test(erf_and_tanh_reach_exactly_one),
        cmocka_unit_test(vectors_agree_with_scalars),
        cmocka_unit_test(casts_round_to_nearest_even),
        cmocka_unit_test(a_half_product_equals_its_stored_value),
        cmocka_unit_test(bits_survive_a_change_of_type),
        cmocka_unit_test(remainders_are_exact),
        cmocka_unit_test(large_integers_divide_exactly),
        cmocka_unit_test(nan_wins_wherever_it_is),
        cmocka_unit_test(long_sums_stay_accurate),
        cmocka_unit_test(only_a_real_zero_divisor_is_an_error),
        cmocka_unit_test(an_index_out_of_range_is_an_error),
        cmocka_unit_test(a_requirement_fails_with_its_message),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
