/* Runs each case in a folder through compilectl. A case is a directory with graph.txt,
 * inputs.safetensors, eager's expected.safetensors, and perhaps annotations.json by node. */
#include <math.h>

#include "client/run/layout.h"
#include "tests/support/graphs.h"

struct graph_case {
    struct sandbox *box;
    const char *directory;
};

static const char *file_of(const struct graph_case *c, const char *name)
{
    return sandbox_printf(c->box, "%s/%s", c->directory, name);
}

/* Eager rounds each step of a half-precision graph and fused code does not, so where terms cancel
 * the two differ by a rounding of the terms, not of the result. */
static double typical_size(const DLTensor *tensor)
{
    double sum = 0;
    for (int64_t i = 0; tensor->dtype.bits == 16 && i < tensor_count(tensor); i++)
        sum += isfinite(tensor_at(tensor, i)) ? fabs(tensor_at(tensor, i)) : 0;
    return sum / MAX(tensor_count(tensor), 1);
}

static void compare(const char *name, const DLTensor *actual, const DLTensor *expected)
{
    assert_non_null(actual);
    assert_int_equal(dtype_from_dlpack(actual->dtype), dtype_from_dlpack(expected->dtype));
    assert_string_equal(dimensions_text(actual->shape, actual->ndim).text,
                        dimensions_text(expected->shape, expected->ndim).text);
    double typical = typical_size(expected);
    for (int64_t i = 0; i < tensor_count(expected); i++) {
        double away = copysign(typical, tensor_at(expected, i));
        if (!is_close(tensor_at(actual, i) + away, tensor_at(expected, i) + away, expected->dtype))
            fail_msg("element %ld of output %s is %.9g, not %.9g", (long)i, name,
                     tensor_at(actual, i), tensor_at(expected, i));
    }
}

static void check_outputs(const struct graph_case *c)
{
    const char *path = sandbox_path(c->box, "outputs.safetensors");
    assert_exits(sandbox_ctl(c->box, "run", file_of(c, "graph.txt"), "--inputs",
                             file_of(c, "inputs.safetensors"), "--outputs", path, NULL),
                 0);
    GHashTable *actual = sandbox_tensors(c->box, path);
    GHashTable *expected = sandbox_tensors(c->box, file_of(c, "expected.safetensors"));
    assert_int_equal(g_hash_table_size(actual), g_hash_table_size(expected));
    GHashTableIter iterator;
    void *name, *tensor;
    for (g_hash_table_iter_init(&iterator, expected);
         g_hash_table_iter_next(&iterator, &name, &tensor);)
        compare(name, g_hash_table_lookup(actual, name), tensor);
}

static void check_annotations(const struct graph_case *c)
{
    CLEANUP(json_decrefp)
    json_t *expected = json_load_file(file_of(c, "annotations.json"), 0, NULL);
    json_t *document = sandbox_ctl_json(c->box, "graph", file_of(c, "graph.txt"), "--json", NULL);
    json_t *nodes = json_object_get(document, "nodes");
    size_t found = 0;
    assert_non_null(expected);
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(nodes, i), "name"));
        json_t *actual = json_object_get(json_array_get(nodes, i), "annotations");
        json_t *wanted = json_object_get(expected, name);
        found += wanted != NULL;
        if (wanted ? !json_equal(actual, wanted) : json_object_size(actual) > 0)
            fail_msg("node %s has the annotations %s", name, json_dumps(actual, 0));
    }
    assert_int_equal(found, json_object_size(expected));
}

static int start_case(void **state)
{
    struct graph_case *c = *state;
    return graphs_setup((void **)&c->box);
}

static int end_case(void **state)
{
    struct graph_case *c = *state;
    return sandbox_teardown((void **)&c->box);
}

static void check_case(void **state)
{
    if (g_file_test(file_of(*state, "annotations.json"), G_FILE_TEST_EXISTS))
        check_annotations(*state);
    check_outputs(*state);
}

int main(int argc, char **argv)
{
    size_t count = argc - 1;
    g_autofree struct graph_case *cases = g_new0(struct graph_case, count);
    g_autofree struct CMUnitTest *tests = g_new0(struct CMUnitTest, count);
    for (size_t i = 0; i < count; i++) {
        cases[i].directory = argv[i + 1];
        tests[i] = (struct CMUnitTest){ argv[i + 1], check_case, start_case, end_case, &cases[i] };
    }
    return _cmocka_run_group_tests("cases", tests, count, NULL, NULL);
}
