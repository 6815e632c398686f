#include "client/lib/reach.h"

#include <jansson.h>
#include <limits.h>
#include <poll.h>
#include <semaphore.h>
#include <string.h>
#include <sys/syscall.h>

#include "shared/clock.h"
#include "shared/hard_limits.h"
#include "shared/memory.h"
#include "shared/paths.h"

enum {
    /* The pauses between these add up to 0.8 s. */
    MAX_DIALS = 14,
    MAX_PAUSE_MS = 100,
    MAX_STARTS = 3,

    /* For a daemon that is full, whose other clients may meanwhile leave or become idle. */
    ROOM_PATIENCE_SECONDS = 4,

    /* No new dial starts this long after the last sign of a daemon. */
    DIAL_PATIENCE_SECONDS = 10,

    /* From closing its connections to the daemon's exit. The bound is for a pid from another pid
     * namespace, which here may name some process that never ends. */
    EXIT_PATIENCE_MS = 10000,
};

static const char *setting(const char *option, const char *variable)
{
    const char *value = option ? option : secure_getenv(variable);
    return value && value[0] ? value : NULL;
}

/* The process may change its directory before it connects again. */
static bool make_absolute(char **absolute, const char *path, struct error *err)
{
    char directory[PATH_MAX];
    if (path[0] != '/' && !getcwd(directory, sizeof directory))
        return error_set_errno(err, "'%s' is relative, and the working directory is gone", path);
    *absolute = path[0] == '/' ? strdup(path) : path_printf("%s/%s", directory, path);
    return allocated(*absolute, err);
}

static bool find_socket(struct destination *destination, const char *socket, struct error *err)
{
    return socket ? make_absolute(&destination->socket, socket, err)
                  : allocated(destination->socket = path_default_socket(), err);
}

/* A name without a slash is for PATH. */
static bool find_program(struct destination *destination, const char *program, struct error *err)
{
    return strchr(program, '/') ? make_absolute(&destination->program, program, err)
                                : allocated(destination->program = strdup(program), err);
}

bool destination_init(struct destination *destination, const compiled_options *options,
                      struct error *err)
{
    const char *socket = setting(options->socket, "COMPILED_SOCKET");
    const char *program = setting(options->daemon, "COMPILED_DAEMON");
    const char *autostart = setting(NULL, "COMPILED_AUTOSTART");
    *destination = (struct destination){
        .named_socket = socket != NULL,
        .autostart = !options->no_autostart && !(autostart && strcmp(autostart, "0") == 0),
    };
    if (!find_socket(destination, socket, err) ||
        (program && !find_program(destination, program, err)))
        return false;
    return !autostart || strcmp(autostart, "0") == 0 || strcmp(autostart, "1") == 0 ||
           error_set(err, ERR_USAGE, "COMPILED_AUTOSTART is '%s', and must be 0 or 1", autostart);
}

void destination_clear(struct destination *destination)
{
    free(destination->socket);
    free(destination->program);
}

static void pause_after(int dials)
{
    int pause_ms = dials < MAX_DIALS && 1 << dials < MAX_PAUSE_MS ? 1 << dials : MAX_PAUSE_MS;
    poll(NULL, 0, pause_ms);
}

/* Starts a daemon in place of one that another client's limits bind. If ours cannot start, that
 * one will have to do. */
static bool replace_limited_daemon(const struct destination *destination)
{
    AUTO_FREE char *limits = destination->autostart ? hard_limits_describe() : NULL;
    return hard_limits_exceed_record(limits, destination->socket) &&
           destination_start_daemon(destination, NULL);
}

/* The record is read after dialling, since a daemon writes it before it listens. */
static struct channel *open_suitable(const struct destination *destination,
                                     const struct channel_events *events, void *owner,
                                     struct error *err)
{
    for (int replaced = 0;; replaced++) {
        struct channel *channel = channel_open(destination->socket, events, owner, err);
        bool found = channel || err->code == ERR_BUSY;
        if (!found || replaced == MAX_STARTS || !replace_limited_daemon(destination))
            return channel;
        if (channel)
            channel_close(channel);
    }
}

