#include "daemon/cache/remote/link.h"

#include <fcntl.h>
#include <hiredis/async.h>

#include "daemon/cache/history.h"
#include "daemon/loop/loop.h"
#include "shared/clock.h"
#include "shared/log.h"
#include "shared/scope.h"

#define FIRST_DELAY_US (250 * US_PER_MS)
#define LONGEST_DELAY_US (30 * US_PER_SECOND)

enum {
    MAX_UNANSWERED_BYTES = 128 << 20,
};

struct command {
    struct link *link;
    const char *format; /* which starts with its name; null for a probe */
    char *text;         /* null once hiredis has it */
    int size;
    reply_fn *replied;
    void *data;
};

/* Lasts as long as its hiredis context, and then until libuv has closed the handle. */
struct connection {
    uv_poll_t poll;
    int events;
    struct link *link;
    redisAsyncContext *redis;
};

struct link {
    const struct remote_config *config;
    struct cache *cache;
    struct refusal *refusal;
    unsigned timeouts_per_reply;
    uv_timer_t watchdog;
    uv_getaddrinfo_t resolver;
    bool resolving, closing;
    struct connection *connection;
    GQueue unsent; /* commands that wait for the connection */
    size_t unanswered, unanswered_bytes;
    uint64_t progress_us, replied_us;

    char *trouble;
    bool silent;
    uint64_t delay_us, retry_us;
};

static void on_watchdog(uv_timer_t *timer);

/* After every event: sets the watchdog, and finishes closing. */
static void review(struct link *link)
{
    uint64_t timeout_us = link->config->timeout_us;
    uint64_t deadline_us = MIN(link->progress_us + timeout_us,
                               link->replied_us + link->timeouts_per_reply * timeout_us);
    bool may_go = link->closing && !link->resolving;
    loop_arm(&link->watchdog, on_watchdog, link->unanswered ? deadline_us : may_go ? 0 : NEVER);
}

static void note_failure(struct link *link, const char *reason)
{
    uint64_t now_us = clock_now_us();
    if (now_us < link->retry_us)
        return; /* the same one, seen by another command */
    if (!link->trouble)
        log_warning("%s: %s; compiling locally until it is back", link->config->address->shown,
                    reason);
    g_free(link->trouble);
    link->trouble = g_utf8_make_valid(reason, -1);
    link->delay_us = CLAMP(2 * link->delay_us, FIRST_DELAY_US, LONGEST_DELAY_US);
    link->retry_us = now_us + link->delay_us;
    history_count(link->cache, "remote_errors");
}

static void note_success(struct link *link)
{
    if (link->trouble)
        log_info("%s is back", link->config->address->shown);
    g_clear_pointer(&link->trouble, g_free);
    link->silent = false;
    link->delay_us = link->retry_us = 0;
}

static void finish(struct command *command, const redisReply *reply)
{
    command->link->unanswered--;
    command->link->unanswered_bytes -= command->size;
    if (command->replied)
        command->replied(command->data, reply);
    redisFreeCommand(command->text);
    g_free(command);
}

static void hang_up(struct link *link)
{
    if (link->connection)
        redisAsyncFree(link->connection->redis);
}

static void fail(struct link *link, const char *reason)
{
    note_failure(link, reason);
    hang_up(link);
    for (struct command *command; (command = g_queue_pop_head(&link->unsent));)
        finish(command, NULL);
}

static void on_watchdog(uv_timer_t *timer)
{
    struct link *link = timer->data;
    if (link->unanswered > 0) {
        link->silent = true;
        fail(link, "it does not answer in time");
        review(link);
        return;
    }
    hang_up(link);
    g_free(link->trouble);
    g_rc_box_release(link->refusal);
    loop_close_and_free(timer);
}

static void copy_first_word(char *word, size_t size, const char *text)
{
    g_strlcpy(word, text, MIN(size, strspn(text, G_CSET_A_2_Z) + 1));
}

