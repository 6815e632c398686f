/* The runtime's arithmetic: half types, and Python's rules for sizes and numbers. */
#include <math.h>

#include "client/run/element.h"
#include "client/run/scalars.h"
#include "tests/support/support.h"

static uint16_t narrowed(enum dtype dtype, float value)
{
    uint16_t half;
    element_narrow(&value, dtype, &half, 1, 1);
    return half;
}

static double defined_value(unsigned bits, int fraction_bits)
{
    int exponent = bits >> fraction_bits, bias = (1 << (14 - fraction_bits)) - 1;
    unsigned fraction = bits % (1U << fraction_bits) + (exponent > 0 ? 1U << fraction_bits : 0);
    return ldexp(fraction, MAX(exponent, 1) - bias - fraction_bits);
}

static void check_half_type(enum dtype dtype, int fraction_bits, uint16_t infinity)
{
    for (uint16_t bits = 0; bits < infinity; bits++) {
        float value = defined_value(bits, fraction_bits);
        float midpoint = (value + defined_value(bits + 1, fraction_bits)) / 2;
        assert_true(element_real(dtype, &bits) == value);
        assert_int_equal(narrowed(dtype, -value), bits | 0x8000);
        assert_int_equal(narrowed(dtype, nextafterf(midpoint, 0)), bits);
        assert_int_equal(narrowed(dtype, midpoint), bits + bits % 2);
        assert_int_equal(narrowed(dtype, nextafterf(midpoint, INFINITY)), bits + 1);
    }
    assert_true(element_real(dtype, &infinity) == INFINITY);
    assert_int_equal(narrowed(dtype, INFINITY), infinity);
    assert_true(isnan(element_real(dtype, &(uint16_t){ narrowed(dtype, NAN) })));
}

static void test_halves_round_to_nearest_even(void **state)
{
    (void)state;
    check_half_type(DTYPE_F16, 10, 0x7c00);
    check_half_type(DTYPE_BF16, 7, 0x7f80);
}

#define OP(name) PB__SCALAR__OP__##name

/* Whole operands are integers. NaN stands for an error. */
static double evaluate(Pb__Scalar__Op op, double left, double right)
{
    Pb__Scalar scalars[] = { PB__SCALAR__INIT, PB__SCALAR__INIT, PB__SCALAR__INIT };
    bool is_real[3] = { left != trunc(left), right != trunc(right) };
    for (int i = 0; i < 2; i++) {
        scalars[i].op = is_real[i] ? OP(REAL) : OP(INTEGER);
        scalars[i].real = i == 0 ? left : right;
        scalars[i].integer = is_real[i] ? 0 : (int64_t)scalars[i].real;
    }
    scalars[2].op = op;
    scalars[2].right = 1;
    is_real[2] = scalar_gives_real(&scalars[2], is_real);
    union number values[3];
    struct scalars table = { (Pb__Scalar *[]){ &scalars[0], &scalars[1], &scalars[2] }, is_real,
                             values, (bool[3]){ 0 } };
    if (!scalars_need(&table, 2, NULL))
        return NAN;
    return is_real[2] ? values[2].real : (double)values[2].integer;
}

static void test_scalars_follow_python(void **state)
{
    (void)state;
    static const struct {
        Pb__Scalar__Op op;
        double left, right, result;
    } cases[] = {
        { OP(FLOOR_DIV), -7, 2, -4 },
        { OP(FLOOR_DIV), 7, -2, -4 },
        { OP(FLOOR_DIV), -6, 2, -3 },
        { OP(FLOOR_DIV), 1, 0.1, 9 },
        { OP(MOD), -7, 2, 1 },
        { OP(MOD), 7, -2, -1 },
        { OP(MOD), -7.5, 2, 0.5 },
        { OP(MOD), -0x1p63, -1, 0 },
        { OP(POW), -2, 63, -0x1p63 },
        { OP(POW), 4, 0.5, 2 },
        { OP(TRUE_DIV), 1, 4, 0.25 },
        { OP(ROUND), 2.5, 0, 2 },
        { OP(TRUNC), -2.5, 0, -2 },
        { OP(CEIL), 3, 0, 3 },
        { OP(LT), 2, 2.5, 1 },
        { OP(OR), 0, 5, 1 },
        { OP(MIN), 3, -1, -1 },
        { OP(MAX), 0.5, -1, 0.5 },
        { OP(FLOOR_DIV), 1, 0, NAN },
        { OP(FLOOR_DIV), -0x1p63, -1, NAN },
        { OP(MUL), 0x1p32, 0x1p31, NAN },
        { OP(POW), 2, 63, NAN },
        { OP(FLOOR), NAN, 0, NAN },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        double result = evaluate(cases[i].op, cases[i].left, cases[i].right);
        if (isnan(cases[i].result) ? !isnan(result) : result != cases[i].result)
            fail_msg("case %zu gives %g", i, result);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_halves_round_to_nearest_even),
        cmocka_unit_test(test_scalars_follow_python),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
