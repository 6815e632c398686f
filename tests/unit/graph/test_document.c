#include "daemon/graph/read/document.h"
#include "tests/support/prepared.h"

/* With ' for ". It has every kind of argument and every member. */
static const char everything[] =
    "{'version': 1, 'default_dtype': 'float64', 'nodes': ["
    "{'name': 'x', 'op': 'placeholder', 'target': 'x', 'type': 'f32[s0, 4][1, s0]',"
    " 'annotations': {}, 'stack_trace': null, 'seq_nr': null},"
    "{'name': 'y', 'op': 'placeholder', 'target': 'y', 'type': 'f32[2]', 'alias_of': 'x',"
    " 'alias_offset': 1, 'annotations': {}, 'stack_trace': null, 'seq_nr': null},"
    "{'name': 'w', 'op': 'get_attr', 'target': 'layers.0.w', 'type': 'bf16[]',"
    " 'annotations': {}, 'stack_trace': null, 'seq_nr': null},"
    "{'name': 'odd', 'op': 'call_function', 'target': 'my.odd.default',"
    " 'args': [{'node': 'x'}, [{'node': 'w'}, null, [true]], -9223372036854775808, 1.0, -0.0, 0.1,"
    "  5e-324, 1.7976931348623157e308, {'float': 'nan'}, {'float': 'inf'}, {'float': '-inf'},"
    "  'a\\\"\\\\\\n\\u001b[0m\\u00a0\\u00e9 # def forward(', {'complex': [0.0, {'float': "
    "'nan'}]}],"
    " 'kwargs': {'from': {'size': '2*s0 + 1'}, 'dtype': {'dtype': 'float8_e4m3fn'},"
    "  'device': {'device': 'cuda:1'}, 'memory_format': {'enum': 'channels_last'}},"
    " 'type': '(f32[u0], Any, Sym(u0 < 3), float)',"
    " 'annotations': {'pp_stage': {'a': [1, 1.0, {'float': 'nan'}], 'b': {}}, '<b>': '\\n*/',"
    "  'long': '0123456789012345678901234567890123456789 and on'},"
    " 'stack_trace': '  File \\\"a.py\\\", line 1, in f\\n    g()\\n  File \\\"b.py\\\", line 2, "
    "in g\\n    h()\\n',"
    " 'seq_nr': 7, 'backward': true, 'regenerated': true, 'no_grad': true},"
    "{'name': 'first', 'op': 'call_function', 'target': 'operator.getitem',"
    " 'args': [{'node': 'odd'}, 0], 'type': 'f32[u0]',"
    " 'annotations': {}, 'stack_trace': null, 'seq_nr': null},"
    "{'name': 'output', 'op': 'output', 'target': 'output', 'args': [{'node': 'first'}, null, 3],"
    " 'annotations': {}, 'stack_trace': null, 'seq_nr': null}]}";

static const char *quoted(struct sandbox *box, const char *text)
{
    return sandbox_replace(box, text, "'", "\"");
}

static void round_trips_without_loss(void **state)
{
    struct sandbox *box = *state;
    const char *text = quoted(box, everything);
    const char *written = sandbox_document(box, PREPARED(box, text));
    if (!json_equal(sandbox_json(box, written), sandbox_json(box, text)))
        fail_msg("%s", written);
    assert_contains(written, "1.0, -0.0");
    assert_string_equal(HASHES(box, written).metadata, HASHES(box, text).metadata);
}

static void printed_text_reads_back_to_the_same_graph_hash(void **state)
{
    struct sandbox *box = *state;
    const char *text = quoted(box, everything);
    const char *printed = sandbox_printed(box, PREPARED(box, text));
    assert_string_equal(HASHES(box, printed).graph, HASHES(box, text).graph);
    assert_string_equal(sandbox_printed(box, PREPARED(box, printed)), printed);
    assert_contains(printed, "Regenerated view: Without gradient: Backward of forward node: File: "
                             "b.py:2 in g, code: h()");
}

