/* Printed text and logs, as users paste them. */
#include "tests/support/prepared.h"

// clang-format off
static const char clean[] = GRAPH("x: \"f32[s0, 4]\", n: \"Sym(s0)\"",
    FROM("{'pp_stage': 0, 'note': 'a # b'}", 3, "y = x.sin()  # File: c.py:1 in f, code: z")
    ATEN("sin: \"f32[s0, 4]\"", "sin.default(x);  x = None")
    LINE("mul: \"Sym(4*s0)\" = n * 4;  n = None")
    "\n" LINE("# No stacktrace found for following nodes")
    ATEN("view: \"f32[4*s0]\"", "view.default(sin, [mul]);  sin = mul = None")
    LINE("return (view, None)"));
// clang-format on

#define GLOG \
    "V0102 11:31:13.710000 1368 torch/_functorch/graph_compile.py:242] [0/0] [__aot_graphs] "

static const char *prefixed(struct sandbox *box, const char *prefix, const char *text)
{
    const char *inner = sandbox_replace(box, text, "\n", sandbox_printf(box, "\n%s", prefix));
    return sandbox_printf(box, "%s%s\n", prefix, inner);
}

static void assert_reads_as_clean(struct sandbox *box, const char *text)
{
    assert_string_equal(sandbox_document(box, PREPARED(box, text)),
                        sandbox_document(box, PREPARED(box, clean)));
}

static void comments_give_metadata(void **state)
{
    const struct graph *graph = PREPARED(*state, clean);
    assert_string_equal(sandbox_annotations(*state, graph), "sin {'pp_stage': 0, 'note': 'a # b'}\n"
                                                            "mul {'pp_stage': 0, 'note': 'a # b'}\n"
                                                            "view {}\n");
    const struct metadata *meta = &graph_find(graph, "sin")->meta;
    assert_string_equal(meta->stack_trace, "  File \"model.py\", line 3, in forward\n"
                                           "    y = x.sin()  # File: c.py:1 in f, code: z\n");
    assert_int_equal(meta->line, 5);
    assert_int_equal(meta->column, 9);
    assert_null(graph_find(graph, "view")->meta.stack_trace);
}

static void annotations_may_be_any_repr(void **state)
{
    const char *text = sandbox_replace(
        *state, clean, "{'pp_stage': 0, 'note': 'a # b'}",
        "{'a': [1, (2.5, None)], 'b': {3: -inf}, 'c': <Color.RED: 1>, 'd': torch.float32, "
        "'e': \"it's \\xe9\\n\", 7: {}}");
    assert_contains(sandbox_annotations(*state, PREPARED(*state, text)),
                    "sin {'a': [1, [2.5, None]], 'b': {'3': -inf}, 'c': '<Color.RED: 1>', "
                    "'d': 'torch.float32', 'e': \"it's \xc3\xa9\\n\", '7': {}}\n");
}

static void prefixes_are_ignored(void **state)
{
    static const char *const prefixes[] = {
        "[rank0]: ", ("[rank3]:" GLOG),         "[default1]:",        "12: ", "(Worker pid=77) ",
        "> ",        "2027-01-02T11:31:13.5Z ", "trainer-1  | INFO ", "\t",
    };
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        assert_reads_as_clean(*state, prefixed(*state, prefixes[i], clean));

    const char *log = prefixed(*state, GLOG, clean);
    log = sandbox_replace(*state, log,
                          "13.710000 1368 torch/_functorch/graph_compile.py:242] [0/0] "
                          "[__aot_graphs]         view",
                          "14.002 1368 torch/_functorch/graph_compile.py:242] "
                          "[0/0] [__aot_graphs]         view");
    assert_reads_as_clean(*state, log);
    assert_reads_as_clean(*state, sandbox_replace(*state, prefixed(*state, "[rank0]: ", clean),
                                                  "[rank0]:         # Ann", "**[rank0]: # Ann"));
}

