/* What the halves of a joint graph save, compute again and say of themselves. */
#include "tests/support/prepared.h"

#define FORWARD .half = PB__GRAPH_SPEC__HALF__FORWARD
#define BACKWARD .half = PB__GRAPH_SPEC__HALF__BACKWARD
#define REQUIRES_GRAD(...)                                  \
    .requires_grad = (protobuf_c_boolean[]){ __VA_ARGS__ }, \
    .n_requires_grad = sizeof((protobuf_c_boolean[]){ __VA_ARGS__ }) / sizeof(protobuf_c_boolean)
#define TANGENT(output) .tangents = (uint32_t[]){ output }, .n_tangents = 1

// clang-format off
static const char gated[] = GRAPH("x: \"f32[8, 16]\", v: \"f32[16, 16]\", w: \"f32[16, 16]\"",
    FROM("{'layer': 1}", 1, "h = x @ v")
    ATEN("h", "mm.default(x, v)")
    FROM("{'layer': 2}", 2, "a = silu(h)")
    ATEN("a", "silu.default(h)")
    FROM("{'layer': 3}", 3, "y = (a * x) @ w")
    ATEN("product", "mul.Tensor(a, x)")
    ATEN("y", "mm.default(product, w)")
    FROM("{'layer': 4}", 4, "return a.sum(), y")
    ATEN("loss", "sum.default(a)")
    LINE("return (loss, y)"));
// clang-format on

static const char *inputs_of(struct sandbox *box, const struct graph *graph)
{
    GString *names = g_string_new(NULL);
    for (size_t i = 0; node_is_input(graph->nodes[i]); i++)
        g_string_append_printf(names, "%s ", graph->nodes[i]->name);
    return sandbox_own(box, g_string_free(names, false), g_free);
}

static void elementwise_values_are_computed_again(void **state)
{
    const struct graph *forward = PREPARED(*state, gated, FORWARD);
    assert_contains(sandbox_printed(*state, forward), "return (loss, y, h, product)");
    assert_string_equal(forward->call_spec,
                        "{\"outputs\":2,\"changed\":[],\"same\":[],\"shared\":[],"
                        "\"differentiable\":[3,4],\"tangents\":[3],\"numbers\":[],"
                        "\"tensors\":[0,1,2,5,6]}");

    const struct graph *backward = PREPARED(*state, gated, BACKWARD, TANGENT(1));
    assert_string_equal(inputs_of(*state, backward), "x v w h product tangents_2 ");
    const struct node *again = only_call(backward, "aten.silu.default");
    assert_true(again->meta.backward);
    assert_contains(again->meta.stack_trace, "a = silu(h)");
    assert_contains(sandbox_annotations(*state, backward), "silu {'layer': 2}");
}

static void the_loss_alone_is_the_likely_tangent(void **state)
{
    const struct graph *backward = PREPARED(*state, gated, BACKWARD);
    assert_string_equal(inputs_of(*state, backward), "x v w h product tangents_1 ");
    assert_int_equal(graph_output(backward)->args[2].kind, ARG_NONE);
    assert_contains(REFUSAL(*state, gated, BACKWARD, TANGENT(2)), "nothing to differentiate");
}

static void only_what_is_asked_for_is_saved(void **state)
{
    const struct graph *backward =
        PREPARED(*state, gated, BACKWARD, TANGENT(1), REQUIRES_GRAD(false, false, true));
    assert_string_equal(inputs_of(*state, backward), "product tangents_1 ");
    assert_contains(REFUSAL(*state, gated, FORWARD, REQUIRES_GRAD(true)),
                    "requires_grad has 1 entries, but the graph 3 inputs");
}

static void a_tensor_that_only_gives_sizes_is_not_saved(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[s0, 2, 4, 4]\"",
        ATEN("h", "cumsum.default(x, 1)")
        ATEN("y", "avg_pool2d.default(h, [2, 2])")
        LINE("return (y,)"));
    // clang-format on
    assert_string_equal(inputs_of(*state, PREPARED(*state, text, BACKWARD)), "size_s0 tangents_1 ");
}

static void random_numbers_are_never_drawn_again(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[8]\"",
        LINE("noise: \"f32[8]\" = torch.ops.aten.rand_like.default(x)")
        ATEN("y", "mul.Tensor(x, noise)")
        LINE("return (y,)"));
    // clang-format on
    assert_string_equal(inputs_of(*state, PREPARED(*state, text, BACKWARD)), "noise tangents_1 ");
}

static void an_image_keeps_the_layout_of_kernels(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[2, 32, 5, 5]\", w: \"f32[32, 32, 3, 3]\"",
        ATEN("h", "conv2d.default(x, w, None, [1, 1], [1, 1])")
        ATEN("y", "sin.default(h)")
        LINE("return (y,)"));
    // clang-format on
    const struct graph *backward = PREPARED(*state, text, BACKWARD);
    assert_string_equal(type_text(backward, graph_find(backward, "h")->type),
                        "f32[2, 32, 5, 5][800, 1, 160, 32]");
}

static void aliases_and_changes_are_described(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[4]\", state: \"f32[4]\"",
        ATEN("y", "exp.default(x)")
        ATEN("head", "slice.Tensor(y, 0, 0, 2)")
        ATEN("add_", "add_.Tensor(state, y)")
        LINE("return (y, y, head, add_)"));
    // clang-format on
    assert_string_equal(PREPARED(*state, text, FORWARD)->call_spec,
                        "{\"outputs\":4,\"changed\":[[6,1]],\"same\":[[3,2],[5,1]],"
                        "\"shared\":[[4,2],[7,2]],\"differentiable\":[2,4,6],"
                        "\"tangents\":[2,4,6],\"numbers\":[],\"tensors\":[7]}");
}

static void only_a_backward_that_reaches_it_needs_an_ops_gradient(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[3]\"",
        FROM("{}", 7, "y = my_op(x)")
        LINE("y: \"f32[3]\" = torch.ops.my.op.default(x)")
        ATEN("z", "sin.default(x)")
        LINE("return (y, z)"));
    // clang-format on
    assert_non_null(PREPARED(*state, text, FORWARD));
    assert_non_null(PREPARED(*state, text, BACKWARD, TANGENT(1)));
    assert_contains(REFUSAL(*state, text, BACKWARD),
                    "line 5, column 9: node y: my.op.default: no gradient is known");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elementwise_values_are_computed_again),
        cmocka_unit_test(the_loss_alone_is_the_likely_tangent),
        cmocka_unit_test(only_what_is_asked_for_is_saved),
        cmocka_unit_test(a_tensor_that_only_gives_sizes_is_not_saved),
        cmocka_unit_test(random_numbers_are_never_drawn_again),
        cmocka_unit_test(an_image_keeps_the_layout_of_kernels),
        cmocka_unit_test(aliases_and_changes_are_described),
        cmocka_unit_test(only_a_backward_that_reaches_it_needs_an_ops_gradient),
    };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