/* The text of an error may repeat the arguments, so only its first word is kept. */
static void note_answer(const struct command *command, const redisReply *reply)
{
    struct link *link = command->link;
    struct refusal *refusal = link->refusal;
    char name[sizeof refusal->command];
    note_success(link);
    if (!command->format)
        return;
    copy_first_word(name, sizeof name, command->format);
    if (reply->type != REDIS_REPLY_ERROR) {
        if (g_str_equal(name, refusal->command))
            refusal->command[0] = '\0';
        return;
    }
    history_count(link->cache, "remote_errors");
    memcpy(refusal->command, name, sizeof name);
    copy_first_word(refusal->error, sizeof refusal->error, reply->str);
    if (!refusal->logged)
        log_warning("%s refused %s with %s", link->config->address->shown, name, refusal->error);
    refusal->logged = true;
}

static void on_reply(redisAsyncContext *redis, void *answer, void *data)
{
    struct command *command = data;
    struct link *link = command->link;
    const redisReply *reply = answer;
    link->replied_us = clock_now_us();
    if (!reply)
        note_failure(link, redis->c.err ? redis->c.errstr : "the connection was closed");
    else if (reply->type == REDIS_REPLY_ERROR && g_str_has_prefix(reply->str, "NOAUTH"))
        fail(link, "it wants a password");
    else
        note_answer(command, reply);

    /* hiredis aborts on a reply that nothing asked for. */
    if (reply && link->unanswered == 1 && redis->c.reader->pos < redis->c.reader->len)
        fail(link, "it does not speak Redis's protocol");
    finish(command, reply);
}

static void on_greeting(redisAsyncContext *redis, void *answer, void *complaint)
{
    const struct connection *connection = redis->ev.data;
    const redisReply *reply = answer;
    if (reply && reply->type == REDIS_REPLY_ERROR)
        fail(connection->link, complaint);
}

/* hiredis frees its context on an error, within the call that meets it. */
static void on_poll(uv_poll_t *poll, int status, int events)
{
    struct connection *connection = poll->data;
    struct link *link = connection->link;
    link->progress_us = clock_now_us();
    if (link->unanswered == 0 && (status < 0 || events & UV_READABLE))
        hang_up(link); /* as the server has, or should have */
    else if (status < 0 || events & UV_READABLE)
        redisAsyncHandleRead(connection->redis);
    if (link->connection == connection && status < 0)
        fail(link, "the connection broke");
    if (link->connection == connection && events & UV_WRITABLE)
        redisAsyncHandleWrite(connection->redis);
    review(link);
}

static void watch_for(struct connection *connection, int events)
{
    if (events != connection->events)
        uv_poll_start(&connection->poll, connection->events = events, on_poll);
}

static void want_to_write(void *connection)
{
    watch_for(connection, UV_READABLE | UV_WRITABLE);
}

static void done_writing(void *connection)
{
    watch_for(connection, UV_READABLE);
}

static void forget_connection(void *data)
{
    struct connection *connection = data;
    if (connection->link->connection == connection) {
        connection->link->connection = NULL;
        loop_close_and_free(&connection->poll);
    }
}

static void attach(struct link *link, redisAsyncContext *redis)
{
    struct connection *connection = link->connection = g_new(struct connection, 1);
    *connection = (struct connection){ .link = link, .redis = redis };
    fcntl(redis->c.fd, F_SETFD, FD_CLOEXEC);
    uv_poll_init(link->watchdog.loop, &connection->poll, redis->c.fd);
    connection->poll.data = redis->ev.data = connection;
    redis->ev.addWrite = want_to_write;
    redis->ev.delWrite = done_writing;
    redis->ev.cleanup = forget_connection;
}

static void greet(redisAsyncContext *redis, const struct redis_address *address)
{
    char *denied = "it does not accept the user and password";
    if (address->user)
        redisAsyncCommand(redis, on_greeting, denied, "AUTH %s %s", address->user,
                          address->password ?: "");
    else if (address->password)
        redisAsyncCommand(redis, on_greeting, denied, "AUTH %s", address->password);
    if (address->database)
        redisAsyncCommand(redis, on_greeting, "it has no database of that number", "SELECT %u",
                          address->database);
}

