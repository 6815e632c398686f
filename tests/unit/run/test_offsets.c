/* Places for temporaries: live blocks never overlap, and room is reused. */
#include "client/run/offsets.h"
#include "tests/support/support.h"

enum {
    BLOCKS = 24
};

static void test_random_blocks_stay_apart_and_leave_one_gap(void **state)
{
    (void)state;
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct gap gaps[BLOCKS + 1], held[BLOCKS] = { 0 };
    struct offsets offsets = { .gaps = gaps };
    size_t live = 0, peak = 0;
    for (int turn = 0; turn < 20000; turn++) {
        struct gap *block = &held[g_rand_int_range(random, 0, BLOCKS)];
        if (block->size > 0) {
            offsets_give_back(&offsets, block->offset, block->size);
            live -= block->size;
            block->size = 0;
            continue;
        }
        size_t size = g_rand_int_range(random, 1, 1000), offset = offsets_take(&offsets, size);
        for (const struct gap *other = held; other < held + BLOCKS; other++)
            assert_true(other->size == 0 || other->offset + other->size <= offset ||
                        offset + size <= other->offset);
        assert_true(offset + size <= offsets.size);
        *block = (struct gap){ offset, size };
        live += size;
        peak = MAX(peak, live);
    }
    assert_true(offsets.size <= peak * 3 / 2);

    for (const struct gap *block = held; block < held + BLOCKS; block++) {
        if (block->size > 0)
            offsets_give_back(&offsets, block->offset, block->size);
    }
    assert_true(offsets.gap_count == 1 && gaps[0].size == offsets.size);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_random_blocks_stay_apart_and_leave_one_gap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
