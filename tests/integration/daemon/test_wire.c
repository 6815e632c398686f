/* The socket as clients without the library meet it, the ill-behaved ones included. */
#include <endian.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "daemon/server/listener.h"
#include "proto/framing.h"
#include "proto/kernel.pb-c.h"
#include "proto/protocol.h"
#include "shared/io.h"
#include "shared/paths.h"
#include "tests/support/jobs.h"

static const char greeting[GREETING_SIZE] = REQUEST_GREETING;

static bool exchange_greetings(int fd)
{
    char theirs[GREETING_SIZE];
    return send(fd, greeting, sizeof greeting, MSG_NOSIGNAL) == sizeof greeting &&
           io_read_exactly(fd, theirs, sizeof theirs);
}

static int dial(struct sandbox *box)
{
    int fd = unix_connect(box->socket);
    assert_true(exchange_greetings(fd));
    return fd;
}

static GByteArray *frame_header(uint64_t body_size)
{
    uint64_t length = htobe64(body_size + 4);
    GByteArray *frame = g_byte_array_new();
    g_byte_array_append(frame, (const uint8_t[]){ 1 }, 1);
    g_byte_array_append(frame, (const uint8_t *)&length, sizeof length);
    return g_byte_array_append(frame, (const uint8_t[]){ 0x80, 0, 0, 1 }, 4); /* a request id */
}

static GByteArray *frame_of(const Pb__Request *request)
{
    ProtobufCBinaryData body = message_pack(request);
    g_autofree uint8_t *bytes = body.data;
    return g_byte_array_append(frame_header(body.len), bytes, (unsigned)body.len);
}

static void send_frame(int fd, GByteArray *frame)
{
    assert_true(io_write_all(fd, frame->data, frame->len));
    g_byte_array_unref(frame);
}

static Pb__Reply *receive(struct sandbox *box, int fd)
{
    uint8_t header[FRAME_HEADER_SIZE];
    uint64_t length;
    assert_true(io_read_exactly(fd, header, sizeof header));
    memcpy(&length, header + 1, sizeof length);
    length = be64toh(length);
    g_autofree uint8_t *body = g_malloc(length);
    assert_true(io_read_exactly(fd, body, length));
    Pb__Reply *reply =
        message_unpack(&pb__reply__descriptor, (ProtobufCBinaryData){ length - 4, body + 4 });
    assert_non_null(reply);
    return sandbox_own(box, reply, message_free);
}

static void assert_refusal(const Pb__Reply *reply, enum error_code code, const char *part)
{
    assert_contains(reply->failure ? reply->failure->message : NULL, part);
    assert_int_equal(reply->failure ? reply->failure->code : ERR_NONE, code);
}

static void assert_hung_up(int fd)
{
    char byte;
    assert_int_equal(poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, PATIENCE_MS), 1);
    assert_true(read(fd, &byte, 1) <= 0);
}

static Pb__Request *request_for(struct sandbox *box, const char *kind)
{
    Pb__Request *request = sandbox_own(box, message_new(&pb__request__descriptor), message_free);
    request->version = PROTOCOL_VERSION;
    request->job = message_new(&pb__job__descriptor);
    request->job->kind = g_strdup(kind);
    return request;
}

static Pb__Request *kernel_request(struct sandbox *box, const char *compiler)
{
    Pb__KernelSpec spec = PB__KERNEL_SPEC__INIT;
    spec.compiler = (char *)compiler;
    MESSAGE_SET(&spec, source, ((ProtobufCBinaryData){ 6, (uint8_t *)"int a;" }));
    Pb__Request *request = request_for(box, "kernel");
    MESSAGE_SET(request->job, spec, message_pack(&spec));
    request->job->context = message_new(&pb__context__descriptor);
    request->job->context->directory = g_strdup(box->directory);
    MESSAGE_APPEND(request->job->context, environment, g_strconcat("PATH=", getenv("PATH"), NULL));
    return request;
}

static void assert_serves(struct sandbox *box)
{
    AUTO_CLOSE int fd = dial(box);
    send_frame(fd, frame_of(request_for(box, JOB_KIND_PING)));
    assert_null(receive(box, fd)->failure);
}

