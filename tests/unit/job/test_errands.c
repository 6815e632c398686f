#include "daemon/job/errands.h"
#include "tests/support/support.h"

enum {
    FLOOD = 200
};

struct tally {
    int begun, done;
    int newcomer_served, overtaken;
};

/* The second half of the flood goes on only once the newcomer has had its turn. */
static void flood(void *data)
{
    struct tally *tally = data;
    if (g_atomic_int_add(&tally->begun, 1) < FLOOD / 2)
        return;
    for (uint64_t began_us = clock_now_us(); !g_atomic_int_get(&tally->newcomer_served);) {
        if (g_atomic_int_get(&tally->overtaken) || !wait_a_moment(began_us)) {
            g_atomic_int_set(&tally->overtaken, 1);
            return;
        }
    }
}

static void serve_newcomer(void *data)
{
    g_atomic_int_set(&((struct tally *)data)->newcomer_served, 1);
}

static void count_done(void *data)
{
    ((struct tally *)data)->done++;
}

static void a_newcomer_does_not_wait_behind_a_flood(void **state)
{
    (void)state;
    uv_loop_t loop;
    uv_loop_init(&loop);
    struct errands *errands = errands_new(&loop);
    struct tally tally = { 0 };
    for (int i = 0; i < FLOOD; i++)
        errands_run(errands, 1, flood, count_done, &tally);
    errands_run(errands, 2, serve_newcomer, count_done, &tally);
    uv_run(&loop, UV_RUN_DEFAULT);

    assert_int_equal(tally.done, FLOOD + 1);
    assert_false(tally.overtaken);
    errands_free(errands);
    assert_int_equal(uv_loop_close(&loop), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_newcomer_does_not_wait_behind_a_flood) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
