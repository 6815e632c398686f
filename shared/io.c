#include "shared/io.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "shared/scope.h"

bool io_write_all(int fd, const void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, (const char *)data + done, size - done));
        if (count < 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

bool io_read_exactly(int fd, void *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, (char *)data + done, size - done));
        if (count == 0)
            errno = EPIPE;
        if (count <= 0)
            return false;
        done += (size_t)count;
    }
    return true;
}

char *io_read_all(int fd, size_t limit, size_t *size, struct error *err)
{
    struct stat status;
    size_t expected = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
    AUTO_FREE char *data = NULL;
    size_t used = 0, capacity = 0;

    while (expected <= limit && used <= limit) {
        if (used == capacity) {
            capacity = capacity ? capacity * 2 : expected + 4096;
            char *grown = realloc(data, capacity);
            if (!grown) {
                error_set_errno(err, "cannot hold %zu bytes", capacity);
                return NULL;
            }
            data = grown;
        }
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, data + used, capacity - used));
        if (count < 0) {
            error_set_errno(err, "cannot read");
            return NULL;
        }
        if (count == 0) {
            data[used] = '\0';
            if (size)
                *size = used;
            return TAKE(data);
        }
        used += (size_t)count;
    }
    error_set(err, ERR_LIMIT, "larger than the limit of %zu bytes", limit);
    return NULL;
}

char *io_read_file(const char *path, size_t limit, size_t *size, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        error_set_errno(err, "%s", path);
        return NULL;
    }
    char *data = io_read_all(fd, limit, size, err);
    if (!data)
        error_prefix(err, "%s", path);
    return data;
}

struct parts {
    const char *path;
    const struct iovec *items;
    size_t count;
};

static bool write_parts(int fd, void *context, struct error *err)
{
    const struct parts *parts = context;
    for (size_t i = 0; i < parts->count; i++) {
        if (!io_write_all(fd, parts->items[i].iov_base, parts->items[i].iov_len))
            return error_set_errno(err, "cannot write %s", parts->path);
    }
    return true;
}

bool io_replace_file(const char *path, const void *data, size_t size, mode_t mode,
                     struct error *err)
{
    return io_replace_file_from_parts(path, &(struct iovec){ (void *)data, size }, 1, mode, err);
}

bool io_replace_file_from_parts(const char *path, const struct iovec *parts, size_t count,
                                mode_t mode, struct error *err)
{
    return io_replace_file_with(path, write_parts, &(struct parts){ path, parts, count }, mode,
                                err);
}

bool io_replace_file_with(const char *path, io_writer *writer, void *context, mode_t mode,
                          struct error *err)
{
    /* Renaming over /dev/null or a pipe would replace the device itself. */
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        AUTO_CLOSE int device = open(path, O_WRONLY | O_CLOEXEC);
        return device >= 0 ? writer(device, context, err)
                           : error_set_errno(err, "cannot write %s", path);
    }

    AUTO_FREE char *resolved = realpath(path, NULL);
    const char *target = resolved ? resolved : path;
    AUTO_FREE char *draft = NULL;
    if ((!resolved && errno == ENOMEM) ||
        asprintf(&draft, "%s.compiled-%d.tmp", target, (int)gettid()) < 0)
        return error_set_errno(err, "cannot write %s", path);
    unlink(draft);
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return error_set_errno(err, "cannot write %s", path);
    if (writer(fd, context, err) &&
        (rename(draft, target) == 0 || error_set_errno(err, "cannot write %s", path)))
        return true;
    unlink(draft);
    return false;
}