static void broken_handshakes_do_not_stop_the_listener(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_serves(box);
    int descriptors = process_count_descriptors(box->daemon);
    for (int i = 0; i < 300; i++) {
        AUTO_CLOSE int fd = unix_connect(box->socket);
        assert_true(io_write_all(fd, greeting, i % (GREETING_SIZE + 1)));
    }
    AUTO_CLOSE int stranger = unix_connect(box->socket);
    assert_true(io_write_all(stranger, "GET / HTTP/1.0\r\n\r\n", 18));
    assert_hung_up(stranger);
    assert_serves(box);
    WAIT_UNTIL(process_count_descriptors(box->daemon) <= descriptors);
}

/* Were nng to see these hang-ups, it would soon stop closing pipes, and then never exit. */
static void hanging_up_in_the_middle_of_traffic_leaks_nothing(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    assert_serves(box);
    WAIT_UNTIL(sandbox_status_number(box, "queue.clients") == 1);
    int descriptors = process_count_descriptors(box->daemon);

    g_autoptr(GByteArray) burst = g_byte_array_new();
    Pb__Request *request = request_for(box, "refused-at-once");
    for (int i = 0; i < 100; i++) {
        g_autoptr(GByteArray) frame = frame_of(request);
        g_byte_array_append(burst, frame->data, frame->len);
    }
    g_autoptr(GRand) random = g_rand_new_with_seed(3);
    for (int i = 0; i < 500; i++) {
        AUTO_CLOSE int fd = dial(box);
        assert_true(io_write_all(fd, burst->data, g_rand_int_range(random, 1, (int)burst->len)));
        if (i % 3 == 0)
            send(fd, "\xff\xff\xff", 3, MSG_NOSIGNAL);
        g_usleep(g_rand_int_range(random, 0, 300));
    }
    WAIT_UNTIL(process_count_descriptors(box->daemon) <= descriptors + 8); /* sqlite opens lazily */
    sandbox_stop(box);
}

static void bad_requests_get_reasons(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    AUTO_CLOSE int fd = dial(box);
    send_frame(fd, g_byte_array_append(frame_header(3), (const uint8_t *)"\xff\xff\xff", 3));
    assert_refusal(receive(box, fd), ERR_USAGE, "not a request");

    Pb__Request *request = request_for(box, "no-such-kind");
    send_frame(fd, frame_of(request));
    assert_refusal(receive(box, fd), ERR_USAGE, "no-such-kind");

    MESSAGE_SET(request, command, (Pb__Command)99);
    send_frame(fd, frame_of(request));
    assert_refusal(receive(box, fd), ERR_USAGE, "command number 99");

    request->version = PROTOCOL_VERSION + 1;
    send_frame(fd, frame_of(request));
    assert_refusal(receive(box, fd), ERR_VERSION, "upgrade the daemon");
}

static void another_mount_namespace_is_refused(void **state)
{
    struct sandbox *box = *state;
    if (sandbox_run(box, "unshare", "-Urm", "mount", "-t", "tmpfs", "none", box->directory, NULL)
            ->status != 0)
        skip();
    sandbox_start(box, NULL);
    sandbox_write(box, "include/value.h", "int value = 1;");
    sandbox_write(box, "a.c", "#include \"include/value.h\"\n");
    const char *client = sandbox_script(box, "client",
                                        "cd \"$BOX\" && mount -t tmpfs none include && "
                                        "echo 'int value = 2;' >include/value.h && "
                                        "exec \"$1\" submit a.c");
    const struct finished_program *refused =
        sandbox_run(box, "unshare", "-Urm", client, sandbox_built(box, "bin/compilectl"), NULL);
    assert_exits(refused, 1);
    assert_contains(refused->err, "mount namespace");
}

/* As under chroot, which keeps the namespace. */
static void another_root_is_refused(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    AUTO_CLOSE int fd = dial(box);
    Pb__Request *request = kernel_request(box, NULL);
    AUTO_FREE char *view = path_view();
    request->job->context->mount_namespace = g_strconcat(view, "0", NULL);
    send_frame(fd, frame_of(request));
    assert_refusal(receive(box, fd), ERR_USAGE, "namespace or root");
}