static void the_way_it_was_saved_does_not_matter(void **state)
{
    struct sandbox *box = *state;
    static const char *const changes[][2] = {
        { "\n", "\r\n" },
        { "\n", "\r" },
        { "\n", "  \n\n" },
        { "        ", "\t" },
        { "        ", "" },
        { "        ", "\xc2\xa0\xc2\xa0" },
        { "class", "\xef\xbb\xbf"
                   "class" },
        { "class", "Caf\xe9 said:\n```python\ndef forward(self, x):\n    return x\nclass" },
        { "None)\n", "None)\n```\nGraph signature: (unbalanced" },
        { "None)\n", "None)" },
        { "f32[", "\033[31mf32\033[0m\033[34m[" },
        { "# ", "\033[2m# " },
        { "4]\"", "4]cpu\"" },
        { "class GraphModule(torch.nn.Module):\n", "" },
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        assert_reads_as_clean(box, sandbox_replace(box, clean, changes[i][0], changes[i][1]));
}

static void prologues_and_returns_take_any_printed_form(void **state)
{
    static const char signature[] = "self, x: \"f32[s0, 4]\", n: \"Sym(s0)\"):\n";
    static const char *const changes[][2] = {
        { signature,
          "\n self,\n x: \"f32[s0, 4]\",  # PlainAOTInput(idx=0\n n: \"Sym(s0)\",\n ):\n" },
        { signature, "self, primals, tangents):\n x: \"f32[s0, 4]\"; n: \"Sym(s0)\"; \n\n"
                     " x, n, = fx_pytree.tree_flatten_spec([primals, tangents], self._in_spec)\n" },
        { signature, "self, x, n):\n x: \"f32[s0, 4]\"\n n: \"Sym(s0)\"\n"
                     " x, n, = fx_pytree.tree_flatten_spec(([x], {'n':n}), self._in_spec)\n"
                     " _guards_fn = self._guards_fn(x, n);  _guards_fn = None\n" },
        { "(view, None)", "pytree.tree_unflatten([view, None], self._out_spec)" },
        { "(view, None)", "[\n view,  # PlainAOTOutput(idx=0)\n None,  # None\n ]" },
        { "(view, None)", "view, None" },
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        assert_reads_as_clean(*state, sandbox_replace(*state, clean, changes[i][0], changes[i][1]));
}

static void strides_and_devices_are_kept(void **state)
{
    const char *text = GRAPH("x: \"bf16[2, s1][1, 2]cuda:1\"", LINE("return (x,)"));
    const struct graph *graph = PREPARED(*state, text);
    assert_string_equal(type_text(graph, graph->nodes[0]->type), "bf16[2, s1][1, 2]cuda:1");
}

/* Two ranks take turns line by line, and each prints two graphs. */
static const char *interleaved_log(struct sandbox *box)
{
    const char *other = sandbox_replace(box, clean, "sin.default", "cos.default");
    const char *both = sandbox_printf(box,
                                      " ===== Forward graph 0 =====\n%s\n"
                                      " ===== Backward graph 0 =====\n%s",
                                      clean, other);
    g_auto(GStrv) first = g_strsplit(both, "\n", -1);
    g_auto(GStrv) second =
        g_strsplit(sandbox_replace(box, both, "'pp_stage': 0", "'pp_stage': 1"), "\n", -1);
    GString *log = g_string_new(NULL);
    for (size_t i = 0; first[i]; i++)
        g_string_append_printf(log,
                               "[rank0]:" GLOG "%s\nstep %zu: loss (nan\n[rank10]:" GLOG "%s\n",
                               first[i], i, second[i]);
    return sandbox_own(box, g_string_free(log, false), g_free);
}

static void several_graphs_are_listed_and_picked(void **state)
{
    struct sandbox *box = *state;
    const char *log = interleaved_log(box);
    assert_string_equal(REFUSAL(box, log), "the text holds 4 graphs; pick one with --graph N:\n"
                                           "  1  line 7, rank 0: Forward graph 0\n"
                                           "  2  line 9, rank 10: Forward graph 0\n"
                                           "  3  line 43, rank 0: Backward graph 0\n"
                                           "  4  line 45, rank 10: Backward graph 0");
    assert_contains(sandbox_annotations(box, PREPARED(box, log, .graph = 1)), "sin {'pp_stage': 0");
    assert_contains(sandbox_annotations(box, PREPARED(box, log, .graph = 2)), "sin {'pp_stage': 1");
    assert_contains(
        sandbox_annotations(box, PREPARED(box, log, .graph = 2, .has_rank = true, .rank = 10)),
        "cos {'pp_stage': 1");
    assert_contains(REFUSAL(box, log, .graph = 5), "there is no graph 5");
    assert_contains(REFUSAL(box, log, .has_rank = true, .rank = 1), "no graph is of rank 1");
}

// clang-format off
static const char nested[] = GRAPH("x: \"f32[3]\"",
    LINE("submod_3 = self.submod_1")
    LINE("neg = torch.ops.higher_order.wrap_with_set_grad_enabled(False, submod_3, x)")
    LINE("getitem: \"f32[3]\" = neg[0];  neg = None")
    LINE("twice = self.submod_1(getitem)")
    LINE("weight: \"f32[3]\" = getattr(self.layers, \"0\").weight")
    LINE("return (twice, weight)"))
    "\n"
    "    class submod_1(torch.nn.Module):\n"
    "        def forward(self, y: \"f32[3]\"):\n"
    "            # Annotation: {'inner': True} No stacktrace found for following nodes\n"
    "            neg: \"f32[3]\" = torch.ops.aten.neg.default(y);  y = None\n"
    "            return (neg,)\n";
// clang-format on

static void nested_graphs_are_inlined(void **state)
{
    const struct graph *graph = PREPARED(*state, nested);
    assert_string_equal(sandbox_annotations(*state, graph),
                        "neg {'inner': True}\nneg {'inner': True}\n");
    assert_true(graph->nodes[1]->meta.no_grad);
    assert_false(graph->nodes[2]->meta.no_grad);
    assert_string_equal(graph_find(graph, "weight")->target, "layers.0.weight");
    assert_contains(
        REFUSAL(*state, sandbox_replace(*state, nested, "wrap_with_set_grad_enabled", "cond")),
        "line 4, column 15: torch.ops.higher_order.cond is not supported");
}

static void each_wrapper_passes_its_operands(void **state)
{
    static const char *const calls[] = {
        "wrap(submod_3, x)",
        "tag_activation_checkpoint(submod_3, x, use_reentrant = False)",
        "invoke_subgraph(submod_3, 'subgraph_0', x)",
        "wrap_with_set_grad_enabled(True, submod_3, x)",
    };
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        const struct graph *graph = PREPARED(
            *state, sandbox_replace(*state, nested,
                                    "wrap_with_set_grad_enabled(False, submod_3, x)", calls[i]));
        assert_string_equal(sandbox_annotations(*state, graph),
                            "neg {'inner': True}\nneg {'inner': True}\n");
        assert_string_equal(graph->nodes[1]->args[0].node->name, "x");
        assert_ptr_equal(graph->nodes[2]->args[0].node, graph->nodes[1]);
    }
}

static void a_shared_graph_takes_the_annotations_of_each_call(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[3]\"",
        FROM("{'pp_stage': 0, 'first': 1}", 1, "a = layer(x)")
        LINE("a = self.layer(x)")
        FROM("{'pp_stage': 1}", 2, "b = layer(a)")
        LINE("b = self.layer(a)")
        LINE("return (b,)"))
        "    class layer(torch.nn.Module):\n"
        "        def forward(self, y: \"f32[3]\"):\n"
        "            # Annotation: {'pp_stage': 0, 'first': 1, 'own': 2} No stacktrace found\n"
        "            neg = torch.ops.aten.neg.default(y)\n"
        "            return neg\n";
    // clang-format on
    assert_string_equal(sandbox_annotations(*state, PREPARED(*state, text)),
                        "neg {'pp_stage': 0, 'first': 1, 'own': 2}\n"
                        "neg {'pp_stage': 1, 'own': 2}\n");
}

