/* Fails each allocation of a client in turn: alone, and with all that follow it. The client must
 * either do its work, or exit with an error that names memory. */
#include <limits.h>

#include "tests/support/graphs.h"

enum {
    /* Fewer would mean that the allocator was not in place. */
    FEWEST_ALLOCATIONS = 50
};

/* False if the program ended before that allocation. */
static bool try_failing(struct sandbox *box, const char *const *argv, int first, int last)
{
    setenv("COMPILED_TEST_FAIL_FIRST", sandbox_printf(box, "%d", first), 1);
    setenv("COMPILED_TEST_FAIL_LAST", sandbox_printf(box, "%d", last), 1);
    const struct finished_program *client = sandbox_run_argv(box, argv);
    bool reported = (client->status == 1 || client->status == 3) &&
                    g_regex_match_simple("memory|cannot (allocate|start a thread|load the module)",
                                         client->err, 0, 0);
    if (client->status != 0 && !reported)
        fail_msg("status %d when allocations %d to %d fail: %s", client->status, first, last,
                 client->err);
    return strstr(client->err, "[an allocation fails]") != NULL;
}

static void sweep(struct sandbox *box, const char *const *argv)
{
    if (UNDER_A_SANITIZER)
        skip(); /* which has an allocator of its own */
    sandbox_start(box, NULL);
    assert_exits(sandbox_run_argv(box, argv), 0);
    setenv("LD_PRELOAD", sandbox_built(box, "tests/data/failing_allocator.so"), 1);
    int number = 1;
    for (; try_failing(box, argv, number, number); number++)
        try_failing(box, argv, number, INT_MAX);
    assert_true(number > FEWEST_ALLOCATIONS);
}

static void the_library_survives_any_failed_allocation(void **state)
{
    struct sandbox *box = *state;
    sweep(box, (const char *[]){ sandbox_built(box, "tests/data/library_tour"), NULL });
}

static void compilectl_survives_any_failed_allocation(void **state)
{
    struct sandbox *box = *state;
    const char *graph = sandbox_write(
        box, "graph.txt", GRAPH("x: \"f32[4]\"", ATEN("y", "relu.default(x)") LINE("return (y,)")));
    sweep(box, (const char *[]){ sandbox_built(box, "bin/compilectl"), "submit", graph, "-o",
                                 sandbox_path(box, "artifact"), "--json", NULL });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(the_library_survives_any_failed_allocation),
        sandbox_test(compilectl_survives_any_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
