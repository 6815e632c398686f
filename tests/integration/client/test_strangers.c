/* The library and the daemon, each facing something other than the other. */
#include <nng/nng.h>
#include <nng/protocol/reqrep0/rep.h>
#include <nng/protocol/reqrep0/req.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "proto/protocol.h"
#include "tests/support/jobs.h"

/* Stands for a daemon of another version, of which it keeps the two promises: it reports the
 * mismatch, and it leaves the socket when told to shut down. */
struct mock {
    const char *path;
    int version;
    bool auto_started, babbles;
    atomic_int shutdowns;
    nng_socket socket;
    GThread *thread;
};

static ProtobufCBinaryData answer(struct mock *mock, const Pb__Request *request)
{
    if (mock->babbles)
        return bytes_copy("hello", 5);
    Pb__Failure mismatch = PB__FAILURE__INIT;
    mismatch.code = ERR_VERSION;
    mismatch.message = "the versions differ";
    Pb__Reply reply = PB__REPLY__INIT;
    reply.version = (uint32_t)mock->version;
    MESSAGE_SET(&reply, auto_started, mock->auto_started);
    if (request->command != PB__COMMAND__SHUTDOWN)
        reply.failure = &mismatch;
    else if (mock->shutdowns++ == 0)
        unlink(mock->path);
    return message_pack(&reply);
}

static void *serve(void *argument)
{
    struct mock *mock = argument;
    for (nng_msg *message; nng_recvmsg(mock->socket, &message, 0) == 0; nng_msg_free(message)) {
        AUTO_MESSAGE Pb__Request *request =
            pb__request__unpack(NULL, nng_msg_len(message), nng_msg_body(message));
        ProtobufCBinaryData reply = answer(mock, request);
        nng_send(mock->socket, reply.data, reply.len, 0);
        free(reply.data);
    }
    return NULL;
}

/* The socket is moved into place, as nng would otherwise unlink its successor's. */
static void start_mock(struct mock *mock, struct sandbox *box)
{
    unsetenv("COMPILED_AUTOSTART");
    mock->path = box->socket;
    const char *first_path = sandbox_write(box, "run/compiled/mock", "");
    unlink(first_path);
    assert_int_equal(nng_rep0_open(&mock->socket), 0);
    assert_int_equal(nng_listen(mock->socket, sandbox_printf(box, "ipc://%s", first_path), NULL, 0),
                     0);
    assert_return_code(rename(first_path, box->socket), errno);
    mock->thread = g_thread_new(NULL, serve, mock);
}

/* Returns how a ping ends. */
static compiled_code ping_through(struct mock *mock, struct sandbox *box)
{
    start_mock(mock, box);
    compiled_error error = { COMPILED_OK, "" };
    compiled_ping(sandbox_client(box), &error);
    nng_close(mock->socket);
    g_thread_join(mock->thread);
    return error.code;
}

static void an_older_auto_started_daemon_is_replaced(void **state)
{
    struct mock mock = { .version = PROTOCOL_VERSION - 1, .auto_started = true };
    assert_int_equal(ping_through(&mock, *state), COMPILED_OK);
    assert_int_equal(mock.shutdowns, 1);
}

static void an_older_daemon_that_somebody_runs_is_left_alone(void **state)
{
    struct mock mock = { .version = PROTOCOL_VERSION - 1 };
    assert_int_equal(ping_through(&mock, *state), COMPILED_ERROR_VERSION);
    assert_int_equal(mock.shutdowns, 0);
}

static void a_newer_daemon_is_left_alone(void **state)
{
    struct mock mock = { .version = PROTOCOL_VERSION + 1, .auto_started = true };
    assert_int_equal(ping_through(&mock, *state), COMPILED_ERROR_VERSION);
    assert_int_equal(mock.shutdowns, 0);
}

static void another_protocol_is_an_error(void **state)
{
    struct mock mock = { .babbles = true };
    assert_int_equal(ping_through(&mock, *state), COMPILED_ERROR_VERSION);
}

static Pb__Reply *ping_with_nng(struct sandbox *box, uint32_t version)
{
    Pb__Job job = PB__JOB__INIT;
    job.kind = JOB_KIND_PING;
    Pb__Request request = PB__REQUEST__INIT;
    request.version = version;
    request.job = &job;
    ProtobufCBinaryData bytes = message_pack(&request);
    sandbox_own(box, bytes.data, free);

    nng_socket socket;
    nng_msg *message;
    assert_int_equal(nng_req0_open(&socket), 0);
    assert_int_equal(nng_dial(socket, sandbox_printf(box, "ipc://%s", box->socket), NULL, 0), 0);
    assert_int_equal(nng_send(socket, bytes.data, bytes.len, 0), 0);
    assert_int_equal(nng_recvmsg(socket, &message, 0), 0);
    Pb__Reply *reply = pb__reply__unpack(NULL, nng_msg_len(message), nng_msg_body(message));
    nng_msg_free(message);
    nng_close(socket);
    return sandbox_own(box, reply, message_free);
}

static void an_nng_client_is_served(void **state)
{
    sandbox_start(*state, NULL);
    const Pb__Reply *reply = ping_with_nng(*state, PROTOCOL_VERSION);
    assert_null(reply->failure);
    assert_non_null(reply->result);
}

static void a_newer_client_is_told_both_versions_and_harms_no_job(void **state)
{
    struct sandbox *box = *state;
    sandbox_start(box, NULL);
    compiled_job *job = submit_number(box, NULL, sandbox_compiler(box, "slow", UNTIL_GO), 1);
    const Pb__Failure *failure = ping_with_nng(box, 99)->failure;
    assert_int_equal(failure->code, ERR_VERSION);
    assert_contains(failure->message, "version 99");
    assert_contains(failure->message, sandbox_printf(box, "version %d", PROTOCOL_VERSION));
    assert_contains(failure->message, "compilectl shutdown");
    sandbox_write(box, "go", "");
    assert_job_gives(job, 1);
}

/* A socket's peer is whoever called listen. */
static void listen_as_nobody(int fd, int ready_fd)
{
    enum {
        NOBODY = 65534
    };
    bool listening = setuid(NOBODY) == 0 && listen(fd, 1) == 0;
    close(ready_fd);
    if (listening)
        accept(fd, NULL, NULL);
    _exit(!listening);
}

static void another_users_listener_is_refused(void **state)
{
    struct sandbox *box = *state;
    if (geteuid() != 0)
        skip();
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    g_strlcpy(address.sun_path, sandbox_path(box, "foreign"), sizeof address.sun_path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_return_code(bind(fd, (struct sockaddr *)&address, sizeof address), errno);
    int ready[2];
    assert_return_code(pipe(ready), errno);
    pid_t child = fork();
    if (child == 0)
        listen_as_nobody(fd, ready[1]);
    close(ready[1]);
    assert_int_equal(read(ready[0], &(char){ 0 }, 1), 0);
    close(ready[0]);

    compiled_error error;
    assert_null(compiled_connect(&(compiled_options){ .socket = address.sun_path }, &error));
    assert_contains(error.message, "another user listens");
    assert_int_equal(process_wait(child), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(an_older_auto_started_daemon_is_replaced),
        sandbox_test(an_older_daemon_that_somebody_runs_is_left_alone),
        sandbox_test(a_newer_daemon_is_left_alone),
        sandbox_test(another_protocol_is_an_error),
        sandbox_test(an_nng_client_is_served),
        sandbox_test(a_newer_client_is_told_both_versions_and_harms_no_job),
        sandbox_test(another_users_listener_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
