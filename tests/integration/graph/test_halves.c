/* The halves of a joint graph, run one after the other, give what the joint graph gives. */
#include <math.h>

#include "client/lib/client.h"
#include "proto/protocol.h"
#include "tests/support/prepared.h"

enum {
    MOST_VALUES = 64,
    SYMBOLIC_SIZE = 5
};

static compiled_program *compile(struct sandbox *box, const char *text, Pb__GraphSpec spec)
{
    struct error err;
    compiled_error error;
    spec.text = (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
    AUTO_JOB compiled_job *job =
        client_submit(sandbox_client(box), JOB_KIND_GRAPH, NULL, &spec, &err);
    assert_ok(job, err);
    compiled_program *program = compiled_program_from_job(job, &error);
    assert_ok(program, error);
    return sandbox_own(box, program, (GDestroyNotify)compiled_program_free);
}

/* A contiguous f32 tensor whose elements depend only on `seed`; zeros if that is 0. */
static compiled_value filled(struct sandbox *box, const DLTensor *like, int seed)
{
    int64_t *shape = sandbox_own(box, g_new(int64_t, like->ndim + 1), g_free), count = 1;
    for (int d = 0; d < like->ndim; d++) {
        shape[d] = like->shape[d] == COMPILED_UNKNOWN ? SYMBOLIC_SIZE : like->shape[d];
        count *= shape[d];
    }
    float *data = sandbox_own(box, g_new(float, count + 1), g_free);
    for (int64_t i = 0; i < count; i++)
        data[i] = sinf((float)(seed * (i + 2)));
    return tensor_value(DTYPE_F32, data, shape, like->ndim);
}

static size_t fill_inputs(struct sandbox *box, const compiled_program *program,
                          compiled_value *values)
{
    const compiled_signature *signature = compiled_program_signature(program);
    for (size_t i = 0; i < signature->input_count; i++) {
        const compiled_port *port = &signature->inputs[i];
        values[i] = filled(box, &(DLTensor){ .ndim = port->ndim, .shape = (int64_t *)port->shape },
                           (int)i + 1);
    }
    return signature->input_count;
}

static void assert_same(const compiled_value *actual, const compiled_value *expected)
{
    assert_int_equal(actual->kind, expected->kind);
    if (actual->kind != COMPILED_TENSOR)
        return;
    int64_t count = tensor_count(&expected->tensor);
    g_autofree double *elements = g_new(double, count + 1);
    for (int64_t i = 0; i < count; i++)
        elements[i] = tensor_at(&expected->tensor, i);
    assert_elements_are(&actual->tensor, elements, count);
}

static size_t gather(const json_t *positions, const compiled_value *values, compiled_value *out)
{
    for (size_t i = 0; i < json_array_size(positions); i++)
        out[i] = values[json_integer_value(json_array_get(positions, i))];
    return json_array_size(positions);
}

/* Every output must be differentiable. `given` has a bit for each one that gets a tangent; the
 * joint graph gets zeros for the others. */
static void check_halves(struct sandbox *box, const char *text, size_t outputs, unsigned given)
{
    uint32_t tangents[MOST_VALUES];
    size_t tangent_count = 0;
    for (uint32_t i = 0; i < outputs; i++) {
        if (given >> i & 1)
            tangents[tangent_count++] = i;
    }
    const compiled_program *joint = compile(box, text, SPEC(.has_joint = true, .joint = true));
    const compiled_program *forward =
        compile(box, text, SPEC(.has_half = true, .half = PB__GRAPH_SPEC__HALF__FORWARD));
    const compiled_program *backward =
        compile(box, text,
                SPEC(.has_half = true, .half = PB__GRAPH_SPEC__HALF__BACKWARD,
                     .n_tangents = tangent_count, .tangents = tangents));

    compiled_value values[MOST_VALUES], joint_inputs[MOST_VALUES], saved[MOST_VALUES];
    size_t inputs = fill_inputs(box, forward, values);
    memcpy(values + inputs, sandbox_outputs(box, forward, NULL, values),
           compiled_program_signature(forward)->output_count * sizeof *values);
    const struct graph *half = PREPARED(box, text, .half = PB__GRAPH_SPEC__HALF__FORWARD);
    json_auto_t *split = json_loads(half->call_spec, 0, NULL);
    size_t count = gather(json_object_get(split, "numbers"), values, saved);
    count += gather(json_object_get(split, "tensors"), values, saved + count);

    fill_inputs(box, forward, joint_inputs);
    for (size_t i = 0; i < outputs; i++) {
        bool is_given = given >> i & 1;
        joint_inputs[inputs + i] =
            filled(box, &values[inputs + i].tensor, is_given * (20 + (int)i));
        if (is_given)
            saved[count++] = joint_inputs[inputs + i];
    }
    const compiled_value *expected = sandbox_outputs(box, joint, NULL, joint_inputs);
    const compiled_value *gradients = sandbox_outputs(box, backward, NULL, saved);
    for (size_t i = 0; i < outputs; i++)
        assert_same(&values[inputs + i], &expected[i]);
    for (size_t i = 0; i < inputs; i++) {
        assert_same(&values[i], &joint_inputs[i]);
        assert_same(&gradients[i], &expected[outputs + i]);
    }
}

static void layers_with_a_symbolic_size(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[s0, 3, 8]\", w: \"f32[8, 8]\", b: \"f32[8]\"",
        ATEN("n", "sym_size.int(x, 0)")
        ATEN("normed", "rms_norm.default(x, [8], b)")
        ATEN("hidden", "linear.default(normed, w, b)")
        ATEN("gate", "silu.default(hidden)")
        ATEN("gated", "mul.Tensor(gate, x)")
        ATEN("rows", "view.default(gated, [n, 24])")
        ATEN("scaled", "div.Tensor(rows, n)")
        ATEN("y", "softmax.int(scaled, 1)")
        ATEN("loss", "mean.default(gate)")
        LINE("return (loss, y)"));
    // clang-format on
    check_halves(*state, text, 2, 3);
    check_halves(*state, text, 2, 2);
}

static void images_in_the_layout_of_kernels(void **state)
{
    // clang-format off
    static const char text[] = GRAPH(
        "x: \"f32[2, 4, 6, 6]\", w: \"f32[4, 4, 1, 1]\", mean: \"f32[4]\", variance: \"f32[4]\"",
        ATEN("first", "conv2d.default(x, w)")
        ATEN("normed", "batch_norm.default(first, None, None, mean, variance, True, 0.1, 0.5, False)")
        ATEN("active", "relu_.default(normed)")
        ATEN("pooled", "max_pool2d.default(active, [2, 2])")
        ATEN("second", "conv2d.default(pooled, w)")
        LINE("return (second,)"));
    // clang-format on
    check_halves(*state, text, 1, 1);
}

static void the_old_value_of_a_changed_input(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[2, 3]\", w: \"f32[3]\"",
        ATEN("row", "select.int(x, 0, 1)")
        ATEN("mul_", "mul_.Tensor(row, w)")
        ATEN("y", "sin.default(x)")
        LINE("return (y,)"));
    // clang-format on
    check_halves(*state, text, 1, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layers_with_a_symbolic_size),
        cmocka_unit_test(images_in_the_layout_of_kernels),
        cmocka_unit_test(the_old_value_of_a_changed_input),
    };
    return cmocka_run_group_tests(tests, graphs_setup, sandbox_teardown);
}