static bool hand_over(struct link *link, struct command *command)
{
    if (redisAsyncFormattedCommand(link->connection->redis, on_reply, command, command->text,
                                   command->size) != REDIS_OK)
        return false;
    redisFreeCommand(TAKE(command->text));
    return true;
}

/* Prefers IPv4, as hiredis does: servers often listen on that alone. */
static void connect_to(struct link *link, const struct addrinfo *found)
{
    const struct addrinfo *chosen = found;
    while (chosen->ai_family != AF_INET && chosen->ai_next)
        chosen = chosen->ai_next;
    char number[NI_MAXHOST] = "";
    getnameinfo(chosen->ai_addr, chosen->ai_addrlen, number, sizeof number, NULL, 0,
                NI_NUMERICHOST);

    redisAsyncContext *redis = redisAsyncConnect(number, link->config->address->port);
    if (!redis || redis->err) {
        fail(link, redis ? redis->errstr : "out of memory");
        if (redis)
            redisAsyncFree(redis);
        return;
    }
    attach(link, redis);
    greet(redis, link->config->address);
    while (link->unsent.length > 0 && hand_over(link, g_queue_peek_head(&link->unsent)))
        g_queue_pop_head(&link->unsent);
}

static void on_resolved(uv_getaddrinfo_t *request, int status, struct addrinfo *found)
{
    struct link *link = request->data;
    link->resolving = false;
    if (status < 0)
        fail(link, uv_strerror(status));
    else if (link->unsent.length > 0)
        connect_to(link, found);
    uv_freeaddrinfo(found);
    review(link);
}

/* hiredis would look the name up itself, and block the loop meanwhile. */
static bool await_connection(struct link *link, struct command *command)
{
    if (!link->resolving)
        link->resolving = uv_getaddrinfo(link->watchdog.loop, &link->resolver, on_resolved,
                                         link->config->address->host, NULL,
                                         &(struct addrinfo){ .ai_socktype = SOCK_STREAM }) == 0;
    if (link->resolving)
        g_queue_push_tail(&link->unsent, command);
    return link->resolving;
}

/* Takes the command's text. */
static bool submit(struct link *link, struct command draft)
{
    struct command *command = g_memdup2(&draft, sizeof draft);
    bool fits = draft.size > 0 && link->unanswered_bytes + draft.size <= MAX_UNANSWERED_BYTES;
    if (!fits || !(link->connection ? hand_over(link, command) : await_connection(link, command))) {
        redisFreeCommand(command->text);
        g_free(command);
        return false;
    }
    if (link->unanswered++ == 0)
        link->progress_us = link->replied_us = clock_now_us();
    link->unanswered_bytes += draft.size;
    review(link);
    return true;
}

/* A read, which any account that can use the tier is allowed. */
static void probe(struct link *link)
{
    struct command command = { .link = link };
    command.size = redisFormatCommand(&command.text, "GET compiled:probe");
    submit(link, command);
}

bool link_send(struct link *link, reply_fn *replied, void *data, const char *format, ...)
{
    if (clock_now_us() < link->retry_us)
        return false;
    if (link->silent) {
        if (link->unanswered == 0)
            probe(link);
        return false;
    }
    struct command command = { .link = link, .format = format, .replied = replied, .data = data };
    va_list arguments;
    va_start(arguments, format);
    command.size = redisvFormatCommand(&command.text, format, arguments);
    va_end(arguments);
    return submit(link, command);
}

struct link *link_new(uv_loop_t *loop, const struct remote_config *config, struct cache *cache,
                      struct refusal *refusal, unsigned timeouts_per_reply)
{
    struct link *link = g_new(struct link, 1);
    *link = (struct link){
        .config = config,
        .cache = cache,
        .refusal = g_rc_box_acquire(refusal),
        .timeouts_per_reply = timeouts_per_reply,
    };
    uv_timer_init(loop, &link->watchdog);
    link->watchdog.data = link->resolver.data = link;
    return link;
}

void link_close(struct link *link)
{
    link->closing = true;
    review(link);
}

void link_rest(struct link *link)
{
    if (link->unanswered == 0)
        hang_up(link);
}

const char *link_trouble(const struct link *link)
{
    return link->trouble;
}
