#include <endian.h>

#include "daemon/server/frames.h"
#include "tests/support/support.h"

static void counts_do_not_depend_on_how_the_stream_is_cut(void **state)
{
    (void)state;
    enum {
        MESSAGES = 200
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GArray) stream = g_array_new(FALSE, TRUE, 1);
    g_array_set_size(stream, GREETING_SIZE);
    size_t ends[MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        unsigned size = i % 5 ? g_rand_int_range(random, 1, 700) : 0;
        uint64_t length = htobe64(size);
        g_array_append_vals(stream, "\1", 1);
        g_array_append_vals(stream, &length, sizeof length);
        ends[i] = g_array_set_size(stream, stream->len + size)->len;
    }

    struct frame_counter counter = { 0 };
    for (size_t at = 0, whole = 0; at < stream->len;) {
        size_t size = g_rand_int_range(random, 1, 40);
        size = MIN(size, stream->len - at);
        frame_counter_feed(&counter, (uint8_t *)stream->data + at, size);
        for (at += size; whole < MESSAGES && ends[whole] <= at;)
            whole++;
        assert_int_equal(counter.messages, whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counts_do_not_depend_on_how_the_stream_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
