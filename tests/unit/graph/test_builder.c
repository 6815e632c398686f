#include <compiled_graph.h>
#include <math.h>

#include "tests/support/prepared.h"

/* Takes the graph. */
static const char *document_of(struct sandbox *box, compiled_graph *graph)
{
    compiled_error error;
    char *document = compiled_graph_document(graph, &error);
    compiled_graph_free(graph);
    assert_ok(document, error);
    return sandbox_own(box, document, free);
}

static const char *mistake_of(struct sandbox *box, compiled_graph *graph)
{
    compiled_error error;
    assert_null(compiled_graph_document(graph, &error));
    compiled_graph_free(graph);
    return sandbox_printf(box, "%s", error.message);
}

static void inner_scopes_add_to_outer_ones(void **state)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[10]");
    {
        COMPILED_SCOPE(graph, "{\"pp_stage\": 0}");
        {
            COMPILED_SCOPE(graph, "{\"fdsp_bucket\": 0}");
            x = COMPILED_CALL(graph, "aten.add.Tensor", x, compiled_int(1));
        }
        x = COMPILED_CALL(graph, "aten.sub.Tensor", x, compiled_int(2));
        {
            COMPILED_SCOPE(graph, "{\"cuda_stream\": 2, \"fsdp_bucket\": 1}");
            x = COMPILED_CALL(graph, "aten.mul.Tensor", x, compiled_int(2));
        }
    }
    COMPILED_OUTPUT(graph, COMPILED_CALL(graph, "aten.div.Tensor", x, compiled_int(3)));
    assert_string_equal(sandbox_annotations(*state, PREPARED(*state, document_of(*state, graph))),
                        "add {'pp_stage': 0, 'fdsp_bucket': 0}\n"
                        "sub {'pp_stage': 0}\n"
                        "mul {'pp_stage': 0, 'cuda_stream': 2, 'fsdp_bucket': 1}\n"
                        "div {}\n");
}

static void backward_nodes_take_the_scopes_of_their_forward_nodes(void **state)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[10]");
    compiled_graph_enter(graph, "{\"pp_stage\": 0}");
    compiled_graph_enter(graph, "{\"fdsp_bucket\": 0}");
    x = COMPILED_CALL(graph, "aten.sin.default", x);
    compiled_graph_leave(graph);
    x = COMPILED_CALL(graph, "aten.sub.Tensor", x, compiled_int(2));
    compiled_graph_leave(graph);
    compiled_graph_enter(graph, "{\"cuda_stream\": 2, \"fsdp_bucket\": 1}");
    x = COMPILED_CALL(graph, "aten.mul.Tensor", x, compiled_int(2));
    COMPILED_OUTPUT(graph, COMPILED_CALL(graph, "aten.div.Tensor", x, compiled_int(3)), x);
    assert_string_equal(
        sandbox_annotations(*state, PREPARED(*state, document_of(*state, graph), .joint = true)),
        "sin {'pp_stage': 0, 'fdsp_bucket': 0}\n"
        "sub {'pp_stage': 0}\n"
        "mul {'cuda_stream': 2, 'fsdp_bucket': 1}\n"
        "div {'cuda_stream': 2, 'fsdp_bucket': 1}\n"
        "div {'cuda_stream': 2, 'fsdp_bucket': 1}\n"
        "add {}\n"
        "mul {'cuda_stream': 2, 'fsdp_bucket': 1}\n"
        "cos {'pp_stage': 0, 'fdsp_bucket': 0}\n"
        "mul {'pp_stage': 0, 'fdsp_bucket': 0}\n");
}

static void leaving_restores_what_was_overridden(void **state)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "neg_1", "f32[10]");
    compiled_graph_enter(graph, "{\"a\": {\"deep\": [1, null]}, \"b\": {}}");
    compiled_graph_enter_key(graph, "a",
                             COMPILED_ITEMS(compiled_string("\""), compiled_float(NAN)));
    x = COMPILED_CALL(graph, "aten.neg.default", x);
    compiled_graph_leave(graph);
    x = COMPILED_CALL(graph, "aten.neg.default", x);
    compiled_graph_leave(graph);
    COMPILED_OUTPUT(graph, x);
    const struct graph *read = PREPARED(*state, document_of(*state, graph));
    assert_string_equal(sandbox_annotations(*state, read),
                        "neg {'a': ['\"', nan], 'b': {}}\n"
                        "neg {'a': {'deep': [1, None]}, 'b': {}}\n");
    assert_string_equal(read->nodes[2]->name, "neg_2");
}

