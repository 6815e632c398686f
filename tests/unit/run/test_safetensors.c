#include "client/cli/safetensors.h"
#include "tests/support/graphs.h"

static void test_any_strides_round_trip(void **state)
{
    const int8_t bytes[] = { 1, -2, 3 };
    const double reals[] = { 1, 2, 3, 4, 5, 6 };
    struct named_tensor tensors[] = {
        { "bytes", TENSOR(DTYPE_I8, bytes, 3).tensor },
        { "a \"transposed\" one", TENSOR(DTYPE_F64, reals, 3, 2).tensor },
        { "empty", TENSOR(DTYPE_F32, NULL, 0, 3).tensor },
        { "number", tensor_value(DTYPE_F64, reals + 4, NULL, 0).tensor },
    };
    tensors[1].tensor.strides = (int64_t[]){ 1, 3 };
    struct error err;
    const char *path = sandbox_path(*state, "file");
    assert_ok(safetensors_write(path, tensors, COUNT_OF(tensors), &err), err);

    GHashTable *read = sandbox_tensors(*state, path);
    assert_elements_are(g_hash_table_lookup(read, "bytes"), (double[]){ 1, -2, 3 }, 3);
    assert_elements_are(g_hash_table_lookup(read, tensors[1].name), (double[]){ 1, 4, 2, 5, 3, 6 },
                        6);
    assert_elements_are(g_hash_table_lookup(read, "number"), (double[]){ 5 }, 1);
    assert_int_equal(((DLTensor *)g_hash_table_lookup(read, "empty"))->shape[1], 3);
}

#define ENTRY(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static void test_damage_is_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        { "{" ENTRY("x", "F32", "[3]", "[0,12]") "}", "tensor x: its data lies beyond the end" },
        { "{" ENTRY("x", "F32", "[1]", "[0,8]") "}", "do not span the 4 bytes" },
        { "{" ENTRY("x", "F32", "[1]", "[-4,0]") "}", "do not span" },
        { "{" ENTRY("x", "U8", "[4294967296,4294967296]", "[0,0]") "}", "shape is impossible" },
        { "{" ENTRY("x", "U8", "[8]", "[0,8]") "," ENTRY("y", "U8", "[8]", "[0,8]") "}",
          "another's" },
        { "{\"x\":3}", "needs a dtype and a shape" },
        { "[]", "not an object" },
        { "{", "header is malformed" },
    };
    g_autoptr(GHashTable) table = safetensors_table_new();
    struct error err;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t length = strlen(cases[i][0]);
        char file[256] = { (char)length };
        memcpy(file + 8, cases[i][0], length);
        g_autoptr(GBytes) bytes = g_bytes_new(file, 8 + length + 8);
        assert_false(safetensors_parse(bytes, table, &err));
        assert_contains(err.message, cases[i][1]);
    }
    g_autoptr(GBytes) pickle = g_bytes_new("PK\3\4 a pickle", 13);
    assert_false(safetensors_parse(pickle, table, &err));
    assert_contains(err.message, "not a safetensors file");
}

static void test_an_unknown_dtype_fails_only_its_users(void **state)
{
    struct sandbox *box = *state;
    static const char header[] =
        "{" ENTRY("packed", "F4", "[8]", "[0,4]") "," ENTRY("x", "F32", "[1]", "[4,8]") "}";
    char file[8 + sizeof header + 7] = { sizeof header - 1 };
    memcpy(file + 8, header, sizeof header);
    const char *in = sandbox_path(box, "in"), *out = sandbox_path(box, "out");
    assert_true(g_file_set_contents(in, file, sizeof file, NULL));
    sandbox_start(box, NULL);

    static const char text[] =
        GRAPH("x: \"f32[1]\"", ATEN("y", "add.Tensor(x, 3)") LINE("return (y,)"));
    const char *graph = sandbox_write(box, "graph.txt", text);
    assert_exits(sandbox_ctl(box, "run", graph, "-i", in, "-o", out, NULL), 0);
    assert_elements_are(g_hash_table_lookup(sandbox_tensors(box, out), "0"), (double[]){ 3 }, 1);

    sandbox_write(box, "graph.txt", GRAPH("packed: \"u8[4]\"", LINE("return (packed,)")));
    const struct finished_program *ctl = sandbox_ctl(box, "run", graph, "-i", in, "-o", out, NULL);
    assert_exits(ctl, 1);
    assert_contains(ctl->err, "tensor packed: its dtype F4 is unknown");
}

static void test_changing_a_tensor_leaves_its_file_alone(void **state)
{
    const char *path = sandbox_path(*state, "file");
    struct named_tensor x = { "x", TENSOR(DTYPE_F32, (float[]){ 1 }, 1).tensor };
    assert_true(safetensors_write(path, &x, 1, NULL));
    *(float *)((DLTensor *)g_hash_table_lookup(sandbox_tensors(*state, path), "x"))->data = 2;
    assert_elements_are(g_hash_table_lookup(sandbox_tensors(*state, path), "x"), (double[]){ 1 },
                        1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(test_any_strides_round_trip),
        cmocka_unit_test(test_damage_is_named),
        sandbox_test(test_an_unknown_dtype_fails_only_its_users),
        sandbox_test(test_changing_a_tensor_leaves_its_file_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
