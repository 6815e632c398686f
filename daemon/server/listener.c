#include "daemon/server/listener.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <systemd/sd-daemon.h>

#include "shared/clock.h"
#include "shared/hard_limits.h"
#include "shared/log.h"
#include "shared/paths.h"
#include "shared/scope.h"

enum {
    RIVAL_PATIENCE_SECONDS = 10,
    RIVAL_POLL_US = 2000
};

static struct sockaddr_un address_of(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    g_strlcpy(address.sun_path, path, sizeof address.sun_path);
    return address;
}

int unix_connect_with(const char *path, int flags)
{
    struct sockaddr_un address = address_of(path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (fd < 0 || TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) < 0)
        return -1;
    return take_fd(&fd);
}

int unix_connect(const char *path)
{
    return unix_connect_with(path, 0);
}

static bool somebody_listens(const char *path)
{
    AUTO_CLOSE int probe = unix_connect_with(path, SOCK_NONBLOCK);
    return probe >= 0 || errno == EAGAIN;
}

static bool adopt_activation(struct listener *listener, int count, struct error *err)
{
    struct sockaddr_un address = { 0 };
    socklen_t size = sizeof address - 1;
    if (count != 1 || sd_is_socket_unix(SD_LISTEN_FDS_START, SOCK_STREAM, 1, NULL, 0) <= 0 ||
        getsockname(SD_LISTEN_FDS_START, (struct sockaddr *)&address, &size) < 0 ||
        address.sun_path[0] != '/')
        return error_set(err, ERR_USAGE,
                         "activation must pass one listening Unix stream socket with a path");
    listener->path = g_strdup(address.sun_path);
    listener->fd = SD_LISTEN_FDS_START;
    listener->activated = true;
    g_autofree char *directory = path_directory(listener->path);
    return path_check_private(directory, err);
}

static bool still_has_name(int file)
{
    struct stat status;
    return fstat(file, &status) == 0 && status.st_nlink > 0;
}

static char *lock_path_of(const char *socket_path)
{
    return g_strconcat(socket_path, ".lock", NULL);
}

/* A holder unlinks the file as it leaves, so a lock counts only while its file still has the name.
 */
static bool try_lock(const char *lock_path, int *lock, struct error *err)
{
    AUTO_CLOSE int fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0)
        return error_set_errno(err, "cannot create %s", lock_path);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0)
        return errno == EWOULDBLOCK || error_set_errno(err, "cannot lock %s", lock_path);
    if (still_has_name(fd))
        *lock = take_fd(&fd);
    return true;
}

/* The daemon never writes to its lock. A file with contents, such as yarn.lock, is a user's. */
static void remove_lock(const char *lock_path)
{
    struct stat status;
    if (lstat(lock_path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0)
        unlink(lock_path);
}

/* A daemon that loses its socket finishes its jobs and exits. Of several successors, the one that
 * removes the record removes the rest. */
static void displace_daemon(const char *socket_path, const char *lock_path)
{
    if (hard_limits_remove_record(socket_path)) {
        remove_lock(lock_path);
        unlink(socket_path);
    }
}

/* The holder of the lock is starting, serving or dying: wait to see which. */
static enum claim contend(struct listener *listener, const char *limits, struct error *err)
{
    g_autofree char *lock_path = lock_path_of(listener->path);
    uint64_t deadline_us = clock_now_us() + RIVAL_PATIENCE_SECONDS * US_PER_SECOND;
    for (; clock_now_us() < deadline_us; g_usleep(RIVAL_POLL_US)) {
        if (!try_lock(lock_path, &listener->lock, err))
            return CLAIM_FAILED;
        /* Asked even with the lock in hand: the service manager listens without one. */
        bool taken = somebody_listens(listener->path);
        if (listener->lock >= 0) {
            hard_limits_remove_record(listener->path);
            if (limits && !taken)
                hard_limits_record(limits, listener->path);
            return taken ? CLAIM_LOST : CLAIM_WON;
        }
        if (taken && !hard_limits_exceed_record(limits, listener->path))
            return CLAIM_LOST;
        if (taken)
            displace_daemon(listener->path, lock_path);
    }
    error_set(err, ERR_UNAVAILABLE, "another daemon holds %s but does not listen", lock_path);
    return CLAIM_FAILED;
}

static bool prepare_place(const char *path, struct error *err)
{
    size_t longest = sizeof((struct sockaddr_un *)NULL)->sun_path - 1;
    if (strlen(path) > longest)
        return error_set(err, ERR_USAGE,
                         "%s is longer than the %zu bytes that a socket's path may have", path,
                         longest);
    g_autofree char *directory = path_directory(path);
    return path_make_private(directory, err);
}

int listener_open_spare(void)
{
    return open("/", O_PATH | O_CLOEXEC);
}

enum claim listener_claim(struct listener *listener, const char *path, const char *limits,
                          struct error *err)
{
    int passed = sd_listen_fds(1);
    listener->spare = listener_open_spare();
    if (passed > 0)
        return adopt_activation(listener, passed, err) ? CLAIM_WON : CLAIM_FAILED;

    listener->path = g_strdup(path);
    if (!prepare_place(path, err)) {
        error_prefix(err, "choose another socket with --socket or COMPILED_SOCKET");
        return CLAIM_FAILED;
    }
    return contend(listener, limits, err);
}

/* Removes only a socket that nobody has open, or a link to where one is or was. */
static bool clear_place(const char *path, struct error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return error_set(err, ERR_USAGE, "%s exists and is not a socket", path);
    AUTO_CLOSE int probe = unix_connect_with(path, SOCK_NONBLOCK);
    if (probe >= 0 || errno == EAGAIN || errno == EPROTOTYPE)
        return error_set(err, ERR_USAGE, "%s is another program's socket", path);
    unlink(path);
    return true;
}

bool listener_listen(struct listener *listener, struct error *err)
{
    if (listener->activated)
        return true;
    if (!clear_place(listener->path, err))
        return false;
    struct sockaddr_un address = address_of(listener->path);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        listen(fd, SOMAXCONN) < 0)
        return error_set_errno(err, "cannot listen on %s", listener->path);
    listener->fd = take_fd(&fd);
    listener->file = open(listener->path, O_PATH | O_CLOEXEC);
    return true;
}

void listener_advertise(const struct listener *listener, const char *path)
{
    if (!g_str_equal(path, listener->path) && prepare_place(path, NULL) &&
        clear_place(path, NULL) && symlink(listener->path, path) < 0)
        log_warning("cannot link %s to the socket: %s", path, g_strerror(errno));
}

bool listener_has_name(const struct listener *listener)
{
    return still_has_name(listener->file);
}

/* Either file may have been removed, and another daemon's be in its place. */
void listener_release(struct listener *listener)
{
    if (still_has_name(listener->file))
        unlink(listener->path);
    release_fd(&listener->file);
    release_fd(&listener->fd);
    release_fd(&listener->spare);
    if (still_has_name(listener->lock)) {
        g_autofree char *lock_path = lock_path_of(listener->path);
        hard_limits_remove_record(listener->path);
        remove_lock(lock_path);
    }
    release_fd(&listener->lock);
}
