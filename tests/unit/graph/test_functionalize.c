/* The shape and metadata of functional graphs. tests/torch checks their values against eager. */
#include "tests/support/prepared.h"

// clang-format off
static const char unpermute[] = GRAPH("x: \"f32[4, 3]\", order: \"i64[4]\"",
    FROM("{'pp_stage': 0}", 1, "padded = x.new_empty(5, 3)")
    ATEN("new_empty", "new_empty.default(x, [5, 3])")
    FROM("{'pp_stage': 0}", 2, "rows = padded[:-1]")
    ATEN("slice_1", "slice.Tensor(new_empty, 0, 0, -1)")
    FROM("{'pp_stage': 0}", 3, "padded[order, :] = x")
    ATEN("index_put_", "index_put_.default(new_empty, [order], x)")
    "\n" LINE("# File: model.py:4 in forward, code: return rows.cos()")
    ATEN("cos", "cos.default(slice_1)")
    LINE("return (cos,)"));

static const char through_views[] = GRAPH("x: \"f32[2, 3]\"",
    FROM("{'part': 'view'}", 1, "row = x.t()[1]")
    ATEN("t", "t.default(x)")
    ATEN("row", "select.int(t, 0, 1)")
    FROM("{'part': 'write'}", 2, "row += 1")
    ATEN("add_", "add_.Tensor(row, 1)")
    LINE("return (add_, x)"));
// clang-format on

static void a_regenerated_view_has_the_metadata_of_the_original(void **state)
{
    const struct node *original = graph_find(PREPARED(*state, unpermute), "slice_1");
    const struct graph *graph = PREPARED(*state, unpermute, .functionalize = true);
    assert_string_equal(sandbox_annotations(*state, graph), "new_empty {'pp_stage': 0}\n"
                                                            "index_put {'pp_stage': 0}\n"
                                                            "slice {'pp_stage': 0}\n"
                                                            "cos {}\n");
    const struct node *slice = only_call(graph, "aten.slice.Tensor");
    assert_true(slice->meta.regenerated);
    assert_string_equal(slice->meta.stack_trace, original->meta.stack_trace);
    assert_int_equal(slice->meta.seq_nr, original->meta.seq_nr);
    assert_int_not_equal(slice->meta.seq_nr, only_call(graph, "aten.cos.default")->meta.seq_nr);
    assert_false(only_call(graph, "aten.index_put.default")->meta.regenerated);
}

static void its_backward_shares_that_metadata(void **state)
{
    const struct graph *graph = PREPARED(*state, unpermute, .joint = true);
    const struct node *slice = only_call(graph, "aten.slice.Tensor");
    const struct node *backward = only_call(graph, "aten.slice_backward.default");
    assert_int_not_equal(slice->meta.seq_nr, NO_SEQ_NR);
    assert_int_equal(backward->meta.seq_nr, slice->meta.seq_nr);
    assert_contains(backward->meta.stack_trace, "rows = padded[:-1]");
    assert_string_equal(sandbox_annotations(*state, graph), "new_empty {'pp_stage': 0}\n"
                                                            "index_put {'pp_stage': 0}\n"
                                                            "slice {'pp_stage': 0}\n"
                                                            "cos {}\nsin {}\nneg {}\nmul {}\n"
                                                            "slice_backward {'pp_stage': 0}\n"
                                                            "index {'pp_stage': 0}\n");
}

static void a_changed_input_is_written_back_last(void **state)
{
    const struct graph *graph = PREPARED(*state, through_views, .functionalize = true);
    assert_string_equal(sandbox_annotations(*state, graph),
                        "t {'part': 'view'}\nselect {'part': 'view'}\n"
                        "add {'part': 'write'}\ncopy {'part': 'write'}\nselect_scatter {'part': "
                        "'write'}\nt {'part': 'write'}\n"
                        "copy_ {'part': 'write'}\n"
                        "t {'part': 'view'}\nselect {'part': 'view'}\n");
    const struct node *write_back = only_call(graph, "aten.copy_.default");
    const struct arg *outputs = graph_output(graph)->args;
    assert_ptr_equal(write_back->args[0].node, graph->nodes[0]);
    assert_ptr_equal(outputs[0].node->args[0].node->args[0].node, write_back);
    assert_ptr_equal(outputs[1].node, write_back);
}

