/* What the two hashes cover, and the regions that steering makes. */
#include "daemon/graph/canonical.h"
#include "daemon/graph/ir/regions.h"
#include "tests/support/prepared.h"

// clang-format off
static const char base[] = GRAPH("rows: \"f32[s0, s1]\", count: \"i64[]\"",
    FROM("{'pp_stage': {'a': 0, 'b': 1}, 'cuda_stream': 2, 'module': 'left'}", 3, "a = f(x)")
    ATEN("scaled: \"f32[s0, s1]\"", "mul.Tensor(rows, 0.0)")
    FROM("{'pp_stage': {'a': 0, 'b': 1}, 'cuda_stream': 2, 'module': 'right'}", 4, "b = g(a)")
    ATEN("flat: \"f32[s0*s1]\"", "reshape.default(scaled, [-1])")
    "\n" LINE("# No stacktrace found for following nodes")
    ATEN("item: \"Sym(u0)\"", "_local_scalar_dense.default(count)")
    LINE("check: \"Sym(u0 >= 0)\" = item >= 0")
    ATEN("_assert", "_assert_scalar.default(check, \"Runtime assertion failed for expression u0 >= 0 on node 'check'\")")
    FROM("{'cuda_stream': 2, 'pp_stage': {'a': 0, 'b': 1}}", 5, "c = h(b)")
    ATEN("result: \"f32[s0*s1]\"", "neg.default(flat)")
    LINE("return (result,)"));
// clang-format on

static struct hashes changed(struct sandbox *box, const char *const change[2])
{
    return HASHES(box, sandbox_replace(box, base, change[0], change[1]));
}

static void names_labels_and_traces_change_only_the_metadata_hash(void **state)
{
    static const char *const changes[][2] = {
        { "scaled", "other" },
        { "rows", "table" },
        { "check", "ge_1" },
        { "s0", "s77" },
        { "u0", "u16" },
        { "left", "middle" },
        { "'module'", "'m'" },
        { "model.py", "net.py" },
        { "b = g(a)", "b = k(a)" },
        { "File:", "Backward of forward node: File:" },
    };
    struct hashes before = HASHES(*state, base);
    assert_int_equal(strspn(before.metadata, G_CSET_a_2_z "234567"), 51);
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        struct hashes after = changed(*state, changes[i]);
        assert_string_equal(after.graph, before.graph);
        assert_string_not_equal(after.metadata, before.metadata);
    }
}

static void the_order_of_keys_and_factors_changes_neither(void **state)
{
    static const char *const changes[][2] = {
        { "{'a': 0, 'b': 1}", "{'b': 1, 'a': 0}" },
        { "'cuda_stream': 2, 'module': 'left'", "'module': 'left', 'cuda_stream': 2" },
        { "s0*s1", "s1*s0" },
        { "\n", "\n\n" },
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        assert_string_equal(changed(*state, changes[i]).metadata, HASHES(*state, base).metadata);
}

static void what_decides_the_code_changes_the_graph_hash(void **state)
{
    static const char *const changes[][2] = {
        { "'a': 0", "'a': 1" },
        { "'cuda_stream': 2, 'module': 'left'", "'module': 'left'" },
        { "0.0", "-0.0" },
        { "0.0", "0" },
        { "0.0", "nan" },
        { "f32", "f64" },
        { "s1", "s0" },
        { "s1", "8" },
        { "rows: \"f32[s0, s1]\"", "rows: \"f32[s0, s1][1, s0]\"" },
        { "neg.default", "abs.default" },
        { "(result,)", "(result, None)" },
        { ">= 0", ">= 1" },
    };
    for (size_t i = 0; i < COUNT_OF(changes); i++)
        assert_string_not_equal(changed(*state, changes[i]).graph, HASHES(*state, base).graph);
}

static void assumptions_count_only_where_they_differ_from_the_default(void **state)
{
    struct sandbox *box = *state;
    static const char *const contiguous[] = { "f32[s0, s1]", "f32[s0, s1][s1, 1]cpu" };
    assert_string_equal(changed(box, contiguous).graph, HASHES(box, base).graph);

    static const char pair[] = GRAPH("a: \"f32[2]\", b: \"f32[2]\"", LINE("return (a, b)"));
    const char *aliased = sandbox_replace(box, pair, "return", "assume_alias(b, a, 0)\nreturn");
    assert_string_not_equal(HASHES(box, aliased).graph, HASHES(box, pair).graph);
}

/* Each call's region, in upper case if it is left to the host. */
static const char *regions_of(struct sandbox *box, const struct graph *graph)
{
    char *letters = sandbox_own(box, g_malloc0(graph->count), g_free);
    for (size_t i = 0, count = 0; i < graph->count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->kind == NODE_CALL)
            letters[count++] = (node->left_to_host ? 'A' : 'a') + node->region;
    }
    return letters;
}

