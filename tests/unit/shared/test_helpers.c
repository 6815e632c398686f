#include "shared/digest.h"
#include "shared/io.h"
#include "shared/units.h"
#include "tests/support/support.h"

static void durations_and_sizes_take_their_units(void **state)
{
    (void)state;
    uint64_t value;
    assert_true(parse_duration("250ms", &value, NULL) && value == 250000);
    assert_true(parse_duration("1.5h", &value, NULL) && value == 5400 * US_PER_SECOND);
    assert_true(parse_duration("off", &value, NULL) && value == NEVER);
    assert_true(parse_size("512k", &value, NULL) && value == 512 << 10);
    assert_true(parse_size("5G", &value, NULL) && value == UINT64_C(5) << 30);
    assert_true(parse_size("2 GiB", &value, NULL) && value == UINT64_C(2) << 30);
    assert_true(parse_duration("5min", &value, NULL) && value == 300 * US_PER_SECOND);
    static const char *const nonsense[] = { "", "-1s", "s", "5 parsecs", "1e400s", "nans" };
    for (size_t i = 0; i < COUNT_OF(nonsense); i++) {
        assert_false(parse_duration(nonsense[i], &value, NULL));
        assert_false(parse_size(nonsense[i], &value, NULL));
    }
    assert_string_equal(format_duration(90 * US_PER_SECOND).text, "1.5m");
    assert_string_equal(format_size(150 << 20).text, "150M");
}

static void digests_read_as_coreutils_writes_them(void **state)
{
    const struct finished_program *expected =
        sandbox_run(*state, "sh", "-c",
                    "printf abc | sha256sum | cut -c-64 | tr a-f A-F | basenc -d --base16 | base32 "
                    "| tr A-Z a-z",
                    NULL);
    struct digest digest = digest_of("abc", 3);
    assert_string_equal(digest_text(&digest).text, sandbox_printf(*state, "%.51s", expected->out));
}

static void reading_stops_at_the_limit(void **state)
{
    const char *path = sandbox_write(*state, "five", "12345");
    struct error err;
    g_autofree char *whole = io_read_file(path, 5, NULL, &err);
    assert_string_equal(whole, "12345");
    assert_null(io_read_file(path, 4, NULL, &err));
    assert_contains(err.message, "five: larger than the limit of 4 bytes");
    assert_null(io_read_file("/dev/zero", 100000, NULL, &err));
    assert_int_equal(err.code, ERR_LIMIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(durations_and_sizes_take_their_units),
        sandbox_test(digests_read_as_coreutils_writes_them),
        sandbox_test(reading_stops_at_the_limit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
