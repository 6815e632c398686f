#include <endian.h>

#include "daemon/server/frames.h"
#include "proto/framing.h"
#include "tests/support/support.h"

enum {
    MAX_PAYLOAD = 700
};

static const struct frame_scanner fresh = { .greeting = REQUEST_GREETING,
                                            .max_payload = MAX_PAYLOAD };

static GArray *greeted_stream(void)
{
    return g_array_append_vals(g_array_new(FALSE, TRUE, 1), REQUEST_GREETING, GREETING_SIZE);
}

static size_t append_message(GArray *stream, unsigned payload)
{
    uint64_t length = htobe64(FRAME_ID_SIZE + payload);
    g_array_append_vals(stream, &(uint8_t){ FRAME_TYPE }, 1);
    g_array_append_vals(stream, &length, sizeof length);
    g_array_append_vals(stream, &(uint8_t){ FRAME_ID_MARK }, 1);
    return g_array_set_size(stream, stream->len + FRAME_ID_SIZE - 1 + payload)->len;
}

static void ends_are_found_however_the_stream_is_cut(void **state)
{
    (void)state;
    enum {
        MESSAGES = 200
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GArray) stream = greeted_stream();
    size_t ends[1 + MESSAGES] = { GREETING_SIZE };
    for (int i = 1; i <= MESSAGES; i++)
        ends[i] = append_message(stream, i % 5 ? g_rand_int_range(random, 1, MAX_PAYLOAD + 1) : 0);

    struct frame_scanner scanner = fresh;
    for (size_t at = 0, passed = 0, size; at < stream->len; at += size) {
        size = g_rand_int_range(random, 1, 40);
        size = MIN(size, stream->len - at);
        size_t expected = 0;
        while (passed <= MESSAGES && ends[passed] <= at + size)
            expected = ends[passed++] - at;
        assert_int_equal(frame_scan(&scanner, (uint8_t *)stream->data + at, size), expected);
    }
    assert_int_equal(scanner.messages, MESSAGES);
}

static void what_nng_would_hang_up_on_is_never_whole(void **state)
{
    (void)state;
    enum {
        TYPE = GREETING_SIZE,
        LENGTH = TYPE + 1,
        ID = TYPE + FRAME_HEADER_SIZE
    };
    static const struct {
        size_t at;
        char byte;
    } damage[] = {
        { 1, 'X' }, { TYPE, 2 }, { LENGTH, 1 }, { ID - 2, 3 }, { ID - 1, 3 }, { ID, 0 }
    };
    for (size_t i = 0; i < COUNT_OF(damage); i++) {
        g_autoptr(GArray) stream = greeted_stream();
        append_message(stream, 10);
        stream->data[damage[i].at] = damage[i].byte;
        struct frame_scanner scanner = fresh;
        assert_true(frame_scan(&scanner, (uint8_t *)stream->data, stream->len) <= GREETING_SIZE);
        assert_true(scanner.broken);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ends_are_found_however_the_stream_is_cut),
        cmocka_unit_test(what_nng_would_hang_up_on_is_never_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
