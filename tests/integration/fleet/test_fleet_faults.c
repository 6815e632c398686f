#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "shared/io.h"
#include "tests/support/caches.h"
#include "tests/support/fleet.h"

#define PASSWORD "open%2Fsesame"

static const char *status_text(struct sandbox *box, const struct host *host)
{
    return sandbox_own(box, compiled_status(host->client, NULL), free);
}

/* Compiles new jobs until one is uploaded. */
static void await_recovery(struct sandbox *box, const struct host *host)
{
    long before = host_number(host, "counters", "remote_uploads");
    static int number = 1000;
    WAIT_UNTIL(assert_host_answers(box, host, NULL, number++, "compiled") &&
               host_number(host, "counters", "remote_uploads") > before &&
               !strstr(status_text(box, host), "\"error\""));
}

static void a_redis_that_refuses_is_used_once_it_is_back(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    redis_kill(redis);
    struct host *host = host_start(box, "a", redis->url, NULL);
    assert_host_answers(box, host, NULL, 1, "compiled");
    assert_contains(status_text(box, host), "refused");
    redis_restart(box, redis);
    await_recovery(box, host);
}

static void doctor_tries_redis_even_when_its_trials_hit(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    host_start(box, "a", redis->url, NULL);
    const char *socket = sandbox_path(box, "a/socket");
    assert_contains(sandbox_ctl(box, "doctor", "--socket", socket, NULL)->out, "it answers");
    redis_kill(redis);
    const struct finished_program *doctor = sandbox_ctl(box, "doctor", "--socket", socket, NULL);
    assert_exits(doctor, 1);
    assert_contains(doctor->out, "refused");
}

static void a_silent_redis_delays_one_job(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    struct host *host = host_start(box, "a", redis->url, "--remote-timeout=200ms", NULL);
    kill(redis->pid, SIGSTOP);
    for (int i = 0; i < 6; i++)
        assert_host_answers(box, host, NULL, i, "compiled");
    assert_contains(status_text(box, host), "does not answer");

    /* It now reads what was sent meanwhile. */
    kill(redis->pid, SIGCONT);
    const char *commands;
    WAIT_UNTIL(strstr(commands = redis_ask(box, redis, "INFO commandstats")->str, "lrange"));
    assert_contains(commands, "cmdstat_lrange:calls=1,");
    await_recovery(box, host);
}

static void relay_slowly(int client, int port, size_t piece, unsigned pause_ms)
{
    struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
    AUTO_CLOSE int server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address) < 0)
        return;
    struct pollfd ends[] = { { client, POLLIN, 0 }, { server, POLLIN, 0 } };
    for (char bytes[1 << 16]; poll(ends, COUNT_OF(ends), PATIENCE_MS) > 0;) {
        bool is_reply = !ends[0].revents;
        if (is_reply)
            g_usleep(pause_ms * US_PER_MS);
        ssize_t size = read(ends[is_reply].fd, bytes, is_reply ? piece : sizeof bytes);
        if (size <= 0 || !io_write_all(ends[!is_reply].fd, bytes, size))
            return;
    }
}

static void kill_group(void *leader)
{
    kill(-GPOINTER_TO_INT(leader), SIGKILL);
    process_wait(GPOINTER_TO_INT(leader));
}

/* The URL of a relay that pauses before each piece of a reply. */
static const char *slow_link(struct sandbox *box, const struct redis *redis, size_t piece,
                             unsigned pause_ms)
{
    int port;
    AUTO_CLOSE int listener = loopback_socket(&port);
    assert_int_equal(listen(listener, 16), 0);
    pid_t pid = fork();
    setpgid(pid, 0);
    if (pid != 0) {
        sandbox_own(box, GINT_TO_POINTER(pid), kill_group);
        return sandbox_printf(box, "redis://127.0.0.1:%d", port);
    }
    alarm(PATIENCE_MS / 1000);
    for (;;) {
        AUTO_CLOSE int client = accept(listener, NULL, NULL);
        if (fork() == 0) {
            relay_slowly(client, redis->port, piece, pause_ms);
            _exit(0);
        }
    }
}

/* The whole entry takes several timeouts, though its bytes never pause for one. */
static void a_trickling_reply_is_not_awaited(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    struct host *first = host_start(box, "a", redis->url, NULL);
    assert_host_answers(box, first, NULL, 1, "compiled");
    host_stop(first, SIGTERM);
    struct host *host =
        host_start(box, "b", slow_link(box, redis, 256, 50), "--remote-timeout=200ms", NULL);
    assert_host_answers(box, host, NULL, 1, "compiled");
    WAIT_UNTIL(strstr(status_text(box, host), "does not answer in time"));
}