static void a_functional_graph_stays_as_it_is(void **state)
{
    struct sandbox *box = *state;
    const char *const texts[] = { unpermute, through_views };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        const char *functional =
            sandbox_printed(box, PREPARED(box, texts[i], .functionalize = true));
        assert_string_equal(HASHES(box, functional).graph, HASHES(box, texts[i]).graph);
    }
}

static void writes_to_types_that_only_the_host_knows_are_followed(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("cache: \"f8e4m3fn[2, 2]\", row: \"f8e4m3fn[2]\"",
        ATEN("t: \"f8e4m3fn[2, 2]\"", "t.default(cache)")
        ATEN("select: \"f8e4m3fn[2]\"", "select.int(t, 0, 1)")
        ATEN("copy_: \"f8e4m3fn[2]\"", "copy_.default(select, row)")
        LINE("return ()"));
    // clang-format on
    assert_string_equal(sandbox_annotations(*state, PREPARED(*state, text, .functionalize = true)),
                        "t {}\nselect {}\ncopy {}\nselect_scatter {}\nt {}\ncopy_ {}\n");
}

static void dropout_writes_only_in_training(void **state)
{
    static const char text[] =
        GRAPH("x: \"f32[4]\"", ATEN("y", "dropout_.default(x, 0.5, True)") LINE("return (x,)"));
    assert_string_equal(sandbox_annotations(*state, PREPARED(*state, text, .functionalize = true)),
                        "dropout {}\ncopy_ {}\n");
    const char *idle = sandbox_replace(*state, text, "True", "False");
    assert_string_equal(sandbox_annotations(*state, PREPARED(*state, idle, .functionalize = true)),
                        "dropout {}\n");
}

static void a_view_of_one_tensor_in_a_list_leaves_the_others_free(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[3]\", y: \"f32[3]\"",
        ATEN("both", "broadcast_tensors.default([x, y])")
        LINE("same: \"f32[3]\" = both[0]")
        ATEN("product: \"f32[3]\"", "einsum.default('i,i->i', [x, y])")
        ATEN("neg_", "neg_.default(y)")
        ATEN("abs_", "abs_.default(product)")
        LINE("return (same, product)"));
    // clang-format on
    assert_string_equal(sandbox_annotations(*state, PREPARED(*state, text, .functionalize = true)),
                        "broadcast_tensors {}\ngetitem {}\neinsum {}\nneg {}\nabs {}\ncopy_ {}\n");
}