static void nodes_record_the_callers_line(void **state)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[10]");
    int line = __LINE__ + 1;
    COMPILED_OUTPUT(graph, COMPILED_CALL(graph, "aten.sin.default", x));
    assert_string_equal(
        PREPARED(*state, document_of(*state, graph))->nodes[1]->meta.stack_trace,
        sandbox_printf(*state, "  File \"%s\", line %d, in %s\n    \"aten.sin.default\", x\n",
                       __FILE__, line, __func__));
}

static void a_built_graph_hashes_as_its_text_does(void **state)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[s0, 6]");
    compiled_graph_alias(graph, COMPILED_INPUT(graph, "y", "f32[3]"), x, 3);
    x = COMPILED_CALL(graph, "aten.view.default", x,
                      COMPILED_ITEMS(compiled_size("2*s0"), compiled_int(3)));
    x = COMPILED_CALL(graph, "aten.sum.dim_IntList", x, COMPILED_INTS(1), compiled_bool(true),
                      compiled_keyword("dtype", compiled_dtype("f64")));
    x = COMPILED_CALL(graph, "my.op.default", x, compiled_none(), compiled_float(-INFINITY),
                      compiled_device("cpu"), compiled_enum("strided"));
    COMPILED_OUTPUT(graph, compiled_graph_typed(graph, x, "i64[2]"));

    // clang-format off
    static const char text[] = GRAPH("a: \"f32[s7, 6]\", b: \"f32[3]\"",
        LINE("assume_alias(b, a, 3)")
        ATEN("c: \"f32[2*s7, 3]\"", "view.default(a, [Sym(2*s7), 3])")
        ATEN("d: \"f64[2*s7, 1]\"", "sum.dim_IntList(c, [1], True, dtype = torch.float64)")
        LINE("e: \"i64[2]\" = torch.ops.my.op.default(d, None, -inf, device(type='cpu'), torch.strided)")
        LINE("return (e,)"));
    // clang-format on
    assert_string_equal(HASHES(*state, document_of(*state, graph)).graph,
                        HASHES(*state, text).graph);
}

static void the_first_mistake_is_reported(void **state)
{
    struct sandbox *box = *state;
    compiled_graph *other = compiled_graph_new(), *graph = compiled_graph_new();
    compiled_arg foreign = COMPILED_INPUT(other, "x", "f32[1]");
    int line = __LINE__ + 1;
    COMPILED_OUTPUT(graph, COMPILED_CALL(graph, "aten.sin.default", foreign));
    compiled_graph_leave(graph);
    assert_string_equal(
        mistake_of(box, graph),
        sandbox_printf(box, "%s:%d: an argument is not a node of this graph", __FILE__, line));
    assert_contains(mistake_of(box, other), "no output yet");

    compiled_graph_leave(graph = compiled_graph_new());
    assert_contains(mistake_of(box, graph), "never entered");
    compiled_graph_enter(graph = compiled_graph_new(), "{'a': 1}");
    assert_contains(mistake_of(box, graph), "no JSON object");
    COMPILED_INPUT(graph = compiled_graph_new(), "\xff", "f32[1]");
    assert_contains(mistake_of(box, graph), "not UTF-8");
    COMPILED_CALL(graph = compiled_graph_new(), NULL, compiled_none());
    assert_contains(mistake_of(box, graph), "NULL");

    compiled_arg loop = compiled_none();
    loop = compiled_list(&loop, 1);
    compiled_graph_enter_key(graph = compiled_graph_new(), "cyclic", loop);
    assert_contains(mistake_of(box, graph), "nested too deeply");

    COMPILED_OUTPUT(NULL, COMPILED_INPUT(NULL, "x", "f32[1]"));
    assert_contains(mistake_of(box, NULL), "out of memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(inner_scopes_add_to_outer_ones),
        cmocka_unit_test(backward_nodes_take_the_scopes_of_their_forward_nodes),
        cmocka_unit_test(leaving_restores_what_was_overridden),
        cmocka_unit_test(nodes_record_the_callers_line),
        cmocka_unit_test(a_built_graph_hashes_as_its_text_does),
        cmocka_unit_test(the_first_mistake_is_reported),
    };
    return cmocka_run_group_tests(tests, sandbox_setup, sandbox_teardown);
}