static uint64_t dial_deadline(void)
{
    return clock_now_us() + DIAL_PATIENCE_SECONDS * US_PER_SECOND;
}

/* Waits while the daemon is full. Each such answer puts off the caller's deadline, which is for a
 * daemon that gives none. */
static struct channel *open_with_room(const struct destination *destination,
                                      const struct channel_events *events, void *owner,
                                      uint64_t *deadline_us, struct error *err)
{
    uint64_t give_up_us = clock_now_us() + ROOM_PATIENCE_SECONDS * US_PER_SECOND;
    for (int dials = 0;; dials++) {
        struct channel *channel = open_suitable(destination, events, owner, err);
        if (channel || err->code != ERR_BUSY || clock_now_us() > give_up_us)
            return channel;
        *deadline_us = dial_deadline();
        pause_after(dials);
    }
}

struct channel *destination_reach(const struct destination *destination, bool await_restart,
                                  const struct channel_events *events, void *owner,
                                  struct error *err)
{
    uint64_t deadline_us = dial_deadline();
    struct error cause;
    for (int dials = 0, starts = 0; dials < MAX_DIALS; dials++) {
        struct channel *channel = open_with_room(destination, events, owner, &deadline_us, &cause);
        if (channel)
            return channel;
        bool absent = cause.code == ERR_NOT_FOUND;
        if (absent && destination->autostart) {
            if (starts++ == MAX_STARTS)
                break;
            bool started = destination_start_daemon(destination, &cause);
            deadline_us = dial_deadline();
            if (started)
                continue;
            /* The complaint may have been a mere warning, such as the loader's. */
            if ((channel = channel_open(destination->socket, events, owner, NULL)))
                return channel;
            break;
        } else if ((absent ? await_restart : cause.code == ERR_UNAVAILABLE) &&
                   clock_now_us() < deadline_us) {
            pause_after(dials);
        } else {
            break;
        }
    }
    error_set(err, cause.code == ERR_NOT_FOUND ? ERR_UNAVAILABLE : cause.code, "%s", cause.message);
    return NULL;
}

/* A descriptor that becomes readable when the daemon exits, or -1. The socket's peer would not
 * do: under socket activation that is systemd. */
static int watch_daemon(struct channel *channel)
{
    AUTO_REPLY Pb__Reply *reply = channel_command(channel, PB__COMMAND__STATUS);
    json_auto_t *status = reply && reply->report ? json_loads(reply->report, 0, NULL) : NULL;
    return (int)syscall(SYS_pidfd_open, json_integer_value(json_object_get(status, "pid")), 0);
}

static void post_loss(void *semaphore)
{
    sem_post(semaphore);
}

static bool shut_down(struct channel *channel, sem_t *lost, struct error *err)
{
    AUTO_CLOSE int exited = watch_daemon(channel);
    AUTO_REPLY Pb__Reply *reply = channel_command(channel, PB__COMMAND__SHUTDOWN);
    if (reply && reply->failure)
        return failure_to_error(reply->failure, err);
    if (!reply && !channel_is_lost(channel))
        return error_set(err, ERR_UNAVAILABLE, "the daemon does not answer");

    TEMP_FAILURE_RETRY(sem_wait(lost));
    if (exited >= 0)
        TEMP_FAILURE_RETRY(poll(&(struct pollfd){ exited, POLLIN, 0 }, 1, EXIT_PATIENCE_MS));
    return true;
}

bool destination_stop_daemon(const struct destination *destination, struct error *err)
{
    static const struct channel_events events = { .lost = post_loss };
    const struct destination running = { .socket = destination->socket };
    sem_t lost;
    sem_init(&lost, 0, 0);
    struct channel *channel = destination_reach(&running, false, &events, &lost, err);
    bool stopped = channel && shut_down(channel, &lost, err);
    if (channel)
        channel_close(channel);
    sem_destroy(&lost);
    return stopped;
}
