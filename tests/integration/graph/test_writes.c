/* Graphs that write in place, compiled and run. Expected values are eager's. */
#include <compiled_graph.h>

#include "tests/support/graphs.h"

static const char *memory_of(const compiled_value *value)
{
    return (const char *)value->tensor.data + value->tensor.byte_offset;
}

static void a_reversal_is_copied_into_its_source(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[s0]\"",
        ATEN("flip", "flip.default(x, [0])")
        ATEN("copy_", "copy_.default(x, flip)")
        ATEN("tail", "slice.Tensor(x, 0, 1)")
        LINE("return (copy_, tail, flip)"));
    // clang-format on
    float x[101];
    for (size_t i = 0; i < COUNT_OF(x); i++)
        x[i] = (float)i;
    compiled_value *outputs =
        sandbox_outputs(*state, sandbox_program(*state, text), NULL,
                        (compiled_value[]){ TENSOR(DTYPE_F32, x, COUNT_OF(x)) });
    for (size_t i = 0; i < COUNT_OF(x); i++) {
        assert_int_equal(x[i], 100 - i);
        assert_int_equal(tensor_at(&outputs[2].tensor, i), 100 - i);
    }
    assert_ptr_equal(memory_of(&outputs[0]), x);
    assert_ptr_equal(memory_of(&outputs[1]), x + 1);
    assert_ptr_not_equal(memory_of(&outputs[2]), x);
}

static void a_copy_keeps_what_its_source_held(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[3]\", y: \"f32[3]\"",
        ATEN("kept", "clone.default(y)")
        ATEN("copy_", "copy_.default(y, x)")
        ATEN("mul_", "mul_.Tensor(x, 10)")
        LINE("return (kept, y)"));
    // clang-format on
    float x[] = { 1, 2, 3 }, y[] = { 4, 5, 6 };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 3), TENSOR(DTYPE_F32, y, 3) };
    compiled_value *outputs = sandbox_outputs(*state, sandbox_program(*state, text), NULL, inputs);
    assert_elements(inputs[0], 10, 20, 30);
    assert_elements(inputs[1], 1, 2, 3);
    assert_elements(outputs[0], 4, 5, 6);
    assert_ptr_equal(memory_of(&outputs[1]), y);
}

static compiled_program *compile(struct sandbox *box, compiled_graph *graph,
                                 const compiled_graph_options *options)
{
    compiled_error error;
    AUTO_JOB compiled_job *job = compiled_graph_submit(sandbox_client(box), graph, options, &error);
    compiled_graph_free(graph);
    compiled_program *program = job ? compiled_program_from_job(job, &error) : NULL;
    assert_ok(program, error);
    return sandbox_own(box, program, (GDestroyNotify)compiled_program_free);
}

/* x += 1; sum = x + y; y *= 2, where y starts `offset` elements into x. */
static compiled_program *aliased_program(struct sandbox *box, int offset)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[3]"), y = COMPILED_INPUT(graph, "y", "f32[3]");
    compiled_graph_alias(graph, y, x, offset);
    COMPILED_CALL(graph, "aten.add_.Tensor", x, compiled_int(1));
    compiled_arg sum = COMPILED_CALL(graph, "aten.add.Tensor", x, y);
    COMPILED_OUTPUT(graph, sum, COMPILED_CALL(graph, "aten.mul_.Tensor", y, compiled_int(2)));
    return compile(box, graph, NULL);
}

static void one_tensor_is_passed_twice(void **state)
{
    float x[] = { 1, 2, 3 };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 3), TENSOR(DTYPE_F32, x, 3) };
    compiled_value *outputs = sandbox_outputs(*state, aliased_program(*state, 0), NULL, inputs);
    assert_elements(outputs[0], 4, 6, 8);
    assert_elements(inputs[0], 4, 6, 8);
    assert_ptr_equal(memory_of(&outputs[1]), x);
}