/* Each reply comes within the timeout, but those to the look and the bid together do not. */
static void a_jobs_waits_add_up(void **state)
{
    struct sandbox *box = *state;
    const char *url = slow_link(box, redis_start(box), 1 << 16, 200);
    struct host *host = host_start(box, "a", url, "--remote-timeout=300ms", NULL);
    assert_host_answers(box, host, NULL, 1, "compiled");
    assert_true(host_number(host, "counters", "remote_timeouts") +
                    host_number(host, "counters", "remote_errors") >
                0);
}

static void a_graphs_stages_share_its_wait(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    host_start(box, "a", slow_link(box, redis, 1 << 16, 200), "--remote-timeout=500ms", NULL);
    const char *graph = write_sine_graph(box, 4, 0), *socket = sandbox_path(box, "a/socket");
    assert_exits(sandbox_ctl(box, "submit", graph, "--socket", socket, NULL), 0);

    /* Each of its three levels would look twice, and wait for 400 ms. */
    const char *looks = strstr(redis_ask(box, redis, "INFO commandstats")->str, "lrange:calls=");
    assert_in_range(looks ? strtol(strchr(looks, '=') + 1, NULL, 10) : 0, 0, 3);
}

static void an_upload_holds_up_no_result(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    struct host *host = host_start(box, "a", redis->url, "--remote-timeout=1h", NULL);
    compiled_job *job = submit_number(box, host->client, sandbox_compiler(box, "cc", UNTIL_GO), 1);
    pid_on_line(box, "cc.runs", 0);
    kill(redis->pid, SIGSTOP);
    sandbox_write(box, "go", "");
    assert_job_gives(job, 1);
    kill(redis->pid, SIGCONT);
    WAIT_UNTIL(host_number(host, "counters", "remote_uploads") == 1);
}

/* Answers each connection's first bytes with the same text, and hangs up. */
static pid_t start_impostor(int listener, const char *answer)
{
    assert_int_equal(listen(listener, 16), 0);
    pid_t pid = fork();
    if (pid != 0)
        return pid;
    alarm(PATIENCE_MS / 1000);
    for (char request[256];;) {
        AUTO_CLOSE int connection = accept(listener, NULL, NULL);
        if (read(connection, request, sizeof request) > 0)
            send(connection, answer, strlen(answer), MSG_NOSIGNAL);
    }
}

static void no_answer_from_a_server_fails_a_job(void **state)
{
    static const char *const answers[] = {
        "",
        "*1\r\n$1000\r\ncut short",
        "HTTP/1.1 400 Bad Request\r\n\r\n",
        "+OK\r\n+OK\r\n+OK\r\n",
        "*3\r\n:1\r\n*0\r\n$0\r\n\r\n",
        "-LOADING Redis is loading the dataset in memory\r\n",
    };
    struct sandbox *box = *state;
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        int port;
        AUTO_CLOSE int listener = loopback_socket(&port);
        pid_t impostor = start_impostor(listener, answers[i]);
        struct host *host = host_start(box, sandbox_printf(box, "%zu", i),
                                       sandbox_printf(box, "redis://127.0.0.1:%d", port), NULL);
        assert_host_answers(box, host, NULL, 1, "compiled");
        WAIT_UNTIL(host_number(host, "counters", "remote_errors") > 0);
        host_stop(host, SIGTERM);
        kill(impostor, SIGKILL);
        process_wait(impostor);
    }
}

static void a_full_redis_fails_no_job(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    redis_ask(box, redis, "CONFIG SET maxmemory 1");
    struct host *host = host_start(box, "a", redis->url, NULL);
    assert_host_answers(box, host, NULL, 1, "compiled");
    assert_contains(sandbox_read(box, "a.log"), "OOM");
    assert_contains(status_text(box, host), "with OOM");
}

static void a_refusal_shows_until_it_is_mended(void **state)
{
    static const char *const rules[] = { "resetkeys", "-set", "-lpush" };
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    struct host *host = host_start(box, "a", redis->url, NULL);
    const char *socket = sandbox_path(box, "a/socket");
    for (size_t i = 0; i < COUNT_OF(rules); i++) {
        redis_ask(box, redis, "ACL SETUSER default %s", rules[i]);
        assert_host_answers(box, host, NULL, (int)i, "compiled");
        WAIT_UNTIL(strstr(status_text(box, host), "\"refusing\""));
        assert_contains(sandbox_ctl(box, "status", "--socket", socket, NULL)->out, "NOPERM");
        redis_ask(box, redis, "ACL SETUSER default allkeys allcommands");
        await_recovery(box, host);
    }
}