static void steering_makes_regions(void **state)
{
    struct sandbox *box = *state;
    char *key[] = { "module" }, *value[] = { "module=right" }, *number[] = { "cuda_stream=2" };
    assert_string_equal(regions_of(box, PREPARED(box, base)), "aabbbc");
    assert_string_equal(regions_of(box, PREPARED(box, base, .n_split_on = 1, .split_on = key)),
                        "abcccd");
    assert_string_equal(regions_of(box, PREPARED(box, base, .n_only = 1, .only = key)), "abCCCD");
    assert_string_equal(regions_of(box, PREPARED(box, base, .n_only = 1, .only = value)), "AbCCCD");
    assert_string_equal(regions_of(box, PREPARED(box, base, .n_only = 1, .only = number)),
                        "aaBBBc");
    assert_string_not_equal(HASHES(box, base, .n_only = 1, .only = key).graph,
                            HASHES(box, base, .n_split_on = 1, .split_on = key).graph);
    assert_string_equal(REFUSAL(box, base, .n_only = 1, .only = (char *[]){ "module=up" }),
                        "no node has the annotation module=up");
}

static void a_region_that_bare_nodes_split_is_reported(void **state)
{
    g_autofree char *report = graph_describe_split_regions(PREPARED(*state, base));
    assert_contains(report, "form regions 0 and 2, because node item (line 11) between them");
    const char *distinct = sandbox_replace(*state, base, "{'cuda_stream': 2", "{'cuda_stream': 3");
    assert_null(graph_describe_split_regions(PREPARED(*state, distinct)));
}

static void the_canonical_form_maps_back_to_the_graph(void **state)
{
    struct sandbox *box = *state;
    const struct graph *graph = PREPARED(box, base, .functionalize = true, .n_only = 1,
                                         .only = (char *[]){ "module=right" });
    g_autofree char *form = canonical_form(graph);
    struct error err;
    AUTO_GRAPH struct graph *read = canonical_read(form, strlen(form), &err);
    assert_ok(read, err);
    assert_int_equal(read->count, graph->count);
    assert_string_equal(regions_of(box, read), regions_of(box, graph));
    g_autofree char *again = canonical_form(read);
    assert_string_equal(again, form);

    node_error(read->nodes[3], &err, "trouble");
    canonical_restore_blame(graph, &err);
    assert_string_equal(err.message, "line 8, column 9: node flat: trouble");
}

static void frozen_inputs_are_read_printed_and_hashed(void **state)
{
    struct sandbox *box = *state;
    const char *frozen = GRAPH("x: \"f32[3]\", w: \"f32[3]\", b: \"f32[3]\"",
                               LINE("assume_frozen(w, b)") ATEN("mul", "addcmul.default(b, x, w)")
                                   LINE("return (mul,)"));
    const char *plain = sandbox_replace(box, frozen, "assume_frozen(w, b)", "");
    const char *hash = HASHES(box, frozen).graph;
    assert_string_not_equal(HASHES(box, plain).graph, hash);
    assert_string_equal(HASHES(box, sandbox_printed(box, PREPARED(box, frozen))).graph, hash);
    assert_string_equal(HASHES(box, sandbox_document(box, PREPARED(box, frozen))).graph, hash);
    assert_string_equal(HASHES(box, plain, .n_freeze = 2, .freeze = (char *[]){ "w*", "b" }).graph,
                        hash);

    assert_contains(REFUSAL(box, plain, .n_freeze = 1, .freeze = (char *[]){ "p_*" }),
                    "no tensor input is named p_*");
    assert_contains(
        REFUSAL(box, sandbox_replace(box, frozen, "return", "assume_frozen(mul)\n        return")),
        "only an input that is a tensor can be frozen");
    assert_contains(REFUSAL(box, sandbox_replace(box, frozen, "assume_frozen(w, b)",
                                                 "assume_frozen(w); assume_alias(b, w, 0)")),
                    "both or neither must be frozen");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_labels_and_traces_change_only_the_metadata_hash),
        cmocka_unit_test(the_order_of_keys_and_factors_changes_neither),
        cmocka_unit_test(what_decides_the_code_changes_the_graph_hash),
        cmocka_unit_test(assumptions_count_only_where_they_differ_from_the_default),
        cmocka_unit_test(steering_makes_regions),
        cmocka_unit_test(frozen_inputs_are_read_printed_and_hashed),
        cmocka_unit_test(a_region_that_bare_nodes_split_is_reported),
        cmocka_unit_test(the_canonical_form_maps_back_to_the_graph),
    };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
