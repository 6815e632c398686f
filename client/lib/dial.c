#include "client/lib/dial.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "proto/framing.h"
#include "shared/io.h"
#include "shared/memory.h"
#include "shared/paths.h"
#include "shared/scope.h"

/* Under socket activation a connection waits while one daemon exits and the next one starts. */
static const struct timeval patience = { .tv_sec = 30 };

static bool report_absent(const char *path, struct error *err)
{
    return error_set(err, ERR_NOT_FOUND, "no daemon listens at %s", path);
}

static bool report_errno(const char *path, struct error *err)
{
    if (errno == ENOENT || errno == ECONNREFUSED)
        return report_absent(path, err);
    if (errno == EAGAIN)
        return error_set(err, ERR_UNAVAILABLE, "the daemon at %s has not answered in %d s", path,
                         (int)patience.tv_sec);
    if (errno == EPIPE || errno == ECONNRESET)
        return error_set(err, ERR_UNAVAILABLE, "the daemon at %s hung up; its log says why", path);
    return error_set_errno(err, "cannot connect to %s", path);
}

static bool check_directory(const char *path, struct error *err)
{
    AUTO_FREE char *directory = path_directory(path);
    if (!allocated(directory, err))
        return false;
    if (access(directory, F_OK) < 0 && errno == ENOENT)
        return report_absent(path, err);
    return path_check_private(directory, err) || error_prefix(err, "the socket's directory");
}

static bool connect_to(int fd, const char *path, struct error *err)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (strlen(path) >= sizeof address.sun_path)
        return error_set(err, ERR_USAGE,
                         "the socket's path is longer than %zu bytes, so set COMPILED_SOCKET to a "
                         "shorter one: %s",
                         sizeof address.sun_path - 1, path);
    memcpy(address.sun_path, path, strlen(path));
    if (!check_directory(path, err))
        return false;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    return TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, sizeof address)) == 0 ||
           report_errno(path, err);
}

/* What the peer sends gets loaded and run. Root counts, as systemd may hold the socket. */
static bool check_peer(int fd, const char *path, struct error *err)
{
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) < 0)
        return report_errno(path, err);
    return peer.uid == geteuid() || peer.uid == 0 ||
           error_set(err, ERR_USAGE, "%s is unsafe: another user listens on it", path);
}

static bool greet(int fd, const char *path, struct error *err)
{
    char heard[GREETING_SIZE] = "";
    if (send(fd, REQUEST_GREETING, GREETING_SIZE, MSG_NOSIGNAL) < 0 && errno != EPIPE)
        return report_errno(path, err);
    bool greeted = io_read_exactly(fd, heard, sizeof heard);
    if (memcmp(heard, FULL_NOTICE, sizeof FULL_NOTICE) == 0)
        return error_set(err, ERR_BUSY,
                         "the daemon at %s has too many connections; try again later, or raise "
                         "its limit of open files (ulimit -n)",
                         path);
    if (!greeted)
        return report_errno(path, err);
    return memcmp(heard, REPLY_GREETING, sizeof heard) == 0 ||
           error_set(err, ERR_USAGE, "what listens at %s is not a compile daemon", path);
}

int dial_daemon(const char *path, struct error *err)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool connected = fd < 0 ? report_errno(path, err) : connect_to(fd, path, err);
    return connected && check_peer(fd, path, err) && greet(fd, path, err) ? take_fd(&fd) : -1;
}
