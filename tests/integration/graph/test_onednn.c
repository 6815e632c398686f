/* The installed oneDNN is given the kind of name that Debian 13 has for it. */
#include <glob.h>

#include "client/cli/safetensors.h"
#include "shared/cpu.h"
#include "tests/support/graphs.h"

enum {
    SIDE = 64,
    ELEMENTS = SIDE * SIDE,
};

static const char *link_to_onednn(struct sandbox *box, const char *name)
{
    if (!cpu_has("avx512vl"))
        skip();
    glob_t found;
    if (glob("/usr/lib/*/libdnnl.so.*", 0, NULL, &found) != 0)
        skip();
    const char *link = sandbox_path(box, name);
    assert_int_equal(symlink(found.gl_pathv[0], link), 0);
    globfree(&found);
    return link;
}

static void a_name_with_a_minor_version_is_loaded(void **state)
{
    struct sandbox *box = *state;
    const char *library = link_to_onednn(box, "libdnnl.so.3.19");
    static float twos[ELEMENTS];
    static double expected[ELEMENTS];
    for (size_t i = 0; i < ELEMENTS; i++) {
        twos[i] = 2;
        expected[i] = 4 * SIDE;
    }
    struct named_tensor x = { "x", TENSOR(DTYPE_F32, twos, SIDE, SIDE).tensor };
    const char *in = sandbox_path(box, "in"), *out = sandbox_path(box, "out");
    assert_true(safetensors_write(in, &x, 1, NULL));
    // clang-format off
    const char *graph = sandbox_write(box, "graph.txt", GRAPH("x: \"f32[64, 64]\"",
        ATEN("y", "mm.default(x, x)")
        FROM("{'part': 'fast'}", 1, "return y.abs()")
        ATEN("z", "abs.default(y)")
        LINE("return (z,)")));
    // clang-format on
    const char *artifact = sandbox_path(box, "artifact");
    sandbox_start(box, NULL);
    assert_exits(sandbox_ctl(box, "submit", graph, "--only", "part=fast", "-o", artifact, NULL), 0);

    setenv("LD_LIBRARY_PATH", box->directory, true);
    setenv("LD_DEBUG", "files", true);
    const struct finished_program *ctl =
        sandbox_ctl(box, "run", artifact, "-i", in, "-o", out, NULL);
    unsetenv("LD_DEBUG");
    assert_exits(ctl, 0);
    if (!strstr(ctl->err, "file=libdnnl.so.3 [0];  generating link map"))
        assert_contains(ctl->err, sandbox_printf(box, "calling init: %s", library));
    assert_elements_are(g_hash_table_lookup(sandbox_tensors(box, out), "0"), expected, ELEMENTS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_name_with_a_minor_version_is_loaded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