static struct host *start_as(struct sandbox *box, const struct redis *redis, const char *name,
                             const char *login, const char *option)
{
    const char *url = sandbox_printf(box, "redis://%s@localhost:%d/3", login, redis->port);
    return host_start(box, name, url, option, "--log-level=debug", NULL);
}

static void accounts_need_few_rights_and_passwords_stay_hidden(void **state)
{
    struct sandbox *box = *state;
    struct redis *redis = redis_start(box);
    redis_ask(box, redis, "ACL SETUSER reader on >open/sesame ~compiled:* +select +lrange +get");
    redis_ask(box, redis,
              "ACL SETUSER writer on >open/sesame ~compiled:* +select +lrange +get "
              "+set +del +lpush +ltrim +pexpire");
    struct host *writer = start_as(box, redis, "writer", "writer:" PASSWORD, "--workers=1");
    assert_host_answers(box, writer, NULL, 1, "compiled");
    const char *shown = status_text(box, writer);
    host_stop(writer, SIGTERM);

    struct host *reader =
        start_as(box, redis, "reader", "reader:" PASSWORD, "--remote-mode=read-only");
    assert_host_answers(box, reader, NULL, 1, "remote");
    assert_host_answers(box, reader, NULL, 2, "compiled");
    host_stop(reader, SIGTERM);
    assert_int_equal(redis_ask(box, redis, "ACL LOG")->elements, 0); /* nothing was denied */
    assert_contains(redis_ask(box, redis, "INFO keyspace")->str, "db3:keys=1,");

    struct host *stranger = start_as(box, redis, "stranger", "nobody:" PASSWORD, "--workers=1");
    assert_host_answers(box, stranger, NULL, 1, "compiled");
    assert_contains(status_text(box, stranger), "does not accept the user and password");

    const char *texts[] = { shown, status_text(box, stranger), sandbox_read(box, "writer.log"),
                            sandbox_read(box, "reader.log"), sandbox_read(box, "stranger.log") };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_null(strstr(texts[i], "sesame"));
}

static void bad_settings_are_refused_without_repeating_them(void **state)
{
    struct sandbox *box = *state;
    const char *good = sandbox_write(box, "good", "long enough to be a key");
    const char *open = sandbox_write(box, "open", "long enough to be a key");
    chmod(open, 0666);
    const struct {
        const char *url, *key_file, *complaint;
    } cases[] = {
        { "redis://:sesame@localhost", NULL, "needs --remote-key-file" },
        { "redis://:sesame@localhost", sandbox_write(box, "short", "sesame\n"), "shorter than 16" },
        { "redis://:sesame@localhost", open, "every user can write" },
        { "redis://:sesame@localhost", sandbox_path(box, "absent"), "No such file" },
        { "rediss://:sesame@localhost", good, "TLS" },
        { "redis://:sesame/@localhost", good, "percent-encoded" },
        { "redis://:open@sesame@localhost", good, "percent-encoded" },
        { "redis://localhost?password=sesame", good, "not of the form" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct finished_program *daemon =
            sandbox_run(box, sandbox_built(box, "bin/compiled"), "--remote-cache", cases[i].url,
                        cases[i].key_file ? "--remote-key-file" : NULL, cases[i].key_file, NULL);
        assert_int_not_equal(daemon->status, 0);
        assert_contains(daemon->err, cases[i].complaint);
        assert_null(strstr(daemon->err, "sesame"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        sandbox_test(a_redis_that_refuses_is_used_once_it_is_back),
        sandbox_test(doctor_tries_redis_even_when_its_trials_hit),
        sandbox_test(a_silent_redis_delays_one_job),
        sandbox_test(a_trickling_reply_is_not_awaited),
        sandbox_test(a_jobs_waits_add_up),
        sandbox_test(a_graphs_stages_share_its_wait),
        sandbox_test(an_upload_holds_up_no_result),
        sandbox_test(no_answer_from_a_server_fails_a_job),
        sandbox_test(a_full_redis_fails_no_job),
        sandbox_test(a_refusal_shows_until_it_is_mended),
        sandbox_test(accounts_need_few_rights_and_passwords_stay_hidden),
        sandbox_test(bad_settings_are_refused_without_repeating_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
