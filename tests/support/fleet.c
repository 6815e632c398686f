#include "tests/support/fleet.h"

#include <arpa/inet.h>
#include <signal.h>
#include <sys/stat.h>

int loopback_socket(int *port)
{
    struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof address }),
                     0);
    *port = ntohs(address.sin_port);
    return fd;
}

void redis_restart(struct sandbox *box, struct redis *redis)
{
    const char *port = sandbox_printf(box, "%d", redis->port);
    const char *log = sandbox_printf(box, "redis-%s.log", port);
    unlink(sandbox_path(box, log));
    redis->pid =
        sandbox_spawn(box, log,
                      (const char *[]){ "redis-server", "--bind", "127.0.0.1", "--port", port,
                                        "--save", "", "--dir", box->directory, NULL });
    WAIT_UNTIL(strstr(sandbox_read(box, log), "Ready to accept"));
}

void redis_kill(struct redis *redis)
{
    if (redis->pid) {
        kill(redis->pid, SIGKILL);
        process_wait(redis->pid);
    }
    redis->pid = 0;
}

struct redis *redis_start(struct sandbox *box)
{
    struct redis *redis = sandbox_own(box, g_new0(struct redis, 1), g_free);
    close(loopback_socket(&redis->port));
    redis->url = sandbox_printf(box, "redis://127.0.0.1:%d", redis->port);
    redis_restart(box, redis);
    return sandbox_own(box, redis, (GDestroyNotify)redis_kill);
}

const redisReply *redis_ask(struct sandbox *box, const struct redis *redis, const char *format, ...)
{
    redisContext *connection = redisConnect("127.0.0.1", redis->port);
    va_list arguments;
    va_start(arguments, format);
    redisReply *reply = redisvCommand(connection, format, arguments);
    va_end(arguments);
    redisFree(connection);
    if (!reply || reply->type == REDIS_REPLY_ERROR)
        fail_msg("%s: %s", format, reply ? reply->str : "no reply");
    return sandbox_own(box, reply, freeReplyObject);
}

void host_stop(struct host *host, int signal_number)
{
    compiled_disconnect(TAKE(host->client));
    if (host->pid) {
        kill(host->pid, signal_number);
        assert_int_equal(process_wait(host->pid),
                         signal_number == SIGTERM ? 0 : 128 + signal_number);
    }
    host->pid = 0;
}

static void terminate_host(void *host)
{
    host_stop(host, SIGTERM);
}

struct host *host_start(struct sandbox *box, const char *name, const char *url, ...)
{
    if (!sandbox_has(box, "key"))
        chmod(sandbox_write(box, "key", "the secret of the whole fleet\n"), 0600);
    const char *socket = sandbox_printf(box, "%s/%s/socket", box->directory, name);
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, sandbox_built(box, "bin/compiled"), "--socket", socket,
                            "--cache-dir", sandbox_printf(box, "%s/%s/cache", box->directory, name),
                            "--remote-cache", url, "--remote-key-file", sandbox_path(box, "key"),
                            "--remote-timeout=60s", "--remote-lease=120s", NULL);
    va_list options;
    va_start(options, url);
    for (const char *option; (option = va_arg(options, const char *));)
        g_strv_builder_add(builder, option);
    va_end(options);
    g_auto(GStrv) arguments = g_strv_builder_end(builder);

    struct host *host = sandbox_own(box, g_new0(struct host, 1), g_free);
    host->pid = sandbox_spawn(box, sandbox_printf(box, "%s.log", name), (const char **)arguments);
    sandbox_own(box, host, terminate_host);
    WAIT_UNTIL((host->client = compiled_connect(&(compiled_options){ .socket = socket }, NULL)));
    return host;
}

long host_number(const struct host *host, const char *member, const char *name)
{
    AUTO_FREE char *text = compiled_status(host->client, NULL);
    json_auto_t *status = json_loads(text, 0, NULL);
    assert_non_null(status);
    return (long)json_integer_value(json_object_get(json_object_get(status, member), name));
}

compiled_job *assert_host_answers(struct sandbox *box, const struct host *host,
                                  const char *compiler, int number, const char *source)
{
    compiled_job *job = submit_number(box, host->client, compiler, number);
    assert_job_gives(job, number);
    assert_string_equal(compiled_job_source(job), source);
    return job;
}
