#include <math.h>

#include "daemon/graph/read/types.h"
#include "tests/support/support.h"

enum {
    SYMBOLS = 3,
    POINTS = 12,
    EXPRESSIONS = 40,
    ROUNDS = 400,
};

static const struct type *type_of(struct graph *graph, const char *text, bool of_input)
{
    struct error err;
    size_t fault;
    const struct type *type = type_read(type_reader_new(graph), text, of_input, &fault, &err);
    if (!type)
        fail_msg("%s: %s", text, err.message);
    return type;
}

static const struct size *size_of(struct graph *graph, const char *text)
{
    return type_of(graph, arena_printf(graph->arena, "Sym(%s)", text), false)->value;
}

static void equal_polynomials_are_one_pointer(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        { "(s0 + s1)*(s0 - s1)", "s0**2 - s1**2" },
        { "(6*s0*s1 + 3*s1)//(3*s1)", "2*s0 + 1" },
        { "(s0**2 - s1**2)//(s0 + s1)", "s0 - s1" },
        { "(2*s0 + 7)//2", "s0 + 3" },
        { "((s0 - 1)//2 + 1)//2", "(s0 + 1)//4" },
        { "(4*s0)//8", "s0//2" },
        { "Mod(4*s0 + 5, 4)", "1" },
        { "CeilToInt(IntTrueDiv(s0, 3))", "(s0 + 2)//3" },
        { "s0/2 + 1/2", "(s0 + 1)//2" },
        { "Min(s0, 9223372036854775807)", "s0" },
        { "Max(0, s0*s1)", "s1*s0" },
        { "Max(s0, s0 + 1)", "s0 + 1" },
        { "Eq(s0, s1 + 1)", "Eq(s1, s0 - 1)" },
        { "s0 >= 0", "True" },
        { "-7//2", "-4" },
        { "Mod(-7, 2) - Mod(7, -2)", "2" },
    };
    AUTO_GRAPH struct graph *graph = graph_new();
    type_of(graph, "f32[s0, s1]", true);
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        assert_string_equal(size_text(size_of(graph, pairs[i][0])),
                            size_text(size_of(graph, pairs[i][1])));
    assert_ptr_equal(size_of(graph, "s0*s1"), size_of(graph, "s1*s0"));
    assert_null(size_divide_exactly(size_of(graph, "s0*s1 + 1"), size_of(graph, "s0")));
}

/* An assertion on such a symbol must stay for the run. */
static void only_the_sizes_of_inputs_are_known_to_be_nonnegative(void **state)
{
    (void)state;
    AUTO_GRAPH struct graph *graph = graph_new();
    type_of(graph, "Sym(s5)", true);
    type_of(graph, "f32[u0]", false);
    assert_false(size_is_constant(size_of(graph, "s5 >= 0")));
    assert_false(size_is_constant(size_of(graph, "u0 >= 0")));
    assert_true(size_of(graph, "u0 + s5")->unbacked);
    assert_false(size_of(graph, "2*s5")->unbacked);
}

static void faults_are_errors(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "Sym(9223372036854775807 + 1)", "overflows" },
        { "f32[4294967296, 4294967296]", "overflows" },
        { "Sym((-9223372036854775807 - 1)//-1)", "overflows" },
        { "Sym(s0//0)", "divided by zero" },
        { "Sym((a + b + c + d + e + f + g + h)**60)", "too long" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_GRAPH struct graph *graph = graph_new();
        struct error err;
        size_t fault;
        assert_null(type_read(type_reader_new(graph), cases[i][0], false, &fault, &err));
        assert_contains(err.message, cases[i][1]);
    }
}

struct sample {
    const struct size *size;
    int64_t values[POINTS];
};

static bool compute(enum size_kind kind, int64_t a, int64_t b, int64_t *result)
{
    if ((kind == SIZE_FLOORDIV || kind == SIZE_MOD) && b == 0)
        return false;
    int64_t quotient = b ? (int64_t)floor((double)a / (double)b) : 0;
    const int64_t results[] = {
        [SIZE_ADD] = a + b,         [SIZE_MUL] = a * b,
        [SIZE_FLOORDIV] = quotient, [SIZE_MOD] = a - quotient * b,
        [SIZE_MINIMUM] = MIN(a, b), [SIZE_MAXIMUM] = MAX(a, b),
        [SIZE_EQ] = a == b,         [SIZE_LT] = a < b,
    };
    *result = results[kind];
    return llabs(*result) < 10000;
}

struct point {
    const struct sample *symbols;
    size_t index;
};

static const struct size *value_at(const struct size *symbol, void *context)
{
    const struct point *point = context;
    return size_constant(symbol->pool, point->symbols[symbol->value].values[point->index]);
}

static void check_sample(struct graph *graph, const struct sample *samples,
                         const struct sample *sample)
{
    for (size_t i = 0; i < POINTS; i++) {
        struct point point = { samples, i };
        int64_t value = size_substitute(graph->sizes, sample->size, value_at, &point)->value;
        if (value != sample->values[i] || value < sample->size->low || value > sample->size->high)
            fail_msg("%s is %ld, not %ld, or out of its bounds", size_text(sample->size), value,
                     sample->values[i]);
    }
    assert_string_equal(size_text(size_of(graph, size_text(sample->size))),
                        size_text(sample->size));
}

static void start_samples(struct graph *graph, GRand *random, struct sample *samples, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        int64_t constant = g_rand_int_range(random, -6, 9);
        samples[i].size = i < SYMBOLS
                              ? size_symbol(graph->sizes, arena_printf(graph->arena, "s%zu", i))
                              : size_constant(graph->sizes, constant);
        if (i > 0 && i < SYMBOLS)
            size_assume_nonnegative(samples[i].size);
        for (size_t p = 0; p < POINTS; p++)
            samples[i].values[p] =
                i < SYMBOLS ? g_rand_int_range(random, i == 0 ? -9 : 0, 12) : constant;
    }
}

static void simplifying_keeps_values_and_text_reads_back(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < ROUNDS; round++) {
        AUTO_GRAPH struct graph *graph = graph_new();
        struct sample samples[EXPRESSIONS];
        size_t count = SYMBOLS + 5;
        start_samples(graph, random, samples, count);
        while (count < EXPRESSIONS) {
            const struct sample *a = &samples[g_rand_int_range(random, 0, count)];
            const struct sample *b = &samples[g_rand_int_range(random, 0, count)];
            enum size_kind kind = g_rand_int_range(random, SIZE_ADD, SIZE_LT + 1);
            bool defined = a->size->weight + b->size->weight < 40;
            for (size_t p = 0; p < POINTS; p++)
                defined &= compute(kind, a->values[p], b->values[p], &samples[count].values[p]);
            if (defined) {
                samples[count].size = size_apply(kind, a->size, b->size);
                check_sample(graph, samples, &samples[count++]);
            }
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(equal_polynomials_are_one_pointer),
        cmocka_unit_test(only_the_sizes_of_inputs_are_known_to_be_nonnegative),
        cmocka_unit_test(faults_are_errors),
        cmocka_unit_test(simplifying_keeps_values_and_text_reads_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