static void writes_that_cannot_be_followed_are_refused(void **state)
{
    static const char *const cases[][2] = {
        { ATEN("e", "expand.default(x, [4, 2, 3])") ATEN("y", "zero_.default(e)"),
          "share one place" },
        { ATEN("p", "hsplit.int(x, 3)") LINE("c: \"f32[2, 1]\" = p[0]")
              ATEN("z", "zero_.default(x)") ATEN("y", "neg.default(c)"),
          "cannot be followed through p" },
        { ATEN("y: \"f32[2, 3]\"", "tanh_backward.grad_input(x, x, grad_input = x)"),
          "changes its arguments" },
        { ATEN("y: \"f32[3, 2]\"", "einsum.default('ij->ji', [x])") ATEN("z", "zero_.default(y)"),
          "cannot be followed through y" },
        { ATEN("c", "clone.default(x)") ATEN("p", "broadcast_tensors.default([x, c])")
              LINE("y: \"f32[2, 3]\" = p[1]") ATEN("z", "zero_.default(y)"),
          "cannot be followed through p" },
        { ATEN("r", "select.int(x, 0, 0)") ATEN("p", "meshgrid.default([r, r])")
              ATEN("z", "zero_.default(x)") LINE("y: \"f32[3, 3]\" = p[1]"),
          "cannot be followed through p" },
        { ATEN("y: \"f32[2, 3]\"", "_foreach_neg.out([x], out = [x])"), "changes its arguments" },
        { ATEN("y: \"f32[2, 3]\"", "frexp.Tensor_out(x, mantissa = x, exponent = x)"),
          "changes its arguments" },
        { ATEN("y", "t_.default(x)"), "changes the shape of the input x" },
        { ATEN("c", "clone.default(x)") ATEN("t", "t_.default(c)") ATEN("y", "neg.default(c)"),
          "has changed the shape of c" },
        { LINE("y: \"f32[2, 3]\" = torch.ops.my.bump_.default(x)"),
          "my.bump_.default changes its arguments" },
        { ATEN("c: \"f32[2, 3]\"", "_neg_view.default(x)") ATEN("y", "zero_.default(c)"),
          "cannot be followed through c" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *text = sandbox_printf(
            *state, GRAPH("x: \"f32[2, 3]\"", "%s" LINE("return (y,)")), cases[i][0]);
        assert_contains(REFUSAL(*state, text), cases[i][1]);
    }
}

static void narrow_and_movedim_are_undone_without_indexing(void **state)
{
    static const char text[] =
        GRAPH("x: \"f32[2, 3, 8]\"",
              ATEN("moved", "movedim.int(x, 2, 0)") ATEN("part", "narrow.default(moved, 0, -3, 2)")
                  ATEN("add_", "add_.Tensor(part, 1)") LINE("return ()"));
    const char *printed = sandbox_printed(*state, PREPARED(*state, text, .functionalize = true));
    assert_contains(printed, "slice_scatter.default(moved, copy, 0, 5, 7)");
    assert_contains(printed, "movedim.int(slice_scatter, 0, 2)");
}

static void inputs_that_lie_apart_in_one_buffer_do_not_see_each_others_writes(void **state)
{
    static const char text[] = GRAPH(
        "a: \"f32[4]\", b: \"f32[4]\", c: \"f32[4]\"",
        LINE("assume_alias(b, a, 4)") LINE("assume_alias(c, b, 3)") ATEN("neg_", "neg_.default(b)")
            ATEN("sum_1", "add.Tensor(a, c)") LINE("return (sum_1,)"));
    const char *printed = sandbox_printed(*state, PREPARED(*state, text, .functionalize = true));
    assert_contains(printed, "add.Tensor(a, as_strided)");
}

static void a_write_through_view_reaches_a_base_whose_strides_are_not_stated(void **state)
{
    static const char text[] =
        GRAPH("x: \"f32[2, 3]\"", ATEN("t", "t.default(x)") ATEN("flat", "view.default(t, [6])")
                                      ATEN("neg_", "neg_.default(flat)") LINE("return ()"));
    const char *printed = sandbox_printed(*state, PREPARED(*state, text, .functionalize = true));
    assert_contains(printed, "copy_.default(x, ");
}

/* Each view is taken of the last by the next of `links`, and is written to. So is the root, if
 * `alternates`. */
static const struct graph *chain_of(struct sandbox *box, const char *const *links, size_t length,
                                    bool alternates)
{
    g_autoptr(GString) body = g_string_new(NULL);
    size_t period = g_strv_length((char **)links);
    for (size_t i = 0; i < length; i++) {
        g_auto(GStrv) around = g_strsplit(links[i % period], "@", 2);
        g_string_append_printf(body, ATEN("v%zu", "%sv%zu%s"), i + 1, around[0], i, around[1]);
        g_string_append_printf(body, ATEN("a%zu", "add_.Tensor(v%zu, 1)"), i, i + 1);
        if (alternates)
            g_string_append_printf(body, ATEN("b%zu", "neg_.default(v0)"), i);
    }
    const char *text = sandbox_printf(
        box, GRAPH("v0: \"f32[400, 4]\"", "%s" LINE("return (v%zu,)")), body->str, length);
    return PREPARED(box, text, .functionalize = true);
}

static void chains_of_written_views_grow_linearly(void **state)
{
    static const char *const chains[][5] = {
        { "t.default(@)" },
        { "slice.Tensor(@, 0, 1)" },
        { "detach.default(@)" },
        { "unsqueeze.default(@, 0)", "select.int(@, 0, 0)" },
        { "view.dtype(@, torch.int32)", "view.dtype(@, torch.float32)" },
        { "view.default(@, [-1])", "narrow.default(@, 0, 0, 8)", "unfold.default(@, 0, 2, 2)" },
        { "view.default(@, [-1, 4])", "permute.default(@, [1, 0])", "slice.Tensor(@, 1, 1)",
          "t.default(@)" },
    };
    for (size_t i = 0; i < 2 * COUNT_OF(chains); i++) {
        size_t shorter = chain_of(*state, chains[i / 2], 100, i % 2)->count;
        size_t longer = chain_of(*state, chains[i / 2], 300, i % 2)->count;
        assert_in_range(longer, 300, 3 * shorter + 100);
    }
}

static size_t nodes_of_copying_chain(struct sandbox *box, const char *dtype, size_t length)
{
    g_autoptr(GString) body = g_string_new(NULL);
    for (size_t i = 0; i < length; i++)
        g_string_append_printf(
            body, ATEN("v%zu", "slice.Tensor(v%zu, 0, 1)") ATEN("a%zu", "copy_.default(v%zu, z)"),
            i + 1, i, i, i + 1);
    const char *text =
        sandbox_printf(box, GRAPH("v0: \"%s[400]\", z: \"%s[]\"", "%s" LINE("return (v%zu,)")),
                       dtype, dtype, body->str, length);
    return PREPARED(box, text, .functionalize = true)->count;
}

static void chains_of_the_hosts_element_types_grow_linearly(void **state)
{
    static const char *const dtypes[] = { "f8e4m3fn", "c64" };
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        assert_in_range(nodes_of_copying_chain(*state, dtypes[i], 300), 300,
                        3 * nodes_of_copying_chain(*state, dtypes[i], 100) + 100);
}

static void a_chain_that_goes_in_circles_needs_no_indexing(void **state)
{
    static const char *const links[] = { "view.default(@, [20, 20, 4])", "transpose.int(@, 0, 2)",
                                         "transpose.int(@, 2, 0)", "view.default(@, [400, 4])",
                                         NULL };
    assert_null(strstr(sandbox_printed(*state, chain_of(*state, links, 50, false)), "index"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_write_through_view_reaches_a_base_whose_strides_are_not_stated),
        cmocka_unit_test(chains_of_written_views_grow_linearly),
        cmocka_unit_test(chains_of_the_hosts_element_types_grow_linearly),
        cmocka_unit_test(a_chain_that_goes_in_circles_needs_no_indexing),
        cmocka_unit_test(narrow_and_movedim_are_undone_without_indexing),
        cmocka_unit_test(inputs_that_lie_apart_in_one_buffer_do_not_see_each_others_writes),
        cmocka_unit_test(a_regenerated_view_has_the_metadata_of_the_original),
        cmocka_unit_test(its_backward_shares_that_metadata),
        cmocka_unit_test(a_changed_input_is_written_back_last),
        cmocka_unit_test(a_functional_graph_stays_as_it_is),
        cmocka_unit_test(writes_to_types_that_only_the_host_knows_are_followed),
        cmocka_unit_test(dropout_writes_only_in_training),
        cmocka_unit_test(a_view_of_one_tensor_in_a_list_leaves_the_others_free),
        cmocka_unit_test(writes_that_cannot_be_followed_are_refused),
    };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
