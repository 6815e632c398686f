/* Inferred types, errors and host ops. tests/torch checks values against eager. */
#include "daemon/graph/passes/lower.h"
#include "shared/scope.h"
#include "tests/support/prepared.h"

#define INPUTS                                                                               \
    "x: \"f32[3, 4]\", h: \"bf16[4]\", i: \"i32[3, 1]\", d: \"f64[]\", r: \"f32[s0, s1]\", " \
    "n: \"Sym(s0)\", q: \"f8e4m3fn[3, 4]\""

/* `body` ends with the node y. */
static const char *graph_text(struct sandbox *box, const char *body)
{
    return sandbox_printf(box, GRAPH(INPUTS, "%s" LINE("return (y,)")), body);
}

static const char *call_text(struct sandbox *box, const char *call)
{
    return graph_text(box, sandbox_printf(box, ATEN("y", "%s"), call));
}

static void types_are_inferred(void **state)
{
    static const char *const cases[][2] = {
        { "add.Tensor(h, i)", "bf16[3, 4]" },
        { "mul.Tensor(h, d)", "bf16[4]" },
        { "mul.Tensor(i, d)", "f64[3, 1]" },
        { "add.Tensor(i, 0.5)", "f32[3, 1]" },
        { "sum(i, [0])", "i64[1]" },
        { "lt.Scalar(r, n)", "b8[s0, s1]" },
        { "t.default(r)", "f32[s1, s0][1, s1]" },
        { "view.default(r, [-1])", "f32[s0*s1]" },
        { "cat.default([r, r], 1)", "f32[s0, 2*s1]" },
        { "slice.Tensor(x, 1, 1, 9223372036854775807, 2)", "f32[3, 2][4, 2]" },
        { "expand.default(h, [n, -1])", "bf16[s0, 4][0, 1]" },
        { "arange.default(n)", "i64[s0]" },
        { "sym_numel.default(r)", "Sym(s0*s1)" },
        { "index.Tensor(q, [i])", "f8e4m3fn[3, 1, 4]" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct graph *graph =
            PREPARED(*state, call_text(*state, cases[i][0]), .joint = false);
        assert_string_equal(type_text(graph, graph_find(graph, "y")->type), cases[i][1]);
    }
}

static void errors_name_the_node_and_the_cause(void **state)
{
    static const char *const cases[][2] = {
        { "mm.default(x, x)", "the second operand has sizes [3, 4], and must have [4, 4]" },
        { "add.Tensor(x, [1])", "other must be Tensor, not a list" },
        { "add.Tensor(x)", "other is missing" },
        { "sin.default(x, x)", "there are more than 1 positional arguments" },
        { "sum.dim_IntList(x, [2])", "dimension 2 is out of range for rank 2" },
        { "permute.default(x, [0, -2])", "dimension 0 is given twice" },
        { "view.default(x, [5, -1])", "sizes [3, 4] cannot be viewed as [5, -1]" },
        { "select.int(x, 0, 3)", "are out of range for dimension 0 of size 3" },
        { "as_strided.default(x, [4, 4], [4, 1])", "reaches past the 12 elements" },
        { "bitwise_and.Tensor(x, i)", "it is not defined for f32" },
        { "add_.Tensor(i, 0.5)", "a result of type f32 cannot be written to i32" },
        { "gelu.default(x, approximate = 'fast')", "approximate must be none or tanh" },
        { "index_select.default(x, 0, h)", "an index must be i32 or i64" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *message = REFUSAL(*state, call_text(*state, cases[i][0]), .joint = false);
        assert_contains(message, "line 3, column 9: node y: aten.");
        assert_contains(message, cases[i][1]);
    }
}

static void stated_types_are_checked(void **state)
{
    static const char *const wrong[] = { "f32[4, 3]", "f64[3, 4]", "f32[12]", "Sym(s0)" };
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        const char *body = sandbox_printf(*state, ATEN("y: \"%s\"", "sin.default(x)"), wrong[i]);
        assert_contains(
            REFUSAL(*state, graph_text(*state, body), .joint = false),
            sandbox_printf(*state, "is stated as %s, but the op gives f32[3, 4]", wrong[i]));
    }
    assert_contains(
        REFUSAL(*state, call_text(*state, "linalg_matrix_exp.default(x)"), .joint = false),
        "the type of y must be stated");
}

/* The host ops and run-time checks of a graph, in order. */
static const char *effects_of(struct sandbox *box, const char *body, Pb__GraphSpec spec)
{
    const struct graph *graph = sandbox_graph(box, graph_text(box, body), spec);
    AUTO_PROGRAM struct program *program = program_new(graph);
    struct error err;
    assert_true(graph_lower(graph, program, &err));

    const char *effects = "";
    for (size_t i = 0; i < program->prims->len; i++) {
        const struct prim *prim = program->prims->pdata[i];
        if (prim->kind == PRIM_HOST || prim->kind == PRIM_CHECK || prim->kind == PRIM_ITEM)
            effects = sandbox_printf(box, "%s%s;", effects,
                                     prim->kind == PRIM_HOST    ? prim->call->target
                                     : prim->kind == PRIM_CHECK ? "check"
                                                                : "item");
    }
    return effects;
}
#define EFFECTS(body) effects_of(*state, body, SPEC(.joint = false))

static void what_only_a_run_can_tell_is_checked_then(void **state)
{
    assert_string_equal(EFFECTS(ATEN("y", "add.Tensor(r, r)")), "");
    assert_string_equal(EFFECTS(ATEN("y", "add.Tensor(r, h)")), "check;");
    assert_string_equal(EFFECTS(ATEN("y: \"f32[s0 - 1, s1]\"", "slice.Tensor(r, 0, 1)")), "check;");
    // clang-format off
    assert_string_equal(EFFECTS(
        ATEN("top", "max.default(i)")
        ATEN("count: \"Sym(u0)\"", "item.default(top)")
        LINE("enough = count >= 2")
        ATEN("assertion", "_assert_scalar.default(enough, 'too few')")
        ATEN("y", "mul.Tensor(x, count)")), "item;check;");
    // clang-format on
}

static void host_ops_keep_their_order(void **state)
{
    // clang-format off
    assert_string_equal(EFFECTS(
        LINE("printed = torch.ops.aten._print.default('first')")
        ATEN("noise", "rand.default([3, 4])")
        ATEN("narrow: \"f8e4m3fn[3, 4]\"", "_to_copy.default(noise, dtype = torch.float8_e4m3fn)")
        ATEN("both", "cat.default([narrow, q])")
        LINE("y: \"f32[6]\" = torch.ops.my.op.default(both)")),
        "aten._print.default;aten.rand.default;my.op.default;");
    // clang-format on
}

static void only_products_without_arithmetic_are_left_to_the_host(void **state)
{
#define ADDMM(from) \
    ATEN("w", "new_ones.default(" from ", [16, 16])") ATEN("y", "addmm.default(w, w, w)")
    assert_string_equal(EFFECTS(ADDMM("x")), "");
    assert_string_equal(EFFECTS(ADDMM("h")), "");
    assert_string_equal(EFFECTS(ADDMM("i")), "");
    assert_string_equal(EFFECTS(ATEN("t", "t.default(q)") ATEN("y", "mm.default(q, t)")),
                        "aten.mm.default;");
}

static void views_are_not_left_to_the_host(void **state)
{
    // clang-format off
    static const char body[] =
        ATEN("t", "t.default(x)")
        ATEN("flat", "reshape.default(t, [-1])")
        ATEN("sin", "sin.default(flat)")
        FROM("{'hot': 1}", 1, "y = sin.cos()")
        ATEN("y", "cos.default(sin)");
    // clang-format on
    char *only[] = { "hot" };
    assert_string_equal(effects_of(*state, body, SPEC(.n_only = 1, .only = only)),
                        "aten.reshape.default;aten.sin.default;");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(types_are_inferred),
        cmocka_unit_test(errors_name_the_node_and_the_cause),
        cmocka_unit_test(stated_types_are_checked),
        cmocka_unit_test(what_only_a_run_can_tell_is_checked_then),
        cmocka_unit_test(host_ops_keep_their_order),
        cmocka_unit_test(only_products_without_arithmetic_are_left_to_the_host),
        cmocka_unit_test(views_are_not_left_to_the_host),
    };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
