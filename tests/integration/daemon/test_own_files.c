/* A socket in a directory that holds a user's files too. */
#include <sys/socket.h>
#include <sys/un.h>

#include "shared/scope.h"
#include "tests/support/support.h"

static const char *beside_socket(struct sandbox *box, const char *ending)
{
    return sandbox_printf(box, "%s%s", box->socket + strlen(box->directory) + 1, ending);
}

static void start_and_stop(struct sandbox *box)
{
    setenv("COMPILED_AUTOSTART", "1", true);
    assert_exits(sandbox_ctl(box, "status", NULL), 0);
    assert_exits(sandbox_ctl(box, "shutdown", NULL), 0);
}

static void files_named_after_the_socket_are_kept(void **state)
{
    static const char *const endings[] = { ".log.old", ".log", ".lock", ".compiled-limits" };
    static const char text[] = "2026-01-01T00:00:00.000Z info: precious\n";
    struct sandbox *box = *state;
    start_and_stop(box);
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        sandbox_write(box, beside_socket(box, endings[i]), text);
        start_and_stop(box);
        for (size_t k = 0; k <= i; k++)
            assert_string_equal(sandbox_read(box, beside_socket(box, endings[k])), text);
    }
    assert_contains(sandbox_read(box, beside_socket(box, ".compiled-log")), "is listening");
}

static void its_own_log_is_rotated_at_any_level(void **state)
{
    struct sandbox *box = *state;
    setenv("COMPILED_LOG_LEVEL", "error", true);
    for (int i = 0; i < 3; i++)
        start_and_stop(box);
    assert_true(sandbox_has(box, beside_socket(box, ".log.old")));
    assert_false(sandbox_has(box, beside_socket(box, ".compiled-log")));
    assert_false(sandbox_has(box, beside_socket(box, ".lock")));
}

static void a_socket_of_another_type_is_kept(void **state)
{
    struct sandbox *box = *state;
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    g_strlcpy(address.sun_path, sandbox_path(box, "datagrams"), sizeof address.sun_path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    const struct finished_program *daemon =
        sandbox_run(box, sandbox_built(box, "bin/compiled"), "--socket", address.sun_path,
                    "--exit-after=1s", NULL);
    assert_exits(daemon, 1);
    assert_contains(daemon->err, "another program's socket");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(files_named_after_the_socket_are_kept),
        sandbox_test(its_own_log_is_rotated_at_any_level),
        sandbox_test(a_socket_of_another_type_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