static void types_are_inferred(void **state)
{
    struct sandbox *box = *state;
    const char *text = quoted(
        box, "\xef\xbb\xbf {'nodes': [{'name': 'x', 'op': 'placeholder', 'type': 'i32[2, 3]'},"
             "{'name': 's', 'op': 'call_function', 'target': 'torch.ops.aten.sum', 'args': "
             "[{'node': 'x'}]},"
             "{'name': 'late', 'op': 'placeholder', 'type': 'Sym(s0)'},"
             "{'name': 'o', 'op': 'output', 'args': [{'node': 's'}]}], 'version': 1}");
    const char *printed = sandbox_printed(box, PREPARED(box, text));
    assert_contains(printed, "s: \"i64[]\" = torch.ops.aten.sum.default(x)");
    assert_string_equal(HASHES(box, printed).graph, HASHES(box, text).graph);
}

static void a_node_may_share_the_trace_of_another(void **state)
{
    const char *text = sandbox_replace(*state, everything, "'name': 'first',",
                                       "'name': 'first', 'stack_trace_of': 'odd',");
    const struct graph *graph = PREPARED(*state, quoted(*state, text));
    assert_contains(graph_find(graph, "first")->meta.stack_trace, "b.py");
}

static void a_version_after_the_nodes_explains_their_faults(void **state)
{
    assert_contains(REFUSAL(*state, quoted(*state, "{'nodes': [{'new': 1}], 'version': 2}")),
                    "has version 2");
}

static void a_document_that_is_cut_short_anywhere_is_refused(void **state)
{
    const char *text = quoted(*state, everything);
    for (size_t length = 1; length < strlen(text); length++) {
        g_autofree char *start = g_memdup2(text, length);
        struct error err;
        assert_null(document_read(start, length, &err));
        assert_contains(err.message, "line 1, column ");
    }
}

static void mistakes_name_their_place(void **state)
{
    static const char *const cases[][3] = {
        { "'version': 1", "'version': 2", "has version 2, and this compiled reads version 1" },
        { "'version': 1, ", "", "needs \"version\": 1" },
        { "'version': 1,", "'version': 1,\n\n  ,", "line 3, column 3" },
        { "'version': 1,", "'version': 1, 'version': 1,", "duplicate object key" },
        { "'version': 1,", "'version' 1,", "line 1, column 12: ':' expected" },
        { "'version': 1,", "'version': 1, 2: 3,", "key expected" },
        { "null}]}", "null},]}", "unexpected token" },
        { "null}]}", "null}", "',' expected" },
        { "null}]}", "null}]} {", "end of file expected" },
        { "float64", "int64", "the default dtype must be" },
        { "'seq_nr': 7", "'stack_trace_of': 'first'", "'first' is not defined" },
        { "'seq_nr': 7", "'seq_nr': '7'", "nodes[3] (odd): \"seq_nr\" must be an integer" },
        { "'seq_nr': 7", "'seqnr': 7", "nodes[3] (odd): unknown member \"seqnr\"" },
        { "{'node': 'w'}", "{'node': 'first'}", "nodes[3] (odd): 'first' is not defined" },
        { "'name': 'w'", "'name': 'x'", "nodes[2] (x): an earlier node has this name" },
        { "float8_e4m3fn", "float9", "{\"dtype\": \"float9\"} is not an argument" },
        { "bf16[]", "bf16[2][]",
          "nodes[2] (w): type \"bf16[2][]\", column 10: 1 sizes, but 0 strides" },
        { "get_attr", "call_method", "\"op\" must be placeholder" },
        { "my.odd.default", "my.odd(); evil", "is not an op" },
        { "'first'", "'*/ first'", "a name is letters, digits and underscores" },
        { "'from'", "'a b'", "the keyword 'a b'" },
        { "'f32[2]'", "'f64[2]'",
          "node y: an input may alias only an earlier one of its element type" },
        { "'op': 'get_attr'", "'op': 'output'", "the last node, and no other, must be the output" },
    };
    struct sandbox *box = *state;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(
            REFUSAL(box, quoted(box, sandbox_replace(box, everything, cases[i][0], cases[i][1]))),
            cases[i][2]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(round_trips_without_loss),
        cmocka_unit_test(printed_text_reads_back_to_the_same_graph_hash),
        cmocka_unit_test(types_are_inferred),
        cmocka_unit_test(a_node_may_share_the_trace_of_another),
        cmocka_unit_test(a_version_after_the_nodes_explains_their_faults),
        cmocka_unit_test(a_document_that_is_cut_short_anywhere_is_refused),
        cmocka_unit_test(mistakes_name_their_place),
    };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
