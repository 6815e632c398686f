/* The nodes and metadata of joint graphs. tests/torch checks their values against autograd. */
#include "tests/support/prepared.h"

#define STAGE_AND_BUCKET "{'pp_stage': 0, 'bucket': 0}"
#define STREAM "{'cuda_stream': 2, 'bucket': 1}"

// clang-format off
static const char scopes[] = GRAPH("x: \"f32[10]\"",
    FROM(STAGE_AND_BUCKET, 1, "y = x.sin()")
    ATEN("sin", "sin.default(x)")
    FROM("{'pp_stage': 0}", 2, "y = y - 2")
    ATEN("sub", "sub.Tensor(sin, 2)")
    FROM(STREAM, 3, "z = y * 2")
    ATEN("mul", "mul.Tensor(sub, 2)")
    FROM(STREAM, 4, "return z / 3, z")
    ATEN("div", "div.Tensor(mul, 3)")
    LINE("return (div, mul)"));

static const char layers[] = GRAPH(
    "n: \"Sym(s0)\", x: \"f32[s0, 3, 4]\", w: \"f32[4, 4]\", b: \"f32[4]\", labels: \"i64[s0, 4]\"",
    FROM("{'layer': 1}", 1, "h = linear(x, w, b)")
    ATEN("hidden", "linear.default(x, w, b)")
    FROM("{'layer': 2}", 2, "h = layer_norm(h, [4], b)")
    ATEN("normed", "layer_norm.default(hidden, [4], b)")
    FROM("{'layer': 3}", 3, "h[:, 0] *= 2")
    ATEN("row", "select.int(normed, 1, 0)")
    ATEN("doubled", "mul_.Tensor(row, 2)")
    FROM("{'layer': 4}", 4, "return cross_entropy(h, labels)")
    ATEN("loss", "cross_entropy_loss.default(normed, labels)")
    LINE("return (loss, labels)"));
// clang-format on

static void backward_nodes_have_the_annotations_of_their_forward(void **state)
{
    const struct graph *graph = PREPARED(*state, scopes, .joint = true);
    assert_string_equal(sandbox_annotations(*state, graph),
                        "sin " STAGE_AND_BUCKET "\nsub {'pp_stage': 0}\nmul " STREAM "\n"
                        "div " STREAM "\ndiv " STREAM "\nadd {}\nmul " STREAM "\n"
                        "cos " STAGE_AND_BUCKET "\nmul " STAGE_AND_BUCKET "\n");
    const char *printed = sandbox_printed(*state, graph);
    assert_contains(printed, "x: \"f32[10]\", tangents_1: \"f32[10]\", tangents_2: \"f32[10]\"");
    assert_contains(printed, "div_1: \"f32[10]\" = torch.ops.aten.div.Tensor(tangents_1, 3)");
    assert_contains(printed, "add: \"f32[10]\" = torch.ops.aten.add.Tensor(tangents_2, div_1)");
    assert_contains(printed, "return (div, mul, mul_2)");
}

static void a_gradient_sum_can_have_those_of_the_producer(void **state)
{
    const struct graph *graph =
        PREPARED(*state, scopes, .joint = true, .annotate_gradient_sums = true);
    assert_contains(sandbox_annotations(*state, graph), "\nadd " STREAM "\n");
    assert_int_equal(graph_find(graph, "add")->region, graph_find(graph, "mul_1")->region);
}

static const struct node *forward_of(const struct graph *graph, const struct node *backward)
{
    size_t i = 0;
    while (graph->nodes[i]->meta.seq_nr != backward->meta.seq_nr)
        i++;
    return graph->nodes[i];
}

static void no_node_loses_its_metadata(void **state)
{
    const struct graph *graph =
        PREPARED(*state, layers, .joint = true, .annotate_gradient_sums = true);
    size_t backward_count = 0;
    for (size_t i = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->kind != NODE_CALL ||
            (!node->meta.annotations && node_calls(node, "aten.add.Tensor")))
            continue;
        assert_non_null(node->meta.annotations);
        const struct node *forward = forward_of(graph, node);
        assert_false(forward->meta.backward);
        assert_true(json_equal(node->meta.annotations, forward->meta.annotations));
        assert_string_equal(node->meta.stack_trace, forward->meta.stack_trace);
        backward_count += node->meta.backward;
    }
    assert_true(backward_count > 10);
    assert_true(node_calls(graph_find(graph, "hidden"), "aten.view.default"));
}

static void only_floating_values_have_tangents_and_gradients(void **state)
{
    const struct graph *graph = PREPARED(*state, layers, .joint = true);
    assert_string_equal(type_text(graph, graph_find(graph, "tangents_1")->type), "f32[]");
    assert_null(graph_find(graph, "tangents_2"));

    const struct node *output = graph_output(graph);
    assert_int_equal(output->arg_count, 2 + 5);
    for (size_t i = 0; i < 5; i++) {
        const struct arg *gradient = &output->args[2 + i];
        assert_int_equal(gradient->kind, i == 0 || i == 4 ? ARG_NONE : ARG_NODE);
        if (gradient->kind == ARG_NODE)
            assert_true(type_same_sizes(gradient->node->type, graph->nodes[i]->type));
    }
}

static void a_changed_input_is_written_after_the_backward(void **state)
{
    const struct graph *graph =
        PREPARED(*state, GRAPH("x: \"f32[3]\"", ATEN("y", "sin_.default(x)") LINE("return (y,)")),
                 .joint = true);
    assert_true(only_call(graph, "aten.cos.default")->index <
                only_call(graph, "aten.copy_.default")->index);
}

static void collectives_are_reversed(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[3, 2]\"",
        LINE("sent = torch.ops._c10d_functional.all_to_all_single.default(x, [4, 1], [1, 2], '0')")
        LINE("y = torch.ops._c10d_functional.wait_tensor.default(sent)")
        LINE("return (y,)"));
    // clang-format on
    const char *printed = sandbox_printed(*state, PREPARED(*state, text, .joint = true));
    assert_contains(printed, "tangents_1: \"f32[5, 2]\"");
    assert_contains(printed, ", [1, 2], [4, 1], '0')");
}

static void what_has_no_gradient_is_named(void **state)
{
    static const char custom[] = GRAPH(
        "x: \"f32[3]\"", LINE("y: \"f32[3]\" = torch.ops.my.op.default(x)") LINE("return (y,)"));
    assert_contains(REFUSAL(*state, custom, .joint = true),
                    "line 3, column 9: node y: my.op.default: no gradient is known");

    static const char paired[] =
        GRAPH("x: \"f32[3, 2]\"", ATEN("c", "view_as_complex.default(x)")
                                      ATEN("y", "view_as_real.default(c)") LINE("return (x, y)"));
    assert_contains(REFUSAL(*state, paired, .joint = true),
                    "node y: aten.view_as_real.default: a gradient cannot pass through complex");

    static const char detached[] =
        GRAPH("x: \"f32[3]\"", ATEN("y", "detach.default(x)") LINE("return (y,)"));
    assert_contains(REFUSAL(*state, detached, .joint = true), "nothing to differentiate");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(backward_nodes_have_the_annotations_of_their_forward),
        cmocka_unit_test(a_gradient_sum_can_have_those_of_the_producer),
        cmocka_unit_test(no_node_loses_its_metadata),
        cmocka_unit_test(only_floating_values_have_tangents_and_gradients),
        cmocka_unit_test(a_changed_input_is_written_after_the_backward),
        cmocka_unit_test(collectives_are_reversed),
        cmocka_unit_test(what_has_no_gradient_is_named),
    };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