static void inputs_overlap_in_part(void **state)
{
    float x[] = { 1, 2, 3, 4, 5 };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, x, 3), TENSOR(DTYPE_F32, x + 2, 3) };
    compiled_value *outputs = sandbox_outputs(*state, aliased_program(*state, 2), NULL, inputs);
    assert_elements(outputs[0], 6, 7, 9);
    assert_elements(TENSOR(DTYPE_F32, x, 5), 2, 3, 8, 8, 10);
}

static void gradients_pass_through_a_write_to_a_view(void **state)
{
    compiled_graph *graph = compiled_graph_new();
    compiled_arg x = COMPILED_INPUT(graph, "x", "f32[3]");
    compiled_arg y = COMPILED_CALL(graph, "aten.mul.Tensor", x, x);
    compiled_arg last =
        COMPILED_CALL(graph, "aten.select.int", y, compiled_int(0), compiled_int(-1));
    COMPILED_CALL(graph, "aten.mul_.Tensor", last, compiled_int(10));
    COMPILED_OUTPUT(graph, y);

    float values[] = { 1, 2, 3 }, tangents[] = { 1, 1, 1 };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, values, 3), TENSOR(DTYPE_F32, tangents, 3) };
    const compiled_program *program =
        compile(*state, graph, &(compiled_graph_options){ .joint = true });
    compiled_value *outputs = sandbox_outputs(*state, program, NULL, inputs);
    assert_elements(outputs[0], 1, 4, 90);
    assert_elements(outputs[1], 2, 4, 60);
}

static void the_library_transforms_a_graph(void **state)
{
    static const char text[] =
        GRAPH("x: \"f32[3]\"", ATEN("y", "neg_.default(x)") LINE("return (y,)"));
    compiled_error error;
    compiled_graph_options options = { .functionalize = true, .as_text = true };
    AUTO_FREE char *printed =
        compiled_transform_graph(sandbox_client(*state), text, strlen(text), &options, &error);
    assert_ok(printed, error);
    assert_contains(printed, "neg: \"f32[3]\" = torch.ops.aten.neg.default(x)\n"
                             "        copy_: \"f32[3]\" = torch.ops.aten.copy_.default(x, neg)\n"
                             "        return (copy_,)");
    assert_null(compiled_transform_graph(sandbox_client(*state), "x", 1, NULL, &error));
    assert_contains(error.message, "no graph found");
}

/* As C++ too, for which the header has macros of its own. */
static void the_example_runs(void **state)
{
    struct sandbox *box = *state;
    const char *source = sandbox_write(box, "builder.cc",
                                       "#include <compiled_graph.h>\n"
                                       "void build(compiled_graph *g, compiled_arg x) {\n"
                                       "    COMPILED_SCOPE(g, \"{}\");\n"
                                       "    COMPILED_OUTPUT(g, COMPILED_CALL(g, \"f\", "
                                       "COMPILED_ITEMS(x, x), COMPILED_INTS(1, 2)));\n"
                                       "}\n");
    assert_exits(sandbox_run(box, "c++", "-Iclient/include", "-Wall", "-Werror", "-fsyntax-only",
                             source, NULL),
                 0);

    const struct finished_program *example =
        sandbox_run(box, sandbox_built(box, "examples/build_graph"), NULL);
    assert_exits(example, 0);
    assert_contains(example->out,
                    "# Annotation: {'pp_stage': 0, 'fsdp_bucket': 0} Backward of forward node: "
                    "File: examples/build_graph.c:");
    assert_contains(example->out, "x = 1: y = -2.3171, dy/dx = 1.0806");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_reversal_is_copied_into_its_source),
        cmocka_unit_test(a_copy_keeps_what_its_source_held),
        cmocka_unit_test(one_tensor_is_passed_twice),
        cmocka_unit_test(inputs_overlap_in_part),
        cmocka_unit_test(gradients_pass_through_a_write_to_a_view),
        cmocka_unit_test(the_library_transforms_a_graph),
        cmocka_unit_test(the_example_runs),
    };
    return cmocka_run_group_tests(tests, graphs_setup, sandbox_teardown);
}