static void an_oversize_message_is_refused_unread(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    AUTO_CLOSE int fd = dial(box);
    send_frame(fd, frame_header(PROTOCOL_MAX_REQUEST_SIZE * 2));
    assert_hung_up(fd);
    assert_serves(box);
}

static void the_queue_is_bounded(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, "--workers", "2", NULL);
    AUTO_CLOSE int fd = dial(box);
    Pb__Request *request = kernel_request(box, sandbox_compiler(box, "slow", UNTIL_GO));
    for (int i = 0; i <= PROTOCOL_MAX_OUTSTANDING; i++)
        send_frame(fd, frame_of(request));
    assert_refusal(receive(box, fd), ERR_BUSY, "1024 jobs");
    assert_serves(box);
}

static void a_client_that_floods_and_never_reads_stalls_only_itself(void **state)
{
    enum {
        STALLED_MS = 500,
        FAR_TOO_MANY = 1000000
    };
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    AUTO_CLOSE int fd = dial(box);
    g_autoptr(GByteArray) ping = frame_of(request_for(box, JOB_KIND_PING));
    int sent = 0;
    while (sent < FAR_TOO_MANY &&
           poll(&(struct pollfd){ .fd = fd, .events = POLLOUT }, 1, STALLED_MS) == 1) {
        assert_true(io_write_all(fd, ping->data, ping->len));
        sent++;
    }
    assert_true(sent < FAR_TOO_MANY);
    assert_job_gives(submit_number(box, NULL, NULL, 1), 1);

    /* And nothing was dropped. */
    while (sent-- > 0)
        receive(box, fd);
}

static void connections_are_bounded(void **state)
{
    struct sandbox *box = *state;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max < 4 * PROTOCOL_MAX_CONNECTIONS)
        skip();
    limit.rlim_cur = 4 * PROTOCOL_MAX_CONNECTIONS;
    setrlimit(RLIMIT_NOFILE, &limit);
    sandbox_start(box, NULL);

    int fds[PROTOCOL_MAX_CONNECTIONS];
    for (size_t i = 0; i < COUNT_OF(fds); i++) {
        fds[i] = dial(box);
        assert_true(io_write_all(fds[i], &(char){ FRAME_TYPE }, 1)); /* so that it is not idle */
    }
    AUTO_CLOSE int one_more = unix_connect(box->socket);
    assert_false(exchange_greetings(one_more));
    assert_contains(sandbox_read(box, "daemon.log"), "1024 connections");
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        close(fds[i]);
    WAIT_UNTIL(process_count_descriptors(box->daemon) < 100);
    assert_serves(box);
}

static void another_user_is_not_served(void **state)
{
    enum {
        NOBODY = 65534
    };
    struct sandbox *box = *state;
    if (geteuid() != 0)
        skip();
    sandbox_start(box, NULL);

    /* Get past the files' permissions, to reach the check behind them. */
    g_autofree char *directory = g_path_get_dirname(box->socket);
    assert_int_equal(chdir(directory) | chmod(".", 0711) | chmod(box->socket, 0777), 0);
    assert_int_equal(seteuid(NOBODY), 0);
    AUTO_CLOSE int fd = unix_connect(strrchr(box->socket, '/') + 1);
    assert_int_equal(seteuid(0), 0);

    assert_true(fd >= 0);
    assert_false(exchange_greetings(fd));
    assert_contains(sandbox_read(box, "daemon.log"), "of user 65534");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(broken_handshakes_do_not_stop_the_listener),
        sandbox_test(hanging_up_in_the_middle_of_traffic_leaks_nothing),
        sandbox_test(bad_requests_get_reasons),
        sandbox_test(another_mount_namespace_is_refused),
        sandbox_test(another_root_is_refused),
        sandbox_test(an_oversize_message_is_refused_unread),
        sandbox_test(the_queue_is_bounded),
        sandbox_test(a_client_that_floods_and_never_reads_stalls_only_itself),
        sandbox_test(connections_are_bounded),
        sandbox_test(another_user_is_not_served),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
