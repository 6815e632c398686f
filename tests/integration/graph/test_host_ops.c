/* Ops that are left to the host: matrix products, which go to a library, and its callback. */
#include <math.h>

#include "client/run/element.h"
#include "client/run/layout.h"
#include "proto/graph.pb-c.h"
#include "proto/protocol.h"
#include "tests/support/graphs.h"

/* Only the nodes with the annotation part=fast are compiled. */
static compiled_program *partly_compiled(struct sandbox *box, const char *text)
{
    Pb__GraphSpec spec = PB__GRAPH_SPEC__INIT;
    spec.text = (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
    spec.only = (char *[]){ "part=fast" };
    spec.n_only = 1;
    struct error err;
    AUTO_JOB compiled_job *job =
        client_submit(sandbox_client(box), JOB_KIND_GRAPH, NULL, &spec, &err);
    compiled_program *program = compiled_program_from_job(job, public_error(&err));
    assert_ok(program, err);
    return sandbox_own(box, program, (GDestroyNotify)compiled_program_free);
}

/* Ends a graph with a node for `partly_compiled` to select, which leaves it all the others. */
#define RETURN_UNCOMPILED(outputs) \
    FROM("{'part': 'fast'}", 1, "-a") ATEN("unused", "neg.default(a)") LINE("return " outputs)
#define BMM ATEN("bmm", "bmm.default(a, b)") RETURN_UNCOMPILED("(bmm,)")

/* Small whole numbers, which every type holds and multiplies exactly. */
static compiled_value whole_numbers(struct sandbox *box, enum dtype dtype, int rank,
                                    const int64_t *shape, const int64_t *strides)
{
    enum {
        ROOM = 256
    };
    int64_t integers[ROOM];
    float singles[ROOM];
    double reals[ROOM];
    for (int i = 0; i < ROOM; i++)
        reals[i] = singles[i] = integers[i] = (i * 7 + rank + shape[0]) % 5 - 2;
    enum dtype wide = element_wide_type(dtype);
    void *data = sandbox_own(box, g_new(double, ROOM), g_free);
    element_narrow(wide == DTYPE_I64   ? (void *)integers
                   : wide == DTYPE_F32 ? (void *)singles
                                       : reals,
                   dtype, data, 1, ROOM);
    compiled_value value = tensor_value(dtype, data, (int64_t *)shape, rank);
    value.tensor.strides = (int64_t *)strides;
    return value;
}

static double dot(const DLTensor *a, const DLTensor *b, int64_t batch, int64_t i, int64_t j)
{
    int64_t m = a->shape[a->ndim - 2], k = a->shape[a->ndim - 1], n = b->shape[b->ndim - 1];
    double sum = 0;
    for (int64_t l = 0; l < k; l++)
        sum += tensor_at(a, (batch * m + i) * k + l) * tensor_at(b, (batch * k + l) * n + j);
    return sum;
}

static void check_product(struct sandbox *box, const compiled_program *program,
                          const compiled_host *host, const compiled_value *inputs)
{
    const DLTensor *a = &inputs[0].tensor, *b = &inputs[1].tensor;
    int64_t m = a->shape[1], n = b->shape[2], count = a->shape[0] * m * n;
    g_autofree double *expected = g_new(double, count);
    for (int64_t e = 0; e < count; e++)
        expected[e] = dot(a, b, e / (m * n), e / n % m, e % n);
    assert_elements_are(&sandbox_outputs(box, program, host, inputs)[0].tensor, expected, count);
}

static void check_batched_products(struct sandbox *box, enum dtype dtype)
{
    const char *type = dtype_def(dtype)->name;
    compiled_program *program =
        partly_compiled(box, sandbox_printf(box,
                                            GRAPH("a: \"%s[s0, s1, s2][s4, s5, s6]\", "
                                                  "b: \"%s[s0, s2, s3][s7, s8, s9]\"",
                                                  BMM),
                                            type, type));
    static const int64_t strides[][3] = {
        { 30, 5, 1 }, { 30, 1, 6 }, { 60, 11, 2 }, { 0, 0, 1 }, { 7, 1, 0 }, { 1, 2, 1 },
    };
    static const int64_t sizes[][3] = {
        { 3, 4, 5 }, { 1, 4, 5 }, { 3, 1, 5 }, { 3, 4, 1 }, { 1, 1, 1 }, { 3, 0, 5 }, { 0, 4, 5 },
    };
    for (size_t s = 0; s < COUNT_OF(sizes); s++) {
        int64_t m = sizes[s][0], k = sizes[s][1], n = sizes[s][2];
        for (size_t pair = 0; pair < COUNT_OF(strides) * COUNT_OF(strides); pair++) {
            compiled_value inputs[] = {
                whole_numbers(box, dtype, 3, (int64_t[]){ 2, m, k },
                              strides[pair / COUNT_OF(strides)]),
                whole_numbers(box, dtype, 3, (int64_t[]){ 2, k, n },
                              strides[pair % COUNT_OF(strides)]),
            };
            check_product(box, program, NULL, inputs);
        }
    }
}

static void test_products_of_every_type_and_layout(void **state)
{
    static const enum dtype dtypes[] = { DTYPE_F32, DTYPE_F64, DTYPE_BF16, DTYPE_F16, DTYPE_I32 };
    for (size_t i = 0; i < COUNT_OF(dtypes); i++)
        check_batched_products(*state, dtypes[i]);
}

static void test_large_products_are_tiled(void **state)
{
    enum {
        ROOM = 220000
    };
    static const int64_t sizes[][4] = {
        { 1, 97, 400, 61 }, { 5, 1, 700, 300 }, { 5, 30, 200, 50 }, { 25, 20, 50, 20 }
    };
    static const enum dtype dtypes[] = { DTYPE_F32, DTYPE_BF16, DTYPE_F16 };
    float *numbers = sandbox_own(*state, g_new(float, ROOM), g_free);
    char *data = sandbox_own(*state, g_new(float, ROOM), g_free);
    for (int i = 0; i < ROOM; i++)
        numbers[i] = i % 101 % 3 - 1;
    for (size_t t = 0; t < COUNT_OF(dtypes); t++) {
        const char *type = dtype_def(dtypes[t])->name;
        element_narrow(numbers, dtypes[t], data, 1, ROOM);
        compiled_program *program = partly_compiled(
            *state,
            sandbox_printf(*state,
                           GRAPH("a: \"%s[s0, s1, s2]\", b: \"%s[s0, s2, s3][s4, 1, s2]\"", BMM),
                           type, type));
        for (size_t s = 0; s < COUNT_OF(sizes); s++) {
            const int64_t *size = sizes[s];
            compiled_value inputs[] = { TENSOR(dtypes[t], data, size[0], size[1], size[2]),
                                        TENSOR(dtypes[t], data + 4, size[0], size[2], size[3]) };
            inputs[1].tensor.strides = (int64_t[]){ 7, 1, size[2] };
            check_product(*state, program, &(compiled_host){ .threads = 6 }, inputs);
            check_product(*state, program, &(compiled_host){ .threads = 1 }, inputs);
        }
    }
}

static void test_addmm_scales_and_broadcasts(void **state)
{
    // clang-format off
    compiled_program *program = partly_compiled(*state,
        GRAPH("row: \"f32[2]\", column: \"f32[2, 1]\", a: \"f32[2, 2]\"",
            ATEN("t", "t.default(a)")
            ATEN("plain", "addmm.default(row, a, t)")
            ATEN("scaled", "addmm.default(column, a, a, beta = 0.5, alpha = 2)")
            ATEN("unbiased", "addmm.default(row, t, a, beta = 0)")
            RETURN_UNCOMPILED("(plain, scaled, unbiased)")));
    // clang-format on
    const float row[] = { 100, NAN }, column[] = { 100, 200 }, a[] = { 1, 2, 3, 4 };
    compiled_value inputs[] = { TENSOR(DTYPE_F32, row, 2), TENSOR(DTYPE_F32, column, 2, 1),
                                TENSOR(DTYPE_F32, a, 2, 2) };
    compiled_value *outputs = sandbox_outputs(*state, program, NULL, inputs);
    assert_elements(outputs[0], 105, NAN, 111, NAN);
    assert_elements(outputs[1], 64, 70, 130, 144);
    assert_elements(outputs[2], 10, 14, 14, 20);
}

// clang-format off
#define COLLECTIVE(name, call) LINE(name " = torch.ops._c10d_functional." call)
static const char experts[] =
    GRAPH("counts: \"i64[1]\", tokens: \"f32[4, 2]\", w: \"f32[2, 2]\"",
        FROM("{'EP': 'dispatch'}", 11, "n = counts.tolist()")
        ATEN("select: \"i64[]\"", "select.int(counts, 0, 0)")
        ATEN("n: \"Sym(u0)\"", "_local_scalar_dense.default(select)")
        FROM("{'EP': 'dispatch'}", 12, "y = all_to_all(tokens, n)")
        COLLECTIVE("sent: \"f32[u0, 2]\"", "all_to_all_single.default(tokens, [n], [4], '0')")
        COLLECTIVE("arrived: \"f32[u0, 2]\"", "wait_tensor.default(sent)")
        FROM("{'EP': 'compute'}", 13, "y = y @ w * 2")
        ATEN("mm: \"f32[u0, 2]\"", "mm.default(arrived, w)")
        ATEN("mul: \"f32[u0, 2]\"", "mul.Tensor(mm, 2)")
        FROM("{'EP': 'combine'}", 14, "return all_to_all(y, n) + 1")
        COLLECTIVE("returned: \"f32[u0, 2]\"", "all_to_all_single.default(mul, [n], [n], '0')")
        ATEN("meanwhile: \"f32[4, 2]\"", "neg.default(tokens)")
        COLLECTIVE("combined: \"f32[u0, 2]\"", "wait_tensor.default(returned)")
        ATEN("add: \"f32[u0, 2]\"", "add.Tensor(combined, 1)")
        LINE("return (add, meanwhile)"));
// clang-format on

/* A network of one rank. As on a real one, the rows arrive only when they are waited for. */
struct network {
    compiled_value from, to;
    GString *log;
};

static bool run_collective(void *context, compiled_call *call, compiled_error *error)
{
    struct network *network = context;
    g_string_append_printf(network->log, "%s ", call->step->nodes[0]->name);
    if (strstr(call->step->name, "wait_tensor")) {
        memcpy(network->to.tensor.data, network->from.tensor.data,
               tensor_count(&network->to.tensor) * sizeof(float));
        compiled_value_release(&network->from);
        compiled_value_release(&network->to);
        call->results[0] = call->arguments[0];
        return true;
    }
    assert_string_equal(call->arguments[3].text, "0");
    int64_t shape[] = { call->arguments[1].items[0].integer, 2 };
    if (!compiled_call_allocate(call, 0, shape, error))
        return false;
    network->from = compiled_value_retain(&call->arguments[0]);
    network->to = compiled_value_retain(&call->results[0]);
    return true;
}

static void test_collectives_run_in_order_with_sizes_found_mid_run(void **state)
{
    compiled_program *program = sandbox_program(*state, experts);
    g_autoptr(GString) log = g_string_new(NULL);
    compiled_host host = { .context = &(struct network){ .log = log }, .call = run_collective };
    const float tokens[] = { 1, 2, 3, 4, 5, 6, 7, 8 }, swap[] = { 0, 1, 1, 0 };
    int64_t count = 0;
    compiled_value inputs[] = { TENSOR(DTYPE_I64, &count, 1), TENSOR(DTYPE_F32, tokens, 4, 2),
                                TENSOR(DTYPE_F32, swap, 2, 2) };
    for (count = 0; count <= 3; count++) {
        g_string_truncate(log, 0);
        assert_elements_are(&sandbox_outputs(*state, program, &host, inputs)[0].tensor,
                            (double[]){ 5, 3, 9, 7, 13, 11 }, 2 * count);
        assert_string_equal(log->str, "sent arrived returned combined ");
    }

    const char *message = sandbox_run_error(*state, program, NULL, inputs);
    assert_contains(message, "model.py:12: sent");
    assert_contains(message, "_c10d_functional.all_to_all_single.default");
    assert_contains(message, "no callback is registered");
}

// clang-format off
static const char custom[] =
    GRAPH("x: \"f32[2, 2]\"",
        FROM("{}", 5, "y = mine.op(x)")
        LINE("y: \"f32[u0, 2]\" = torch.ops.mine.op.default(x, [1.5, True, None], 'text', "
             "dtype = torch.bfloat16, device = device(type='cpu'))")
        ATEN("z", "neg.default(y)")
        LINE("return (y, z)"));
// clang-format on

struct canned {
    compiled_value result;
    bool fails;
    int releases;
};

static void count_release(void *handle)
{
    ((struct canned *)handle)->releases++;
}

static bool give_canned(void *context, compiled_call *call, compiled_error *error)
{
    const compiled_value *arguments = call->arguments, *list = arguments[1].items;
    assert_string_equal(call->step->name, "mine.op.default");
    assert_true(list[0].real == 1.5 && list[1].kind == COMPILED_BOOLEAN && list[1].integer == 1);
    assert_true(arguments[1].count == 3 && list[2].kind == COMPILED_NONE);
    assert_string_equal(arguments[2].text, "text");
    assert_string_equal(arguments[3].keyword, "dtype");
    assert_int_equal(arguments[3].tensor.dtype.code, kDLBfloat);
    assert_true(arguments[4].kind == COMPILED_DEVICE && strcmp(arguments[4].text, "cpu") == 0);
    assert_int_equal(call->results[0].tensor.shape[0], COMPILED_UNKNOWN);

    struct canned *canned = context;
    call->results[0] = canned->result;
    call->results[0].owner = call->results[0].handle = canned;
    call->results[0].release = count_release;
    return !canned->fails || error_set(own_error(error), ERR_INPUT, "out of cheese");
}

static void test_results_of_the_host(void **state)
{
    compiled_program *program = sandbox_program(*state, custom);
    const float data[] = { 1, 2, 3, 4, 5, 6 };
    compiled_value input = TENSOR(DTYPE_F32, ((float[4]){ 0 }), 2, 2);
    struct canned canned = { .result = TENSOR(DTYPE_F32, data, 3, 2) };
    compiled_host host = { .context = &canned, .call = give_canned };

    compiled_value *outputs = sandbox_outputs(*state, program, &host, &input);
    assert_true(outputs[0].tensor.data == data && outputs[0].owner == &canned);
    assert_elements(outputs[1], -1, -2, -3, -4, -5, -6);
    assert_int_equal(canned.releases, 0);
    compiled_value_release(&outputs[0]);
    assert_int_equal(canned.releases, 1);

    canned.result.tensor.strides = (int64_t[]){ 1, 3 };
    assert_elements(sandbox_outputs(*state, program, &host, &input)[1], -1, -4, -2, -5, -3, -6);
    canned.result = TENSOR(DTYPE_F32, data, 2, 3);
    assert_contains(sandbox_run_error(*state, program, &host, &input),
                    "result 0: its shape is [2, 3], but the graph has [2, 2]");
    canned.fails = true;
    assert_contains(sandbox_run_error(*state, program, &host, &input),
                    "model.py:5: y (mine.op.default): out of cheese");
    assert_int_equal(canned.releases, 4);
}

/* Stands in for any op with a result of four floats. */
static bool fill_with_ones(void *context, compiled_call *call, compiled_error *error)
{
    g_string_append_printf(context, "%s ", call->step->name);
    if (!compiled_call_allocate(call, 0, NULL, error))
        return false;
    memcpy(call->results[0].tensor.data, (float[]){ 1, 1, 1, 1 }, 4 * sizeof(float));
    return true;
}

static void test_only_leaves_the_rest_to_the_host(void **state)
{
    // clang-format off
    static const char text[] = GRAPH("x: \"f32[2, 2]\"",
        FROM("{'part': 'slow'}", 1, "y = x.sin() @ x")
        ATEN("sin", "sin.default(x)")
        ATEN("mm", "mm.default(sin, x)")
        FROM("{'part': 'fast'}", 2, "return y * 3 + x")
        ATEN("mul", "mul.Tensor(mm, 3)")
        ATEN("add", "add.Tensor(mul, x)")
        LINE("return (add,)"));
    // clang-format on
    compiled_program *program = partly_compiled(*state, text);
    g_autoptr(GString) log = g_string_new(NULL);
    compiled_host host = { .context = log, .call = fill_with_ones, .calls_products = true };
    compiled_value input = TENSOR(DTYPE_F32, ((float[]){ 1, 2, 3, 4 }), 2, 2);
    assert_elements(sandbox_outputs(*state, program, &host, &input)[0], 4, 5, 6, 7);
    assert_string_equal(log->str, "aten.sin.default aten.mm.default ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_products_of_every_type_and_layout),
        cmocka_unit_test(test_large_products_are_tiled),
        cmocka_unit_test(test_addmm_scales_and_broadcasts),
        cmocka_unit_test(test_collectives_run_in_order_with_sizes_found_mid_run),
        cmocka_unit_test(test_results_of_the_host),
        cmocka_unit_test(test_only_leaves_the_rest_to_the_host),
    };
    return cmocka_run_group_tests(tests, graphs_setup, sandbox_teardown);
}