static void errors_give_line_and_column(void **state)
{
    static const char *const cases[][3] = {
        { "default(x)", "default(z)", "line 5, column 56: 'z' is not defined" },
        { "default(x)", "default(x y)", "line 5, column 58: expected ',' or ')'" },
        { "default(x)", "default(x",
          "line 5, column 9: a bracket in this statement is never closed" },
        { "sin: \"f32", "sin: \"f33", "line 5, column 15: unknown element type 'f33'" },
        { "f32[4*s0]", "f32[4*]", "line 9, column 22: expected a value" },
        { "f32[4*s0]", "f32[4*s9]", "line 9, column 9: node view: no input has the symbol s9" },
        { "f32[4*s0]", "i64[4*s0]", "line 9, column 9: node view: " },
        { "torch.ops.aten.sin.default(x)", "x.sin()", "line 5, column 29: x.sin is not an op" },
        { "n * 4", "sin * 4", "line 6, column 9: node mul: a Python operator on a tensor" },
        { "x: \"f32[s0, 4]\", n: \"Sym(s0)\"", "n: \"Sym(s0)\", x",
          "node x: this input has no type" },
        { "        return (view, None)\n", "",
          "line 9, column 1: the graph ends here, without a `return`" },
        { "'a # b'}", "'a # b'", "line 4, column 59: expected an annotation's value" },
        { "def forward", "def backward", "no graph found" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(REFUSAL(*state, sandbox_replace(*state, clean, cases[i][0], cases[i][1])),
                        cases[i][2]);
    assert_contains(REFUSAL(*state, ""), "no graph found");

    const char *log = prefixed(*state, "[rank0]: ", clean);
    assert_contains(REFUSAL(*state, sandbox_replace(*state, log, "default(x)", "default(z)")),
                    "line 5, column 65: 'z'");
    assert_contains(REFUSAL(*state, sandbox_replace(*state, log, "[rank0]:         sin", "sin")),
                    "line 5, column 1: this line looks like part of the graph");
}

static void a_steering_value_must_be_whole(void **state)
{
    struct sandbox *box = *state;
    const char *text =
        sandbox_replace(box, clean, "a # b", "0123456789012345678901234567890123456789...");
    assert_non_null(PREPARED(box, text));
    assert_contains(
        REFUSAL(box, text, .n_split_on = 1, .split_on = (char *[]){ "note" }),
        "line 4, column 47: the value of 'note' steers compilation, but PyTorch's printer cut");
}

static void limits_are_stated(void **state)
{
    struct sandbox *box = *state;
    g_autofree char *opening = g_strnfill(100000, '['), *closing = g_strnfill(100000, ']');
    const char *deep = sandbox_printf(box, "%smul%s", opening, closing);
    assert_contains(REFUSAL(box, sandbox_replace(box, clean, "[mul]", deep)),
                    "nested more than 300 deep");
    assert_contains(REFUSAL(box, sandbox_replace(box, clean, "f32[4*s0]",
                                                 "f32[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]")),
                    "more than 16 dimensions");

    /* Each line would double the size of the outputs. */
    g_autoptr(GString) lists = g_string_new("view = [view]\n");
    for (int i = 0; i < 60; i++)
        g_string_append(lists, "view = [view, view]\n");
    g_string_append(lists, "return");
    assert_contains(REFUSAL(box, sandbox_replace(box, clean, "return", lists->str)), "list");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(comments_give_metadata),
        cmocka_unit_test(annotations_may_be_any_repr),
        cmocka_unit_test(prefixes_are_ignored),
        cmocka_unit_test(the_way_it_was_saved_does_not_matter),
        cmocka_unit_test(prologues_and_returns_take_any_printed_form),
        cmocka_unit_test(strides_and_devices_are_kept),
        cmocka_unit_test(several_graphs_are_listed_and_picked),
        cmocka_unit_test(nested_graphs_are_inlined),
        cmocka_unit_test(each_wrapper_passes_its_operands),
        cmocka_unit_test(a_shared_graph_takes_the_annotations_of_each_call),
        cmocka_unit_test(errors_give_line_and_column),
        cmocka_unit_test(a_steering_value_must_be_whole),
        cmocka_unit_test(limits_are_stated),
    };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
