/* compilectl why, cache and doctor. */
#include "tests/support/caches.h"

static struct sandbox *start(void **state)
{
    struct sandbox *box = *state;
    assert_int_equal(chdir(box->directory), 0);
    sandbox_start(box, NULL);
    sandbox_write(box, "a.h", "#define VALUE 1\n");
    sandbox_write(box, "a.c", "#include \"a.h\"\nint value = VALUE;\n");
    return box;
}

#define SUBMIT(box, ...) assert_exits(sandbox_ctl(box, "submit", __VA_ARGS__, NULL), 0)

static void assert_why(struct sandbox *box, const char *what, const char *old, const char *new)
{
    const struct finished_program *why = sandbox_ctl(box, "why", NULL);
    assert_exits(why, 0);
    assert_contains(why->out, what);
    assert_contains(why->out, old);
    assert_contains(why->out, new);
}

static void why_names_each_change_to_a_kernel(void **state)
{
    struct sandbox *box = start(state);
    assert_exits(sandbox_ctl(box, "why", NULL), 1);
    SUBMIT(box, "a.c", "--", "-O1");
    SUBMIT(box, "a.c", "--", "-O2");
    assert_why(box, "flags", "old: -O1", "new: -O2");

    sandbox_write(box, "a.h", "#define VALUE 2\n");
    SUBMIT(box, "a.c", "--", "-O2");
    assert_why(box, "a.h", "changed", "now");

    sandbox_write(box, "a.c", "#include \"a.h\"\nlong value = VALUE;\n");
    SUBMIT(box, "a.c", "--", "-O2");
    assert_why(box, "source, line 2", "old: int value", "new: long value");

    setenv("CPATH", "/somewhere", 1);
    SUBMIT(box, "a.c", "--", "-O2");
    assert_why(box, "CPATH", "old: (none)", "new: /somewhere");

    const char *compiler = sandbox_compiler(box, "other-cc", "");
    SUBMIT(box, "a.c", "--compiler", compiler, "--", "-O2");
    sandbox_stop(box);
    sandbox_start(box, NULL);
    assert_why(box, "compiler", "old: ", sandbox_printf(box, "new: %s", compiler));
}

static void why_names_a_shape_and_an_annotation(void **state)
{
    struct sandbox *box = start(state);
    SUBMIT(box, write_sine_graph(box, 4, 0));
    SUBMIT(box, write_sine_graph(box, 16, 0));
    assert_why(box, "shapes", "f32[4]", "f32[16]");
    SUBMIT(box, write_sine_graph(box, 16, 1));
    assert_why(box, "annotations", "\"pp_stage\": 0", "\"pp_stage\": 1");
}

static void the_cache_can_be_listed_checked_and_cleared(void **state)
{
    struct sandbox *box = start(state);
    SUBMIT(box, "a.c");
    SUBMIT(box, "a.c");
    assert_contains(sandbox_ctl(box, "cache", NULL)->out, "1 entries");
    assert_contains(sandbox_ctl(box, "cache", "list", NULL)->out, "a.c");
    assert_contains(sandbox_ctl(box, "cache", "recent", NULL)->out, "compiled");
    assert_contains(sandbox_ctl(box, "why", "a.c", NULL)->out, "hits since then: 1");
    assert_contains(sandbox_ctl(box, "cache", "verify", NULL)->out, "checked 1 ");
    assert_contains(sandbox_ctl(box, "cache", "clear", NULL)->out, "removed 1 ");
    SUBMIT(box, "a.c");
    assert_contains(sandbox_ctl(box, "why", NULL)->out, "cleared");
    assert_exits(sandbox_ctl(box, "cache", "polish", NULL), 2);
}

static bool cache_holds(struct sandbox *box, const char *text)
{
    return sandbox_run(box, "grep", "-rq", text, box->cache, NULL)->status == 0;
}

static void clearing_leaves_no_source_or_flags(void **state)
{
    struct sandbox *box = start(state);
    for (int i = 0; i < 3; i++) {
        sandbox_write(box, "a.c", sandbox_printf(box, "int private_source = %d;\n", i));
        SUBMIT(box, "a.c", "--", sandbox_printf(box, "-Dprivate_flag=%d", i));
    }
    sandbox_write(box, "g.txt", "def forward(self, x: \"f32[2]\"):\n    return (private_name,)\n");
    assert_exits(sandbox_ctl(box, "submit", "g.txt", NULL), 1);
    assert_contains(sandbox_ctl(box, "why", "a.c", NULL)->out, "private_flag");
    assert_true(cache_holds(box, "private_name"));

    assert_exits(sandbox_ctl(box, "cache", "clear", NULL), 0);
    assert_false(cache_holds(box, "private_"));
    assert_contains(sandbox_ctl(box, "cache", "recent", NULL)->out, "a.c");
    assert_contains(sandbox_ctl(box, "why", "a.c", NULL)->out, "cleared");
    assert_int_equal(sandbox_status_number(box, "counters.misses"), 3);

    /* A comparison would show text that is stored compressed. */
    sandbox_write(box, "a.c", "int value;\n");
    SUBMIT(box, "a.c", "--", "-O1");
    assert_null(strstr(sandbox_ctl(box, "why", "--json", NULL)->out, "private_"));
    SUBMIT(box, "a.c", "--", "-O2");
    assert_why(box, "flags", "old: -O1", "new: -O2");
}

static void doctor_finds_a_broken_compiler(void **state)
{
    struct sandbox *box = start(state);
    const struct finished_program *doctor = sandbox_ctl(box, "doctor", NULL);
    assert_exits(doctor, 0);
    assert_contains(doctor->out, "builds a kernel that loads and runs");

    sandbox_script(box, "bin/cc", "echo out of order >&2; exit 1");
    setenv("PATH", sandbox_printf(box, "%s/bin:%s", box->directory, getenv("PATH")), 1);
    doctor = sandbox_ctl(box, "doctor", "--json", NULL);
    assert_exits(doctor, 1);
    assert_contains(doctor->out, "out of order");
    assert_int_equal(
        json_integer_value(json_object_get(sandbox_json(box, doctor->out), "problems")), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(why_names_each_change_to_a_kernel),
        sandbox_test(why_names_a_shape_and_an_annotation),
        sandbox_test(the_cache_can_be_listed_checked_and_cleared),
        sandbox_test(clearing_leaves_no_source_or_flags),
        sandbox_test(doctor_finds_a_broken_compiler),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
